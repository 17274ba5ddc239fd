/* Reading a reply, and giving the connection back as soon as that is done. */
#include <stdlib.h>

#include "http/client/fetch.h"
#include "os/abi.h"

enum { MAX_INTERIM_REPLIES = 16 };

/* A timeout or a cancel leaves the exchange as it was. Any other error ends it. */
static int fail(struct fetch *fetch, int error, const char *cause)
{
    /* Silence counts against a back end only if it has been told everything. */
    if (error == -ETIMEDOUT)
        fetch->backend_failed = fetch->sent && !fetch->shown.status;
    if (error == -ETIMEDOUT || error == -ECANCELED)
        return explain(fetch->why, error,
                       error == -ETIMEDOUT ? "the reply did not come in time" : NULL);
    fetch->backend_failed =
        !fetch->stale && !fetch->refused && error != -ENOMEM && error != -EMSGSIZE;
    fetch->error = error;
    fetch->cause = cause;
    return explain(fetch->why, error, cause);
}

/* What TLS has to say about a broken connection, or NULL. */
static const char *tls_failure(const struct fetch *fetch)
{
    weft_tls_info info;

    return fetch->lease && weft_tls_describe(fetch->lease->conn, &info) == 0 ? info.failure : NULL;
}

static void release(struct fetch *fetch)
{
    const bool whole = fetch->shown.status && !fetch->error && !http_reader_pending(&fetch->reader);
    weft_lease_end end = fetch->backend_failed ? WEFT_LEASE_FAILED : WEFT_LEASE_ABANDON;

    fetch_stop_sender(fetch);
    if (IS_HTTP2(fetch->stream)) {
        multiplex_release(fetch, whole && fetch->sent);
        return;
    }
    if (likely(whole && fetch->sent))
        end = fetch->keep_alive ? WEFT_LEASE_REUSE : WEFT_LEASE_CLOSE;
    weft_lease_release(fetch->lease, end);
    fetch->lease = NULL;
}

/* A body that is still being streamed keeps the connection, for its writer may be using it. */
static void release_if_done(struct fetch *fetch)
{
    if (fetch_is_open(fetch) && !http_reader_pending(&fetch->reader) &&
        (fetch->sent || fetch->body || fetch->withheld))
        release(fetch);
}

static int lost_before_head(struct fetch *fetch, int error)
{
    const bool heard = fetch->interim_count > 0 || weft_available(fetch->lease->conn) > 0;

    if (error == 0 || error == -ENODATA || error == -ECONNRESET || error == -EPIPE) {
        fetch->stale = fetch->lease->reused && !heard;
        return heard ? fail(fetch, -ENODATA, "the reply was cut short")
                     : fail(fetch, -ECONNRESET, "the server closed the connection without a reply");
    }
    return fail(fetch, error, tls_failure(fetch));
}

static int stream_lost_before_head(struct fetch *fetch, int error)
{
    const struct http2_stream *stream = fetch->stream;

    if (error == -ETIMEDOUT || error == -ECANCELED)
        return fail(fetch, error, NULL);
    fetch->refused = stream->refused;
    fetch->stale = fetch->stream_reuses && !stream->was_reset && fetch->interim_count == 0;
    return fail(fetch, error == -EPIPE ? -ECONNRESET : error,
                stream->refused     ? "the server refused the stream"
                : error == -EBADMSG ? "the reply or the request is not valid HTTP/2"
                : stream->was_reset ? "the server reset the stream"
                                    : "the server closed the connection without a reply");
}

static weft_span moved(weft_span span, const char *from, const char *to)
{
    return (weft_span){to + (span.data - from), span.size};
}

/* Copies the head out of the connection's buffer. Returns as the parser does, or -ENOMEM. */
static int keep_head(struct fetch *fetch, struct http_reply_head *head, const char *text,
                     bool folded)
{
    weft_http_field *fields = malloc(head->field_count * sizeof *fields + head->size);

    if (unlikely(!fields))
        return -ENOMEM;
    free(fetch->kept_head);
    fetch->kept_head = fields;

    char *copy = memcpy(fields + head->field_count, text, head->size);

    if (unlikely(folded)) {
        http_unfold(copy, head->size);
        if (http_parse_reply_head(head, copy, head->size) != HTTP_COMPLETE)
            return -EBADMSG;
        text = copy;
    }
    for (size_t i = 0; i < head->field_count; i++)
        fields[i] = (weft_http_field){moved(head->fields[i].name, text, copy),
                                      moved(head->fields[i].value, text, copy)};
    head->reason = moved(head->reason, text, copy);
    return HTTP_COMPLETE;
}

