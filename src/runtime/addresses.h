/* Reading the addresses and gateways of a host that has only Weft's stack. */
#pragma once

#include <weft/program.h>

#include "stack/route.h"

enum { MAX_GIVEN_RANGES = 32 };

/* One for each family, or none. */
struct gateways {
    unsigned count;
    union ip_address ips[2];
};

/* Reads a unicast address, and moves past it. IPv6 may have brackets, as before a port. */
bool addresses_take_ip(const char **text, union ip_address *ip);

/* Sets the ranges and routes of a struct ip_config. */
weft_option_parser addresses_parse;

/* Sets a struct gateways. */
weft_option_parser gateways_parse;

/* Adds their default routes. Returns false if one is on none of the host's networks. */
bool gateways_add(struct ip_config *ip, const struct gateways *gateways);
