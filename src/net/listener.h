/* One reactor's listener. It gives each connection to a handler, or queues it for weft_accept. */
#pragma once

#include "net/bound.h"

struct weft_listener {
    struct net *net;
    weft_handler *handler;       /* NULL for weft_accept */
    weft_handler *first_handler; /* `handler`, or the one that reads a PROXY header before it */
    void *arg;
    struct port *ports[DRIVER_KINDS];
    struct list conns; /* being served, or waiting for weft_accept */
    size_t conn_count;
    struct list waiters; /* in weft_accept, or for the last handler */
    unsigned references;
    uint32_t accept_queue_limit;
    uint8_t output_limit_bits; /* for its connections */
    weft_time stopped_at;
    /* Until then, and for good if it closes before, AF_XDP leaves new connections to the kernel. */
    weft_time defers_until;
    bool stopped;
    bool closed;
    struct bound bound; /* for weft_listen; a server keeps its own */
    struct list link;   /* in the net's `listeners` */
};

/* Free *out with weft_listener_close, once no handler runs. */
int listener_open(weft_listener **out, struct net *net, const struct bound *bound,
                  weft_handler *handler, void *arg);

/* Stops accepting, and begins to close the connections that are idle. */
void listener_stop(weft_listener *listener);

/* Stops, and waits for the last handler, which `cancel` hurries. */
void listener_drain(weft_listener *listener, bool cancel);

/* One of its connections has left `conns`. */
void listener_forget(weft_listener *listener);

/* The connection is new, so a stop waits a while for its first input. */
static inline void listener_expect_input(weft_conn *conn)
{
    conn->at_stop = AT_STOP_AWAIT_INPUT;
    conn->progress_at = conn->net->scheduler->now;
}

/* Begin and end the wait that conn_idle_until_sent asks for. In pause.c. */
void listener_pause(weft_conn *conn);
void listener_unpause(weft_conn *conn);

/* Has a served connection's handler called in this turn or the next. */
static inline void listener_schedule(weft_conn *conn)
{
    conn->idle = false;
    scheduler_post(conn->net->scheduler, &conn->job);
}
