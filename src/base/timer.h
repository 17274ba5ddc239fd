/*
 * A hierarchical timer wheel for one thread. Setting and cancelling take constant time. A timer
 * never fires early, and at most one tick (4 us) after the time that the wheel is advanced to.
 */
#pragma once

#include <weft/time.h>

#include "base/compiler.h"

enum {
    WHEEL_TICK_BITS = 12,
    WHEEL_SLOT_BITS = 6,
    WHEEL_SLOTS = 1 << WHEEL_SLOT_BITS,
    WHEEL_LEVELS = 9, /* enough for every positive weft_time */
};

struct timer {
    weft_time deadline;  /* WEFT_FOREVER when it is not running */
    weft_time filed_for; /* the deadline that chose its slot; WEFT_FOREVER when it is in none */
    struct timer *next;
    struct timer **link; /* what points to this timer */
    void (*fire)(struct timer *timer);
};

struct wheel {
    weft_time next_due; /* nothing fires before this */
    uint64_t tick;      /* slots before this one have been emptied */
    weft_time firing;   /* the deadline of the timer that fired last */
    struct timer *held; /* they have fired, and asked to fire again after wheel_release */
    uint64_t occupied[WHEEL_LEVELS];
    struct timer *slots[WHEEL_LEVELS][WHEEL_SLOTS];
};

void wheel_init(struct wheel *wheel, weft_time now);
void wheel_file(struct wheel *wheel, struct timer *timer);
void wheel_expire(struct wheel *wheel, weft_time now);

/* For the timer that is firing: keeps it running, with the same deadline, but out of the slots. */
void wheel_hold(struct wheel *wheel, struct timer *timer);

/* Files the held timers again. */
void wheel_release(struct wheel *wheel);

/* Fires the timers that are due. They may set and cancel any timer. */
static inline void wheel_advance(struct wheel *wheel, weft_time now)
{
    if (now >= wheel->next_due)
        wheel_expire(wheel, now);
}

static inline void timer_init(struct timer *timer, void (*fire)(struct timer *timer))
{
    *timer = (struct timer){.deadline = WEFT_FOREVER, .filed_for = WEFT_FOREVER, .fire = fire};
}

static inline bool timer_running(const struct timer *timer)
{
    return timer->deadline != WEFT_FOREVER;
}

/*
 * Moving a deadline later, as timeouts do on every request, is one store: the timer stays in its
 * slot and is filed again when that comes up.
 */
static inline void timer_set(struct wheel *wheel, struct timer *timer, weft_time deadline)
{
    timer->deadline = deadline;
    if (deadline < timer->filed_for)
        wheel_file(wheel, timer);
}

/* Stops the timer, but leaves it in its slot, where the next timer_set is likely to want it. */
static inline void timer_pause(struct timer *timer)
{
    timer->deadline = WEFT_FOREVER;
}

static inline void timer_unfile(struct timer *timer)
{
    if (timer->filed_for == WEFT_FOREVER)
        return;
    timer->filed_for = WEFT_FOREVER;
    *timer->link = timer->next;
    if (timer->next)
        timer->next->link = timer->link;
}

/* Stops the timer so that its memory can be freed. */
static inline void timer_cancel(struct timer *timer)
{
    timer_pause(timer);
    timer_unfile(timer);
}
