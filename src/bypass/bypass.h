/* The bypass stream driver: one reactor's stack, joined to its share of a packet device. */
#pragma once

#include <sched.h>

#include "bypass/host.h"
#include "bypass/owner.h"
#include "net/stream.h"
#include "stack/flow_filter.h"
#include "stack/link/neighbor.h"

/* One for the process. The caller zeroes it and sets all before `owners`. */
struct bypass_config {
    struct packet_device *device;
    struct packet_device *second_device;     /* for raw frames alone, or NULL */
    struct shared_host *host;                /* NULL if the device is Weft's alone */
    struct device_takeover *device_takeover; /* NULL if no other process can have it */
    struct ip_config ip;                     /* at start */
    struct hash_key secret;                  /* all that is unpredictable comes from it */
    const struct congestion_ops *congestion; /* NULL for the default */
    size_t buffer_budget;                    /* 0 for the default */

    struct owner_map owners;
    struct probe_times probe_times;
    _Atomic bool warned_of_handoffs;
    struct list bindings; /* under a lock of bind.c's */
    _Atomic bool warned_of_device_drops;
    _Atomic unsigned udp_socket_count;
    _Atomic uint64_t counted_device_drops; /* the device's `feed_drops`, as far as reported */
    _Atomic uint64_t datagram_handoff_drops;
    _Atomic uint16_t port_uses[2][UINT16_MAX + 1];    /* TCP's and UDP's */
    struct handoff *handoffs[CPU_SETSIZE];            /* by reactor */
    struct flow_filter *_Atomic filters[CPU_SETSIZE]; /* likewise, if there is more than one */
};

void bypass_prepare(struct bypass_config *config, unsigned reactor_count);

/* Adds the driver to `net`, which destroys it. To sleep, `net` needs a kernel driver. */
int bypass_driver_open(struct net *net, struct bypass_config *config, struct problem *problem);

/* Sets the link's state and speed, and the drops, if the device tells. Any thread may call it. */
int bypass_read_device(struct packet_device *device, weft_device *out);

/* Acts on a takeover's progress. Returns whether the reactor has no connection left. */
bool bypass_follow_offers(struct stream_driver *stream);

/* Closes the devices too. Precondition: no reactor is running. */
void bypass_release(struct bypass_config *config);
