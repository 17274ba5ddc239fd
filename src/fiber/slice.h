/*
 * Time slices. Reading the clock costs more than a switch, so switches and calls are counted, and
 * it is read after a stride of them. The stride doubles while they come quickly, and falls to 1
 * when they do not. The monitor covers the first slow one after many quick ones.
 */
#pragma once

#include "fiber/scheduler.h"

/* Returns whether it is time for slice_check. */
HOT_PATH bool slice_count_call(struct scheduler *scheduler)
{
    /* Not one atomic step: if the monitor's store is lost, it makes another. */
    const int left = atomic_load_explicit(&scheduler->slice.calls_left, memory_order_relaxed) - 1;

    atomic_store_explicit(&scheduler->slice.calls_left, left, memory_order_relaxed);
    return unlikely(left <= 0);
}

/* Any thread may call it. */
static inline void slice_check_soon(struct slice *slice)
{
    atomic_store_explicit(&slice->calls_left, 0, memory_order_relaxed);
}

/* Reads the clock, and sends the next switch to the loop if that is due. */
void slice_check(struct scheduler *scheduler);

/* slice_check, and a yield if the slice is over and the caller is a fiber that may wait. */
void slice_yield_if_over(struct scheduler *scheduler);

/* For a call that could have waited, and did not. */
HOT_PATH void slice_checkpoint(struct scheduler *scheduler)
{
    if (slice_count_call(scheduler))
        slice_yield_if_over(scheduler);
}

static inline void slice_begin(struct scheduler *scheduler)
{
    scheduler->slice.began = scheduler->slice.checked_at = scheduler->now;
    scheduler->slice.over = scheduler->slice.handed_over_late = false;
    scheduler->slice.first = NULL;
}

static inline void slice_note_turn(struct scheduler *scheduler)
{
    atomic_store_explicit(&scheduler->slice.turn_began, scheduler->now, memory_order_relaxed);
}

/* The monitor looks less often at a reactor that sleeps, so the stride starts afresh. */
static inline void slice_note_sleep(struct scheduler *scheduler)
{
    atomic_store_explicit(&scheduler->slice.turn_began, WEFT_FOREVER, memory_order_relaxed);
    scheduler->slice.stride = 1;
    slice_check_soon(&scheduler->slice);
}
