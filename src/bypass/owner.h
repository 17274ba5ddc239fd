/*
 * Which reactor owns a flow. Where the device spreads flows over a queue for each reactor, a flow
 * that a peer begins belongs to the reactor that it arrives on, whatever the device's hash is.
 * Every other flow belongs to the reactor that the map gives, which predicts the device's RSS where
 * that is known, and is otherwise a hash of Weft's own. Any reactor may read the map.
 */
#pragma once

#include <stdatomic.h>

#include "stack/wire.h"

enum { FLOW_BYTES = 36 };

/* While it is rewritten, a reader may be given the wrong reactor, but never an invalid one. */
struct owner_map {
    bool follows_rss; /* so flows are owned where they arrive. It is settled at start */
    _Atomic(enum rss_input) input;
    _Atomic uint32_t initial_hash;
    _Atomic unsigned table_size;
    _Atomic uint16_t reactors[RSS_MAX_TABLE];
    _Atomic uint32_t parts[FLOW_BYTES][256]; /* what each value of each byte adds to the hash */
};

void owner_map_init(struct owner_map *map, const struct packet_device *device,
                    unsigned reactor_count, const struct hash_key *secret);

/* After the device's RSS or its queues have changed. One thread at a time may call it. */
void owner_map_update(struct owner_map *map, const struct packet_device *device,
                      unsigned reactor_count, const struct hash_key *secret);

/* The hash that the device computes for a packet that arrives on the flow. */
uint32_t owner_hash(const struct owner_map *map, const struct flow *flow);

static inline unsigned owner_of(const struct owner_map *map, const struct flow *flow)
{
    return map->reactors[owner_hash(map, flow) % map->table_size];
}

/*
 * Gives each queue to the reactor on the CPU that takes its interrupts, as far as that keeps the
 * shares even. A CPU of -1 is unknown.
 */
void assign_queues(uint16_t *reactor_of_queue, const int *queue_cpus, unsigned queue_count,
                   const int *reactor_cpus, unsigned reactor_count);
