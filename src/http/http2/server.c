/*
 * An HTTP/2 connection's handler, and its streams'. Each request is a job, so it has a fiber only
 * while it waits. The connection has one only while it has streams, whose handlers it outlasts.
 */
#include "http/http2/server.h"

#include "fiber/wait.h"
#include "http/core/answer.h"
#include "http/http2/session.h"
#include "net/listener.h"
#include "net/memory.h"

/* For the answer to the PING that follows a first GOAWAY. */
#define GOAWAY_PATIENCE WEFT_SECOND

struct server {
    struct http2_session session;
    const weft_http_config *config;
    struct list arrivals;      /* the jobs of the requests that are being read */
    unsigned unstarted;        /* requests whose jobs have not begun */
    weft_time last_goaway_due; /* 0 before the first GOAWAY, and WEFT_FOREVER after the last */
};

static int serve_request(struct exchange *exchange)
{
    struct http_head *head = &exchange->head;
    struct http2_stream *stream = exchange->stream;
    weft_span text = span_of("");
    const int error = http2_await_head(stream, &text, 0);
    const int status = error ? 503 : http_parse_head(head, text.data, text.size);

    if (unlikely(status != HTTP_COMPLETE))
        return exchange_refuse_head(exchange, text, status == HTTP_INCOMPLETE ? 503 : status);
    if (unlikely(head->content_length > exchange_max_body_size(exchange)))
        return exchange_refuse(exchange, 413);
    exchange->at_hand = span_of("");
    if (!http2_has_more(stream))
        return exchange_answer(exchange);
    exchange_begin_body(exchange, http_reader_for_stream(stream, exchange_max_body_size(exchange)));

    const int outcome = exchange_answer(exchange);

    exchange_end_body(exchange);
    return outcome;
}

static void run_request(struct job *job)
{
    struct http2_stream *stream = container_of(job, struct http2_stream, job);
    struct server *server = container_of(stream->session, struct server, session);
    struct net *net = stream->net;
    struct weft_fiber *self = net->scheduler->running;
    struct exchange exchange;
    int outcome = -ECONNRESET;
    const bool is_last = --server->unstarted == 0;

    self->name = "handler";
    stream->handler = self;
    net->memory.used += HANDLER_STACK_COST;
    exchange_init(&exchange, server->config, server->session.conn, stream);
    exchange_reset(&exchange);
    if (likely(!stream->was_reset))
        outcome = serve_request(&exchange);
    fiber_end_values(self);
    net->memory.used -= HANDLER_STACK_COST;
    stream->handler = NULL;
    if (unlikely(outcome >= 0 && exchange.has_extras && exchange.extras.asked_to_close)) {
        server->session.going_away = true;
        wake_all(&server->session.changes);
    }
    http2_release(stream, outcome < 0);
    /* So that the next connection's streams reuse this one's memory. */
    if (is_last)
        http2_flush(&server->session);
}

static void on_request(struct http2_stream *stream)
{
    struct server *server = container_of(stream->session, struct server, session);

    http2_stream_claim(stream);
    stream->job.run = run_request;
    list_append(&server->arrivals, &stream->job.link);
    server->unstarted++;
}

/* Many run at once, while their memory is cached. A few do better to share one stack, later. */
static void post_arrivals(struct server *server)
{
    enum { MANY = 4 };

    struct scheduler *scheduler = server->session.conn->net->scheduler;

    if (server->unstarted >= MANY)
        scheduler_post_parts(scheduler, &server->arrivals);
    while (!list_empty(&server->arrivals))
        scheduler_post(scheduler, list_pop(&server->arrivals, struct job, link));
}

/* Section 6.8: requests that are on their way are served, and a PING shows when they have come. */
SLOW_PATH static void go_away(struct server *server)
{
    struct http2_session *session = &server->session;
    nghttp2_session *nghttp2 = session->nghttp2;
    const weft_time now = session->conn->net->scheduler->now;

    if (server->last_goaway_due == 0) {
        server->last_goaway_due = now + GOAWAY_PATIENCE;
        session->ping_answered = false;
        nghttp2_submit_shutdown_notice(nghttp2);
        http2_flush(session); /* or the PING would overtake it */
        nghttp2_submit_ping(nghttp2, 0, NULL);
    } else if (server->last_goaway_due != WEFT_FOREVER &&
               (session->ping_answered || now >= server->last_goaway_due)) {
        server->last_goaway_due = WEFT_FOREVER;
        nghttp2_submit_goaway(nghttp2, 0, nghttp2_session_get_last_proc_stream_id(nghttp2),
                              NGHTTP2_NO_ERROR, NULL, 0);
    }
}

static weft_time idle_deadline(const struct server *server)
{
    return time_add(server->session.active_at, http_idle_timeout(server->config));
}

static weft_time head_deadline(const struct server *server)
{
    const struct incoming_block *block = &server->session.block;

    return block->stream ? time_add(block->began, http_head_timeout(server->config)) : WEFT_FOREVER;
}

/* Handlers keep their own time. What they leave queued must keep moving. */
static int check_timeouts(struct server *server)
{
    struct http2_session *session = &server->session;
    struct scheduler *scheduler = session->conn->net->scheduler;

    if (scheduler->now >= head_deadline(server)) {
        scheduler->counters.http_refusals++;
        return -ETIMEDOUT;
    }
    if (scheduler->now < idle_deadline(server))
        return 0;
    if (session->user_count == 0 && !(session->paused && conn_check_progress(session->conn)))
        return -ETIMEDOUT;
    session->active_at = scheduler->now;
    return 0;
}

SLOW_PATH static int finish(struct http2_session *session, int error)
{
    weft_conn *conn = session->conn;
    /* A client that merely leaves cancels no handler. One that is turned away resets them all. */
    const bool resets = error || conn->error == -EBADMSG || conn->error == -ENOBUFS ||
                        !nghttp2_session_want_read(session->nghttp2);

    list_for_each (node, &session->streams)
        container_of(node, struct http2_stream, link)->was_reset |= resets;
    http2_session_fail(session, conn_status(conn) ?: -ECONNRESET);
    while (session->user_count > 0)
        wait_shielded(conn->net->scheduler, "its streams' handlers", &session->changes);
    return error == -ETIMEDOUT ? 0 : error ?: conn->error;
}

static int serve(weft_conn *conn, void *argument)
{
    struct server *server = argument;
    struct http2_session *session = &server->session;
    int error = 0;

    while (!error) {
        http2_receive(session);
        post_arrivals(server);
        if (unlikely(conn->listener->stopped || session->going_away))
            go_away(server);
        http2_flush(session);
        if (unlikely(http2_is_over(session)))
            break;
        if (session->stream_count == 0 && likely(server->last_goaway_due == 0))
            return weft_idle(conn, idle_deadline(server));

        const weft_time deadline = MIN(idle_deadline(server), head_deadline(server));

        error = http2_wait(session, &conn->listener->waiters,
                           MIN(deadline, server->last_goaway_due ?: WEFT_FOREVER));
        if (unlikely(error == -ETIMEDOUT))
            error = check_timeouts(server);
    }
    return finish(session, error);
}

int http2_serve(weft_conn *conn, const weft_http_config *config)
{
    struct server *server = calloc(1, sizeof *server);
    const int error = server ? http2_session_start(&server->session, conn, on_request) : -ENOMEM;

    if (error)
        return error;
    server->config = config;
    list_init(&server->arrivals);
    conn->serve = serve;
    conn->serve_arg = server;
    conn->at_stop = AT_STOP_CALL;
    return serve(conn, server);
}
