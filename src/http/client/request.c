/* Checking a request, and composing its head. */
#include <stdlib.h>

#include "http/client/fetch.h"
#include "http/core/compose.h"

/* For the version, and the fields that are added here but for the host's name. */
enum { FIXED_HEAD_ROOM = 128 };

struct draft {
    weft_span method;
    uint64_t length;
    bool states_length; /* even if that is 0 */
    size_t passed_count;
    weft_http_field passed[HTTP_MAX_FIELDS]; /* of a forwarded request */
};

static void take_forwarded(struct draft *draft, const weft_fetch_request *request)
{
    const weft_request *forwarded = request->forwarded;
    const weft_span length = weft_http_header(forwarded, "Content-Length");

    if (!request->method)
        draft->method = forwarded->method;
    if (!request->body) {
        draft->states_length = http_parse_decimal(length, &draft->length);
        if (!draft->states_length)
            draft->length = weft_http_header(forwarded, "Transfer-Encoding").data
                                ? WEFT_HTTP_UNKNOWN_LENGTH
                                : 0;
    }
    draft->passed_count =
        end_to_end_fields(draft->passed, forwarded->fields, forwarded->field_count);
    for (size_t i = 0; i < request->field_count; i++)
        draft->passed_count =
            remove_named(draft->passed, draft->passed_count, request->fields[i].name);
}

static bool usually_has_body(weft_span method)
{
    return weft_span_is(method, "POST") || weft_span_is(method, "PUT") ||
           weft_span_is(method, "PATCH");
}

/* RFC 9110, section 9.2.2. */
static bool is_idempotent(weft_span method)
{
    return weft_span_is(method, "GET") || weft_span_is(method, "HEAD") ||
           weft_span_is(method, "PUT") || weft_span_is(method, "DELETE") ||
           weft_span_is(method, "OPTIONS") || weft_span_is(method, "TRACE");
}

/* Returns NULL, or what is wrong with it. */
static const char *check(const weft_fetch_request *request, weft_span method)
{
    size_t hosts = 0;

    if (!http_is_token(method) || weft_span_is(method, "CONNECT"))
        return "the method is not a single word, or is CONNECT";
    if (request->body && request->length == WEFT_HTTP_UNKNOWN_LENGTH)
        return "a body in memory needs its length";
    for (size_t i = 0; i < request->field_count; i++) {
        const weft_http_field field = request->fields[i];

        if (!http_may_add(field))
            return "a field has a bad name or a control character, or frames the request";
        if (is_named(field, "Host") && (hosts++ > 0 || !http_is_host(field.value)))
            return "the Host field is repeated, or is not a host";
    }
    return NULL;
}

static size_t fields_size(const weft_http_field *fields, size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += field_size(fields[i]);
    return size;
}

static char *put_fields(char *at, const weft_http_field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        at = put_field(at, fields[i]);
    return at;
}

static weft_span find(const weft_fetch_request *request, const struct draft *draft,
                      const char *name)
{
    const weft_span own = http_find_field(request->fields, request->field_count, name);

    return own.data ? own : http_find_field(draft->passed, draft->passed_count, name);
}

/* A forwarded target goes on with its own escapes, unless the URL replaces it. */
static char *put_target(char *at, const struct url *url, const weft_request *forwarded)
{
    if (!forwarded || url_has_target(url))
        return url_put_target(at, url->target);
    at = put(at, forwarded->path);
    return forwarded->query.size > 0 ? put(put_text(at, "?"), forwarded->query) : at;
}

static char *put_head(char *at, const weft_fetch_request *request, const struct draft *draft,
                      const struct url *url)
{
    at = put_text(put(at, draft->method), " ");
    at = put_text(put_target(at, url, request->forwarded), " HTTP/1.1");
    if (!find(request, draft, "Host").data)
        at = put(put_text(at, "\r\nHost: "), url->authority);
    at = put_fields(at, draft->passed, draft->passed_count);
    at = put_fields(at, request->fields, request->field_count);
    if (request->forwarded) /* RFC 9110, section 7.6.3 */
        at = put_text(at, "\r\nVia: 1.1 weft");
    else if (!find(request, draft, "User-Agent").data)
        at = put_text(at, "\r\nUser-Agent: weft");
    if (draft->length == WEFT_HTTP_UNKNOWN_LENGTH)
        at = put_text(at, "\r\nTransfer-Encoding: chunked");
    else if (draft->length > 0 || draft->states_length || usually_has_body(draft->method))
        at = put_number(put_text(at, "\r\nContent-Length: "), draft->length);
    return put_text(at, "\r\n\r\n");
}

static size_t head_room(const weft_fetch_request *request, const struct draft *draft,
                        const struct url *url)
{
    const weft_request *forwarded = request->forwarded;

    return FIXED_HEAD_ROOM + draft->method.size + url_target_room(url->target) +
           (forwarded ? forwarded->path.size + forwarded->query.size : 0) + url->authority.size +
           fields_size(draft->passed, draft->passed_count) +
           fields_size(request->fields, request->field_count);
}

int fetch_new(struct fetch **out, struct url *url, const weft_fetch_request *request)
{
    struct draft draft;

    draft.method = span_of(request->method ?: request->length > 0 ? "POST" : "GET");
    draft.length = request->length;
    draft.states_length = false;
    draft.passed_count = 0;
    if (request->forwarded)
        take_forwarded(&draft, request);

    const char *wrong = url_parse(url, request->url ?: "") ?: check(request, draft.method);

    if (unlikely(wrong))
        return explain(request->why, -EINVAL, wrong);

    struct fetch *fetch = malloc(sizeof *fetch + head_room(request, &draft, url));

    if (unlikely(!fetch))
        return explain(request->why, -ENOMEM, NULL);
    *fetch = (struct fetch){
        .shown.length = WEFT_HTTP_UNKNOWN_LENGTH,
        .why = request->why,
        .body = draft.length > 0 ? request->body : "",
        .length = draft.length,
        .is_head = weft_span_is(draft.method, "HEAD"),
        .expects_continue = draft.length > 0 &&
                            http_list_has(find(request, &draft, "Expect"), span_of("100-continue")),
        .may_repeat = request->idempotent || is_idempotent(draft.method),
        .interim = request->interim,
        .arg = request->arg,
    };
    fetch->head_size = (size_t)(put_head(fetch->head, request, &draft, url) - fetch->head);
    if (unlikely(fetch->head_size > MAX_REQUEST_HEAD)) {
        free(fetch);
        return explain(request->why, -EMSGSIZE, "the request's head is over 64 KiB");
    }
    *out = fetch;
    return 0;
}

int weft_fetch_end(weft_fetch *shown, const weft_http_field *trailers, size_t count,
                   weft_time deadline)
{
    struct fetch *fetch = fetch_of(shown);
    const size_t size = fields_size(trailers, count);
    bool valid =
        count == 0 || (fetch->length == WEFT_HTTP_UNKNOWN_LENGTH && size <= MAX_REQUEST_HEAD);

    for (size_t i = 0; i < count; i++)
        valid &= http_may_add(trailers[i]);
    if (!valid)
        return explain(fetch->why, -EINVAL, "a trailer is not valid, or the body is not in chunks");

    char text[size + 1];

    put_fields(text, trailers, count);
    return fetch_end_body(fetch, (weft_span){text, size}, deadline);
}
