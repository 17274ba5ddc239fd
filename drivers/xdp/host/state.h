/*
 * Reading the host's addresses, routes and firewall, and deciding from them which packets must go
 * by way of the kernel. Only the follower uses it, apart from `view`. Its calls block.
 */
#pragma once

#include "xdp/host/link.h"
#include "xdp/host/ruleset.h"

struct host_state {
    struct xdp_device *device;
    struct mnl_socket *requests;
    bool gone; /* the interface is */
    bool in_vrf;
    uint16_t link_mtu;
    struct routing_settings settings;
    struct routing_survey survey; /* the last complete one, or the one being made */

    enum ruleset nftables;
    enum ruleset legacy;
    bool nftables_changed;   /* since it was read */
    weft_time filters_until; /* a reload empties the ruleset for a moment, so filtering lingers */
    struct sinks sinks;
    const char *obstacle; /* why the kernel has all new flows, or NULL */

    weft_time poll_at; /* when host_state_poll is due */
    weft_time slow_poll_at;
    weft_time epoch_ends_at;
    struct host_view view;
};

/* `state` is zeroed. host_state_destroy follows. */
void host_state_init(struct host_state *state, struct xdp_device *device);
void host_state_destroy(struct host_state *state);

/* The first reading. Returns 0 or -errno. Precondition: the reactors' links are open. */
int host_state_start(struct host_state *state);

/* Brings the view and the XDP program up to date. After an error, try again later. */
int host_state_read(struct host_state *state);

/* Looks at what no event tells of. Returns whether host_state_read is needed. */
bool host_state_poll(struct host_state *state);

/* For an event from nftables. New flows are judged from now on, before any rule has been read. */
void host_state_note_rule_change(struct host_state *state);
