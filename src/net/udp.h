/* One reactor's UDP socket. Datagrams wait in its drivers until the program asks for them. */
#pragma once

#include "net/bound.h"

struct weft_udp {
    struct net *net;
    struct port *ports[DRIVER_KINDS];
    unsigned first_asked;    /* the drivers take turns, so that neither starves the other */
    struct port *group_port; /* the one that sends to groups, once that is chosen */
    unsigned group_count;
    struct list waiters;
    unsigned references;
    size_t moved_unyielded;
    bool served;
    bool has_joined; /* a group, ever */
    bool stopped;
    bool closed;
    struct bound bound; /* released with the socket, unless it is a server's */
    struct list link;   /* in the net's `udp_sockets` */
};

/* Free *out with weft_udp_close. */
int udp_open(weft_udp **out, struct net *net, const struct bound *bound, bool served);

/* If it is a server's: makes receives fail. Replies still go out. */
void udp_stop(weft_udp *udp);

/* Frees it if that was the last reference. */
void udp_unref(weft_udp *udp);

/* Leaves a group, or all for NULL. Returns whether it had joined one. */
bool udp_leave(weft_udp *udp, const weft_address *group);
