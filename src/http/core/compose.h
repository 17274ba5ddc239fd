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

/* Takes the first of the lines that put_field has made, without the spaces round its value. */
static inline bool take_line(weft_span *lines, weft_http_field *field)
{
    if (lines->size == 0)
        return false;

    const char *end = lines->data + lines->size;
    const char *name = lines->data + strlen("\r\n");
    const char *colon = rawmemchr(name, ':');
    const char *line_end = memchr(colon, '\r', (size_t)(end - colon)) ?: end;
    const char *value = colon + 1;

    *lines = (weft_span){line_end, (size_t)(end - line_end)};
    while (value < line_end && (*value == ' ' || *value == '\t'))
        value++;
    while (line_end > value && (line_end[-1] == ' ' || line_end[-1] == '\t'))
        line_end--;
    *field = (weft_http_field){{name, (size_t)(colon - name)}, {value, (size_t)(line_end - value)}};
    return true;
}

/* Whether a program may add the field: it can neither split the message nor frame it. */
static inline bool http_may_add(weft_http_field field)
{
    return http_is_token(field.name) && http_is_field_text(field.value) &&
           !http_equal_ignoring_case(field.name, span_of("Content-Length")) &&
           !http_equal_ignoring_case(field.name, span_of("Transfer-Encoding")) &&
           !http_equal_ignoring_case(field.name, span_of("Connection"));
}
