/*
 * Addresses. As text they are `host:port`, `[v6]:port`, `:port` (every address) or `unix:PATH`,
 * where a host is a numeric address or a name.
 */
#pragma once

#include <netinet/in.h>
#include <weft/api.h>

WEFT_BEGIN_API

/* For a Unix socket only the family is set. */
typedef union weft_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} weft_address;

#define WEFT_ADDRESS_TEXT_SIZE 72

/* Parses an IP address, or `localhost`, and a port. Returns 0 or -EINVAL. See also weft_resolve. */
int weft_address_parse(weft_address *out, const char *text);

/* Writes the form that weft_address_parse reads, and returns `text`. */
const char *weft_address_format(const weft_address *address, char text[WEFT_ADDRESS_TEXT_SIZE]);

/* Returns the port in host byte order, or 0 for a Unix socket. */
uint16_t weft_address_port(const weft_address *address);

WEFT_END_API
