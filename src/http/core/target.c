/* A request's path and query, decoded. */
#include "http/core/target.h"

#include "http/core/exchange.h"

/* The byte that the escape at `at` stands for, or -1. */
static int escape_at(const char *at, const char *end)
{
    if (end - at < 3)
        return -1;

    const int high = http_hex_value(at[1]);
    const int low = http_hex_value(at[2]);

    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

/* Moves *cursor to the next slash or the end. Returns where the output ended, or NULL. */
static inline char *decode_segment(char *out, const char **cursor, const char *end)
{
    const char *at = *cursor;

    for (; at < end && *at != '/'; at++) {
        const int byte = unlikely(*at == '%') ? escape_at(at, end) : (uint8_t)*at;

        if (unlikely(byte <= 0))
            return NULL;
        at += *at == '%' ? 2 : 0;
        *out++ = (char)byte;
    }
    *cursor = at;
    return out;
}

/* Dots count after decoding, or %2e%2e would climb. */
bool segments_decode(struct segments *segments, weft_span path, char *out)
{
    const char *end = path.data + path.size;
    char *next = out;

    if (path.size == 0 || path.data[0] != '/')
        return false;
    for (const char *at = path.data; at < end;) {
        at++;

        char *segment_end = decode_segment(next, &at, end);

        if (!segment_end)
            return false;

        const weft_span segment = {next, (size_t)(segment_end - next)};

        if (unlikely(weft_span_is(segment, ".."))) {
            if (next == out)
                return false;
            do
                next--;
            while (next > out && next[-1]);
        } else if (likely(segment.size > 0 && !weft_span_is(segment, "."))) {
            *segment_end = '\0';
            next = segment_end + 1;
            continue;
        }
        if (at == end)
            *next++ = '\0';
    }
    *segments = (struct segments){out, next};
    return true;
}

void segments_join(struct segments segments)
{
    for (char *at = segments.start; (at += strlen(at)) < segments.end - 1;)
        *at++ = '/';
}

const char *weft_http_path(weft_request *request)
{
    char *path = exchange_alloc(exchange_of(request), 1 + request->path.size);
    struct segments segments;

    if (!path || !segments_decode(&segments, request->path, path + 1) ||
        !segments_can_join(segments))
        return NULL;
    segments_join(segments);
    path[0] = '/';
    return path;
}

/* The next byte of a form's text. As in a browser, a stray % stands for itself. */
static char take_form_byte(const char **cursor, const char *end)
{
    const char *at = *cursor;
    const int escaped = *at == '%' ? escape_at(at, end) : -1;

    *cursor = at + (escaped < 0 ? 1 : 3);
    if (escaped >= 0)
        return (char)escaped;
    return (char)(*at == '+' ? ' ' : *at);
}

/* Its `data` is NULL without memory. */
static weft_span decode_form_text(weft_request *request, weft_span text)
{
    const char *end = text.data + text.size;
    char *out = exchange_alloc(exchange_of(request), text.size + 1);
    size_t size = 0;

    if (!out)
        return (weft_span){0};
    for (const char *at = text.data; at < end;)
        out[size++] = take_form_byte(&at, end);
    out[size] = '\0';
    return (weft_span){out, size};
}

static bool decodes_to(weft_span text, const char *wanted)
{
    const char *end = text.data + text.size;

    for (const char *at = text.data; at < end; wanted++)
        if (*wanted == '\0' || take_form_byte(&at, end) != *wanted)
            return false;
    return *wanted == '\0';
}

/* What comes before the first `separator`. That and the separator are taken from *text. */
static weft_span take_until(weft_span *text, char separator)
{
    const char *found = memchr(text->data, separator, text->size);
    const weft_span before = {text->data, found ? (size_t)(found - text->data) : text->size};
    const size_t taken = before.size + (found != NULL);

    *text = (weft_span){text->data + taken, text->size - taken};
    return before;
}

bool take_raw_pair(weft_span *form, weft_http_field *pair)
{
    while (form->size > 0) {
        pair->value = take_until(form, '&');
        if (pair->value.size > 0) {
            pair->name = take_until(&pair->value, '=');
            return true;
        }
    }
    return false;
}

int weft_http_next_pair(weft_request *request, weft_span *form, weft_http_field *pair)
{
    if (!take_raw_pair(form, pair))
        return 0;
    pair->name = decode_form_text(request, pair->name);
    pair->value = decode_form_text(request, pair->value);
    return pair->name.data && pair->value.data ? 1 : -ENOMEM;
}

const char *weft_http_query(weft_request *request, const char *name)
{
    weft_span query = request->query;

    for (weft_http_field pair; take_raw_pair(&query, &pair);) {
        if (decodes_to(pair.name, name)) {
            const weft_span value = decode_form_text(request, pair.value);

            return value.data && strlen(value.data) == value.size ? value.data : NULL;
        }
    }
    return NULL;
}
