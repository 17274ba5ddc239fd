/* Writing a head's text. Each call returns where it ended; the caller has made the room. */
#pragma once

#include "http/http1/parser.h"

static inline char *put(char *at, weft_span text)
{
    return mempcpy(at, text.data, text.size);
}

static inline char *put_text(char *at, const char *text)
{
    return put(at, span_of(text));
}

static inline char *put_number(char *at, uint64_t number)
{
    char *end = at + 1;

    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > at; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

static inline size_t field_size(weft_http_field field)
{
    return strlen("\r\n: ") + field.name.size + field.value.size;
}

/* The line end comes first, and ends the line before. */
static inline char *put_field(char *at, weft_http_field field)
{
    return put(put_text(put(put_text(at, "\r\n"), field.name), ": "), field.value);
}

/* Whether a program may add the field: it can neither split the message nor frame it. */
static inline bool http_may_add(weft_http_field field)
{
    return http_is_token(field.name) && http_is_field_text(field.value) &&
           !http_equal_ignoring_case(field.name, span_of("Content-Length")) &&
           !http_equal_ignoring_case(field.name, span_of("Transfer-Encoding")) &&
           !http_equal_ignoring_case(field.name, span_of("Connection"));
}
