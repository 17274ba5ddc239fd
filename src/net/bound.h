/* Which drivers an address belongs to, and an address reserved on each of them. */
#pragma once

#include "net/stream.h"

/* Read-only once made, so every reactor may use it. The reactor that made it releases it. */
struct bound {
    weft_address address;
    bool both_families;
    uint8_t send_queue_bits; /* these three are from its options */
    bool proxy_protocol;
    uint32_t backlog;
    struct binding *bindings[DRIVER_KINDS]; /* NULL where the address is not that driver's */
};

/* KERNEL or BYPASS. */
unsigned route_to(struct net *net, const weft_address *address, enum path path);

/* Waits if the host is a name. Logs why if it fails. `options` may be NULL. */
int bound_reserve(struct bound *bound, struct net *net, const char *address, int type,
                  bool every_reactor, const weft_socket_options *options);

/* Does nothing to a zeroed struct. */
void bound_release(struct bound *bound, struct net *net);

void ports_close(struct port *ports[DRIVER_KINDS]);
