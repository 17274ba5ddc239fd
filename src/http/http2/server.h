/* Serving HTTP/2 on a connection. */
#pragma once

#include "http/http2/stream.h"

/* No request of HTTP/1.1 begins so, since only OPTIONS may have that target. */
#define HTTP2_PREFACE_START "PRI * "

struct exchange;

/* Queues a reply's head, with as much of the body as is given. Returns 0 or an error. */
int http2_queue_head(struct exchange *exchange, int status, weft_span type, uint64_t length,
                     weft_span body);

/* Takes over from weft_http_connection, with the client's preface still in the input. */
int http2_serve(weft_conn *conn, const weft_http_config *config);
