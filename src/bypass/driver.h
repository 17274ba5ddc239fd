/* What the parts of the bypass driver share. Only its reactor touches a driver. */
#pragma once

#include "bypass/bypass.h"
#include "bypass/handoff.h"
#include "bypass/queue_wrapper.h"
#include "stack/link/announce.h"
#include "stack/tcp/tcp.h"
#include "stack/udp/udp.h"
#include "takeover/offer.h"

enum { RECEIVE_BATCH = 32 };

/* A warning that is given when a counter moves, but not too often. */
struct hint {
    uint64_t seen;
    weft_time next_at;
};

struct bypass_driver {
    struct stream_driver stream;
    struct bypass_config *config;
    struct packet_queue *queue; /* the outermost wrapper, or else `device_queue` */
    struct packet_queue *device_queue;
    struct queue_wrapper *wrappers[WRAPPER_ROLES]; /* NULL where there is none */
    bool has_queue; /* of the device's; otherwise `device_queue` hands off to another reactor */
    struct handoff *handoff;
    struct relay *relay;  /* during a takeover */
    weft_time last_frame; /* in or out */
    bool batch_was_full;
    struct watch arrivals;
    bool armed; /* `arrivals` will fire */
    struct watch news;
    struct host_link *host_link; /* NULL if the device is Weft's alone */
    struct watch admitted;       /* packets that the host's firewall has let in */
    struct timer admitted_timer; /* for those that one turn has left */
    struct stack_hooks hooks;
    struct list udp_blocked;           /* ports whose send found no frame */
    struct packet_queue *second_queue; /* NULL without one */
    weft_frames *raw[2];               /* the open handles, by device */
    struct hint checksum_hint;
    struct hint route_hint;
    uint64_t received_at_last_sample; /* of hand-offs */
    uint64_t memberships_version;     /* that the stack has */
    uint64_t device_drops;            /* the device's `feed_drops`, as last seen */
    unsigned link_changes;            /* of the device, that have been acted on */
    struct announcer announcer;
    struct stack stack;
};

struct bypass_binding {
    struct binding binding;
    struct port_entry entry; /* for each port to copy */
    int holder;              /* or -1 */
    struct offer offer;      /* of that */
    struct list link;        /* in the config's `bindings` */
};

struct bypass_port {
    struct port port;
    void (*close)(struct bypass_port *port);
};

static inline struct bypass_driver *bypass_driver_of(struct stream_driver *stream)
{
    return container_of(stream, struct bypass_driver, stream);
}

static inline struct bypass_driver *bypass_driver_around(struct stack *stack)
{
    return container_of(stack, struct bypass_driver, stack);
}

static inline struct port_entry entry_for(struct binding *binding)
{
    return container_of(binding, struct bypass_binding, binding)->entry;
}

/* How the process uses a port. */
enum {
    PORT_PIN = 0x7fff, /* 1 more than the reactor that gets all of its flows, or 0 */
    PORT_BOUND = 0x8000,
};

static inline _Atomic uint16_t *port_use(const struct bypass_driver *driver, int type,
                                         in_port_t port)
{
    return &driver->config->port_uses[type == SOCK_DGRAM][ntohs(port)];
}

bool has_own_queue(const struct packet_device *device, unsigned reactor);

/* Hands the stack's output to the device, as far as that takes it. */
void bypass_transmit(struct bypass_driver *driver);

/* Gives the stack one batch of the device's frames. Returns whether there were any. */
bool bypass_receive_batch(struct bypass_driver *driver);

/* feeds.c */

static inline bool bypass_has_feeds(const struct bypass_driver *driver)
{
    return atomic_load_explicit(&driver->config->device->feed_count, memory_order_relaxed) > 0;
}

/* As bypass_receive_batch, but goes on while other traffic fills the batches. */
bool bypass_drain_device(struct bypass_driver *driver);

/* The process's frames that were lost before a socket was found, and may have been datagrams. */
uint64_t bypass_feed_drops(const struct bypass_driver *driver);
SLOW_PATH void bypass_count_device_drops(struct bypass_driver *driver);

/* bind.c */

