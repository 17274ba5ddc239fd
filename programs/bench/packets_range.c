/* Reading ranges of addresses and ports. */
#include "packets_range.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 128, RANGE_BITS = 32 };

/* Ends the text at the separator, and returns what followed. NULL if there is none. */
static char *split(char *text, char separator)
{
    char *at = strchr(text, separator);

    if (at)
        *at++ = '\0';
    return at;
}

static bool read_number(const char *text, uint32_t least, uint32_t most, uint32_t *out)
{
    char *end;
    const unsigned long value = strtoul(text, &end, 10);

    *out = (uint32_t)value;
    return isdigit((unsigned char)*text) && !*end && value >= least && value <= most;
}

static bool read_ports(char *text, struct range *ports)
{
    const char *last = split(text, '-');

    return read_number(text, 1, UINT16_MAX, &ports->first) &&
           read_number(last ? last : text, ports->first, UINT16_MAX, &ports->last);
}

static bool read_address(const char *text, struct endpoints *ends)
{
    uint8_t bytes[sizeof(struct in6_addr)];
    uint32_t low;

    ends->family = strchr(text, ':') ? AF_INET6 : AF_INET;
    if (inet_pton(ends->family, text, bytes) != 1)
        return false;

    const size_t prefix_size = address_size(ends) - sizeof low;

    memcpy(ends->prefix, bytes, prefix_size);
    memcpy(&low, bytes + prefix_size, sizeof low);
    ends->addresses = (struct range){ntohl(low), ntohl(low)};
    return true;
}

static const char *widen_to_prefix(const char *length_text, struct endpoints *ends)
{
    const uint32_t bits = (uint32_t)address_size(ends) * 8;
    uint32_t length;

    if (!read_number(length_text, bits - RANGE_BITS, bits, &length))
        return "a prefix length up to 32, or for IPv6 from 96 to 128";

    const uint32_t hosts = (uint32_t)((1ULL << (bits - length)) - 1);

    ends->addresses.first &= ~hosts;
    ends->addresses.last |= hosts;
    return NULL;
}

static const char *widen_to_last(const char *last_text, struct endpoints *ends)
{
    struct endpoints last = {0};

    if (!read_address(last_text, &last) || last.family != ends->family ||
        memcmp(last.prefix, ends->prefix, sizeof last.prefix) != 0 ||
        last.addresses.first < ends->addresses.first)
        return "a range from a lower address to a higher, which differ only in their last 32 bits";
    ends->addresses.last = last.addresses.first;
    return NULL;
}

/* Leaves only the addresses in the text, and returns the ports or NULL. */
static char *split_ports(char **text)
{
    if (**text != '[')
        return strchr(*text, ':') == strrchr(*text, ':') ? split(*text, ':') : NULL;

    char *rest = split(*text, ']');

    *text += rest != NULL;
    if (!rest || !*rest)
        return NULL;
    return *rest == ':' ? rest + 1 : strchr(rest, '\0');
}

const char *parse_endpoints(const char *text, void *target)
{
    static const char expected[] = "addresses and ports, such as 10.0.0.1, 10.0.0.0/16:9, "
                                   "10.0.0.1-10.0.0.9:1000-1999 or [fd00::1-fd00::ff]:9";
    struct endpoints *ends = target;
    char copy[MAX_TEXT] = "";
    char *addresses = copy;
    size_t size = 0;

    for (; *text && size + 1 < sizeof copy; text++)
        if (!isspace((unsigned char)*text))
            copy[size++] = *text;
    *ends = (struct endpoints){0};

    char *ports = split_ports(&addresses);
    const char *length = split(addresses, '/');
    const char *last = length ? NULL : split(addresses, '-');

    if (*text || !read_address(addresses, ends))
        return expected;
    if (ports && !read_ports(ports, &ends->ports))
        return "a port from 1 to 65535, or a rising range such as 1000-1999";
    if (length)
        return widen_to_prefix(length, ends);
    return last ? widen_to_last(last, ends) : NULL;
}

void endpoints_write_first(const struct endpoints *ends, uint8_t *address)
{
    const uint32_t low = htonl(ends->addresses.first);
    const size_t prefix_size = address_size(ends) - sizeof low;

    memcpy(address, ends->prefix, prefix_size);
    memcpy(address + prefix_size, &low, sizeof low);
}

bool endpoints_contain(const struct endpoints *ends, const uint8_t *address)
{
    uint32_t low;
    const size_t prefix_size = address_size(ends) - sizeof low;

    memcpy(&low, address + prefix_size, sizeof low);
    return memcmp(address, ends->prefix, prefix_size) == 0 && ntohl(low) >= ends->addresses.first &&
           ntohl(low) <= ends->addresses.last;
}

const char *endpoints_format(const struct endpoints *ends, char text[INET6_ADDRSTRLEN])
{
    uint8_t address[sizeof(struct in6_addr)];

    endpoints_write_first(ends, address);
    return inet_ntop(ends->family, address, text, INET6_ADDRSTRLEN);
}
