/*
 * Passing a shared device from one process to the next. A queue can be bound once and its rings
 * have one user, so the old process drives them all until it ends. Meanwhile it relays what it does
 * not know to the new one, and sends that one's frames.
 *
 * Queues come in groups that share their frames. Group i belongs to reactor i % count, as ring pair
 * i does.
 */
#pragma once

#include <pthread.h>

#include "bypass/takeover/shared_rings.h"
#include "takeover/offer.h"

/* One for the process. The packet driver owns it, zeroes it, and sets all before `lock`. */
struct device_takeover {
    struct offer offer;
    uint16_t group_of_queue[MAX_QUEUES];
    /* Opens a predecessor's group. It may only be closed until `take_charge`. */
    int (*open_group)(struct device_takeover *device_takeover, unsigned group,
                      struct packet_queue **out, struct problem *problem);
    /* Once the predecessor has left it. */
    void (*take_charge)(struct packet_queue *group);

    pthread_mutex_t lock;       /* of the two pointers */
    struct shared_rings *as[2]; /* by this process's side; NULL where there is no other process */
};

/* Takes over the reference, and drops the last one's. `shared_rings` may be NULL. */
void device_takeover_set(struct device_takeover *device_takeover, enum side side,
                         struct shared_rings *shared_rings);

/* A new reference, or NULL. */
struct shared_rings *device_takeover_get(struct device_takeover *device_takeover, enum side side);
