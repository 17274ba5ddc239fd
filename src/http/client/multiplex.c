/*
 * The client's HTTP/2 connections. Each holds a lease of its origin's pool, and has a fiber that
 * feeds it until it ends. Another is made only when all are full, or to reach another back end.
 */
#include "http/client/fetch.h"
#include "http/core/compose.h"
#include "http/http2/session.h"

struct client_session {
    struct http2_session session;
    weft_lease *lease;
    struct list link; /* in the pool's `sessions`, while it takes new streams */
    weft_time heard_at;
    bool has_failed; /* its back end is to be told so */
    bool was_used;
};

static struct pooled *pooled_of(const struct client_session *client)
{
    return container_of(client->lease, struct pooled, lease);
}

static bool takes_streams(const struct client_session *client)
{
    const struct pooled *pooled = pooled_of(client);
    const weft_time now = pooled->pool->scheduler->now;

    return list_linked(&client->link) && !client->has_failed && !http2_is_over(&client->session) &&
           nghttp2_session_check_request_allowed(client->session.nghttp2) &&
           now < pooled->too_old_at && backend_in_use(pooled->backend, now);
}

static bool has_room(const struct client_session *client)
{
    return client->session.user_count <
           MIN(nghttp2_session_get_remote_settings(client->session.nghttp2,
                                                   NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS),
               2 * HTTP2_MAX_STREAMS);
}

/* Shutdown's first cancel is not for the fibers that clean up, and those may have streams here. */
static bool outlasts_cancel(const struct client_session *client)
{
    struct scheduler *scheduler = client->session.conn->net->scheduler;

    if (client->session.user_count == 0 || scheduler->cancelling)
        return false;
    scheduler->running->cancelled = false;
    scheduler->running->spared = true;
    return true;
}

static void feed(struct client_session *client, struct conn_pool *pool)
{
    struct http2_session *session = &client->session;

    for (int error = 0; error != -ECANCELED || outlasts_cancel(client);) {
        const weft_time idle_until = time_add(session->active_at, pool->config.idle_timeout);

        if (session->conn->input.bytes > 0)
            client->heard_at = pool->scheduler->now;
        http2_receive(session);
        http2_flush(session);
        wake_one(&pool->multiplexing.waiters);
        if (http2_is_over(session))
            return;
        if (session->user_count == 0 &&
            (pool->closed || weft_stopping() || !takes_streams(client) ||
             pool->scheduler->now >= idle_until))
            return;
        error = http2_wait(session, &pool->multiplexing.watchers,
                           session->user_count == 0 ? idle_until : WEFT_FOREVER);
    }
}

static int run_session(void *argument)
{
    struct client_session *client = argument;
    struct http2_session *session = &client->session;
    struct conn_pool *pool = pooled_of(client)->pool;

    feed(client, pool);
    list_remove(&client->link);
    list_for_each (node, &session->streams) {
        const struct http2_stream *stream = container_of(node, struct http2_stream, link);

        /* A connection that had been idle may have been closed just as it was used again. */
        client->has_failed |=
            !stream->closed && !stream->released && (stream->has_final_head || !client->was_used);
    }
    http2_session_fail(session, conn_status(session->conn) ?: -ECONNRESET);
    wake_one(&pool->multiplexing.waiters);
    weft_lease_release(client->lease, client->has_failed ? WEFT_LEASE_FAILED : WEFT_LEASE_CLOSE);
    return 0;
}

static int open_stream(struct client_session *client, struct fetch *fetch, const char **why)
{
    fetch->stream = http2_stream_new(&client->session);
    if (!fetch->stream)
        return explain(why, -ENOMEM, NULL);
    http2_stream_claim(fetch->stream);
    fetch->pool->references++;
    fetch->stream_began = fetch->pool->scheduler->now;
    fetch->stream_reuses = client->was_used;
    return 0;
}

static bool speaks_http2(const struct fetch *fetch)
{
    weft_tls_info info;

    if (fetch->pool->alpn_offer != ALPN_HTTP || fetch->lease->reused)
        return false;
    return fetch->pool->multiplexing.needs_no_handshake ||
           (weft_tls_describe(fetch->lease->conn, &info) == 0 && info.protocol &&
            strcmp(info.protocol, "h2") == 0);
}

int multiplex_adopt(struct fetch *fetch, const char **why)
{
    struct multiplexing *multiplexing = &fetch->pool->multiplexing;
    weft_lease *lease = fetch->lease;
    weft_fiber *feeder;

    multiplexing->declined = !speaks_http2(fetch);
    if (multiplexing->declined)
        return 0;
    fetch->lease = NULL;

    struct client_session *client = calloc(1, sizeof *client);
    const int error = !client ? -ENOMEM
                              : http2_session_start(&client->session, lease->conn, NULL)
                                    ?: fiber_spawn_own(&feeder, "HTTP/2 client", run_session, client);

    if (error) {
        weft_lease_release(lease, WEFT_LEASE_ABANDON);
        return explain(why, error, NULL);
    }
    feeder->spared = false; /* it works for every caller, so shutdown need not wait for it */
    weft_detach(feeder);
    client->lease = lease;
    list_append(&multiplexing->sessions, &client->link);
    return open_stream(client, fetch, why);
}

