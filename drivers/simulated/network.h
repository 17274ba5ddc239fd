/* The simulated Ethernet: a link each way between any two switch ports, and the frames on their
 * way. */
#pragma once

#include <weft/sim.h>

#include "base/list.h"
#include "simulated/random.h"
#include "stack/packet.h"

enum { MAX_SWITCH_PORTS = 64, EVERY_SWITCH_PORT = MAX_SWITCH_PORTS };

/* The first are counted at the sender, and the last two at the receiver. docs/guide/sim.md has
 * each. */
#define FOR_EACH_LINK_COUNTER(X)                                                                   \
    X(link_filtered)                                                                               \
    X(link_partitioned)                                                                            \
    X(link_too_large)                                                                              \
    X(link_lost)                                                                                   \
    X(link_overflows)                                                                              \
    X(link_marked)                                                                                 \
    X(link_corrupted)                                                                              \
    X(link_reordered)                                                                              \
    X(link_duplicated)                                                                             \
    X(device_too_large)                                                                            \
    X(device_overflows)

/* A frame between devices. Whoever holds it frees it. */
struct transit {
    struct list link;  /* in a device's ring */
    weft_time arrived; /* at that device */
    size_t size;
    uint8_t bytes[];
};

/* Where a host's device is plugged in. */
struct switch_port {
    struct network *network;
    unsigned index;
    uint8_t mac[MAC_SIZE];
    struct sim_device *device; /* NULL while the host is down */
#define LINK_COUNTER_FIELD(name) uint64_t name;
    FOR_EACH_LINK_COUNTER(LINK_COUNTER_FIELD)
#undef LINK_COUNTER_FIELD
};

struct link {
    weft_sim_link settings;
    bool cut;
    weft_time idle_at;      /* when all that waits for its rate has left */
    weft_time last_arrival; /* of the frames that keep their order */
};

struct network {
    weft_time now;
    weft_time clock_zero; /* the time of day when `now` was 0 */
    struct prng prng;
    uint64_t digest;
    /* Returns whether to carry the frame. It may be NULL. */
    bool (*filter)(struct switch_port *sender, const uint8_t *frame, size_t size);

    struct arrival *arrivals; /* a heap, soonest first */
    size_t arrival_count;
    size_t arrival_capacity;
    uint64_t next_serial;

    unsigned switch_port_count;
    struct switch_port *switch_ports[MAX_SWITCH_PORTS];
    struct link links[MAX_SWITCH_PORTS][MAX_SWITCH_PORTS]; /* by sender, then receiver */
};

/* The caller zeroes both, and keeps the switch port. Precondition: there is room. */
void network_add(struct network *network, struct switch_port *switch_port);
void network_destroy(struct network *network);

/* Either end may be EVERY_SWITCH_PORT. */
void network_set_links(struct network *network, unsigned from, unsigned to,
                       const weft_sim_link *settings);
void network_set_cut(struct network *network, unsigned from, unsigned to, bool cut);

/* Copies the frame to the link of each switch port that it is for. Precondition: it has a header.
 */
void network_send(struct switch_port *sender, const uint8_t *frame, size_t size);

/* Copies it to the switch port's device, past the links. Returns false if there is no room. */
bool network_inject(struct switch_port *receiver, const uint8_t *frame, size_t size);

/* Hands the frames that have arrived to their devices. */
void network_deliver(struct network *network);
weft_time network_next_arrival(const struct network *network);

/* The counter's value, or -ENOENT. */
int64_t switch_port_counter(const struct switch_port *switch_port, const char *name);
