/* The parser is lenient where people are (case, spaces, bare LF) and strict where framing is. */
#include "http/http1/scan.h"

enum { BAD_REQUEST = 400, VERSION_SIZE = sizeof "HTTP/1.1" - 1 };

enum kind { REQUEST, REPLY };

/* What the fields say about framing and the connection. */
struct findings {
    uint64_t content_length;
    weft_span authority; /* of an absolute target */
    uint8_t hosts;
    bool has_coding;
    bool has_length;
    bool ends_chunked; /* the last transfer coding is that */
    bool other_coding;
    bool close;
    bool keep_alive;
    bool upgrade;
    bool expects_continue;
    bool expects_more;
    uint8_t folds;
};

/* For text with no control character, against lower case and punctuation, one bit is the case. */
HOT_PATH bool is_word(weft_span text, const char *word)
{
    const size_t size = strlen(word);
    uint32_t difference = 0;

    if (text.size != size)
        return false;
#pragma GCC unroll 8
    for (size_t i = 0; i < size; i += sizeof difference) {
        const size_t from = MIN(i, size - sizeof difference);
        uint32_t found, wanted;

        memcpy(&found, text.data + from, sizeof found);
        memcpy(&wanted, word + from, sizeof wanted);
        difference |= (found | 0x20202020) ^ wanted;
    }
    return difference == 0;
}

HOT_PATH int take_line_end(const char **cursor, const char *end)
{
    const char *at = *cursor;

    if (likely(end - at >= 2 && memcmp(at, "\r\n", 2) == 0)) {
        *cursor = at + 2;
        return HTTP_COMPLETE;
    }
    if (at == end || (*at == '\r' && at + 1 == end))
        return HTTP_INCOMPLETE;
    *cursor = at + 1;
    return *at == '\n' ? HTTP_COMPLETE : BAD_REQUEST;
}

HOT_PATH int take_version(bool *old_version, const char **cursor, const char *end)
{
    const char *at = *cursor;

    if (unlikely(end - at < VERSION_SIZE))
        return memchr(at, '\n', (size_t)(end - at)) ? BAD_REQUEST : HTTP_INCOMPLETE;
    *cursor = at + VERSION_SIZE;
    *old_version = false;
    if (likely(memcmp(at, "HTTP/1.1", VERSION_SIZE) == 0))
        return HTTP_COMPLETE;
    if (memcmp(at, "HTTP/", 5) != 0 || !is_digit(at[5]) || at[6] != '.' || !is_digit(at[7]))
        return BAD_REQUEST;
    *old_version = at[7] == '0';
    return at[5] == '1' ? HTTP_COMPLETE : 505;
}

static inline bytes query_ends(bytes text)
{
    return (bytes)(text <= ' ') | (bytes)(text == 0x7f) | (bytes)(text == '#');
}

static inline bytes path_ends(bytes text)
{
    return query_ends(text) | (bytes)(text == '?');
}

/* Section 3.2: a target that is no path. Leaves the path that it has, and finds its authority. */
SLOW_PATH static weft_span authority_of(struct http_head *head)
{
    weft_span *path = &head->request.path;
    const char *end = path->data + path->size;
    const char *slashes = memmem(path->data, path->size, "://", 3);
    const weft_span scheme = {path->data, slashes ? (size_t)(slashes - path->data) : 0};

    if (!slashes || (!is_word(scheme, "http") && !is_word(scheme, "https")))
        return (weft_span){0};

    const char *start = slashes + 3;
    const char *slash = memchr(start, '/', (size_t)(end - start));

    *path = slash ? (weft_span){slash, (size_t)(end - slash)} : span_of("/");
    return (weft_span){start, (size_t)((slash ? slash : end) - start)};
}

HOT_PATH int check_target(struct http_head *head, struct findings *findings)
{
    const weft_span method = head->request.method;

    if (unlikely(weft_span_is(method, "CONNECT")))
        return 501;
    if (likely(*head->target.data == '/'))
        return HTTP_COMPLETE;
    if (weft_span_is(head->target, "*"))
        return weft_span_is(method, "OPTIONS") ? HTTP_COMPLETE : BAD_REQUEST;
    findings->authority = authority_of(head);
    return findings->authority.size > 0 && *findings->authority.data != ':' &&
                   http_is_host(findings->authority)
               ? HTTP_COMPLETE
               : BAD_REQUEST;
}

HOT_PATH int parse_request_line(struct http_head *head, struct findings *findings,
                                const char **cursor, struct bound bound)
{
    const char *method = *cursor;
    const char *at = skip_usual_token(method, bound, "GET ");

    if (unlikely(at == bound.end))
        return HTTP_INCOMPLETE;
    if (unlikely(*at != ' ' || at == method))
        return BAD_REQUEST;
    head->request.method = (weft_span){method, (size_t)(at - method)};
    head->is_head = weft_span_is(head->request.method, "HEAD");

    const char *target = at + 1;
    const char *query = at = skip(target, bound, path_ends);

    head->request.path = (weft_span){target, (size_t)(at - target)};
    if (at < bound.end && *at == '?')
        at = skip(++query, bound, query_ends);
    if (unlikely(at == bound.end))
        return HTTP_INCOMPLETE;
    if (unlikely(*at != ' '))
        return BAD_REQUEST;
    head->request.query = (weft_span){query, (size_t)(at - query)};
    head->target = (weft_span){target, (size_t)(at - target)};
    *cursor = at + 1;

    int result = check_target(head, findings);

    if (likely(result == HTTP_COMPLETE))
        result = take_version(&head->old_version, cursor, bound.end);
    return likely(result == HTTP_COMPLETE) ? take_line_end(cursor, bound.end) : result;
}