static int take_interim(struct fetch *fetch, const weft_fetch *reply)
{
    if (reply->status == 101)
        return fail(fetch, -EBADMSG, "the server switched protocols unasked");
    if (++fetch->interim_count > MAX_INTERIM_REPLIES)
        return fail(fetch, -EMSGSIZE, "over 16 interim replies came");
    fetch->invited |= reply->status == 100;
    if (fetch->interim)
        fetch->interim(reply, fetch->arg);
    return 0;
}

static int take_head(struct fetch *fetch, const struct http_reply_head *head)
{
    const weft_fetch reply = {
        .wants_body = fetch->shown.wants_body,
        .status = head->status,
        .reason = head->reason,
        .fields = fetch->kept_head,
        .field_count = head->field_count,
        .length = head->has_length ? head->content_length : WEFT_HTTP_UNKNOWN_LENGTH,
        .version = fetch->stream ? 2 : 1,
    };

    if (unlikely(head->status < 200))
        return take_interim(fetch, &reply);
    fetch->shown = reply;
    fetch->backend_failed = false;
    fetch->reader = http_reader_for_reply(head, fetch->is_head);
    if (fetch->stream && http2_has_more(fetch->stream))
        fetch->reader = http_reader_for_stream(fetch->stream, UINT64_MAX);
    else if (fetch->stream)
        fetch->reader = (struct http_reader){0};
    fetch->keep_alive = head->keep_alive && fetch->reader.next != NEXT_CLOSE;
    release_if_done(fetch);
    return 0;
}

/* `result` is the parser's. */
static int use_head(struct fetch *fetch, struct http_reply_head *head, const char *text, int result)
{
    if (likely(result >= 0))
        result = keep_head(fetch, head, text, result == HTTP_FOLDED);
    if (unlikely(result < 0))
        return fail(fetch, result,
                    result == -EBADMSG ? "the reply is not HTTP/1.1, or its length is ambiguous"
                    : result == -EMSGSIZE
                        ? "the reply's head is over 32 KiB, 100 fields or 100 folds"
                        : NULL);
    if (IS_HTTP2(fetch->stream))
        http2_drop_head(fetch->stream, head->size);
    else
        weft_consume(fetch->lease->conn, head->size);
    return take_head(fetch, head);
}

int fetch_read_head(struct fetch *fetch, weft_time deadline)
{
    struct http_reply_head head;
    weft_span input = {0};
    int result = HTTP_INCOMPLETE;

    if (IS_HTTP2(fetch->stream)) {
        result = http2_await_head(fetch->stream, &input, deadline);
        if (result < 0)
            return stream_lost_before_head(fetch, result);
        result = http_parse_reply_head(&head, input.data, input.size);
        return use_head(fetch, &head, input.data, result == HTTP_INCOMPLETE ? -EMSGSIZE : result);
    }
    while (result == HTTP_INCOMPLETE) {
        const ssize_t size = http_peek_more(fetch->lease->conn, &input, deadline);

        if (unlikely(size <= 0))
            return lost_before_head(fetch, (int)size);
        result = http_parse_reply_head(&head, input.data, input.size);
    }
    return use_head(fetch, &head, input.data, result);
}

int weft_fetch_wait(weft_fetch *shown, weft_time deadline)
{
    struct fetch *fetch = fetch_of(shown);
    int error = unlikely(fetch->error) ? explain(fetch->why, fetch->error, fetch->cause) : 0;

    while (!error && !shown->status) {
        error = fetch_read_head(fetch, deadline);
        if (unlikely(error))
            error = fetch_recover(fetch, error, deadline);
    }
    return error;
}

static void take_back_lent(struct fetch *fetch)
{
    if (fetch->lent > 0)
        http_reader_consume(&fetch->reader, fetch_conn(fetch), fetch->lent);
    fetch->lent = 0;
}

/* Returns 1 if there may be more of the body, 0 at its end, or an error. */
static int before_read(struct fetch *fetch, weft_time deadline)
{
    const int error = weft_fetch_wait(&fetch->shown, deadline);

    if (unlikely(error))
        return error;
    take_back_lent(fetch);
    release_if_done(fetch);
    return fetch_is_open(fetch) && http_reader_pending(&fetch->reader);
}

