/*
 * What the io_uring and epoll drivers share: sockets, steering, receive buffers and UDP. Each of
 * their structs begins with the one here. Only a driver's own reactor touches it.
 */
#pragma once

#include "kernel/steering.h"
#include "net/stream.h"
#include "os/pages.h"
#include "takeover/offer.h"

/* One for the process. */
struct kernel_config {
    struct steering_config steering;
    enum hugepages hugepages;
    unsigned buffer_count; /* a power of two */
    bool busy_poll;
    bool udp_gro;
};

/* An odd number of cache lines, so that the buffers' first lines do not share cache sets. */
#define RECEIVE_BUFFER_SIZE (16 * KIB + CACHE_LINE)

struct kernel_driver {
    struct stream_driver stream;
    struct kernel_config *config;
    const struct accept_ops *accepting;

    struct buffer_pool pool;
    struct buffer *buffers;
    struct pages memory;

    struct watch doorbell;
    struct list ports;
    struct list udp_unflushed;
    weft_time next_accept_log;
};

struct kernel_conn {
    weft_conn conn;
    int fd;
    bool limits_unsent; /* the socket has TCP_NOTSENT_LOWAT */
    bool sent_first_syn;
};

/*
 * Closing a socket would reset what is queued on it, so all of a predecessor's are kept, even if
 * there are fewer reactors now. Socket i belongs to reader i % readers, whose port closes it.
 */
struct kernel_binding {
    struct binding binding;
    struct offer offer;
    struct steering steering;
    struct endpoint endpoint; /* with the port that was chosen */
    bool has_file;            /* to remove afterwards */
    bool every_reactor;
    unsigned readers;  /* that many, or just one */
    unsigned distinct; /* the sockets after these are duplicates of the first */
    unsigned count;
    int *sockets; /* -1 once closed */
};

struct kernel_port {
    struct port port;
    struct kernel_binding *binding;
    struct list link; /* in the driver's `ports` */
    /* Receives or not, as the binding's offer says. Returns whether it has no input left over. */
    bool (*follow_offer)(struct kernel_port *port);
    void (*close)(struct kernel_port *port); /* frees the port, and leaves its sockets open */
};

/* One of a listener's sockets. */
struct acceptor {
    struct kernel_driver *driver;
    struct kernel_listener *port;
    struct watch watch;
    enum accept_mode { ACCEPT_NOTHING, ACCEPT_WHEN_READABLE, ACCEPT_BY_RING } mode;
    struct timer retry; /* after an error such as running out of descriptors */
    void *slot;         /* the ring's */
};

struct accept_ops {
    /* Finishes a connection, and reports it. */
    void (*admit)(struct kernel_conn *conn, weft_listener *listener);
    /* Only with a ring. What was accepted before `pause` is still reported, until `release`. */
    int (*start)(struct acceptor *acceptor);
    void (*pause)(struct acceptor *acceptor);
    void (*release)(struct acceptor *acceptor);
};

static inline struct kernel_driver *kernel_driver_of(struct stream_driver *driver)
{
    return container_of(driver, struct kernel_driver, stream);
}

static inline struct kernel_binding *kernel_binding_of(struct binding *binding)
{
    return container_of(binding, struct kernel_binding, binding);
}

/* kernel.c */

/* The caller sets the functions first. After a failure it still calls kernel_driver_destroy. */
int kernel_driver_init(struct kernel_driver *driver, struct net *net, struct kernel_config *config,
                       size_t conn_size, struct problem *problem);
void kernel_driver_destroy(struct kernel_driver *driver);

int kernel_watch_doorbell(struct kernel_driver *driver);

static inline uint8_t *kernel_buffer_memory(const struct kernel_driver *driver,
                                            const struct buffer *buffer)
{
    return driver->memory.base + (size_t)(buffer - driver->buffers) * RECEIVE_BUFFER_SIZE;
}

/* connect.c */

/* Makes a socket from elsewhere as kernel_socket makes its own. */
void socket_take_over(int fd);

/* Begins to connect, for the driver to finish. */
int kernel_conn_connect(struct stream_driver *driver, const struct endpoint *to,
                        struct kernel_conn **out);

/* socket.c */

