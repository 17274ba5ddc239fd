/*
 * Continuations that wait for their time. A reactor has a schedule that only it touches, and
 * src/pool puts a lock round one for each thread that others may schedule on.
 *
 * Records are reused, and freed only with the schedule, so a stale ticket is always safe to check.
 */
#pragma once

#include <weft/continuation.h>

#include "base/list.h"
#include "base/timer.h"

/*
 * Work that needs a fiber only while it runs. Jobs that do not wait run one after another on the
 * same stack, with no switch between them. The poster owns the record.
 */
struct job {
    struct list link;
    void (*run)(struct job *job);
    weft_time posted_at;
};

/* The head of the owner's own record. */
struct scheduled {
    struct job job; /* in the schedule's `due` or `unused`, or in neither */
    struct schedule *schedule;
    uint64_t serial;  /* changes once it is too late to cancel */
    bool cancellable; /* a ticket stands for it */
    int result;
    weft_continuation then;
    struct timer timer;
};

/* The owner sets the last four, and then calls schedule_init. */
struct schedule {
    struct list due; /* oldest first. The owner runs these, and then frees them */
    struct list unused;
    struct record_block *blocks;

    struct wheel *wheel; /* needed from the first delay on */
    const weft_time *now;
    size_t record_size;
    void (*init_record)(struct scheduled *record); /* for the owner's part, which is zeroed */
};

void schedule_init(struct schedule *schedule);
void schedule_destroy(struct schedule *schedule);

/* Adds unused records. Returns false without memory. */
bool schedule_grow(struct schedule *schedule);

/* A record that is in no list, or NULL without memory. */
static inline struct scheduled *schedule_take(struct schedule *schedule, weft_continuation then,
                                              int result)
{
    if (unlikely(list_empty(&schedule->unused)) && !schedule_grow(schedule))
        return NULL;

    struct scheduled *record = list_pop(&schedule->unused, struct scheduled, job.link);

    record->then = then;
    record->result = result;
    return record;
}

static inline void scheduled_make_due(struct scheduled *record)
{
    record->job.posted_at = *record->schedule->now;
    list_append(&record->schedule->due, &record->job.link);
}

/* Has the record fall due at that time, or with 0 now. */
static inline weft_ticket scheduled_start(struct scheduled *record, weft_time due)
{
    record->cancellable = true;
    if (due == 0)
        scheduled_make_due(record);
    else
        timer_set(record->schedule->wheel, &record->timer, due);
    return (weft_ticket){record, record->serial};
}

/* Takes the record out of the schedule, to be run or discarded. Its ticket is then stale. */
static inline void scheduled_claim(struct scheduled *record)
{
    timer_cancel(&record->timer);
    list_remove(&record->job.link);
    record->serial++;
    record->cancellable = false;
}

/* Claims the ticket's record. Returns false if it was too late. */
static inline bool scheduled_claim_ticket(weft_ticket ticket)
{
    struct scheduled *record = ticket.record;

    if (record->serial != ticket.serial)
        return false;
    scheduled_claim(record);
    return true;
}

/* Precondition: it has been claimed, or was never started or made due. */
static inline void scheduled_free(struct scheduled *record)
{
    list_prepend(&record->schedule->unused, &record->job.link);
}

void schedule_for_each_cancellable(struct schedule *schedule,
                                   void (*visit)(struct scheduled *record));
