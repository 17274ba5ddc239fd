/* Sending a request, and sending it again when a pooled connection proves stale. */
#include "http/client/fetch.h"
#include "net/conn.h"
#include "os/abi.h"

/* With its head, it is queued without a wait. */
#define SHORT_BODY (128 * KIB)

/* RFC 9110, section 10.1.1: a server that does not know the field never answers it. */
#define CONTINUE_TIMEOUT WEFT_SECOND

static int send_body(void *argument)
{
    struct fetch *fetch = argument;
    int error = 0;

    while (fetch->writer.left > 0 && !error)
        error = http_writer_write(&fetch->writer, fetch_conn(fetch),
                                  fetch->body + (fetch->length - fetch->writer.left),
                                  MIN(fetch->writer.left, SHORT_BODY), WEFT_FOREVER);
    fetch->sent = !error;
    return 0;
}

void fetch_stop_sender(struct fetch *fetch)
{
    if (unlikely(fetch->sender))
        fiber_dismiss(fetch->sender);
    fetch->sender = NULL;
}

static int await_invitation(struct fetch *fetch, weft_time deadline)
{
    const weft_time limit = MIN(deadline, weft_after(CONTINUE_TIMEOUT));
    int error = 0;

    while (!error && !fetch->invited && !fetch->shown.status)
        error = fetch_read_head(fetch, limit);
    return error == -ETIMEDOUT && limit < deadline ? 0 : error;
}

/* A write that fails is left for the read to report, since a reply may have come first. */
static int send_request(struct fetch *fetch, weft_time deadline)
{
    const bool chunked = fetch->length == WEFT_HTTP_UNKNOWN_LENGTH;
    const ssize_t written = IS_HTTP2(fetch->stream) ? multiplex_send_head(fetch)
                                                    : weft_write(fetch_conn(fetch), fetch->head,
                                                                 fetch->head_size, deadline);

    if (unlikely(written == -ETIMEDOUT || written == -ECANCELED || (fetch->stream && written < 0)))
        return explain(fetch->why, (int)written, NULL);
    fetch->writer = (struct http_writer){chunked ? HTTP_BY_CHUNKS : HTTP_BY_LENGTH, fetch->length,
                                         fetch->stream};
    fetch->sent = false;
    if (unlikely(fetch->expects_continue)) {
        fetch->withheld = true;

        const int error = await_invitation(fetch, deadline);

        if (error || fetch->shown.status)
            return error;
        fetch->withheld = false;
    }
    if (!fetch->body) {
        fetch->shown.wants_body = true;
        fetch->may_repeat = false; /* what is streamed is not kept */
        return 0;
    }
    if (likely(fetch->length <= SHORT_BODY))
        return send_body(fetch);

    const int error = fiber_spawn_own(&fetch->sender, "body sender", send_body, fetch);

    return error ? explain(fetch->why, error, NULL) : 0;
}

static int renew(struct fetch *fetch, weft_time deadline)
{
    struct conn_pool *pool = fetch->pool;
    int error;

    if (IS_HTTP2(fetch->stream)) {
        pool->references++;
        multiplex_release(fetch, false);
        error = multiplex_acquire(pool, fetch, &fetch->cause, deadline);
        conn_pool_unref(pool);
        return error;
    }
    error = weft_lease_renew(fetch->lease, &fetch->cause, deadline);
    return error || !HAVE_NGHTTP2 ? error : multiplex_adopt(fetch, &fetch->cause);
}

/*
 * RFC 9112, section 9.3.1. A server that closes an idle connection just as a request arrives looks
 * the same as one that acts on the request and then dies, so only what may happen twice is resent.
 * HTTP/2 can say that it has not acted (RFC 9113, section 8.7), and then any request is.
 */
static bool may_send_again(const struct fetch *fetch)
{
    enum { MOST_RETRIES = 3 };

    return fetch->retries < MOST_RETRIES &&
           (fetch->refused ? fetch->body != NULL : fetch->stale && fetch->may_repeat);
}

int fetch_recover(struct fetch *fetch, int error, weft_time deadline)
{
    if (likely(!error) || !may_send_again(fetch))
        return error;
    fetch_stop_sender(fetch);
    current_scheduler->counters.http_client_retries++;
    fetch->retries++;
    fetch->stale = fetch->refused = false;
    fetch->error = 0;
    error = renew(fetch, deadline);
    if (error) {
        fetch->lease = NULL;
        explain(fetch->why, error, fetch->cause);
    } else {
        error = send_request(fetch, deadline);
    }
    /* It cannot be taken up again, so a caller that waits on after a timeout must hear of that. */
    if (error && !fetch->error)
        fetch->error = error == -ETIMEDOUT || error == -ECANCELED ? -ECONNRESET : error;
    return error;
}

int weft_client_start_sized(weft_client *client, weft_fetch **out,
                            const weft_fetch_request *request, weft_time deadline,
                            size_t request_size)
{
    request = IMPORT(weft_fetch_request, request, request_size);

    struct url url;
    struct fetch *fetch = NULL;
    int error = fetch_new(&fetch, &url, request);

    if (unlikely(error))
        return error;
    fetch->max_body_size = client_max_body_size(client);
    error = client_acquire(client, &url, fetch, deadline);
    if (likely(!error)) {
        current_scheduler->counters.http_client_requests++;
        error = fetch_recover(fetch, send_request(fetch, deadline), deadline);
    }
    if (unlikely(error))
        weft_fetch_free(&fetch->shown);
    else
        *out = &fetch->shown;
    return error;
}

static int check_writable(const struct fetch *fetch)
{
    if (fetch->body || fetch->sent)
        return explain(fetch->why, -EMSGSIZE, "the request's body is already whole");
    if (fetch->withheld || !fetch_is_open(fetch))
        return explain(fetch->why, -EPIPE, "the server has answered without the body");
    return 0;
}

int weft_fetch_write(weft_fetch *shown, const void *data, size_t size, weft_time deadline)
{
    struct fetch *fetch = fetch_of(shown);
    int error = size > 0 ? check_writable(fetch) : 0;

    if (error || size == 0)
        return error;
    error = http_writer_write(&fetch->writer, fetch_conn(fetch), data, size, deadline);
    if (error)
        return explain(fetch->why, error,
                       error == -EMSGSIZE ? "the request's body is over its length" : NULL);
    fetch->sent = fetch->writer.left == 0;
    shown->wants_body = !fetch->sent;
    return 0;
}

int fetch_end_body(struct fetch *fetch, weft_span trailers, weft_time deadline)
{
    if (fetch->body || fetch->sent)
        return 0;

    int error = check_writable(fetch);

    if (error)
        return error;
    error = http_writer_end(&fetch->writer, fetch_conn(fetch), trailers, deadline);
    if (error)
        return explain(fetch->why, error,
                       error == -ENODATA ? "the request's body is short of its length" : NULL);
    fetch->sent = true;
    fetch->shown.wants_body = false;
    return 0;
}
