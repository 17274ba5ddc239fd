/* The addresses that a host stands for. */
#include "net/resolve.h"

#include "net/lookup.h"

/* RFC 6761 fixes the answer. IPv4 goes first, because that is where a listener on the name is. */
static size_t find_loopback(weft_address found[WEFT_RESOLVE_MAX])
{
    found[0] = address_v4(htonl(INADDR_LOOPBACK), 0);
    found[1] = (weft_address){.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
    return 2;
}

ssize_t endpoint_resolve(const struct endpoint *endpoint, weft_address *out, size_t capacity,
                         weft_time deadline)
{
    if (endpoint->name[0] == '\0') {
        *out = endpoint->ip;
        if (endpoint->wildcard)
            out->v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return 1;
    }

    weft_address found[WEFT_RESOLVE_MAX];
    const ssize_t count = endpoint_needs_lookup(endpoint)
                              ? lookup_name(endpoint->name, found, deadline)
                              : (ssize_t)find_loopback(found);

    if (count < 0)
        return count;
    capacity = MIN(capacity, (size_t)count);
    for (size_t i = 0; i < capacity; i++) {
        out[i] = found[i];
        address_set_port(&out[i], weft_address_port(&endpoint->ip));
    }
    return (ssize_t)capacity;
}

ssize_t weft_resolve(weft_address *out, size_t capacity, const char *address, weft_time deadline)
{
    struct endpoint endpoint;

    if (capacity == 0 || endpoint_parse(&endpoint, address) || endpoint.ip.any.sa_family == AF_UNIX)
        return -EINVAL;
    return endpoint_resolve(&endpoint, out, capacity, deadline);
}

const char *weft_strerror(int error)
{
    if (error == -ENXIO)
        return "No such host";
    return error == -EREMOTEIO ? "No answer from a name server" : strerror(-error);
}
