/* Decoding a request's path (RFC 3986, sections 2.1 and 5.2.4). Does no I/O. */
#pragma once

#include "http/http1/parser.h"

/*
 * A path's segments, decoded, each with a NUL after it. None is `.` or `..`, and only the last may
 * be empty, where the path ends in a slash. One may hold a slash, which was sent as %2F.
 */
struct segments {
    char *start;
    char *end;
};

/*
 * `out` has room for path.size bytes. Returns false for a path that does not begin with a slash,
 * has a bad escape or %00, or climbs above the root.
 */
bool segments_decode(struct segments *segments, weft_span path, char *out);

/* Whether they can be joined by slashes without making other segments than these. */
static inline bool segments_can_join(struct segments segments)
{
    return !memchr(segments.start, '/', (size_t)(segments.end - segments.start));
}

/* Joins them in place, into one string. */
void segments_join(struct segments segments);

/* Takes the next `name=value` from a query or a form, and decodes neither. False at its end. */
bool take_raw_pair(weft_span *form, weft_http_field *pair);

static inline char *put_escape(char *at, char c)
{
    at[0] = '%';
    at[1] = "0123456789ABCDEF"[(uint8_t)c >> 4];
    at[2] = "0123456789ABCDEF"[c & 15];
    return at + 3;
}