static ssize_t after_read(struct fetch *fetch, ssize_t result)
{
    if (unlikely(result < 0))
        return fail(fetch, (int)result,
                    result == -EBADMSG    ? "the reply's chunks or frames are not valid"
                    : result == -ENODATA  ? "the reply was cut short"
                    : result == -EMSGSIZE ? "the reply's body is over max_body_size"
                                          : tls_failure(fetch));
    release_if_done(fetch);
    return result;
}

ssize_t weft_fetch_read(weft_fetch *shown, void *buf, size_t size, weft_time deadline)
{
    struct fetch *fetch = fetch_of(shown);
    const int more = before_read(fetch, deadline);

    if (more <= 0 || size == 0)
        return MIN(more, 0);
    return after_read(fetch,
                      http_reader_read(&fetch->reader, fetch_conn(fetch), buf, size, deadline));
}

ssize_t weft_fetch_next(weft_fetch *shown, const void **data, weft_time deadline)
{
    struct fetch *fetch = fetch_of(shown);
    const int more = before_read(fetch, deadline);

    if (more <= 0)
        return more;

    const ssize_t size = http_reader_peek(&fetch->reader, fetch_conn(fetch), data, deadline);

    fetch->lent = (size_t)MAX(size, 0);
    return after_read(fetch, size);
}

int weft_fetch_gather(weft_fetch *shown, weft_time deadline)
{
    struct fetch *fetch = fetch_of(shown);
    struct http_reader *reader = &fetch->reader;
    ssize_t result = before_read(fetch, deadline);

    if (result > 0 && reader->next == NEXT_NOTHING && reader->left > fetch->max_body_size)
        return (int)after_read(fetch, -EMSGSIZE);
    while (result > 0 && fetch_is_open(fetch) && http_reader_pending(reader))
        result = after_read(fetch, http_reader_collect(reader, fetch_conn(fetch), &fetch->gathered,
                                                       fetch->max_body_size, deadline));
    if (unlikely(result < 0))
        return (int)result;
    shown->body = (weft_span){fetch->gathered.data ?: "", fetch->gathered.size};
    return 0;
}

int weft_client_fetch_sized(weft_client *client, weft_fetch **out,
                            const weft_fetch_request *request, weft_time deadline,
                            size_t request_size)
{
    request = IMPORT(weft_fetch_request, request, request_size);

    weft_fetch *shown = NULL;

    if (unlikely(!request->body && (request->length > 0 || request->forwarded)))
        return explain(request->why, -EINVAL, "a streamed body needs weft_client_start");

    int error = weft_client_start(client, &shown, request, deadline);

    if (likely(!error))
        error = weft_fetch_gather(shown, deadline);
    if (unlikely(error))
        weft_fetch_free(shown);
    else
        *out = shown;
    return error;
}

weft_span weft_fetch_header(const weft_fetch *shown, const char *name)
{
    return http_find_field(shown->fields, shown->field_count, name);
}

weft_span weft_fetch_trailer(const weft_fetch *shown, const char *name)
{
    return http_reader_trailer(&fetch_of(shown)->reader, name);
}

/* A body that nobody wanted need not cost the connection, if it is already here. */
static void skip_what_has_arrived(struct fetch *fetch)
{
    weft_conn *conn = fetch->lease->conn;
    const void *data;

    take_back_lent(fetch);
    for (size_t budget = weft_available(conn); budget > 0 && weft_available(conn) > 0;) {
        const ssize_t size = http_reader_peek(&fetch->reader, conn, &data, 0);

        if (size <= 0)
            break;
        http_reader_consume(&fetch->reader, conn, (size_t)size);
        budget -= MIN(budget, (size_t)size);
    }
}

void weft_fetch_free(weft_fetch *shown)
{
    if (!shown)
        return;

    struct fetch *fetch = fetch_of(shown);

    if (fetch_is_open(fetch)) {
        if (fetch->lease && shown->status && !fetch->error)
            skip_what_has_arrived(fetch);
        release(fetch);
    }
    free(fetch->reader.trailers);
    http_collection_free(&fetch->gathered);
    free(fetch->kept_head);
    free(fetch);
}
