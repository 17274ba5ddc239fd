/*
 * Connections that begin with a PROXY header. Its addresses are an attachment of the connection,
 * so only that reactor touches them, and they are freed with it.
 */
#pragma once

#include <weft/server.h>

/* A connection's first handler. After the header it puts the listener's handler in its place. */
weft_handler proxy_protocol_serve;

/* Returns whether a header gave the connection its addresses, and if so stores one. */
bool proxy_protocol_address(const weft_conn *conn, bool peer, weft_address *out);