bool bypass_owns(struct stream_driver *stream, const weft_address *address);
unsigned bypass_interface(struct stream_driver *stream);
/* Gives a TCP port's flows to the calling reactor. False if the port is taken. */
bool bypass_pin_port(struct bypass_driver *driver, in_port_t port);
int bypass_check_options(const struct socket_options *options, struct problem *problem);
bool bypass_reaches(struct stream_driver *stream, const weft_address *address);
int bypass_bind(struct stream_driver *stream, const struct bind_request *request,
                struct binding **out, struct problem *problem);
void bypass_unbind(struct stream_driver *stream, struct binding *binding);

static inline void claim_address(const struct bypass_driver *driver, int type,
                                 const struct port_entry *address)
{
    if (driver->config->host)
        driver->config->host->claim(driver->config->host, type, address);
}

static inline void release_port(const struct bypass_driver *driver, int type, in_port_t port)
{
    if (driver->config->host)
        driver->config->host->release(driver->config->host, type, port);
}

/* steer.c */

/* Hands the frame to the reactor that owns its flow. Returns false if that is this one. */
bool bypass_steer(struct bypass_driver *driver, const struct frame *frame, const struct flow *flow,
                  uint8_t protocol, bool opens);
void bypass_share(struct stack *stack, const struct frame *frame);
handoff_recipient bypass_take_frame_copy;
void bypass_take_frame(struct bypass_driver *driver, const struct frame_copy *frame_copy);

/* multicast.c */

int bypass_groups_catch_up(struct stream_driver *stream);
void bypass_groups_leave(struct port *port, struct membership *membership);

/* Has the host begin to report the groups that its own addresses need. */
void bypass_groups_begin(struct bypass_driver *driver);

/* The reactor for a query, or for what is sent to a group that has a subscription. */
unsigned bypass_group_owner(struct bypass_driver *driver, const struct flow *flow,
                            uint8_t protocol);

/* raw/ */

/* Opens the reactor's queue of the second device, if it has one. */
int bypass_open_second_device(struct bypass_driver *driver, struct problem *problem);

/* Closes the handles that are left, and the second device's queue. */
void bypass_close_frames(struct bypass_driver *driver);

/* handoff_queue.c */

/* NULL without memory. */
struct packet_queue *handoff_queue_new(struct handoff *handoff, unsigned via,
                                       size_t frame_capacity);

/* wake.c */

int bypass_watch(struct bypass_driver *driver);
void bypass_unwatch(struct bypass_driver *driver);
weft_time bypass_prepare_sleep(struct poller *poller);
/* When to look again at a device that gives no sign. 0 for the next turn. */
weft_time bypass_next_guess(const struct bypass_driver *driver);
void bypass_resolve(struct stack *stack, const union ip_address *ip);

/* tcp.c */

extern const size_t bypass_conn_size;
extern const struct stack_hooks bypass_tcp_hooks;

int bypass_listen(struct stream_driver *stream, struct binding *binding, weft_listener *listener,
                  struct port **out);
int bypass_connect(struct stream_driver *stream, const struct endpoint *to, weft_conn **out);
void bypass_send(weft_conn *conn);
void bypass_resume(weft_conn *conn);
void bypass_close(weft_conn *conn, bool reset);
size_t bypass_undelivered(weft_conn *conn);
int bypass_keep_alive(weft_conn *conn, struct keep_alive setting);
int bypass_user_timeout(weft_conn *conn, uint32_t timeout_ms);
int bypass_configure(weft_conn *conn, const struct socket_options *options,
                     struct problem *problem);
int bypass_describe(weft_conn *conn, weft_conn_info *info);
int bypass_address(weft_conn *conn, bool peer, weft_address *out);

/* udp.c */

int bypass_udp_open(struct stream_driver *stream, struct binding *binding, weft_udp *udp,
                    struct port **out);
size_t bypass_udp_receive(struct port *port, weft_datagram *batch, size_t count);
int bypass_udp_send(struct port *port, const weft_address *from, const weft_address *to,
                    const void *data, size_t size);
uint64_t bypass_udp_drops(struct port *port);
struct udp_socket *bypass_udp_socket(struct port *port);
void bypass_udp_readable(struct udp_socket *socket);
void bypass_udp_unblock(struct bypass_driver *driver);
