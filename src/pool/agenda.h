/*
 * The continuations that are booked on one thread, which may be a reactor. Any thread may book or
 * cancel. A booking's record is reused but not freed, so a handle to it is always safe to look at.
 */
#pragma once

#include <pthread.h>
#include <weft/affinity.h>

#include "base/list.h"

struct agenda {
    _Atomic weft_time next_due; /* nothing is due before this */
    _Atomic unsigned open;      /* bookings that have not ended */
    /* Has the thread look at `next_due` again. Any thread calls it, with no lock held. */
    void (*rouse)(struct agenda *agenda);

    pthread_mutex_t lock; /* for the rest */
    bool closed;
    struct list delayed;
    struct list due;
    struct list unused;
    struct wheel *wheel; /* made for the first delay */
};

void agenda_init(struct agenda *agenda, void (*rouse)(struct agenda *agenda));

/* Precondition: no booking is open. */
void agenda_destroy(struct agenda *agenda);

/* Returns 0, -ENOBUFS, -ENOMEM or -ESHUTDOWN. After an error `then` is still the caller's. */
int agenda_book(struct agenda *agenda, weft_booking *out, weft_continuation then, weft_time delay);

bool agenda_cancel(weft_booking handle);

/* Refuses more, and makes what is delayed due at once, with -ESHUTDOWN. */
void agenda_close(struct agenda *agenda);

/* On its own thread: runs a bounded number of those that are due. */
void agenda_run(struct agenda *agenda);

static inline bool agenda_is_due(const struct agenda *agenda)
{
    const weft_time due = agenda->next_due;

    return due != WEFT_FOREVER && due <= weft_now();
}
