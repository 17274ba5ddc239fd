/* --ip and --gateway. */
#include "runtime/addresses.h"

#include <arpa/inet.h>
#include <stdio.h>

_Static_assert(MAX_GIVEN_RANGES < (int)MAX_ADDRESS_RANGES, "a link-local address is added");

bool addresses_take_ip(const char **text, union ip_address *ip)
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
    return ip_is_unicast(ip);
}

static bool take_range(const char **text, struct address_range *range)
{
    char *end;

    if (!addresses_take_ip(text, &range->first))
        return false;

    union ip_address last = range->first;

    if (**text == '-' && (++*text, !addresses_take_ip(text, &last)))
        return false;
    if (**text != '/')
        return false;

    const unsigned unwritten = ip_is_v4(&last) ? IPV4_MAPPED_BITS : 0;
    const unsigned long prefix = strtoul(*text + 1, &end, 10);

    if (prefix < 1 || prefix > IP_BITS - unwritten)
        return false;
    *text = end + strspn(end, " ");
    range->prefix = (uint8_t)(prefix + unwritten);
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

bool gateways_add(struct ip_config *ip, const struct gateways *gateways)
{
    for (unsigned i = 0; i < gateways->count; i++) {
        const union ip_address *gateway = &gateways->ips[i];
        const bool v4 = ip_is_v4(gateway);

        if (ip_is_link_local(gateway) ? !route_sources(ip, gateway)
                                      : !route_find(ip, gateway).sources)
            return false;
        ip->routes[ip->route_count++] = (struct route){
            .network = *gateway, .gateway = *gateway, .prefix = v4 ? IPV4_MAPPED_BITS : 0};
    }
    return true;
}
