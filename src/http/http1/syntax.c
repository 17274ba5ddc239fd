/* The small pieces of HTTP's syntax: tokens, lists, numbers, chunk lines and trailers. */
#include "http/http1/scan.h"

const bool http_token_bytes[256] = {
    ['!'] = 1,         ['#' ... '\''] = 1, ['*'] = 1,         ['+'] = 1, ['-'] = 1, ['.'] = 1,
    ['0' ... '9'] = 1, ['A' ... 'Z'] = 1,  ['^' ... 'z'] = 1, ['|'] = 1, ['~'] = 1,
};

/* RFC 3986, section 3.2.2, and a port. */
static const bool host_bytes[256] = {
    ['!'] = 1, ['$' ... '.'] = 1, ['0' ... ';'] = 1, ['='] = 1, ['A' ... '['] = 1,
    [']'] = 1, ['_'] = 1,         ['a' ... 'z'] = 1, ['~'] = 1,
};

bool http_equal_ignoring_case(weft_span a, weft_span b)
{
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (http_lower(a.data[i]) != http_lower(b.data[i]))
            return false;
    return true;
}

bool http_is_token(weft_span text)
{
    const struct bound bound = bound_of(text.data, text.size);

    return text.size > 0 && skip_token(text.data, bound, ':') == bound.end;
}

bool http_is_field_text(weft_span text)
{
    uint64_t halves[2];

    /* Many a media type is of such a size, and every reply's is checked. */
    if (text.size >= sizeof *halves && text.size <= sizeof halves) {
        memcpy(&halves[0], text.data, sizeof *halves);
        memcpy(&halves[1], text.data + text.size - sizeof *halves, sizeof *halves);

        const bytes both = (bytes)(uint64_t __attribute__((vector_size(16)))){halves[0], halves[1]};

        return first_set(controls(both) & (bytes)(both != '\t'), 0) == sizeof both;
    }
    return text.size == 0 ||
           skip_field_text(text.data, bound_of(text.data, text.size)) == text.data + text.size;
}

bool http_is_host(weft_span text)
{
    bool valid = true;

    for (size_t i = 0; i < text.size; i++)
        valid &= host_bytes[(uint8_t)text.data[i]];
    return valid;
}

int http_hex_value(char c)
{
    if (is_digit(c))
        return c - '0';
    return http_lower(c) >= 'a' && http_lower(c) <= 'f' ? http_lower(c) - 'a' + 10 : -1;
}

/*
 * They are ignored, but a parser that read on past an open quote would frame the body differently.
 */
static bool are_extensions(weft_span text)
{
    bool quoted = false;

    for (size_t i = 0; i < text.size; i++) {
        quoted ^= text.data[i] == '"';
        i += quoted && text.data[i] == '\\';
    }
    return text.size > 0 && text.data[0] == ';' && !quoted && http_is_field_text(text);
}

/* Section 7.1. */
bool http_parse_chunk_size(weft_span line, uint64_t *size)
{
    size_t digits = 0;

    for (*size = 0; digits < line.size && http_hex_value(line.data[digits]) >= 0; digits++) {
        if (*size > UINT64_MAX >> 8)
            return false;
        *size = *size << 4 | (uint64_t)http_hex_value(line.data[digits]);
    }

    const weft_span rest = trimmed(line.data + digits, line.data + line.size);

    return digits > 0 && (digits == line.size || are_extensions(rest));
}

ssize_t http_parse_trailers(weft_http_field *fields, size_t *count, weft_span text)
{
    const struct bound bound = bound_of(text.data, MIN(text.size, HTTP_MAX_HEAD));

    *count = 0;
    for (const char *at = text.data;;) {
        const char *colon = skip_token(at, bound, ':');
        const char *line_end = skip_field_text(at, bound);

        if (bound.end - line_end < 2 && (line_end == bound.end || *line_end == '\r'))
            return text.size < HTTP_MAX_HEAD ? 0 : -EBADMSG;
        if (*line_end != '\r' || line_end[1] != '\n')
            return -EBADMSG;
        if (line_end == at)
            return at + 2 - text.data;
        if (*colon != ':' || colon == at || *count == HTTP_MAX_FIELDS)
            return -EBADMSG;
        fields[(*count)++] =
            (weft_http_field){{at, (size_t)(colon - at)}, trimmed(colon + 1, line_end)};
        at = line_end + 2;
    }
}

bool http_list_next(weft_span *rest, weft_span *item)
{
    while (rest->size > 0) {
        const char *end = rest->data + rest->size;
        const char *comma = memchr(rest->data, ',', rest->size);

        *item = trimmed(rest->data, comma ? comma : end);
        *rest = comma ? (weft_span){comma + 1, (size_t)(end - comma - 1)} : (weft_span){end, 0};
        if (item->size > 0)
            return true;
    }
    return false;
}

bool http_list_has(weft_span list, weft_span wanted)
{
    for (weft_span item; http_list_next(&list, &item);)
        if (http_equal_ignoring_case(item, wanted))
            return true;
    return false;
}

bool http_parse_decimal(weft_span text, uint64_t *number)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < text.size; i++) {
        if (!is_digit(text.data[i]))
            return false;
        sum = sum >= UINT64_MAX / 10 ? UINT64_MAX : sum * 10 + (uint64_t)(text.data[i] - '0');
    }
    *number = sum;
    return text.size > 0;
}

weft_span http_find_field(const weft_http_field *fields, size_t count, const char *name)
{
    const weft_span wanted = span_of(name);

    for (size_t i = 0; i < count; i++)
        if (http_equal_ignoring_case(fields[i].name, wanted))
            return fields[i].value;
    return (weft_span){0};
}

weft_span weft_http_header(const weft_request *request, const char *name)
{
    return http_find_field(request->fields, request->field_count, name);
}

void http_unfold(char *head, size_t size)
{
    for (size_t i = 1; i + 1 < size; i++) {
        if (head[i] == '\n' && is_space(head[i + 1])) {
            head[i] = ' ';
            if (head[i - 1] == '\r')
                head[i - 1] = ' ';
        }
    }
}
