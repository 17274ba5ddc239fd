/*
 * The gate keeps reactors away from a port that another thread is changing, with no lock. A reactor
 * marks each burst and then reads the gate's state. The other thread changes the state, and then
 * waits until it has seen each reactor outside a burst.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "dpdk/module.h"

/* What reactors do with a device's ports. Each field has a bit for each port. */
struct port_roles {
    uint8_t running;    /* may be touched */
    uint8_t collecting; /* its frames are for the host. The others' are dropped */
    uint8_t sending;
};

_Static_assert(MAX_BOND_MEMBERS <= 8, "a bit for each");

/* The state is the roles, then this bit, and then a count that makes reactors look again. */
#define GATE_PAUSED (UINT64_C(1) << 24)
#define GATE_NOTICE (UINT64_C(1) << 25)

struct gate_slot {
    alignas(CACHE_LINE) _Atomic bool in_burst;
    _Atomic uint32_t bursts_offered[MAX_BOND_MEMBERS];
};

struct gate {
    _Atomic uint64_t state;
    unsigned slot_count;
    struct gate_slot slots[]; /* by reactor */
};

/* With no port running. NULL, with errno, on failure. The caller frees it. */
struct gate *gate_new(unsigned reactor_count);

/* One call at a time. Returns whether they differ from the last. */
bool gate_set_roles(struct gate *gate, struct port_roles roles);

/* By all reactors to one port. It wraps round. */
uint32_t gate_bursts_offered(const struct gate *gate, unsigned member);

/* Returns once no reactor can be acting on an earlier state. */
void gate_wait(const struct gate *gate);

static inline struct port_roles gate_roles(uint64_t state)
{
    if (state & GATE_PAUSED)
        return (struct port_roles){0};
    return (struct port_roles){(uint8_t)state, (uint8_t)(state >> 8), (uint8_t)(state >> 16)};
}

/* Returns the state, which holds until gate_leave. */
static inline uint64_t gate_enter(const struct gate *gate, struct gate_slot *slot)
{
    atomic_store_explicit(&slot->in_burst, true, memory_order_relaxed);
    /* The other side's membarrier orders this store before the load, so no fence is paid here. */
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load_explicit(&gate->state, memory_order_acquire);
}

static inline void gate_leave(struct gate_slot *slot)
{
    atomic_store_explicit(&slot->in_burst, false, memory_order_release);
}
