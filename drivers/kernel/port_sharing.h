/*
 * Letting a group's socket bind a port that this process has on the wildcard address. Both sockets
 * need SO_REUSEPORT for that. With it, any process of the same user could bind the port too and
 * take its datagrams, so they have it only during the bind. Any thread may call these.
 */
#pragma once

#include <weft/address.h>

#include "base/list.h"

/* The caller owns the record. */
struct shared_port {
    struct list link;
    int fd;
    in_port_t port;
    bool in_reuseport_group; /* of a server's sockets, which the option must stay on for */
};

void port_sharing_add(struct shared_port *shared);
void port_sharing_remove(struct shared_port *shared);

/* Returns 0 or a negative errno. */
int port_sharing_bind(int fd, const weft_address *group);
