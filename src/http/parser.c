/* The parser is lenient where people are (case, spaces, bare LF) and strict where framing is. */
#include "http/parser.h"

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { BAD_REQUEST = 400 };

/* RFC 9110, section 5.6.2. */
static const bool token_bytes[256] = {
    ['!'] = 1,         ['#' ... '\''] = 1, ['*'] = 1,         ['+'] = 1, ['-'] = 1, ['.'] = 1,
    ['0' ... '9'] = 1, ['A' ... 'Z'] = 1,  ['^' ... 'z'] = 1, ['|'] = 1, ['~'] = 1,
};

/* RFC 3986, section 3.2.2, and a port. */
static const bool host_bytes[256] = {
    ['!'] = 1, ['$' ... '.'] = 1, ['0' ... ';'] = 1, ['='] = 1, ['A' ... '['] = 1,
    [']'] = 1, ['_'] = 1,         ['a' ... 'z'] = 1, ['~'] = 1,
};

/* What the fields say about framing and the connection. */
struct findings {
    weft_span authority; /* of an absolute target */
    unsigned hosts;
    bool close;
    bool keep_alive;
    bool upgrade;
};

typedef uint8_t bytes __attribute__((vector_size(16)));

/* Of the lanes that are all ones, the first, or 16. */
static inline unsigned first_set(bytes lanes)
{
#ifdef __SSE2__
    return (unsigned)__builtin_ctz((unsigned)_mm_movemask_epi8((__m128i)lanes) |
                                   1U << sizeof lanes);
#else
    uint64_t halves[2];

    memcpy(halves, &lanes, sizeof halves);
    if (halves[0])
        return (unsigned)__builtin_ctzll(le64toh(halves[0])) / 8;
    return halves[1] ? 8 + (unsigned)__builtin_ctzll(le64toh(halves[1])) / 8 : 16;
#endif
}