/* The one with the fewest streams, or NULL. *count is how many take streams at all. */
static struct client_session *least_busy(const struct conn_pool *pool, unsigned *count)
{
    struct client_session *best = NULL;

    *count = 0;
    list_for_each (node, &pool->multiplexing.sessions) {
        struct client_session *client = container_of(node, struct client_session, link);

        if (!takes_streams(client))
            continue;
        ++*count;
        if (has_room(client) && (!best || client->session.user_count < best->session.user_count))
            best = client;
    }
    return best;
}

/* Others wait for the outcome, since they may all fit on it. After a failure each tries alone. */
static int connect_first(struct conn_pool *pool, struct fetch *fetch, const char **why,
                         weft_time deadline)
{
    struct multiplexing *multiplexing = &pool->multiplexing;
    const bool leads = !multiplexing->declined;

    multiplexing->connecting |= leads;

    int error = conn_pool_acquire(pool, &fetch->lease, why, deadline);

    multiplexing->connecting &= !leads;
    if (!error)
        error = multiplex_adopt(fetch, why);
    else if (error != -ECANCELED && !multiplexing->needs_no_handshake)
        multiplexing->declined = list_empty(&multiplexing->sessions);
    return error;
}

static int await_change(struct conn_pool *pool, const char **why, weft_time deadline)
{
    if (pool->waiting >= pool->config.max_waiting) {
        pool->scheduler->counters.upstream_refusals++;
        return explain(why, -EAGAIN, "too many are waiting for a connection");
    }
    pool->scheduler->counters.upstream_waits++;
    pool->waiting++;

    const int error = wait_on(pool->scheduler, "a stream", &pool->multiplexing.waiters, deadline);

    pool->waiting--;
    return error ? explain(why, error, error == -ETIMEDOUT ? "no stream came free in time" : NULL)
                 : 0;
}

static int find_stream(struct conn_pool *pool, struct fetch *fetch, const char **why,
                       weft_time deadline)
{
    const struct multiplexing *multiplexing = &pool->multiplexing;
    int error = fiber_must_stop(pool->scheduler->running) ? explain(why, -ECANCELED, NULL) : 0;

    while (!error) {
        unsigned count;
        struct client_session *best = least_busy(pool, &count);
        const bool may_connect = !multiplexing->connecting && pool->leases.count > 0;

        if (best && !(may_connect && best->session.user_count > 0 && count < pool->name_count)) {
            pool->scheduler->counters.upstream_reuses++;
            return open_stream(best, fetch, why);
        }
        if (multiplexing->declined || may_connect)
            return connect_first(pool, fetch, why, deadline);
        error = await_change(pool, why, deadline);
    }
    return error;
}

int multiplex_acquire(struct conn_pool *pool, struct fetch *fetch, const char **why,
                      weft_time deadline)
{
    pool->references++;
    if (pool->scheduler->now >= pool->next_lookup && !list_empty(&pool->multiplexing.sessions))
        backends_refresh(pool);

    const int error = find_stream(pool, fetch, why, deadline);

    /* Each that is done lets the next look. */
    wake_one(&pool->multiplexing.waiters);
    conn_pool_unref(pool);
    return error;
}

int multiplex_send_head(struct fetch *fetch)
{
    const char *method_end = rawmemchr(fetch->head, ' ');
    const char *target_end = rawmemchr(method_end + 1, ' ');
    const char *line_end = rawmemchr(target_end, '\r');
    const weft_span lines = {line_end, (size_t)(fetch->head + fetch->head_size - line_end) -
                                           strlen("\r\n\r\n")};
    weft_http_field host = {0};

    for (weft_span rest = lines; take_line(&rest, &host) && !is_named(host, "Host");)
        continue;

    const weft_http_field fields[] = {
        {span_of(":method"), {fetch->head, (size_t)(method_end - fetch->head)}},
        {span_of(":scheme"), span_of(fetch->secure ? "https" : "http")},
        {span_of(":authority"), host.value},
        {span_of(":path"), {method_end + 1, (size_t)(target_end - method_end - 1)}},
    };

    return http2_send_request_head(fetch->stream, fields, COUNT_OF(fields), lines,
                                   fetch->length == 0);
}

void multiplex_release(struct fetch *fetch, bool is_whole)
{
    struct http2_session *session = fetch->stream->session;

    if (session && !session->ended) {
        struct client_session *client = container_of(session, struct client_session, session);

        client->was_used = true;
        if (is_whole)
            backend_note_success(pooled_of(client)->backend);
        /* With no frame at all since the request, the path may be dead. */
        else if (fetch->backend_failed && client->heard_at < fetch->stream_began)
            client->has_failed = true;
        if (session->user_count == 1)
            wake_all(&session->changes);
    }
    http2_release(fetch->stream, !is_whole);
    fetch->stream = NULL;
    wake_one(&fetch->pool->multiplexing.waiters);
    conn_pool_unref(fetch->pool);
}
