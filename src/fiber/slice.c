/* When work must give the core back, and the calls that give it up. */
#include "fiber/internal.h"
#include "fiber/wait.h"

enum {
    LONGEST_STRIDE = 128,
    STRIDES_IN_A_SLICE = 16, /* at least, or the stride is too long */
};

/* Fibers that keep each other runnable hold up polling and flushing for about this long. */
#define EXCHANGE_TIME (20 * WEFT_MICROSECOND)

void slice_check(struct scheduler *scheduler)
{
    struct slice *slice = &scheduler->slice;
    const weft_time now = scheduler_read_clock(scheduler);
    const bool quick = now - slice->checked_at < slice->length / STRIDES_IN_A_SLICE;
    const struct list *turns = scheduler->turns;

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

int weft_yield(void)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct scheduler *scheduler = current_scheduler;

    /* With nobody else to run, it can only be waiting for the loop. */
    if (list_empty(scheduler->turns))
        scheduler_end_turns(scheduler);
    scheduler_make_ready(scheduler, self);
    switch_away(scheduler, false);
    return fiber_status(self);
}

int weft_yield_to(weft_fiber *fiber)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct scheduler *scheduler = self->scheduler;

    fiber_check_owner(fiber, __func__);
    if (fiber->state != FIBER_RUNNABLE)
        return -EAGAIN;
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
