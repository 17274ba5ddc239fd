/*
 * Closing, which needs no fiber: flush, send FIN, then discard input until the peer has it all and
 * has gone quiet. Closing a socket with input still arriving would reset it, and the reset could
 * overtake the last reply.
 */
#include "fiber/wait.h"
#include "net/listener.h"

#define STALL_LIMIT (60 * WEFT_SECOND) /* without progress, when nobody gave a deadline */
#define LINGER_SILENCE (2 * WEFT_SECOND)
#define LINGER_SILENCE_AT_SHUTDOWN (200 * WEFT_MILLISECOND)
#define LINGER_LIMIT (30 * WEFT_SECOND)

static void detach(weft_conn *conn, bool reset)
{
    if (conn->detached)
        return;
    conn->detached = true;
    if (conn->released) {
        timer_cancel(&conn->timer);
        list_remove(&conn->link);
    }
    conn->driver->conn_ops->close(conn, reset);
}

void conn_break(weft_conn *conn, int error)
{
    net_note_shortage(conn->net, error);
    conn->references++;
    conn_failed(conn, error);
    detach(conn, true);
    conn_unref(conn);
}

static void reset_undelivered(weft_conn *conn)
{
    conn->net->scheduler->counters.close_timeouts++;
    conn_break(conn, -ECONNABORTED);
}

void conn_give_up(weft_conn *conn)
{
    if (conn->sending)
        reset_undelivered(conn);
    else
        detach(conn, false);
}

static weft_time silence_deadline(const weft_conn *conn)
{
    const struct reactor *reactor = conn->net->reactor;

    return reactor->scheduler.now +
           (reactor->stopping ? LINGER_SILENCE_AT_SHUTDOWN : LINGER_SILENCE);
}

void conn_continue_closing(weft_conn *conn)
{
    struct scheduler *scheduler = conn->net->scheduler;

    if (conn->detached)
        return;
    if (conn->error) {
        detach(conn, true);
    } else if (!conn->sending && conn->input_ended) {
        detach(conn, false);
    } else if (!conn->sending || conn->released) { /* else weft_close waits, by its own deadline */
        if (!timer_running(&conn->timer))
            conn->progress_at = scheduler->now;
        /* Input puts the timer off, but only so far. */
        if (scheduler->now - conn->progress_at < LINGER_LIMIT)
            timer_set(&scheduler->wheel, &conn->timer, silence_deadline(conn));
    }
}

static void check_delivery(weft_conn *conn)
{
    struct scheduler *scheduler = conn->net->scheduler;
    const size_t backlog = conn_backlog(conn);

    if ((uint32_t)backlog != conn->backlog_seen)
        conn->progress_at = scheduler->now;
    conn->backlog_seen = (uint32_t)backlog;
    if (backlog == 0)
        detach(conn, false);
    else if (scheduler->now - conn->progress_at < STALL_LIMIT)
        timer_set(&scheduler->wheel, &conn->timer, silence_deadline(conn));
    else
        reset_undelivered(conn);
}

void conn_on_timer(struct timer *timer)
{
    weft_conn *conn = container_of(timer, weft_conn, timer);

    if ((conn->idle || conn->closed) && wait_postpone_timeout(conn->net->scheduler, timer))
        return;
    if (conn->idle) {
        wait_check_fired_deadline(conn->net->scheduler, "an idle connection's input");
        conn_release(conn, false);
    } else if (conn->closed) {
        check_delivery(conn);
    }
}

static void begin_closing(weft_conn *conn, bool reset)
{
    if (!conn->closed) {
        conn->closed = true;
        timer_pause(&conn->timer);
        conn_drop_input(conn, conn->input.bytes);
        wake_all(&conn->readers);
        wake_all(&conn->writers);
    }
    if (reset)
        conn_break(conn, -ECONNABORTED);
    else if (conn->sending || conn->writing || conn->layer ||
             !conn->input_ended) /* else the driver's close says it */
        conn_end_output(conn);
    conn_continue_closing(conn);
}

void conn_release(weft_conn *conn, bool reset)
{
    struct net *net = conn->net;

    conn->released = true;
    conn->idle = false;
    for (struct attachment *at = conn->attachments; unlikely(at); at = at->next)
        if (at->ops->release)
            at->ops->release(at, conn, reset);
    net->serving -= conn->accepted;
    list_remove(&conn->link);
    if (conn->listener)
        listener_forget(conn->listener);
    if (conn->detached)
        timer_cancel(&conn->timer);
    else
        list_append(&net->conns, &conn->link);
    begin_closing(conn, reset);
    weft_set_state(conn, NULL, NULL);
    if (conn->layer)
        conn->layer->ops->destroy(conn);
    conn_unref(conn);
}

void conn_release_as_orphan(weft_conn *conn)
{
    conn->references++;
    conn_release(conn, false);
    detach(conn, false);
    conn_unref(conn);
}

/* A served connection's handle lives until its handler returns. */
static void let_go(weft_conn *conn)
{
    if (conn->idle || (!conn->listener && !conn->released))
        conn_release(conn, false);
}

int weft_close(weft_conn *conn, weft_time deadline)
{
    int error = 0;

    net_check_owner(conn->net, __func__);
    if (conn->handle_kept) {
        let_go(conn);
        return 0;
    }
    if (conn->closed)
        return -EBADF;
    conn_flush_layer(conn, false);

    const bool had_output = conn_unsent(conn) > 0;

    /* Another fiber may close a served connection, whose handler then returns first. */
    conn->references++;
    begin_closing(conn, false);
    while (had_output && conn->sending && !conn->error && !error)
        error = wait_on(conn->net->scheduler, "a close", &conn->writers, deadline);
    if (error && conn->sending)
        conn_break(conn, -ECONNABORTED);
    else
        error = conn->error;
    if (!conn->released)
        let_go(conn);
    conn_unref(conn);
    return error;
}

void conn_close_keeping_handle(weft_conn *conn, bool reset)
{
    if (conn->closed)
        return;
    conn->handle_kept = true;
    begin_closing(conn, reset);
}

void weft_abort(weft_conn *conn)
{
    net_check_owner(conn->net, __func__);
    if (!conn->handle_kept)
        begin_closing(conn, true);
    let_go(conn);
}
