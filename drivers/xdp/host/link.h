/* What the follower and the reactors' links to the kernel share. */
#pragma once

#include "xdp/device.h"
#include "xdp/host/routing.h"

/* The host as the follower last saw it. A reactor copies it when it hears of a change. */
struct host_view {
    pthread_mutex_t lock;
    struct host_policy policy;
    bool has_conntrack;
    struct ip_config ip;
    struct routing_survey routing;
    _Atomic unsigned filtering_reactors; /* that have listed their connections; needs no lock */
    _Atomic unsigned neighbor_losses;    /* times that events have been lost; likewise */
};

/* link.c */

/* Takes over `channel`. NULL, with errno set, if it fails. Free it with host_link_close. */
struct host_link *host_link_open(struct xdp_device *device, struct host_view *view,
                                 unsigned reactor, int channel);
void host_link_close(struct host_link *link);

/* admissions.c: the XDP program's tables of flows. Any reactor may write them. */

bool admissions_have_room(struct xdp_device *device, const struct flow *flow);
bool admissions_add_connection(struct xdp_device *device, const struct flow *flow);
void admissions_remove_connection(struct xdp_device *device, const struct flow *flow);
void admissions_erase_note(struct xdp_device *device, const struct flow *flow);

/* Until the epoch ends. */
void admissions_add_udp_flow(struct xdp_device *device, const struct flow *flow);

/* sinks.c */

/* What takes admitted packets from the kernel. bpf/claim_firewall.h says how. */
struct sinks {
    bool open;
    bool has_rings;
    int sockets[2]; /* by enum claim_protocol */
    int lookup_link;
};

/* It blocks, and returns 0 or -errno. While they are closed, the kernel keeps what it admits. */
int sinks_open(struct sinks *sinks, const struct xdp_device *device);
void sinks_close(struct sinks *sinks);
