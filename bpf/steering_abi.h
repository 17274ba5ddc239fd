/* What the steering program and its loader agree on. */
#pragma once

#include <linux/types.h>

#define STEERING_MAX_CPUS 1024

/* 2^32 over the golden ratio: spreads neighbouring addresses. */
#define STEERING_SOURCE_MULTIPLIER 0x9e3779b1U

enum steering_policy {
    STEER_LOCAL, /* the reactor on the receiving CPU, unless it holds clearly more than its share */
    STEER_QUEUE, /* that reactor, whatever it holds */
    STEER_HASH,  /* by the flow's addresses and ports */
    STEER_SOURCE, /* by the peer's address */
    STEER_LEAST,  /* the reactor with the fewest connections */
};

/* One reactor's load. The two sides write different cache lines. */
struct steering_load {
    /* The reactor's. */
    __u64 open;
    __u64 accepted;
    __u64 reactor_padding[6];
    /* The program's. `picked` less `accepted` is on its way to the reactor. */
    __u64 picked;
    __u64 picked_reset_ns;
    __u64 program_padding[6];
};
