/* What a connect with TLS shares with the connection pool. */
#pragma once

#include <weft/tls.h>

#include "net/endpoint.h"

/* As weft_tls_handshake. With `only_http1`, ALPN offers that in place of the config's list. */
int tls_start(weft_conn *conn, weft_tls *tls, const char *host, bool only_http1, const char **why,
              weft_time deadline);

/* The host that a server's certificate must name. `:port` and a Unix socket are `localhost`. */
const char *tls_host_of(const struct endpoint *to, char text[INET6_ADDRSTRLEN]);
