/* getaddrinfo, off the reactors. */
#pragma once

#include <weft/resolve.h>

/* Waits for the name's addresses, in the order to try them, with no port. Returns as weft_resolve.
 */
ssize_t lookup_name(const char *name, weft_address found[WEFT_RESOLVE_MAX], weft_time deadline);
