/* The addresses and ports at one end of the flows, as --from and --to give them. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* In host byte order. Both ends are in it. */
struct range {
    uint32_t first;
    uint32_t last;
};

enum { IPV6_PREFIX_SIZE = 12 };

struct endpoints {
    sa_family_t family;               /* 0 if none were given */
    uint8_t prefix[IPV6_PREFIX_SIZE]; /* what precedes the last 32 bits of an IPv6 address */
    struct range addresses;           /* their last 32 bits */
    struct range ports;               /* zeroed if none were given */
};

/* A weft_option_parser, into a struct endpoints. */
const char *parse_endpoints(const char *text, void *target);

static inline size_t address_size(const struct endpoints *ends)
{
    return ends->family == AF_INET6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}

static inline uint64_t range_count(struct range range)
{
    return (uint64_t)range.last - range.first + 1;
}

/* These addresses are as on the wire, and of address_size bytes. */
void endpoints_write_first(const struct endpoints *ends, uint8_t *address);
bool endpoints_contain(const struct endpoints *ends, const uint8_t *address);

/* Writes the first address, and returns `text`. */
const char *endpoints_format(const struct endpoints *ends, char text[INET6_ADDRSTRLEN]);
