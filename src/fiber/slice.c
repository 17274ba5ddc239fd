/* When work must give the core back, and the calls that give it up. */
#include "fiber/internal.h"
#include "fiber/wait.h"

enum {
    LONGEST_STRIDE = 128,
    STRIDES_IN_A_SLICE = 16, /* at least, or the stride is too long */
};

/* Fibers that keep each other runnable hold up polling and flushing for about this long. */
#define EXCHANGE_TIME (20 * WEFT_MICROSECOND)

/* When the work that has waited longest for the core became ready. */
static inline weft_time oldest_ready(const struct scheduler *scheduler)
{
    const struct list *jobs = list_empty(&scheduler->batch) ? &scheduler->jobs : &scheduler->batch;
    weft_time oldest =
        list_empty(jobs) ? scheduler->now : list_first(jobs, struct job, link)->posted_at;

    for (unsigned i = 0; i < scheduler->queue_count; i++)
        if (!list_empty(&scheduler->queues[i].fibers))
            oldest = MIN(oldest,
                         list_first(&scheduler->queues[i].fibers, struct weft_fiber, turn)->since);
    return oldest;
}

void slice_check(struct scheduler *scheduler)
{
    struct slice *slice = &scheduler->slice;
    const weft_time now = scheduler_read_clock(scheduler);
    const bool quick = now - slice->checked_at < slice->length / STRIDES_IN_A_SLICE;
    const struct list *turns = scheduler->turns;

    durations_add(&scheduler->queue_delays, now - oldest_ready(scheduler));
    slice->over |= now - slice->began >= slice->length;
    slice->checked_at = now;
    slice->stride = quick ? MIN(2 * slice->stride, LONGEST_STRIDE) : 1;
    atomic_store_explicit(&slice->calls_left, slice->over ? 0 : slice->stride,
                          memory_order_relaxed);

    /* Each that was runnable when the slice began has had its turn. */
    const bool exchanging =
        !list_empty(turns) && list_first(turns, struct weft_fiber, turn)->since > slice->began;

    if (slice->over || (exchanging && now - slice->began >= EXCHANGE_TIME))
        scheduler_end_turns(scheduler);
}

int switch_away_slowly(struct scheduler *scheduler, bool for_good)
{
    slice_check(scheduler);
    return switch_to(scheduler, take_turn(scheduler), for_good);
}

void slice_yield_if_over(struct scheduler *scheduler)
{
    struct weft_fiber *self = scheduler->running;

    if (self->callback_depth)
        return;
    slice_check(scheduler);
    if (!scheduler->slice.over)
        return;
    scheduler->counters.slices_used++;
    /* One that came in part-way keeps its place, or a short request could queue twice. */
    if (self == scheduler->slice.first)
        scheduler_make_ready(scheduler, self);
    else
        list_prepend(&self->queue->fibers, &self->turn);
    switch_to(scheduler, &scheduler->loop, false);
}

void scheduler_make_way(struct scheduler *scheduler)
{
    if (scheduler->running->queue->urgent)
        return;
    scheduler->slice.over = true;
    slice_check_soon(&scheduler->slice);
}

int weft_checkpoint(void)
{
    struct scheduler *scheduler = scheduler_for(__func__);

    slice_yield_if_over(scheduler);
    return fiber_status(scheduler->running);
}

SLOW_PATH static int yield_slowly(struct scheduler *scheduler, struct weft_fiber *self)
{
    slice_check(scheduler);

    /* With nobody else to run, it can only be waiting for the loop. */
    struct weft_fiber *next = take_turn(scheduler);

    scheduler_make_ready(scheduler, self);
    switch_to(scheduler, next, false);
    return fiber_status(self);
}

int weft_yield(void)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct scheduler *scheduler = current_scheduler;
    struct list *turns = scheduler->turns;
    struct list *first = turns->next;
    struct list *last = turns->prev;
    struct list *second = first->next;

    if (slice_count_call(scheduler) ||
        unlikely(first == turns || turns != &self->queue->fibers || self->cancelled))
        return yield_slowly(scheduler, self);

    /* Taking the first and adding the caller, in one step, so that no load waits for a store. */
    if (first == last) {
        self->turn = (struct list){turns, turns};
        turns->next = &self->turn;
    } else {
        self->turn = (struct list){turns, last};
        turns->next = second;
        second->prev = turns;
        last->next = &self->turn;
    }
    turns->prev = &self->turn;
    self->since = scheduler->now;
    self->waits_for = NULL;
    self->wake_result = 0;
    return switch_to(scheduler, container_of(first, struct weft_fiber, turn), false);
}

int weft_yield_to(weft_fiber *fiber)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct scheduler *scheduler = self->scheduler;

    fiber_check_owner(fiber, __func__);
    if (fiber->state != FIBER_RUNNABLE)
        return -EAGAIN;
    if (fiber == self)
        return fiber_status(self);
    scheduler_make_ready(scheduler, self);
    if (slice_count_call(scheduler))
        slice_check(scheduler);
    /* Only once past the slice's end, or two that hand the core to each other would keep it. */
    if (scheduler->slice.handed_over_late)
        fiber = &scheduler->loop;
    else
        list_remove(&fiber->turn);
    scheduler->slice.handed_over_late = scheduler->slice.over;
    switch_to(scheduler, fiber, false);
    return fiber_status(self);
}