/* Wraps a socket, or closes it and returns NULL. */
struct kernel_conn *kernel_conn_new(struct stream_driver *driver, int fd);

/* Reports how the connect ended, and returns whether it succeeded. */
bool kernel_finish_connect(struct kernel_conn *conn);

/* After a send: ends the stream if that is due, and reports to the connection. */
void kernel_sent(struct kernel_conn *conn, size_t size);

void kernel_close(struct kernel_conn *conn, bool reset);
ssize_t kernel_send_now(weft_conn *conn, const void *data, size_t size);
ssize_t kernel_send_file(weft_conn *conn, int fd, int64_t offset, size_t size);
size_t kernel_undelivered(weft_conn *conn);
void kernel_check(weft_conn *conn);
int kernel_keep_alive(weft_conn *conn, struct keep_alive setting);
int kernel_user_timeout(weft_conn *conn, uint32_t timeout_ms);
int kernel_address(weft_conn *conn, bool peer, weft_address *out);
void socket_reset(int fd);
int socket_set(int fd, int level, int option, int value);

/* socket_options.c */

int kernel_configure(weft_conn *conn, const struct socket_options *options,
                     struct problem *problem);

/* tcp_info.c */

bool socket_sent_first_syn(int fd);
int kernel_describe(weft_conn *conn, weft_conn_info *info);

/* bind.c */

/* As socket(2), but it never blocks and is not inherited. */
int kernel_socket(int family, int type);
/* On false, errno says why. */
bool kernel_set_options(int fd, int family, int type, bool both_families);

int kernel_bind(struct stream_driver *driver, const struct bind_request *request,
                struct binding **out, struct problem *problem);
void kernel_unbind(struct stream_driver *driver, struct binding *binding);

/* port.c */

/* How many of the binding's sockets the driver's reactor has. */
unsigned kernel_share_size(const struct kernel_binding *binding,
                           const struct stream_driver *driver);
int kernel_port_socket(const struct kernel_port *port, unsigned index);
void kernel_port_init(struct kernel_port *port, struct stream_driver *driver,
                      struct binding *binding, bool (*follow_offer)(struct kernel_port *port),
                      void (*close)(struct kernel_port *port));
void kernel_close_port(struct port *port);

/* Calls each port's follow_offer, and returns whether all said yes. */
bool kernel_follow_offers(struct stream_driver *driver);

/* accept.c */

int kernel_listen(struct stream_driver *stream, struct binding *binding, weft_listener *listener,
                  struct port **out);

/* Takes over the socket. */
void kernel_accepted(struct acceptor *acceptor, int fd);

/* Counts the error, and sets acceptor->retry. */
void kernel_accept_failed(struct acceptor *acceptor, int error);

/* multicast.c */

/* Returns a socket that has joined, or a negative errno. */
int kernel_group_socket(const struct membership *membership, struct problem *problem);
int kernel_aim_socket(int fd, int family, unsigned interface, uint8_t hop_limit);

/* udp.c */

int kernel_udp_open(struct stream_driver *driver, struct binding *binding, weft_udp *udp,
                    struct port **out);
size_t kernel_udp_receive(struct port *port, weft_datagram *batch, size_t count);
int kernel_udp_send(struct port *port, const weft_address *from, const weft_address *to,
                    const void *data, size_t size);
uint64_t kernel_udp_drops(struct port *port);
void kernel_udp_flush(struct kernel_driver *driver);

/* The operations on a connection that both drivers take as they are. */
#define KERNEL_SHARED_CONN_OPS                                                                     \
    .undelivered = kernel_undelivered, .keep_alive = kernel_keep_alive,                            \
    .user_timeout = kernel_user_timeout, .address = kernel_address, .describe = kernel_describe,   \
    .configure = kernel_configure

/* The drivers. Each adds itself to `net`, which destroys it. */
int uring_driver_open(struct net *net, struct kernel_config *config, struct problem *problem);
int epoll_driver_open(struct net *net, struct kernel_config *config, struct problem *problem);

/* To sleep outside the epoll driver: wait until the first is readable, and then call the second. */
int epoll_driver_descriptor(struct stream_driver *stream);
void epoll_driver_poll_soon(struct stream_driver *stream);

/* Whether this process can use io_uring as the driver does. */
int uring_probe(struct problem *problem);