HOT_PATH int note_length(struct findings *findings, weft_span value)
{
    uint64_t length;

    if (!http_parse_decimal(value, &length) ||
        (findings->has_length && findings->content_length != length))
        return BAD_REQUEST;
    findings->has_length = true;
    findings->content_length = length;
    return length == UINT64_MAX ? 413 : HTTP_COMPLETE;
}

HOT_PATH void note_connection(struct findings *findings, weft_span value)
{
    if (likely(is_word(value, "keep-alive"))) {
        findings->keep_alive = true;
        return;
    }
    for (weft_span rest = value, option; http_list_next(&rest, &option);) {
        findings->close |= is_word(option, "close");
        findings->keep_alive |= is_word(option, "keep-alive");
        findings->upgrade |= is_word(option, "upgrade");
    }
}

/* Parsers disagree on `chunked,` and the like, so only the bare word is taken. */
HOT_PATH int note_codings(struct findings *findings, weft_span value)
{
    findings->has_coding = true;
    for (weft_span rest = value, coding; http_list_next(&rest, &coding);) {
        if (findings->ends_chunked)
            return BAD_REQUEST;
        findings->ends_chunked = is_word(coding, "chunked");
        findings->other_coding |= !findings->ends_chunked;
    }
    return findings->other_coding || is_word(value, "chunked") ? HTTP_COMPLETE : BAD_REQUEST;
}

static inline bytes unusual_in_host(bytes text)
{
    return not_letters_or_hyphens(text) & outside(text, '0', ':') & (bytes)(text != '.');
}

HOT_PATH int note_host(struct findings *findings, weft_http_field *field, struct bound bound)
{
    const weft_span value = field->value;
    const bool valid =
        likely(skip(value.data, bound, unusual_in_host) == value.data + value.size) ||
        http_is_host(value);

    findings->hosts++;
    if (unlikely(findings->authority.data)) /* it overrides the field: section 3.2.2 */
        field->value = findings->authority;
    return valid ? HTTP_COMPLETE : BAD_REQUEST;
}

HOT_PATH int note_field(enum kind kind, struct findings *findings, weft_http_field *field,
                        struct bound bound)
{
    const weft_span name = field->name;

    if (kind == REQUEST && is_word(name, "host"))
        return note_host(findings, field, bound);
    if (is_word(name, "content-length"))
        return note_length(findings, field->value);
    if (is_word(name, "transfer-encoding"))
        return note_codings(findings, field->value);
    if (is_word(name, "connection")) {
        note_connection(findings, field->value);
    } else if (kind == REQUEST && is_word(name, "expect")) {
        findings->expects_continue = true;
        findings->expects_more |= !http_equal_ignoring_case(field->value, span_of("100-continue"));
    }
    return HTTP_COMPLETE;
}

HOT_PATH int parse_field(enum kind kind, struct findings *findings, weft_http_field *field,
                         const char **cursor, struct bound bound)
{
    const char *name = *cursor;
    const char *colon =
        kind == REQUEST ? skip_usual_token(name, bound, "Host:") : skip_token(name, bound, ':');

    if (unlikely(colon == bound.end))
        return HTTP_INCOMPLETE;
    /* This also refuses a space before the colon, and a request's folded line (5.1 and 5.2). */
    if (unlikely(*colon != ':' || colon == name))
        return BAD_REQUEST;

    /* From the name, which is visible too, so that this need not wait for the colon to be found. */
    const char *value_end = *cursor = skip_field_text(name, bound);
    int result = take_line_end(cursor, bound.end);

    /* Section 5.2: a client must take a folded line. http_unfold mends the text. */
    while (kind == REPLY && result == HTTP_COMPLETE &&
           (*cursor == bound.end || unlikely(is_space(**cursor)))) {
        value_end = *cursor = skip_field_text(*cursor, bound);
        result = take_line_end(cursor, bound.end);
        /* A head is parsed again as each line arrives, so lines must be few. */
        if (result == HTTP_COMPLETE && ++findings->folds > HTTP_MAX_FIELDS)
            return 431;
    }
    if (unlikely(result != HTTP_COMPLETE))
        return result;
    field->name = (weft_span){name, (size_t)(colon - name)};
    field->value = trimmed(colon + 1 + (colon[1] == ' '), value_end);
    return kind == REPLY && unlikely(findings->folds) ? HTTP_COMPLETE
                                                      : note_field(kind, findings, field, bound);
}