static inline bytes bytes_at(const char *at)
{
    bytes loaded;

    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

/* Nearly every name is of letters and hyphens, which are passed sixteen at a time. */
static inline const char *skip_token(const char *at, const char *end)
{
    for (unsigned run = sizeof(bytes); run == sizeof(bytes) && end - at >= run; at += run) {
        const bytes text = bytes_at(at);

        run = first_set((bytes)((bytes)((text | 0x20) - 'a') > 'z' - 'a') & (bytes)(text != '-'));
    }
    while (at < end && token_bytes[(uint8_t)*at])
        at++;
    return at;
}

/* Skips to the first byte that is under `lowest` or is DEL. */
static inline const char *skip_visible(const char *at, const char *end, uint8_t lowest)
{
    for (; end - at >= (ptrdiff_t)sizeof(bytes); at += sizeof(bytes)) {
        const bytes text = bytes_at(at);
        const unsigned run = first_set((bytes)(text < lowest) | (bytes)(text == 0x7f));

        if (run < sizeof(bytes))
            return at + run;
    }
    while (at < end && (uint8_t)*at >= lowest && *at != 0x7f)
        at++;
    return at;
}

static inline const char *skip_field_text(const char *at, const char *end)
{
    while ((at = skip_visible(at, end, ' ')) < end && unlikely(*at == '\t'))
        at++;
    return at;
}

static inline bool is_space(char c)
{
    return c == ' ' || c == '\t';
}

static inline weft_span trimmed(const char *start, const char *end)
{
    while (start < end && is_space(*start))
        start++;
    while (start < end && is_space(end[-1]))
        end--;
    return (weft_span){start, (size_t)(end - start)};
}

static inline char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

bool http_equal_ignoring_case(weft_span a, weft_span b)
{
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (lower(a.data[i]) != lower(b.data[i]))
            return false;
    return true;
}

/*
 * For text with no control character, against lower-case letters and hyphens, one bit is the case.
 */
static inline bool is_word(weft_span text, const char *word)
{
    uint8_t difference = 0;

    if (text.size != strlen(word))
        return false;
    for (size_t i = 0; i < strlen(word); i++)
        difference |= (uint8_t)((text.data[i] | 0x20) ^ word[i]);
    return difference == 0;
}

bool http_is_token(weft_span text)
{
    return text.size > 0 && skip_token(text.data, text.data + text.size) == text.data + text.size;
}

bool http_is_field_text(weft_span text)
{
    return skip_field_text(text.data, text.data + text.size) == text.data + text.size;
}

static inline int take_line_end(const char **cursor, const char *end)
{
    const char *at = *cursor;

    at += at < end && *at == '\r';
    if (unlikely(at == end))
        return HTTP_INCOMPLETE;
    *cursor = at + 1;
    return likely(*at == '\n') ? HTTP_COMPLETE : BAD_REQUEST;
}

/* Section 3.2.2: a server must accept `http://host/path` too. Returns where the path starts. */
static const char *skip_authority(weft_span *authority, const char *target, const char *end)
{
    const char *slashes = memmem(target, (size_t)(end - target), "://", 3);

    if (!slashes || skip_token(target, end) != slashes)
        return NULL;

    const char *at = slashes + 3;

    while (at < end && *at != '/' && *at != '?')
        at++;
    *authority = (weft_span){slashes + 3, (size_t)(at - slashes - 3)};
    return at;
}

static inline int split_target(weft_request *request, weft_span *authority, const char *target,
                               const char *end)
{
    if (unlikely(*target != '/') && !(*target == '*' && end == target + 1))
        target = skip_authority(authority, target, end);
    if (unlikely(!target))
        return BAD_REQUEST;

    const char *mark = memchr(target, '?', (size_t)(end - target));

    request->path = (weft_span){target, (size_t)((mark ? mark : end) - target)};
    request->query = mark ? (weft_span){mark + 1, (size_t)(end - mark - 1)} : (weft_span){end, 0};
    if (unlikely(request->path.size == 0))
        request->path = span_of("/");
    return HTTP_COMPLETE;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline int parse_request_line(struct http_head *head, struct findings *findings,
                                     const char **cursor, const char *end)
{
    enum { VERSION_SIZE = sizeof "HTTP/1.1" - 1 };
    const char *method = *cursor;
    const char *at = skip_token(method, end);

    if (unlikely(at == end))
        return HTTP_INCOMPLETE;
    if (unlikely(*at != ' ' || at == method))
        return BAD_REQUEST;
    head->request.method = (weft_span){method, (size_t)(at - method)};

    const char *target = at + 1;

    at = skip_visible(target, end, '!');
    if (unlikely(at == end))
        return HTTP_INCOMPLETE;
    if (unlikely(*at != ' ' || at == target ||
                 split_target(&head->request, &findings->authority, target, at) != HTTP_COMPLETE))
        return BAD_REQUEST;
    head->target = (weft_span){target, (size_t)(at - target)};
    at++;
    if (unlikely(end - at < VERSION_SIZE))
        return memchr(at, '\n', (size_t)(end - at)) ? BAD_REQUEST : HTTP_INCOMPLETE;
    if (unlikely(memcmp(at, "HTTP/", 5) != 0 || !is_digit(at[5]) || at[6] != '.' ||
                 !is_digit(at[7])))
        return BAD_REQUEST;
    if (unlikely(at[5] != '1'))
        return 505;
    head->old_version = at[7] == '0';
    *cursor = at + VERSION_SIZE;
    return take_line_end(cursor, end);
}

static int note_length(struct http_head *head, weft_span value)
{
    uint64_t length = 0;

    for (size_t i = 0; i < value.size; i++) {
        if (!is_digit(value.data[i]))
            return BAD_REQUEST;
        if (length > UINT64_MAX / 100)
            return 413;
        length = length * 10 + (uint64_t)(value.data[i] - '0');
    }
    if (value.size == 0 || (head->has_length && head->content_length != length))
        return BAD_REQUEST;
    head->has_length = true;
    head->content_length = length;
    return HTTP_COMPLETE;
}

static void note_connection(struct findings *findings, weft_span value)
{
    const char *end = value.data + value.size;

    for (const char *at = value.data; at < end;) {
        const char *comma = memchr(at, ',', (size_t)(end - at));
        const weft_span option = trimmed(at, comma ? comma : end);

        findings->close |= is_word(option, "close");
        findings->keep_alive |= is_word(option, "keep-alive");
        findings->upgrade |= is_word(option, "upgrade");
        at = comma ? comma + 1 : end;
    }
}

static inline int note_host(struct findings *findings, weft_http_field *field)
{
    bool valid = true;

    findings->hosts++;
    if (unlikely(findings->authority.data)) /* it overrides the field: section 3.2.2 */
        field->value = findings->authority;
    for (size_t i = 0; i < field->value.size; i++)
        valid &= host_bytes[(uint8_t)field->value.data[i]];
    return valid ? HTTP_COMPLETE : BAD_REQUEST;
}

static inline int note_field(struct http_head *head, struct findings *findings, weft_span name,
                             weft_span value)
{
    if (is_word(name, "host")) {
        return note_host(findings, &head->fields[head->request.field_count - 1]);
    } else if (is_word(name, "connection")) {
        note_connection(findings, value);
    } else if (is_word(name, "content-length")) {
        return note_length(head, value);
    } else if (is_word(name, "transfer-encoding")) {
        if (head->chunked)
            return BAD_REQUEST;
        head->chunked = true;
        return is_word(value, "chunked") ? HTTP_COMPLETE : 501;
    } else if (is_word(name, "expect") && !head->old_version) {
        head->expects_continue = true;
        return http_equal_ignoring_case(value, span_of("100-continue")) ? HTTP_COMPLETE : 417;
    }
    return HTTP_COMPLETE;
}

static inline int parse_field(struct http_head *head, struct findings *findings,
                              const char **cursor, const char *end)
{
    const char *name = *cursor;
    const char *colon = skip_token(name, end);

    if (unlikely(colon == end))
        return HTTP_INCOMPLETE;
    /* This also refuses a space before the colon, and a folded line (sections 5.1 and 5.2). */
    if (unlikely(*colon != ':' || colon == name))
        return BAD_REQUEST;
    if (unlikely(head->request.field_count == HTTP_MAX_FIELDS))
        return 431;
    /* From the name, which is visible too, so that this need not wait for the colon to be found. */
    *cursor = skip_field_text(name, end);

    const weft_http_field field = {{name, (size_t)(colon - name)}, trimmed(colon + 1, *cursor)};
    const int result = take_line_end(cursor, end);

    head->fields[head->request.field_count++] = field;
    return result == HTTP_COMPLETE ? note_field(head, findings, field.name, field.value) : result;
}

/* Sections 3.2, 6.1 and 6.3. */
static inline int conclude(struct http_head *head, const struct findings *findings)
{
    head->keep_alive = !findings->close && (!head->old_version || findings->keep_alive);
    head->wants_upgrade = findings->upgrade && !head->old_version;
    if (unlikely(findings->hosts > 1 || (findings->hosts == 0 && !head->old_version)))
        return BAD_REQUEST;
    if (unlikely(head->chunked && (head->has_length || head->old_version)))
        return BAD_REQUEST;
    return HTTP_COMPLETE;
}

int http_parse_head(struct http_head *head, const char *text, size_t size)
{
    const char *end = text + MIN(size, HTTP_MAX_HEAD);
    const char *at = text;
    struct findings findings = {0};

    head->request.fields = head->fields;
    head->request.field_count = 0;
    head->content_length = 0;
    head->has_length = head->chunked = head->expects_continue = false;

    int result = parse_request_line(head, &findings, &at, end);

    if (unlikely(result == HTTP_INCOMPLETE && size >= HTTP_MAX_HEAD))
        return 414;
    while (result == HTTP_COMPLETE && at < end && *at != '\r' && *at != '\n')
        result = parse_field(head, &findings, &at, end);
    if (likely(result == HTTP_COMPLETE))
        result = take_line_end(&at, end);
    if (unlikely(result != HTTP_COMPLETE))
        return result == HTTP_INCOMPLETE && size >= HTTP_MAX_HEAD ? 431 : result;
    head->size = (size_t)(at - text);
    return conclude(head, &findings);
}

int http_hex_value(char c)
{
    if (is_digit(c))
        return c - '0';
    return lower(c) >= 'a' && lower(c) <= 'f' ? lower(c) - 'a' + 10 : -1;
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
    const char *end = text.data + MIN(text.size, HTTP_MAX_HEAD);

    *count = 0;
    for (const char *at = text.data;;) {
        const char *colon = skip_token(at, end);
        const char *line_end = skip_field_text(at, end);

        if (end - line_end < 2 && (line_end == end || *line_end == '\r'))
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
