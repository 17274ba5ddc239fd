/*
 * A host's IPv4 addresses and routes. A stack keeps its own copy. Addresses are in network order.
 */
#pragma once

#include "stack/wire.h"

enum { MAX_ADDRESS_RANGES = 32, MAX_ROUTES = 1024 };

struct address_range {
    in_addr_t first;
    uint32_t count;
    in_addr_t mask;
};

enum route_kind {
    ROUTE_OWN = 0,
    ROUTE_FOREIGN,   /* leaves the host some other way */
    ROUTE_BY_POLICY, /* through this device, if a rule says so: good for replies */
    ROUTE_BLOCKED,
};

struct route {
    in_addr_t network;
    in_addr_t mask;
    in_addr_t gateway; /* 0 if the network is on the link */
    in_addr_t source;  /* 0 if it prefers none */
    enum route_kind kind;
};

struct ip_config {
    uint8_t mac[MAC_SIZE];
    uint16_t mtu;
    bool routes_incomplete;
    unsigned range_count;
    unsigned route_count;
    struct address_range ranges[MAX_ADDRESS_RANGES];
    struct route routes[MAX_ROUTES];
};

static inline in_addr_t prefix_mask(unsigned length)
{
    return length == 0 ? 0 : htonl(UINT32_MAX << (32 - length));
}

static inline bool ip_is_local(const struct ip_config *config, in_addr_t ip)
{
    for (unsigned i = 0; i < config->range_count; i++)
        if (ntohl(ip) - ntohl(config->ranges[i].first) < config->ranges[i].count)
            return true;
    return false;
}

/* Whether one host on another machine could have it: not loopback, multicast or broadcast. */
static inline bool ip_is_unicast(in_addr_t ip)
{
    const uint32_t first_byte = ntohl(ip) >> 24;

    return first_byte != 0 && first_byte != IN_LOOPBACKNET && first_byte < 224;
}

/* The neighbour to send to, which is `ip` itself if that is local or on the link, or 0 for none. */
in_addr_t route_next_hop(const struct ip_config *config, in_addr_t ip);

/* Whether this device is the host's best way there. A reply may take it even if it is not. */
bool route_is_preferred(const struct ip_config *config, in_addr_t ip);

bool route_has_gateway(const struct ip_config *config, in_addr_t gateway);

/* The addresses to send there from, or NULL if the host has none. */
const struct address_range *route_sources(const struct ip_config *config, in_addr_t ip);
