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

/* The program stays attached for as long as its sockets live. This is only the view of its map. */
struct steering {
    volatile struct steering_load *loads; /* by reactor; NULL without eBPF */
    size_t size;
};

/* `sockets` are bound, one for each reactor and in that order. Fails only if eBPF is required. */
int steering_attach(struct steering *steering, struct steering_config *config,
                    const struct reactor_group *group, const int *sockets, bool datagrams,
                    struct problem *problem);
void steering_release(struct steering *steering);

const char *steering_mode_name(enum steering_mode mode);

/* The two kinds of program. Each returns 0 or a negative errno. */
int steering_attach_ebpf(struct steering *steering, enum steering_policy policy,
                         const struct reactor_group *group, const int *sockets);
int steering_attach_cbpf(enum steering_policy policy, const struct reactor_group *group,
                         int socket);
