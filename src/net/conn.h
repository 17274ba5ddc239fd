/*
 * A connection, above the stream seam. Only its reactor touches it. It is freed when the program,
 * the driver and every fiber waiting on it have let go.
 */
#pragma once

#include <weft/conn.h>

#include "net/net.h"

#define CONN_INPUT_LIMIT (2 * WEFT_PEEK_MAX)
#define CONN_OUTPUT_LIMIT (256 * KIB)

/*
 * What stands between the program's bytes and the wire's, as TLS does. With one, `input` holds what
 * it has decoded, and `output` what it has encoded. It is freed with the program's handle.
 */
struct layer {
    const struct layer_ops *ops;
    struct queue written; /* not yet encoded; it is by the end of the turn */
};

/* None waits. Each may break the connection. */
struct layer_ops {
    /* Takes over a driver's buffers, and returns whether `input` has grown. */
    bool (*receive)(weft_conn *conn, struct buffer *first);
    /* The wire's stream has ended before the layer's. */
    void (*cut)(weft_conn *conn);
    int (*write)(weft_conn *conn, const void *data, size_t size);
    /* `written` has grown. */
    void (*commit)(weft_conn *conn);
    /* Encodes all of `written` now, and with `last` the end of the stream. */
    void (*flush)(weft_conn *conn, bool last);
    void (*destroy)(weft_conn *conn);
};

/* What becomes of an idle connection once its listener has stopped. */
enum at_stop {
    AT_STOP_CLOSE,
    AT_STOP_AWAIT_INPUT, /* its first request may be on its way */
    AT_STOP_CALL,        /* at shutdown its handler is called, to say goodbye */
    AT_STOP_KEEP,        /* that call has been made, and it has --drain */
};

struct weft_conn {
    struct net *net;
    struct stream_driver *driver;
    struct queue input;
    struct queue output;

    uint32_t in_flight; /* bytes at the head of `output` that are sent, but kept for resending */
    int error;
    uint32_t references;
    bool connecting;
    bool input_ended; /* cleanly, unless there is an error */
    bool input_moved; /* input came, ended or was taken since the handler was called */
    bool throttled;   /* the driver may have stopped receiving */
    bool output_ended;
    bool sending;    /* the driver has yet to finish with `output` */
    bool writing;    /* a fiber is part-way through a write */
    bool wants_idle; /* the running handler has called weft_idle */
    bool idle;       /* served, with no handler running or about to */
    bool accepted;
    uint8_t at_stop;       /* enum at_stop */
    bool closed;           /* the program's calls fail */
    bool released;         /* the program has no handle */
    bool detached;         /* the driver has been told to close */
    uint32_t backlog_seen; /* at `progress_at`; its low bits are enough to show a change */
    struct list readers;
    struct list writers;

    struct job job;                           /* calls the handler */
    int (*serve)(weft_conn *conn, void *arg); /* the handler, if it is served */
    void *serve_arg;
    struct weft_listener *listener;
    struct weft_fiber *handler; /* while that runs */
    struct buffer *retired;     /* no longer in `input`, but perhaps still peeked at */
    struct layer *layer;        /* or NULL */
    void *state;

    struct timer timer; /* the idle deadline, and then the bounds on closing */
    void (*destroy_state)(void *state);
    weft_time progress_at; /* when closing began, or the peer was last seen to take more */
    struct list link;      /* in its listener's `conns`, or the net's */
};

void conn_free(weft_conn *conn);

static inline void conn_unref(weft_conn *conn)
{
    if (--conn->references == 0)
        conn_free(conn);
}

static inline size_t conn_unsent(const weft_conn *conn)
{
    return conn->output.bytes - conn->in_flight;
}

/* Whether a write could begin now. */
static inline bool conn_has_room(const weft_conn *conn)
{
    return conn_unsent(conn) < CONN_OUTPUT_LIMIT && !conn->writing;
}

static inline void net_check_owner(const struct net *net, const char *call)
{
    if (unlikely(net->scheduler != current_scheduler))
        log_misuse(call, "was given an object that belongs to another reactor: use weft_call_on");
}

/* The rest is for src/net, and for the protocols that are built on it. */

/* Why no more can be done with the connection, or 0. */
static inline int conn_status(const weft_conn *conn)
{
    return unlikely(conn->closed) ? -EBADF : conn->error;
}

/* Waits on one of its queues. After an error the connection may be gone. */
int conn_wait(weft_conn *conn, const char *what, struct list *queue, weft_time deadline);

/* Where the program's bytes go. */
static inline struct queue *conn_written(weft_conn *conn)
{
    return unlikely(conn->layer) ? &conn->layer->written : &conn->output;
}

/*
 * Room for `size` bytes, at most 64 KiB, to write in place and then conn_commit. NULL without
 * memory. Precondition: conn_await_room has just succeeded.
 */
static inline uint8_t *conn_reserve(weft_conn *conn, size_t size)
{
    return queue_reserve(conn_written(conn), &conn->net->heap, size);
}

void conn_commit(weft_conn *conn, size_t size);

/* Has the driver send `output`, which has grown. */
void conn_send(weft_conn *conn);

/* Leaves nothing in the layer, if there is one, that the driver has not been given. */
static inline void conn_flush_layer(weft_conn *conn, bool last)
{
    if (unlikely(conn->layer))
        conn->layer->ops->flush(conn, last);
}

/* Waits as a write does, and writes nothing. */
int conn_await_room(weft_conn *conn, weft_time deadline);

/* Bytes written that the peer has not acknowledged. The kernel wakes no writer for a small drop. */
size_t conn_backlog(weft_conn *conn);

void conn_end_output(weft_conn *conn);
void conn_drop_input(weft_conn *conn, size_t size);

/* Resets it because of a failure on this side, which later calls return. */
void conn_break(weft_conn *conn, int error);

/* Takes the next step of closing, if there is one. */
void conn_continue_closing(weft_conn *conn);

/* Stops waiting for the peer of a closed connection. */
void conn_give_up(weft_conn *conn);

/* As weft_close, but it does not wait. */
void conn_close_in_background(weft_conn *conn);

/* Gives up the program's handle, and closes in the background. */
void conn_release(weft_conn *conn, bool reset);

void conn_on_timer(struct timer *timer);
