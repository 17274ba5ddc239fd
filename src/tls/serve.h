/* What a connect with TLS shares with the connection pool. */
#pragma once

#include <weft/tls.h>

#include "net/endpoint.h"

/* What ALPN offers. The last two are in place of the config's list. */
enum alpn_offer { ALPN_AS_CONFIGURED, ALPN_HTTP1, ALPN_HTTP };

/* As weft_tls_handshake, for a client. */
int tls_start(weft_conn *conn, weft_tls *tls, const char *host, enum alpn_offer offer,
              const char **why, weft_time deadline);

/* The host that a server's certificate must name. `:port` and a Unix socket are `localhost`. */
const char *tls_host_of(const struct endpoint *to, char text[INET6_ADDRSTRLEN]);
