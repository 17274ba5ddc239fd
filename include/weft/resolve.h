/* Host names. Every call that takes an address as text looks a name up as weft_resolve does. */
#pragma once

#include <weft/conn.h>

WEFT_BEGIN_API

/* The most addresses that a name gives, and that a connect tries. */
#define WEFT_RESOLVE_MAX 64

/*
 * Stores up to `capacity` addresses for `host:port`, best first and with IPv6 and IPv4 in turn, and
 * returns how many, which is at least 1. Waits for getaddrinfo on a pool, but not for a numeric
 * host or `localhost`. Nothing is cached. Returns -ENXIO for a name that has no address, -EREMOTEIO
 * if no name server gave an answer, and -EINVAL for text that is not a host and a port.
 */
ssize_t weft_resolve(weft_address *out, size_t capacity, const char *address, weft_time deadline);

/*
 * Waits for a connection to any of the addresses, as in RFC 8305: each is tried 250 ms after the
 * one before, or as soon as that attempt fails, and the first handshake to finish wins. If all
 * fail, the result is the first error that came from the network. The caller must close or abort
 * *out.
 */
int weft_connect_any(weft_conn **out, const weft_address *addresses, size_t count,
                     weft_time deadline);

/*
 * As strerror, for a negative result, with clearer text for weft_resolve's -ENXIO and -EREMOTEIO.
 */
const char *weft_strerror(int error);

WEFT_END_API
