/* Route and source selection. Results are kept, so a linear search is enough. */
#include "stack/ip/route.h"

/* The longest match, and of those the first. */
static const struct route *best_route(const struct ip_config *config, const union ip_address *ip)
{
    const struct route *best = NULL;

    for (unsigned i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];

        if ((!best || route->prefix > best->prefix) &&
            ip_in_prefix(ip, &route->network, route->prefix))
            best = route;
    }
    return best;
}

static bool has_link_scope(const union ip_address *ip)
{
    return ip_is_link_local(ip) || (ip->bytes[0] == 0xff && (ip->bytes[1] & 0x0f) <= 2);
}

/* The route's own choice, else the right scope (RFC 6724, rule 2), then the next hop's network. */
static const struct address_range *best_sources(const struct ip_config *config,
                                                const union ip_address *ip,
                                                const union ip_address *next_hop,
                                                const union ip_address *wanted)
{
    const struct address_range *best = NULL;
    int best_score = -1;

    for (unsigned i = 0; i < config->range_count; i++) {
        const struct address_range *range = &config->ranges[i];
        const int score = 4 * ip_equal(&range->first, wanted) +
                          2 * (has_link_scope(&range->first) == has_link_scope(ip)) +
                          ip_in_prefix(next_hop, &range->first, range->prefix);

        if (ip_is_v4(&range->first) == ip_is_v4(ip) && score > best_score) {
            best = range;
            best_score = score;
        }
    }
    return best;
}

const struct address_range *route_sources(const struct ip_config *config,
                                          const union ip_address *ip)
{
    return best_sources(config, ip, ip, ip);
}

struct way route_find(const struct ip_config *config, const union ip_address *ip)
{
    struct way way = {.next_hop = *ip, .mtu = config->mtu, .hop_limit = IP_HOP_LIMIT};

    if (!ip_is_unicast(ip))
        return way;

    const struct route *route = best_route(config, ip);

    way.preferred = route && route->kind == ROUTE_OWN;
    if (ip_is_local(config, ip)) {
        way.sources = route_sources(config, ip);
    } else if (way.preferred) {
        if (!ip_is_none(&route->gateway))
            way.next_hop = route->gateway;
        way.sources = best_sources(config, ip, &way.next_hop, &route->source);
    }
    return way;
}

bool route_has_gateway(const struct ip_config *config, const union ip_address *gateway)
{
    for (unsigned i = 0; i < config->route_count; i++)
        if (ip_equal(&config->routes[i].gateway, gateway))
            return true;
    return false;
}

void route_note_gateway(struct ip_config *config, const union ip_address *gateway)
{
    enum { MAX_NOTED = 16 };

    /* A route to no address, which nothing is sent to. */
    if (config->route_count < MAX_NOTED && !route_has_gateway(config, gateway))
        config->routes[config->route_count++] =
            (struct route){.gateway = *gateway, .prefix = IP_BITS};
}

void route_add_range(struct ip_config *config, const struct address_range *range)
{
    config->ranges[config->range_count++] = *range;
    config->routes[config->route_count++] =
        (struct route){.network = range->first, .prefix = range->prefix};
}

/* RFC 4291, appendix A. */
void route_add_link_local(struct ip_config *config)
{
    const uint8_t *mac = config->mac;
    const struct address_range own = {
        .first.bytes = {0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4],
                        mac[5]},
        .count = 1,
        .prefix = 64,
    };
    const struct address_range *present = route_sources(config, &own.first);

    if (present && !ip_is_link_local(&present->first))
        route_add_range(config, &own);
}
