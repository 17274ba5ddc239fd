/* Parses a request's head where it lies (RFC 9112). Does no I/O and keeps no state. */
#pragma once

#include <weft/http.h>

#include "base/compiler.h"

enum { HTTP_MAX_FIELDS = 100, HTTP_MAX_HEAD = 32 * 1024 };

/* Any other result is the status to refuse the request with. */
enum { HTTP_COMPLETE = 0, HTTP_INCOMPLETE = 1 };

struct http_head {
    weft_request request;
    size_t size; /* up to and including the blank line */
    uint64_t content_length;
    bool has_length;
    bool chunked;
    bool old_version; /* HTTP/1.0 */
    bool keep_alive;
    bool expects_continue;
    weft_http_field fields[HTTP_MAX_FIELDS];
};

/* Fills in all of `head` but request.conn. It points into `text`. */
int http_parse_head(struct http_head *head, const char *text, size_t size);

/* The size in a chunk's first line, given without its CRLF. Returns whether the line is valid. */
bool http_parse_chunk_size(weft_span line, uint64_t *size);

bool http_is_token(weft_span text);

/* Whether it has no control character but tabs, as a field's value must. */
bool http_is_field_text(weft_span text);

/* For ASCII, whatever the locale. */
bool http_equal_ignoring_case(weft_span a, weft_span b);

static inline weft_span span_of(const char *text)
{
    return (weft_span){text, strlen(text)};
}
