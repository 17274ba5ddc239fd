/* --ip, --gateway and --route. */
#include "runtime/addresses.h"

#include <arpa/inet.h>
#include <stdio.h>

_Static_assert(MAX_GIVEN_RANGES < (int)MAX_ADDRESS_RANGES, "a link-local address is added");

_Static_assert(MAX_ADDRESS_RANGES + MAX_GIVEN_ROUTES + 2 <= MAX_ROUTES, "with the two gateways");

static bool take_any_ip(const char **text, union ip_address *ip)
{
    char digits[INET6_ADDRSTRLEN];
    int length = 0;
    in_addr_t v4;

    if ((sscanf(*text, " [%45[0-9a-fA-F.:]] %n", digits, &length) != 1 || length == 0) &&
        sscanf(*text, " %45[0-9a-fA-F.:] %n", digits, &length) != 1)
        return false;
    *text += length;
    if (inet_pton(AF_INET, digits, &v4) == 1)
        *ip = ip_from_v4(v4);
    else if (inet_pton(AF_INET6, digits, ip) != 1 || ip_is_v4(ip))
        return false;
    return true;
}

bool addresses_take_ip(const char **text, union ip_address *ip)
{
    return take_any_ip(text, ip) && ip_is_unicast(ip);
}

/* Reads "/24", as a prefix of the 128 bits that an address of this family is kept in. */
static bool take_prefix(const char **text, const union ip_address *ip, unsigned shortest,
                        uint8_t *prefix)
{
    char *end;

    if (**text != '/')
        return false;

    const unsigned unwritten = ip_is_v4(ip) ? IPV4_MAPPED_BITS : 0;
    const unsigned long length = strtoul(*text + 1, &end, 10);

    if (end == *text + 1 || length < shortest || length > IP_BITS - unwritten)
        return false;
    *text = end + strspn(end, " ");
    *prefix = (uint8_t)(length + unwritten);
    return true;
}

static bool take_range(const char **text, struct address_range *range)
{
    if (!addresses_take_ip(text, &range->first))
        return false;

    union ip_address last = range->first;

    if (**text == '-' && (++*text, !addresses_take_ip(text, &last)))
        return false;
    if (!take_prefix(text, &last, 1, &range->prefix))
        return false;
    range->count = ntohl(last.words[3]) - ntohl(range->first.words[3]) + 1;
    return ntohl(last.words[3]) >= ntohl(range->first.words[3]) && range->count > 0 &&
           ip_in_prefix(&last, &range->first, MAX(range->prefix, IP_BITS - 32));
}

const char *addresses_parse(const char *text, void *target)
{
    struct ip_config *ip = target;

    ip->range_count = ip->route_count = 0;
    do {
        struct address_range range = {0};

        if (ip->range_count == MAX_GIVEN_RANGES)
            return "at most 32 addresses or ranges";
        if (!take_range(&text, &range) || (*text != ',' && *text != '\0'))
            return "an address and prefix such as 198.18.0.1/16 or 2001:db8::1/64, a range within "
                   "one network such as 198.18.0.2-198.18.0.33/16, or several with commas";
        route_add_range(ip, &range);
    } while (*text++ == ',');
    return NULL;
}

const char *gateways_parse(const char *text, void *target)
{
    struct gateways *gateways = target;

    gateways->count = 0;
    do {
        union ip_address *ip = &gateways->ips[gateways->count];

        if (gateways->count++ == COUNT_OF(gateways->ips) || !addresses_take_ip(&text, ip) ||
            (*text != ',' && *text != '\0') ||
            (gateways->count > 1 && ip_is_v4(ip) == ip_is_v4(gateways->ips)))
            return "an IPv4 or IPv6 address, or one of each with a comma";
    } while (*text++ == ',');
    return NULL;
}

static bool take_route(const char **text, struct route *route)
{
    int length = 0;

    *route = (struct route){.prefix = IP_BITS};
    if (!take_any_ip(text, &route->network) ||
        (**text == '/' && !take_prefix(text, &route->network, 0, &route->prefix)))
        return false;
    if (**text == '=')
        length = 1;
    else if (strncasecmp(*text, "via", strlen("via")) == 0)
        length = strlen("via");
    *text += length;
    return length == 0 || (addresses_take_ip(text, &route->gateway) &&
                           ip_is_v4(&route->gateway) == ip_is_v4(&route->network));
}

const char *routes_parse(const char *text, void *target)
{
    struct static_routes *given = target;

    given->count = 0;
    do {
        if (given->count == MAX_GIVEN_ROUTES)
            return "at most 64 routes";
        if (!take_route(&text, &given->routes[given->count++]) || (*text != ',' && *text != '\0'))
            return "a network and a gateway of its family, such as 10.0.0.0/8=192.0.2.254, a "
                   "network alone if it is on the link, or several with commas";
    } while (*text++ == ',');
    return NULL;
}

static bool is_on_link(const struct ip_config *ip, const union ip_address *gateway)
{
    if (ip_is_link_local(gateway))
        return route_sources(ip, gateway);
    for (unsigned i = 0; i < ip->range_count; i++)
        if (ip->ranges[i].prefix == IP_BITS && ip_is_v4(&ip->ranges[i].first) == ip_is_v4(gateway))
            return true;
    for (const struct route *route = ip->routes; route < ip->routes + ip->route_count; route++)
        if (ip_is_none(&route->gateway) && ip_in_prefix(gateway, &route->network, route->prefix))
            return route_sources(ip, gateway);
    return false;
}

bool routes_add(struct ip_config *ip, const struct static_routes *given)
{
    const struct route *end = given->routes + given->count;

    memcpy(ip->routes + ip->route_count, given->routes, given->count * sizeof *end);
    ip->route_count += given->count;
    for (const struct route *route = given->routes; route < end; route++)
        if (ip_is_none(&route->gateway) ? !route_sources(ip, &route->network)
                                        : !is_on_link(ip, &route->gateway))
            return false;
    return true;
}

bool gateways_add(struct ip_config *ip, const struct gateways *gateways)
{
    for (const union ip_address *gateway = gateways->ips; gateway < gateways->ips + gateways->count;
         gateway++) {
        if (!is_on_link(ip, gateway))
            return false;
        ip->routes[ip->route_count++] =
            (struct route){.network = *gateway,
                           .gateway = *gateway,
                           .prefix = ip_is_v4(gateway) ? IPV4_MAPPED_BITS : 0};
    }
    return true;
}
