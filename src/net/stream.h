/*
 * THE STREAM SEAM: what a driver of connections and datagrams does, and what it reports. Deadlines,
 * buffering, back-pressure and cancellation all live above it. No operation waits.
 *
 * Each reactor has its own driver objects. A binding alone is shared, and is read-only once made.
 */
#pragma once

#include <weft/conn_info.h>
#include <weft/server.h>

#include "net/conn.h"
#include "net/endpoint.h"
#include "net/file_call.h"
#include "net/membership.h"
#include "net/socket_options.h"

struct stream_driver {
    struct poller poller;
    const struct conn_ops *conn_ops;
    const struct port_ops *port_ops;
    const struct datagram_ops *datagram_ops;
    const struct kernel_ops *kernel_ops; /* NULL on a bypass driver */
    const struct bypass_ops *bypass_ops; /* NULL on a kernel driver */
    void (*destroy)(struct stream_driver *driver);

    struct net *net;
    bool shares_addresses; /* bypass: the kernel has the same ones */
    bool has_own_window;   /* it may take more than CONN_INPUT_LIMIT, so each read can make room */
    struct slab conns;     /* of the driver's own struct, which begins with a weft_conn */
};

/*
 * A reserved address. The driver allocates it, inside a struct of its own, and frees it in unbind.
 */
struct binding {
    weft_address address; /* with the port that was chosen, if the request had 0 */
    int type;
    struct socket_options options;
};

struct bind_request {
    struct endpoint endpoint;
    int type;           /* SOCK_STREAM or SOCK_DGRAM */
    bool every_reactor; /* or only the calling one */
    const char *text;   /* the address as given, for messages */
    struct socket_options options;
};

/* One reactor's share of a binding. The driver allocates it, and frees it in close_port. */
struct port {
    struct stream_driver *driver;
    /* If not NULL, where the listener keeps its number of connections, for steering. */
    volatile uint64_t *load;
    const size_t *handshakes;       /* TCP on bypass: how many are unfinished; or NULL */
    const struct group_ops *groups; /* UDP only */
    unsigned interface;             /* UDP on bypass: the kernel's index for the device, or 0 */
};

/* Multicast. A membership is listed before `join` and `catch_up`, and unlisted before `leave`. */
struct group_ops {
    /* Kernel only. Sets membership->inlet. */
    int (*join)(struct port *port, struct membership *membership, struct problem *problem);
    /* Bypass only, and called on every reactor: acts on the list of memberships. */
    int (*catch_up)(struct stream_driver *driver);
    void (*leave)(struct port *port, struct membership *membership);
    /* For what is sent to groups from now on. */
    int (*aim)(struct port *port, unsigned interface, uint8_t hop_limit);
};

/* Asks to hear of each new event that makes a descriptor readable. The caller owns the record. */
struct watch {
    int fd;
    void (*ready)(struct watch *watch, uint32_t events);
    /* Not 0 for a descriptor of the program's, which others may watch too: what to hear of. */
    uint32_t poll_events;
    void *slot; /* the driver's */
};

/* An `idle_s` of 0 is none. */
struct keep_alive {
    uint16_t idle_s;
    uint16_t interval_s;
    uint8_t probes;
};

struct conn_ops {
    /* Makes *out with conn_new, and reports conn_connected or conn_failed later. */
    int (*connect)(struct stream_driver *driver, const struct endpoint *to, weft_conn **out);
    /*
     * From the end of this turn on, sends conn->output, and then FIN if conn->output_ended. Reports
     * each step with conn_sent. Until the last step, it is called again only for the FIN.
     */
    void (*send)(weft_conn *conn);
    /*
     * Something has changed that may let it receive again, or conn->read_ahead has. A kernel driver
     * asks conn_may_receive. A bypass driver has its window.
     */
    void (*resume)(weft_conn *conn);
    /* The last call. Unless `reset`, all has been sent, and is still to be delivered. */
    void (*close)(weft_conn *conn, bool reset);
    /* How many of the bytes that it has sent the peer has yet to acknowledge. */
    size_t (*undelivered)(weft_conn *conn);
    int (*keep_alive)(weft_conn *conn, struct keep_alive setting);
    int (*user_timeout)(weft_conn *conn, uint32_t timeout_ms);
    int (*address)(weft_conn *conn, bool peer, weft_address *out);
    /* Its `queued` leaves out conn->output. */
    int (*describe)(weft_conn *conn, weft_conn_info *info);
    int (*configure)(weft_conn *conn, const struct socket_options *options,
                     struct problem *problem);
};

