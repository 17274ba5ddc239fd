/* A host's link, addresses and routes. A stack keeps its own copy. */
#pragma once

#include "stack/wire.h"

enum { MAX_ADDRESS_RANGES = 64, MAX_ROUTES = 1024 };

/* Prefixes count the bits of a `union ip_address`, so an IPv4 /24 is 120. */
struct address_range {
    union ip_address first;
    uint32_t count; /* they differ only in their last 32 bits */
    uint8_t prefix;
};

enum route_kind {
    ROUTE_OWN = 0,
    ROUTE_BLOCKED,
};

struct route {
    union ip_address network;
    union ip_address gateway; /* none if the network is on the link */
    union ip_address source;  /* none if it prefers none */
    uint8_t prefix;
    enum route_kind kind;
};

struct ip_config {
    uint8_t mac[MAC_SIZE];
    uint16_t mtu;
    uint16_t vlan;  /* 0 for none */
    uint32_t scope; /* the link's sin6_scope_id, if the kernel has one for it */
    unsigned range_count;
    unsigned route_count;
    struct address_range ranges[MAX_ADDRESS_RANGES];
    struct route routes[MAX_ROUTES];
};

/* What the routes say of one destination. */
struct way {
    union ip_address next_hop;           /* the destination, if that is local or on the link */
    const struct address_range *sources; /* NULL if it cannot be reached */
    uint16_t mtu;
    uint16_t mss; /* the route's own limit, or 0 */
    uint8_t hop_limit;
    bool preferred;     /* it leaves by this device */
    bool refuses_input; /* the host would drop what comes from there, as by rp_filter */
    bool foreign;       /* only the host's kernel can send that way */
};

static inline bool ip_is_local(const struct ip_config *config, const union ip_address *ip)
{
    for (unsigned i = 0; i < config->range_count; i++) {
        const struct address_range *range = &config->ranges[i];

        if (ntohl(ip->words[3]) - ntohl(range->first.words[3]) < range->count &&
            ip->words[2] == range->first.words[2] && ip->halves[0] == range->first.halves[0])
            return true;
    }
    return false;
}

struct way route_find(const struct ip_config *config, const union ip_address *ip);

/* The addresses to send from, to a neighbour or a group. NULL if there is none of its family. */
const struct address_range *route_sources(const struct ip_config *config,
                                          const union ip_address *ip);

bool route_has_gateway(const struct ip_config *config, const union ip_address *gateway);

/* Where a kernel does the routing: has route_has_gateway know of one, if there is room. */
void route_note_gateway(struct ip_config *config, const union ip_address *gateway);

/* Adds addresses, and the route to their network. Precondition: there is room. */
void route_add_range(struct ip_config *config, const struct address_range *range);

/* Gives a host that has IPv6 addresses the link-local one that its MAC implies. */
void route_add_link_local(struct ip_config *config);
