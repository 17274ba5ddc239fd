/* A bounded queue of pointers between one producing thread and one consuming thread. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "base/compiler.h"

enum { RING_SLOTS = 256 };

/* Zeroed memory is an empty ring. */
struct ring {
    alignas(CACHE_LINE) _Atomic uint32_t published; /* written by the producer */
    alignas(CACHE_LINE) _Atomic uint32_t taken;     /* written by the consumer */
    alignas(CACHE_LINE) uint32_t filled;            /* the producer's: ahead of `published` */
    uint32_t taken_seen;                            /* spares it the consumer's cache line */
    alignas(CACHE_LINE) void *slots[RING_SLOTS];
};

/* Returns false if the ring is full. The consumer sees the item after ring_publish. */
static inline bool ring_push(struct ring *ring, void *item)
{
    if (ring->filled - ring->taken_seen == RING_SLOTS) {
        /* Acquire: the consumer has read a slot before it is written again. */
        ring->taken_seen = atomic_load_explicit(&ring->taken, memory_order_acquire);
        if (ring->filled - ring->taken_seen == RING_SLOTS)
            return false;
    }
    ring->slots[ring->filled++ % RING_SLOTS] = item;
    return true;
}

static inline void ring_publish(struct ring *ring)
{
    /* Release: the slots, and what they point to, are written before the count shows them. */
    atomic_store_explicit(&ring->published, ring->filled, memory_order_release);
}

/* Takes all that is published, and returns how many. */
static inline uint32_t ring_take(struct ring *ring, void *items[RING_SLOTS])
{
    const uint32_t first = atomic_load_explicit(&ring->taken, memory_order_relaxed);
    const uint32_t count = atomic_load_explicit(&ring->published, memory_order_acquire) - first;

    for (uint32_t i = 0; i < count; i++)
        items[i] = ring->slots[(first + i) % RING_SLOTS];
    if (count > 0)
        atomic_store_explicit(&ring->taken, first + count, memory_order_release);
    return count;
}
