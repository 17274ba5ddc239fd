/* Route and source selection. Connections keep the result, so a linear search is enough. */
#include "stack/route.h"

in_addr_t route_next_hop(const struct ip_config *config, in_addr_t ip)
{
    const struct route *best = NULL;

    if (ip_is_local(config, ip))
        return ip;
    if (!ip_is_unicast(ip))
        return 0;
    for (const struct route *route = config->routes; route < config->routes + config->route_count;
         route++)
        if ((ip & route->mask) == route->network &&
            (!best || ntohl(route->mask) > ntohl(best->mask)))
            best = route;
    if (!best)
        return 0;
    return best->gateway ? best->gateway : ip;
}

const struct address_range *route_sources(const struct ip_config *config, in_addr_t next_hop)
{
    for (unsigned i = 0; i < config->range_count; i++)
        if (((config->ranges[i].first ^ next_hop) & config->ranges[i].mask) == 0)
            return &config->ranges[i];
    return config->range_count > 0 ? config->ranges : NULL;
}