/* Up to and including the blank line. */
HOT_PATH int parse_fields(enum kind kind, struct findings *findings, weft_http_field *fields,
                          size_t *count, const char **cursor, struct bound bound)
{
    weft_http_field *field = fields;

    for (; *cursor < bound.end && (uint8_t) * *cursor > '\r'; field++) {
        const int result = unlikely(field == fields + HTTP_MAX_FIELDS)
                               ? 431
                               : parse_field(kind, findings, field, cursor, bound);

        if (unlikely(result != HTTP_COMPLETE))
            return result;
    }
    *count = (size_t)(field - fields);
    return take_line_end(cursor, bound.end);
}

/* Sections 6.1 and 6.3. */
HOT_PATH int check_framing(const struct findings *findings, bool old_version)
{
    if (likely(!findings->has_coding))
        return HTTP_COMPLETE;
    if (findings->has_length || old_version || !findings->ends_chunked)
        return BAD_REQUEST;
    return findings->other_coding ? 501 : HTTP_COMPLETE;
}

/* Section 9.3. */
HOT_PATH bool persists(const struct findings *findings, bool old_version)
{
    return !findings->close && (!old_version || findings->keep_alive);
}

HOT_PATH int conclude_request(struct http_head *head, const struct findings *findings)
{
    const bool old_version = head->old_version;

    head->content_length = findings->content_length;
    head->has_length = findings->has_length;
    head->chunked = findings->ends_chunked;
    head->keep_alive = persists(findings, old_version);
    head->wants_upgrade = findings->upgrade && !old_version;
    head->expects_continue = findings->expects_continue && !old_version;
    if (unlikely(findings->hosts != 1) && (findings->hosts > 1 || !old_version))
        return BAD_REQUEST;
    if (unlikely(findings->expects_more && !old_version))
        return 417;
    return check_framing(findings, old_version);
}

int http_parse_head(struct http_head *head, const char *text, size_t size)
{
    const struct bound bound = bound_of(text, MIN(size, HTTP_MAX_HEAD));
    const char *at = text;
    struct findings findings = {0};

    head->request.fields = head->fields;
    head->request.field_count = 0;

    int result = parse_request_line(head, &findings, &at, bound);

    if (unlikely(result != HTTP_COMPLETE))
        return result == HTTP_INCOMPLETE && size >= HTTP_MAX_HEAD ? 414 : result;
    result = parse_fields(REQUEST, &findings, head->fields, &head->request.field_count, &at, bound);
    if (unlikely(result != HTTP_COMPLETE))
        return result == HTTP_INCOMPLETE && size >= HTTP_MAX_HEAD ? 431 : result;
    head->size = (size_t)(at - text);
    return conclude_request(head, &findings);
}

/* Section 4. Some servers leave out the space before an empty reason. */
HOT_PATH int parse_status_line(struct http_reply_head *head, const char **cursor,
                               struct bound bound)
{
    enum { CODE_SIZE = sizeof " 200" - 1 };
    int result = take_version(&head->old_version, cursor, bound.end);

    if (unlikely(result != HTTP_COMPLETE))
        return result;

    const char *code = *cursor;
    const char *end = *cursor = skip_field_text(code, bound);

    result = take_line_end(cursor, bound.end);
    if (unlikely(result != HTTP_COMPLETE))
        return result;
    if (unlikely(end - code < CODE_SIZE || code[0] != ' ' || code[1] == '0' || !is_digit(code[1]) ||
                 !is_digit(code[2]) || !is_digit(code[3]) ||
                 (end - code > CODE_SIZE && code[CODE_SIZE] != ' ')))
        return BAD_REQUEST;
    head->status = (code[1] - '0') * 100 + (code[2] - '0') * 10 + (code[3] - '0');
    head->reason = trimmed(code + CODE_SIZE, end);
    return HTTP_COMPLETE;
}

int http_parse_reply_head(struct http_reply_head *head, const char *text, size_t size)
{
    const struct bound bound = bound_of(text, MIN(size, HTTP_MAX_HEAD));
    const char *at = text;
    struct findings findings = {0};
    int result = parse_status_line(head, &at, bound);

    if (likely(result == HTTP_COMPLETE))
        result = parse_fields(REPLY, &findings, head->fields, &head->field_count, &at, bound);
    if (unlikely(result == HTTP_INCOMPLETE))
        return size >= HTTP_MAX_HEAD ? -EMSGSIZE : HTTP_INCOMPLETE;
    if (unlikely(result != HTTP_COMPLETE))
        return result == 431 ? -EMSGSIZE : -EBADMSG;
    head->size = (size_t)(at - text);
    if (unlikely(findings.folds))
        return HTTP_FOLDED;
    head->content_length = findings.content_length;
    head->has_length = findings.has_length;
    head->chunked = findings.ends_chunked;
    head->keep_alive = persists(&findings, head->old_version);
    return check_framing(&findings, head->old_version) == HTTP_COMPLETE ? HTTP_COMPLETE : -EBADMSG;
}
