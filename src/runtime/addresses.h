/* Reading the addresses and gateways of a host that has only Weft's stack. */
#pragma once

#include <weft/program.h>

#include "stack/ip/route.h"

enum { MAX_GIVEN_RANGES = 32, MAX_GIVEN_ROUTES = 64 };

/* One for each family, or none. */
struct gateways {
    unsigned count;
    union ip_address ips[2];
};

struct static_routes {
    unsigned count;
    struct route routes[MAX_GIVEN_ROUTES];
};

/* Reads a unicast address, and moves past it. IPv6 may have brackets, as before a port. */
bool addresses_take_ip(const char **text, union ip_address *ip);

/* Sets the ranges and routes of a struct ip_config. */
weft_option_parser addresses_parse;

/* Sets a struct gateways. */
weft_option_parser gateways_parse;

/* Sets a struct static_routes. */
weft_option_parser routes_parse;

/*
 * Each adds routes, and returns false if a gateway is not on the link. A host with a /32 or a /128
 * has no network of its own, and takes any gateway of that family to be there.
 */
bool routes_add(struct ip_config *ip, const struct static_routes *given);
bool gateways_add(struct ip_config *ip, const struct gateways *gateways);
