/*
 * A connection, above the stream seam. Only its reactor touches it. It is freed when the program,
 * the driver and every fiber waiting on it have let go.
 */
#pragma once

#include <weft/conn.h>

#include "net/net.h"

#define CONN_INPUT_LIMIT (2 * WEFT_PEEK_MAX)
#define CONN_OUTPUT_LIMIT (256 * KIB)

/* These take their place where memory is spared: for pipelined requests, and under pressure. */
#define CONN_SHORT_INPUT (4 * KIB) /* with less unread, a driver makes one more short read */
#define CONN_SHORT_READ (16 * KIB)
#define CONN_SHORT_OUTPUT (16 * KIB)

/*
 * What stands between the program's bytes and the wire's, as TLS does. With one, `input` holds what
 * it has decoded, and `output` what it has encoded. It is freed with the program's handle.
 */
struct layer {
    const struct layer_ops *ops;
    struct queue written; /* not yet encoded; it is by the end of the turn */
    /* Unless 0: `written` has shared bytes, and is encoded only while less than this is unsent. */
    size_t encode_ahead;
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
    /* With `encode_ahead`: the driver has sent some of `output`. */
    void (*sent)(weft_conn *conn);
    /* Encodes all of `written` now, and with `last` the end of the stream. */
    void (*flush)(weft_conn *conn, bool last);
    void (*destroy)(weft_conn *conn);
};

/* What a protocol keeps for as long as a connection's record lasts. */
struct attachment {
    const struct attachment_ops *ops;
    struct attachment *next;
};

/* Neither waits. */
struct attachment_ops {
    /* The handle is being given up. Unless `reset`, a last message may be queued. May be NULL. */
    void (*release)(struct attachment *attachment, weft_conn *conn, bool reset);
    void (*free)(struct attachment *attachment, weft_conn *conn);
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
    uint32_t backlog_seen; /* at `progress_at`; its low bits are enough to show a change */
    bool input_ended;      /* cleanly, unless there is an error */
    bool input_moved;      /* input came, ended or was taken since the handler was called */
    bool throttled;        /* the driver may have stopped receiving */
    bool output_ended;
    bool sending;          /* the driver has yet to finish with `output` */
    bool wants_idle;       /* the running handler has called weft_idle */
    bool idle;             /* served, with no handler running or about to */
    uint8_t at_stop : 2;   /* enum at_stop */
    bool read_nothing : 1; /* a read with a deadline of 0 has just returned without parking */
    bool handle_kept : 1;  /* see conn_close_keeping_handle */
    bool closed;           /* the program's calls fail */
    bool detached;         /* the driver has been told to close */
    bool connecting : 1;
    bool accepted : 1;
    bool writing : 1;    /* a fiber is part-way through a write */
    bool wants_sent : 1; /* the running handler has called conn_idle_until_sent */
    bool paused : 1;     /* served, and its handler is next called when the output has been sent */
    bool awaits_memory : 1;    /* in memory_await_room. Clearing it refuses that wait */
    bool released : 1;         /* the program has no handle */
    bool saw_fin : 1;          /* the peer ended its stream, whatever error came later */
    uint8_t read_ahead;        /* in units of CONN_SHORT_INPUT, or 0. See conn_limit_read_ahead */
    uint8_t output_limit_bits; /* the logarithm of its send_queue option, or 0 */
    uint16_t held_kib;         /* that TLS or HTTP hold until the peer has sent more */
    uint16_t made_at;          /* by conn_age_clock */
    weft_time progress_at;     /* when it last moved, or began to wait for its peer, or to close */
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
    struct list link; /* in its listener's `conns`, or the net's */
    struct attachment *attachments;
};

static inline void conn_attach(weft_conn *conn, struct attachment *attachment,
                               const struct attachment_ops *ops)
{
    *attachment = (struct attachment){ops, conn->attachments};
    conn->attachments = attachment;
}

void conn_free(weft_conn *conn);

static inline void conn_unref(weft_conn *conn)
{
    if (--conn->references == 0)
        conn_free(conn);
}

/* It ticks every 67 ms and wraps every 73 minutes, which is enough to tell new from old. */
static inline uint16_t conn_age_clock(const struct net *net)
{
    return (uint16_t)(net->scheduler->now >> 26);
}

