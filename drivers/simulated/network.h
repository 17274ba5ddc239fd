/* The simulated Ethernet: a link each way between any two jacks, and the frames on their way. */
#pragma once

#include <weft/sim.h>

#include "base/list.h"
#include "simulated/random.h"
#include "stack/packet.h"

enum { MAX_JACKS = 64, EVERY_JACK = MAX_JACKS };

/* The first are counted at the sender, and the last two at the receiver. docs/sim.md has each. */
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
    struct list link; /* in a device's ring */
    size_t size;
    uint8_t bytes[];
};

/* Where a host's device is plugged in. */
struct jack {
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
    struct dice dice;
    uint64_t digest;
    /* Returns whether to carry the frame. It may be NULL. */
    bool (*filter)(struct jack *sender, const uint8_t *frame, size_t size);

    struct arrival *arrivals; /* a heap, soonest first */
    size_t arrival_count;
    size_t arrival_capacity;
    uint64_t next_serial;

    unsigned jack_count;
    struct jack *jacks[MAX_JACKS];
    struct link links[MAX_JACKS][MAX_JACKS]; /* by sender, then receiver */
};

/* The caller zeroes both, and keeps the jack. Precondition: there is room. */
void network_add(struct network *network, struct jack *jack);
void network_destroy(struct network *network);

/* Either end may be EVERY_JACK. */
void network_set_links(struct network *network, unsigned from, unsigned to,
                       const weft_sim_link *settings);
void network_set_cut(struct network *network, unsigned from, unsigned to, bool cut);

/* Copies the frame to the link of each jack that it is for. Precondition: it has a header. */
void network_send(struct jack *sender, const uint8_t *frame, size_t size);

/* Copies it to the jack's device, past the links. Returns false if there is no room. */
bool network_inject(struct jack *receiver, const uint8_t *frame, size_t size);

/* Hands the frames that have arrived to their devices. */
void network_deliver(struct network *network);
weft_time network_next_arrival(const struct network *network);

/* The counter's value, or -ENOENT. */
int64_t jack_counter(const struct jack *jack, const char *name);
