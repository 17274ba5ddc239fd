/*
 * A counting filter of the flows that one reactor has. Only that reactor writes it. The others read
 * it to find a connection whose packets have moved to their queue, so it needs no lock.
 */
#pragma once

#include <stdatomic.h>

#include "stack/address.h"

enum { FLOW_FILTER_SIZE = 1 << 19 };

struct flow_filter {
    struct hash_key key;
    _Atomic uint8_t counts[FLOW_FILTER_SIZE];
};

/* A peer chooses the remote address and the ports, so all of those are hashed. */
static inline uint64_t flow_hash_quick(const struct hash_key *remote_key,
                                       const struct hash_key *local_key, const struct flow *flow)
{
    const uint64_t remote = hash_fold(flow->remote_ip.halves[0] ^ remote_key->words[0],
                                      flow->remote_ip.halves[1] ^ remote_key->words[1]);
    const uint64_t rest = (uint64_t)flow->local_ip.words[3] << 32 |
                          (uint32_t)flow->local_port << 16 | flow->remote_port;

    return hash_quick(local_key, remote, rest);
}

static inline size_t flow_filter_index(const struct flow_filter *filter, const struct flow *flow)
{
    return flow_hash_quick(&filter->key, &filter->key, flow) % FLOW_FILTER_SIZE;
}

/* `change` is 1 or -1. A count that reaches its limit stays there, so no flow is ever missed. */
static inline void flow_filter_count(struct flow_filter *filter, const struct flow *flow,
                                     int change)
{
    _Atomic uint8_t *count = &filter->counts[flow_filter_index(filter, flow)];
    const uint8_t before = atomic_load_explicit(count, memory_order_relaxed);

    /* Relaxed: a packet that a reader looks up is an answer to one that was sent after this. */
    if (before < UINT8_MAX)
        atomic_store_explicit(count, (uint8_t)(before + change), memory_order_relaxed);
}

static inline bool flow_filter_may_have(const struct flow_filter *filter, const struct flow *flow)
{
    return atomic_load_explicit(&filter->counts[flow_filter_index(filter, flow)],
                                memory_order_relaxed) > 0;
}
