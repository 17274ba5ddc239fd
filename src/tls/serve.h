/* What a connect with TLS shares with the connection pool. */
#pragma once

#include "net/endpoint.h"

/* The host that a server's certificate must name. `:port` and a Unix socket are `localhost`. */
const char *tls_host_of(const struct endpoint *to, char text[INET6_ADDRSTRLEN]);
