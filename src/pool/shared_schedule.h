/* The continuations that wait to run on one thread. Any thread may add or cancel one. */
#pragma once

#include <pthread.h>

#include "fiber/schedule.h"

struct shared_schedule {
    _Atomic weft_time next_due; /* nothing is due before this */
    _Atomic unsigned open;      /* continuations that have not ended */
    /* Has the thread look at `next_due` again. Any thread calls it, with no lock held. */
    void (*wake)(struct shared_schedule *shared);

    pthread_mutex_t lock; /* for the rest */
    bool closed;
    struct schedule schedule;
};

void shared_schedule_init(struct shared_schedule *shared,
                          void (*wake)(struct shared_schedule *shared));

/* Precondition: none is open. */
void shared_schedule_destroy(struct shared_schedule *shared);

/*
 * Sets all of *out but `run`, unless `out` is NULL. Returns 0, -ENOBUFS, -ENOMEM or -ESHUTDOWN.
 * After an error `then` is still the caller's.
 */
int shared_schedule_add(struct shared_schedule *shared, weft_ticket *out, weft_continuation then,
                        weft_time delay);

bool shared_schedule_cancel(weft_ticket ticket);

/* Refuses more, and makes what is delayed due at once, with -ESHUTDOWN. */
void shared_schedule_close(struct shared_schedule *shared);

/* On its own thread: runs a bounded number of those that are due. */
void shared_schedule_run(struct shared_schedule *shared);

static inline bool shared_schedule_is_due(const struct shared_schedule *shared)
{
    const weft_time due = shared->next_due;

    return due != WEFT_FOREVER && due <= weft_now();
}
