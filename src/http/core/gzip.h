/* Compressing a reply's body (RFC 9110, sections 8.4 and 12.5.3). */
#pragma once

#include "http/core/exchange.h"

#define GZIP_FIELDS "\r\nContent-Encoding: gzip\r\nVary: Accept-Encoding"

bool http_accepts_gzip(const weft_request *request);

/* Whether bodies of that media type are worth compressing. */
bool http_is_text_type(weft_span type);

/* Whether this reply is to be compressed. If so, it has added the fields and taken a stream. */
bool gzip_begin(struct exchange *exchange, int status, weft_span type, uint64_t length);

/* Compresses from *body into `out`. If that returns less than `room`, it is the whole result. */
size_t gzip_start_of(struct exchange *exchange, weft_span *body, char *out, size_t room);

/* Compresses into the reply. Returns as exchange_write does. */
int gzip_write(struct exchange *exchange, weft_span content, enum codec_flush flush);

/* Gives the stream back, if there is one. */
void gzip_end(struct exchange *exchange);
