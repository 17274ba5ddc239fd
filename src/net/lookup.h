/* getaddrinfo, off the reactors. */
#pragma once

#include <weft/resolve.h>

/* Waits for the name's addresses, best first, with no port. Returns as weft_resolve does. */
ssize_t lookup_name(const char *name, weft_address found[WEFT_RESOLVE_MAX], weft_time deadline);