/*
 * Adds to its weight for when one has to give way, or takes the same amount off again. The memory
 * is charged by whoever holds it.
 */
static inline void conn_add_held(weft_conn *conn, ssize_t size)
{
    const ssize_t most = 32 * MIB;

    conn->held_kib += (uint16_t)(MAX(MIN(size, most), -most) / (ssize_t)KIB);
}

static inline size_t conn_unsent(const weft_conn *conn)
{
    return conn->output.bytes - conn->in_flight;
}

/* Bytes written that the layer will encode only once `output` has drained. */
static inline size_t conn_deferred(const weft_conn *conn)
{
    return unlikely(conn->layer) && conn->layer->encode_ahead ? conn->layer->written.bytes : 0;
}

static inline size_t conn_queued(const weft_conn *conn)
{
    return conn_unsent(conn) + conn_deferred(conn);
}

/* Whether the driver must be told when the program takes input. */
static inline bool conn_input_is_high(const weft_conn *conn)
{
    return conn->input.bytes > CONN_SHORT_READ &&
           (conn->read_ahead || conn->input.bytes > CONN_INPUT_LIMIT / 2);
}

static inline size_t conn_send_queue(const weft_conn *conn)
{
    return unlikely(conn->output_limit_bits) ? (size_t)1 << conn->output_limit_bits
                                             : CONN_OUTPUT_LIMIT;
}

/* Writes wait while this much is unsent. */
static inline size_t conn_output_limit(const weft_conn *conn)
{
    return unlikely(conn->net->memory.pressure) ? CONN_SHORT_OUTPUT : conn_send_queue(conn);
}

static inline bool conn_output_is_full(const weft_conn *conn)
{
    return unlikely(conn_queued(conn) >= CONN_SHORT_OUTPUT) &&
           conn_queued(conn) >= conn_output_limit(conn);
}

/* Whether a write could begin now. */
static inline bool conn_has_room(const weft_conn *conn)
{
    return !conn_output_is_full(conn) && !conn->writing;
}

static inline void net_check_owner(const struct net *net, const char *call)
{
    if (unlikely(net->scheduler != current_scheduler))
        log_misuse(call, "was given an object that belongs to another reactor: use weft_call_on");
}

/* The rest is for src/net, and for the protocols that are built on it. */

/* Gives the program a handle on what a driver's `connect` has just made. */
static inline void conn_await_handshake(weft_conn *conn)
{
    conn->references++;
    conn->connecting = true;
    list_append(&conn->net->conns, &conn->link);
}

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

/* Asks the driver whether the peer has taken more since the last call, and sets `progress_at`. */
bool conn_check_progress(weft_conn *conn);

/*
 * Stops a kernel driver from reading ahead once `size` bytes are unread, rounded up to
 * CONN_SHORT_INPUT, unless the program waits
 * for more, and keeps a bypass driver's window at 64 KiB. 0 lifts the limit.
 */
void conn_limit_read_ahead(weft_conn *conn, size_t size);

/* Has the driver look again at whether to receive. */
void conn_resume_input(weft_conn *conn);

/*
 * For a handler to return, as it does weft_idle. It is called again when little of the output is
 * unsent, on an error, when its server stops, or at the deadline, after a conn_check_progress.
 * Precondition: conn_may_pause.
 */
int conn_idle_until_sent(weft_conn *conn, weft_time deadline);
bool conn_may_pause(const weft_conn *conn);

void conn_end_output(weft_conn *conn);
void conn_drop_input(weft_conn *conn, size_t size);

/* Resets it because of a failure on this side, which later calls return. */
void conn_break(weft_conn *conn, int error);

/* Takes the next step of closing, if there is one. */
void conn_continue_closing(weft_conn *conn);

/* Stops waiting for the peer of a closed connection. */
void conn_give_up(weft_conn *conn);

/* Closes or resets it in the background. The program's own close or abort then only frees it. */
void conn_close_keeping_handle(weft_conn *conn, bool reset);

/* Gives up the program's handle, and closes in the background. */
void conn_release(weft_conn *conn, bool reset);

/* The same, but leaves the rest to the driver at once, so later input is answered with a reset. */
void conn_release_as_orphan(weft_conn *conn);

void conn_on_timer(struct timer *timer);
