/* What the parts of the bypass driver share. Only its reactor touches a driver. */
#pragma once

#include "bypass/bypass.h"
#include "stack/tcp.h"
#include "stack/udp.h"

struct bypass_driver {
    struct stream_driver stream;
    struct bypass_config *config;
    struct packet_queue *queue;
    struct list udp_blocked; /* ports whose send found no frame */
    uint64_t bad_checksums_seen;
    weft_time next_checksum_hint;
    struct stack stack;
};

struct bypass_port {
    struct port port;
    void (*close)(struct bypass_port *port);
};

static inline struct bypass_driver *bypass_driver_of(struct stream_driver *stream)
{
    return container_of(stream, struct bypass_driver, stream);
}

/* Hands the stack's output to the device, as far as that takes it. */
void bypass_transmit(struct bypass_driver *driver);

/* bypass_bind.c */

bool bypass_owns(struct stream_driver *stream, const weft_address *address);
bool bypass_reaches(struct stream_driver *stream, const weft_address *address);
int bypass_bind(struct stream_driver *stream, const struct bind_request *request,
                struct binding **out, struct problem *problem);
void bypass_unbind(struct stream_driver *stream, struct binding *binding);

/* bypass_tcp.c */

extern const size_t bypass_conn_size;
extern const struct stack_hooks bypass_hooks;

int bypass_listen(struct stream_driver *stream, struct binding *binding, weft_listener *listener,
                  struct port **out);
int bypass_connect(struct stream_driver *stream, const struct endpoint *to, weft_conn **out);
void bypass_send(weft_conn *conn);
void bypass_resume(weft_conn *conn);
void bypass_close(weft_conn *conn, bool reset);
int bypass_address(weft_conn *conn, bool peer, weft_address *out);

/* bypass_udp.c */

int bypass_udp_open(struct stream_driver *stream, struct binding *binding, weft_udp *udp,
                    struct port **out);
size_t bypass_udp_receive(struct port *port, weft_datagram *batch, size_t count);
int bypass_udp_send(struct port *port, const weft_address *from, const weft_address *to,
                    const void *data, size_t size);
uint64_t bypass_udp_drops(struct port *port);
void bypass_udp_readable(struct udp_socket *socket);
void bypass_udp_unblock(struct bypass_driver *driver);
