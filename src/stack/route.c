/* Route and source selection. Connections keep the result, so a linear search is enough. */
#include "stack/route.h"

/* The longest match, and of those the first. */
static const struct route *best_route(const struct ip_config *config, in_addr_t ip,
                                      enum route_kind ignored)
{
    const struct route *best = NULL;

    for (unsigned i = 0; i < config->route_count && ip_is_unicast(ip); i++) {
        const struct route *route = &config->routes[i];

        if ((ip & route->mask) == route->network && route->kind != ignored &&
            (!best || ntohl(route->mask) > ntohl(best->mask)))
            best = route;
    }
    return best;
}

in_addr_t route_next_hop(const struct ip_config *config, in_addr_t ip)
{
    if (ip_is_local(config, ip))
        return ip;

    const struct route *best = best_route(config, ip, ROUTE_FOREIGN);

    if (!best || best->kind == ROUTE_BLOCKED)
        return 0;
    return best->gateway ? best->gateway : ip;
}

bool route_is_preferred(const struct ip_config *config, in_addr_t ip)
{
    const struct route *best = best_route(config, ip, ROUTE_BY_POLICY);

    return best && best->kind == ROUTE_OWN && !config->routes_incomplete;
}

bool route_has_gateway(const struct ip_config *config, in_addr_t gateway)
{
    for (unsigned i = 0; i < config->route_count; i++)
        if (config->routes[i].gateway == gateway)
            return true;
    return false;
}

const struct address_range *route_sources(const struct ip_config *config, in_addr_t ip)
{
    const struct route *route = best_route(config, ip, ROUTE_FOREIGN);
    const in_addr_t next_hop = route && route->gateway ? route->gateway : ip;

    for (unsigned i = 0; route && i < config->range_count; i++)
        if (config->ranges[i].first == route->source)
            return &config->ranges[i];
    for (unsigned i = 0; i < config->range_count; i++)
        if (((config->ranges[i].first ^ next_hop) & config->ranges[i].mask) == 0)
            return &config->ranges[i];
    return config->range_count > 0 ? config->ranges : NULL;
}
