/* Steering a reuseport group: with eBPF, else with classic BPF, else by the kernel's own hash. */
#pragma once

#include <stdatomic.h>

#include "reactor/reactor.h"
#include "steering_abi.h"

/* Best first. */
enum steering_mode { STEERING_UNUSED, STEERING_EBPF, STEERING_CBPF, STEERING_KERNEL };

/* One for the process. */
struct steering_config {
    enum steering_policy policy;
    bool require_ebpf;
    _Atomic enum steering_mode worst_mode; /* of the groups steered so far */
    atomic_flag fallback_logged;
};

/* A program stays attached for as long as its sockets live, or until another replaces it. */
struct steering {
    struct steering_config *config;
    const struct reactor_group *group;
    bool datagrams;
    int program; /* loaded and not yet attached, or -1 */
    /* Or -1. A socket can be in only one, so it passes from process to process with them. */
    int socket_map;
    volatile struct steering_load *loads; /* by reactor; NULL without eBPF */
};

#define STEERING_NONE ((struct steering){.program = -1, .socket_map = -1})

/* Both steps fail only if eBPF is required. The first changes nothing that traffic can see. */
int steering_prepare(struct steering *steering, struct steering_config *config,
                     const struct reactor_group *group, bool datagrams, struct problem *problem);

/* `sockets` are bound, and begin with one for each reactor, in that order. */
int steering_attach(struct steering *steering, const int *sockets, struct problem *problem);
void steering_release(struct steering *steering);

const char *steering_mode_name(enum steering_mode mode);

/* The two kinds of program. Each returns 0 or a negative errno. */
int steering_load_ebpf(struct steering *steering, enum steering_policy policy);
int steering_attach_ebpf(const struct steering *steering, const int *sockets);
int steering_attach_cbpf(enum steering_policy policy, const struct reactor_group *group,
                         int socket);
