/*
 * The memory that frames cross between two processes in, during a takeover. The predecessor is the
 * old one, which drives the device until it ends, and the successor is the new one. In each, ring
 * pair i belongs to reactor i % count, which alone touches that side of it.
 */
#pragma once

#include <stdalign.h>

#include "bypass/handoff.h"
#include "os/pages.h"
#include "takeover/loan.h"

enum side { PREDECESSOR, SUCCESSOR };

enum { SHARED_RING_SLOTS = 4096 };

/* One direction. Its slots are elsewhere, and each is a frame copy. */
struct shared_ring {
    alignas(CACHE_LINE) _Atomic uint32_t written;
    alignas(CACHE_LINE) _Atomic uint32_t read;
    _Atomic bool reader_sleeps;
};

struct ring_pair {
    struct shared_ring to[2]; /* by side */
    _Atomic bool
        predecessor_left; /* its reactor will not touch the ring pair or the device again */
};

struct shared_layout {
    _Atomic bool successor_has_udp_port[UINT16_MAX + 1];
    struct ring_pair ring_pairs[];
};

/* One process's view. Any thread may hold a reference. */
struct shared_rings {
    _Atomic unsigned references;
    struct pages pages;
    struct shared_layout *memory;
    unsigned ring_pair_count;
    uint32_t frame_capacity;
    size_t slot_size;
    int doorbells[][2]; /* eventfds, by ring pair and by the side that watches them */
};

/* The predecessor's. Adds its descriptors to the loan, or sets the loan's error and returns NULL.
 */
struct shared_rings *shared_rings_lend(unsigned ring_pair_count, uint32_t frame_capacity,
                                       struct loan *loan);

/* The successor's, from the loan's descriptors at `first`. NULL, with errno, on failure. */
struct shared_rings *shared_rings_borrow(unsigned ring_pair_count, uint32_t frame_capacity,
                                         struct loan *loan, unsigned first);

/* Does nothing to NULL. */
void shared_rings_unref(struct shared_rings *shared_rings);

static inline struct frame_copy *shared_rings_slot(const struct shared_rings *shared_rings,
                                                   unsigned ring_pair, enum side to,
                                                   uint32_t position)
{
    uint8_t *slots = (uint8_t *)&shared_rings->memory->ring_pairs[shared_rings->ring_pair_count];
    const size_t index =
        ((size_t)2 * ring_pair + to) * SHARED_RING_SLOTS + position % SHARED_RING_SLOTS;

    return (struct frame_copy *)(slots + index * shared_rings->slot_size);
}