struct port_ops {
    /* Returns -EBUSY if the address is free, but this driver cannot add it to the port's others. */
    int (*bind)(struct stream_driver *driver, const struct bind_request *request,
                struct binding **out, struct problem *problem);
    /* Precondition: its ports are closed. The address is free when this returns. */
    void (*unbind)(struct stream_driver *driver, struct binding *binding);
    /* Reports with listener_accepted. */
    int (*listen)(struct stream_driver *driver, struct binding *binding, weft_listener *listener,
                  struct port **out);
    /* For a listener's port or a UDP socket's. */
    void (*close)(struct port *port);
};

struct datagram_ops {
    /* Reports with udp_ready, whenever a receive or send that could do nothing may now succeed. */
    int (*open)(struct stream_driver *driver, struct binding *binding, weft_udp *udp,
                struct port **out);
    /* Takes back what the last call lent, and returns how many more it lends. */
    size_t (*receive)(struct port *port, weft_datagram *batch, size_t count);
    /* `from` may be NULL. Returns -EAGAIN if the queue is full. */
    int (*send)(struct port *port, const weft_address *from, const weft_address *to,
                const void *data, size_t size);
    uint64_t (*drops)(struct port *port);
};

/* What only a driver of kernel sockets offers. */
struct kernel_ops {
    /*
     * After unwatch, `ready` is not called, and a close releases the socket at once, or with
     * `poll_events` by the end of the turn.
     */
    int (*watch)(struct stream_driver *driver, struct watch *watch);
    void (*unwatch)(struct stream_driver *driver, struct watch *watch);

    /*
     * Sends conn->output and then these bytes, now and as far as the socket has room. Returns how
     * many of the latter went. A send that is due still reports as it would have.
     */
    ssize_t (*send_now)(weft_conn *conn, const void *data, size_t size);
    /*
     * Sends what the socket has room for, now and uncopied, and returns the count. Precondition:
     * conn->output is empty, and the bytes are cached.
     */
    ssize_t (*send_file)(weft_conn *conn, int fd, int64_t offset, size_t size);
    /* Reports a failure that goes unnoticed while the connection neither receives nor sends. */
    void (*check)(weft_conn *conn);

    /* NULL without a ring. A withdrawn call still ends, with -ECANCELED if it had not begun. */
    int (*begin_file_call)(struct stream_driver *driver, struct file_call *call);
    void (*withdraw_file_call)(struct stream_driver *driver, struct file_call *call);
};

/* What only a driver with its own TCP/IP stack offers. */
struct bypass_ops {
    /* Whether the address is one of the driver's own, and whether it has a route there. */
    bool (*owns)(struct stream_driver *driver, const weft_address *address);
    bool (*reaches)(struct stream_driver *driver, const weft_address *address);
    /* The kernel's index for the device, or 0. */
    unsigned (*interface)(struct stream_driver *driver);
    /* Whether closed connections are still being delivered, and resetting those. */
    bool (*delivering)(struct stream_driver *driver);
    void (*stop_delivering)(struct stream_driver *driver);
};

/* Whether a kernel driver is to receive more. After a no, `resume` says when to ask again. */
bool conn_may_receive_slowly(weft_conn *conn);

static inline bool conn_may_receive(weft_conn *conn)
{
    return likely(conn->input.bytes < CONN_SHORT_INPUT) || conn_may_receive_slowly(conn);
}

/* Whether it is then to make only one short read before it asks again. */
static inline bool conn_reads_short(const weft_conn *conn)
{
    return conn->read_ahead || conn->net->memory.pressure;
}

/* Reports. Any of them may call the driver's `resume` or `close` before it returns. */

/* Describes a failure of `bind`, and returns `error`. */
int bind_failed(const struct bind_request *request, int error, struct problem *problem);

/* A connection with one reference, the driver's, which it gives up with conn_unref. Or NULL. */
weft_conn *conn_new(struct stream_driver *driver);

void listener_accepted(weft_listener *listener, weft_conn *conn);
void conn_connected(weft_conn *conn);

/* Takes over a chain of buffers, none of them empty. */
void conn_received(weft_conn *conn, struct buffer *first);
void conn_input_ended(weft_conn *conn);

/* After the driver has dropped bytes from conn->output, or changed conn->in_flight. */
void conn_sent(weft_conn *conn);
void conn_failed(weft_conn *conn, int error);

/* The driver goes on receiving, so that readers get what had arrived before they get the error. */
void conn_send_failed(weft_conn *conn, int error);

void udp_ready(weft_udp *udp);
