/* Parses a message's head where it lies (RFC 9112). Does no I/O and keeps no state. */
#pragma once

#include <weft/http.h>

#include "base/compiler.h"

enum { HTTP_MAX_FIELDS = 100, HTTP_MAX_HEAD = 32 * 1024 };

enum { HTTP_COMPLETE = 0, HTTP_INCOMPLETE = 1, HTTP_FOLDED = 2 };

struct http_head {
    weft_request request;
    size_t size; /* up to and including the blank line */
    uint64_t content_length;
    bool has_length;
    bool chunked;
    bool is_head;
    bool old_version; /* HTTP/1.0 */
    bool keep_alive;
    bool expects_continue;
    bool wants_upgrade; /* by its Connection field, in HTTP/1.1 */
    weft_span target;   /* as sent */
    weft_http_field fields[HTTP_MAX_FIELDS];
};

/*
 * Fills in all of `head` but request.conn. It points into `text`. Returns HTTP_COMPLETE,
 * HTTP_INCOMPLETE, or the status to refuse the request with.
 */
int http_parse_head(struct http_head *head, const char *text, size_t size);

struct http_reply_head {
    int status;
    weft_span reason;
    size_t size; /* up to and including the blank line */
    uint64_t content_length;
    bool has_length;
    bool chunked;
    bool old_version;
    bool keep_alive;
    size_t field_count;
    weft_http_field fields[HTTP_MAX_FIELDS];
};

/*
 * Returns HTTP_COMPLETE, HTTP_INCOMPLETE, -EBADMSG or -EMSGSIZE. After HTTP_FOLDED only the size is
 * known: the caller passes that much to http_unfold, and parses it again.
 */
int http_parse_reply_head(struct http_reply_head *head, const char *text, size_t size);

void http_unfold(char *head, size_t size);

/*
 * Parses a trailer section, with its blank line, into at most HTTP_MAX_FIELDS `fields`. Returns its
 * size, 0 if it is not all there, or -EBADMSG.
 */
ssize_t http_parse_trailers(weft_http_field *fields, size_t *count, weft_span text);

/* The value of the first field with that name, in any letter case. Its `data` is NULL if none. */
weft_span http_find_field(const weft_http_field *fields, size_t count, const char *name);

/* Takes the next item of a comma-separated list, trimmed. Empty ones are passed over. */
bool http_list_next(weft_span *rest, weft_span *item);

/* Digits alone. A number too large for *number is UINT64_MAX. */
bool http_parse_decimal(weft_span text, uint64_t *number);

/* -1 for what is not a hexadecimal digit. */
int http_hex_value(char c);

/* Whether a comma-separated list has the item, in any letter case. */
bool http_list_has(weft_span list, weft_span wanted);

/* The size in a chunk's first line, given without its CRLF. Returns whether the line is valid. */
bool http_parse_chunk_size(weft_span line, uint64_t *size);

bool http_is_token(weft_span text);

/* Whether it has only the bytes of a host and its port. */
bool http_is_host(weft_span text);

/* Whether it has no control character but tabs, as a field's value must. */
bool http_is_field_text(weft_span text);

/* For ASCII, whatever the locale. */
bool http_equal_ignoring_case(weft_span a, weft_span b);

static inline char http_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static inline weft_span span_of(const char *text)
{
    return (weft_span){text, strlen(text)};
}
