/* From an address as it was given to those that it stands for. */
#pragma once

#include <weft/resolve.h>

#include "net/endpoint.h"
#include "net/net.h"

/* As weft_resolve. Precondition: it is not a Unix socket's, and `capacity` is not 0. */
ssize_t endpoint_resolve(const struct endpoint *endpoint, weft_address *out, size_t capacity,
                         weft_time deadline);
