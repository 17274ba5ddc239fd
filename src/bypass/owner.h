/*
 * Which reactor owns a flow: a function of its addresses and ports that is fixed at start, so that
 * any reactor can compute it. It is the device's own RSS wherever that is known and can serve.
 */
#pragma once

#include "stack/wire.h"

enum { FLOW_BYTES = 12 };

struct owner_map {
    bool follows_rss; /* so packets normally arrive at their owner */
    unsigned table_size;
    uint16_t reactors[RSS_MAX_TABLE];
    uint32_t toeplitz[FLOW_BYTES][256]; /* what each value of each byte adds to the hash */
};

void owner_map_init(struct owner_map *map, const struct packet_device *device,
                    unsigned reactor_count);

/* The hash that a device computes for a packet that arrives on the flow. */
static inline uint32_t owner_hash(const struct owner_map *map, const struct flow *flow)
{
    const uint32_t words[] = {ntohl(flow->remote_ip), ntohl(flow->local_ip),
                              (uint32_t)ntohs(flow->remote_port) << 16 | ntohs(flow->local_port)};
    uint32_t hash = 0;

    for (unsigned i = 0; i < FLOW_BYTES; i++)
        hash ^= map->toeplitz[i][words[i / 4] >> (24 - i % 4 * 8) & 0xff];
    return hash;
}

static inline unsigned owner_of(const struct owner_map *map, const struct flow *flow)
{
    return map->reactors[owner_hash(map, flow) % map->table_size];
}

/*
 * Gives each queue to the reactor on the CPU that takes its interrupts, as far as that keeps the
 * shares even. A CPU of -1 is unknown.
 */
void assign_queues(struct packet_device *device, const int *queue_cpus, const int *reactor_cpus,
                   unsigned reactor_count);
