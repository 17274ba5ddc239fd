/*
 * The header of the PROXY protocol, versions 1 and 2, as in HAProxy's proxy-protocol.txt. The
 * parser does no I/O, allocates nothing and keeps no state.
 */
#pragma once

#include <sys/types.h>
#include <weft/address.h>

/* Version 2 allows 64 KiB, but its senders keep a header within one segment. */
enum { PROXY_HEADER_MAX = 4096 };

/* Both are AF_UNSPEC if the connection's own addresses apply. */
struct proxy_header {
    weft_address source;
    weft_address destination;
};

/*
 * Parses the start of a stream. Returns the header's size, 0 if more is needed, or -EBADMSG with
 * static text in *why. It never needs more than PROXY_HEADER_MAX bytes.
 */
ssize_t proxy_header_parse(struct proxy_header *out, const uint8_t *data, size_t size,
                           const char **why);
