/*
 * The memory that frames cross between two processes in, during a takeover. The host is the old
 * one, which drives the device until it ends, and the guest is the new one. In each, lane i belongs
 * to reactor i % count, which alone touches that side of it.
 */
#pragma once

#include <stdalign.h>

#include "bypass/handoff.h"
#include "os/pages.h"
#include "takeover/loan.h"

enum side { HOST, GUEST };

enum { LANE_SLOTS = 4096 };

/* One direction. Its slots are elsewhere, and each is an enclosure. */
struct lane_ring {
    alignas(CACHE_LINE) _Atomic uint32_t written;
    alignas(CACHE_LINE) _Atomic uint32_t read;
    _Atomic bool reader_sleeps;
};

struct lane {
    struct lane_ring to[2]; /* by side */
    _Atomic bool host_left; /* its reactor will not touch the lane or the device again */
};

struct crossing_memory {
    _Atomic bool guest_has_udp_port[UINT16_MAX + 1];
    struct lane lanes[];
};

/* One process's view. Any thread may hold a reference. */
struct crossing {
    _Atomic unsigned references;
    struct pages pages;
    struct crossing_memory *memory;
    unsigned lane_count;
    uint32_t frame_capacity;
    size_t slot_size;
    int bells[][2]; /* eventfds, by lane and by the side that watches them */
};

/* The host's. Adds its descriptors to the loan, or sets the loan's error and returns NULL. */
struct crossing *crossing_lend(unsigned lane_count, uint32_t frame_capacity, struct loan *loan);

/* The guest's, from the loan's descriptors at `first`. NULL, with errno, on failure. */
struct crossing *crossing_borrow(unsigned lane_count, uint32_t frame_capacity, struct loan *loan,
                                 unsigned first);

/* Does nothing to NULL. */
void crossing_unref(struct crossing *crossing);

static inline struct enclosure *crossing_slot(const struct crossing *crossing, unsigned lane,
                                              enum side to, uint32_t position)
{
    uint8_t *slots = (uint8_t *)&crossing->memory->lanes[crossing->lane_count];
    const size_t index = ((size_t)2 * lane + to) * LANE_SLOTS + position % LANE_SLOTS;

    return (struct enclosure *)(slots + index * crossing->slot_size);
}
