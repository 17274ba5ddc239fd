/*
 * Who runs next. The loop picks a group, and control then passes from fiber to fiber until they are
 * done or the slice is. Within the default group, continuations, jobs and fibers go oldest first.
 */
#include <assert.h>

#include "fiber/internal.h"

#define TRIM_INTERVAL (100 * WEFT_MILLISECOND)

__thread struct scheduler *current_scheduler;

static void trim_stacks(struct timer *timer)
{
    struct scheduler *scheduler = container_of(timer, struct scheduler, trim);
    bool again = scheduler->out_of_stacks;

    for (unsigned i = 0; i < STACK_SIZES; i++)
        again |= stack_pool_trim(&scheduler->stacks[i]);
    if (again)
        timer_set(&scheduler->wheel, timer, scheduler->now + TRIM_INTERVAL);
    /* Another reactor may have given mappings back. */
    scheduler->out_of_stacks = false;
}

void scheduler_init(struct scheduler *scheduler, const struct clock *clock)
{
    *scheduler = (struct scheduler){
        .running = &scheduler->loop,
        .turns = &scheduler->no_turns,
        .slice = {.stride = 1, .turn_began = WEFT_FOREVER},
        .clock = clock,
        .loop = {.queue = scheduler->queues,
                 .scheduler = scheduler,
                 .callback_depth = 1,
                 .name = "loop"},
    };
    list_init(&scheduler->no_turns);
    list_init(&scheduler->jobs);
    list_init(&scheduler->batch);
    continuations_init(scheduler);
    list_init(&scheduler->fibers);
    group_queue(scheduler, NULL);
    for (unsigned i = 0; i < STACK_SIZES; i++)
        scheduler->stacks[i].size = SMALLEST_STACK << i;
    scheduler->began = scheduler_read_clock(scheduler);
    wheel_init(&scheduler->wheel, scheduler->began);
    timer_init(&scheduler->trim, trim_stacks);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    assert(scheduler->live == 0);
    while (!list_empty(&scheduler->fibers))
        fiber_free(list_first(&scheduler->fibers, struct weft_fiber, link));
    for (unsigned i = 0; i < STACK_SIZES; i++)
        stack_pool_destroy(&scheduler->stacks[i]);
    schedule_destroy(&scheduler->continuations);
}

static inline weft_time first_posted_at(const struct list *jobs)
{
    return list_empty(jobs) ? WEFT_FOREVER : list_first(jobs, struct job, link)->posted_at;
}

/*
 * Whether the first of these may start. New work waits for older fibers, or it would be let in
 * faster than they finish.
 */
static inline bool is_next(const struct scheduler *scheduler, const struct list *jobs)
{
    const struct list *fibers = &scheduler->queues[0].fibers;

    return !list_empty(jobs) && !scheduler->slice.over &&
           (list_empty(fibers) ||
            first_posted_at(jobs) <= list_first(fibers, struct weft_fiber, turn)->since);
}

/* Each batch leaves what it posts to the next, so one that posts itself cannot hold up the loop. */
static inline struct job *next_in_batch(struct scheduler *scheduler)
{
    if (slice_count_call(scheduler))
        slice_check(scheduler);
    return is_next(scheduler, &scheduler->batch) ? list_pop(&scheduler->batch, struct job, link)
                                                 : NULL;
}

static inline void put_back_batch(struct scheduler *scheduler, struct list *jobs)
{
    if (likely(list_empty(&scheduler->batch)))
        return;
    list_splice(&scheduler->batch, jobs);
    list_splice(jobs, &scheduler->batch);
}

void scheduler_post_parts(struct scheduler *scheduler, struct list *jobs)
{
    const bool is_in_batch = scheduler->runner == scheduler->running;

    list_for_each (node, jobs)
        container_of(node, struct job, link)->posted_at =
            is_in_batch ? scheduler->running->since : scheduler->now;
    if (is_in_batch)
        list_splice(jobs, &scheduler->batch);
    list_splice(is_in_batch ? &scheduler->batch : &scheduler->jobs, jobs);
}

static void run_continuations(struct scheduler *scheduler)
{
    list_splice(&scheduler->batch, &scheduler->continuations.due);
    for (struct job *job = list_pop(&scheduler->batch, struct job, link); job;
         job = next_in_batch(scheduler))
        job->run(job);
    put_back_batch(scheduler, &scheduler->continuations.due);
}

static int run_jobs(void *argument)
{
    struct scheduler *scheduler = current_scheduler;
    struct weft_fiber *self = scheduler->running;
    struct job *job = list_pop(&scheduler->batch, struct job, link);

    do {
        self->cancelled = scheduler->cancelling;
        self->spared = false;
        self->since = job->posted_at;
        job->run(job);
    } while (likely(scheduler->runner == self) && (job = next_in_batch(scheduler)));
    return 0;
}

/* A job that waits keeps its fiber and comes back here, and the rest get another. */
static void start_jobs(struct scheduler *scheduler)
{
    list_splice(&scheduler->batch, &scheduler->jobs);
    while (is_next(scheduler, &scheduler->batch)) {
        scheduler->runner = fiber_create_runner(scheduler, run_jobs);
        if (unlikely(!scheduler->runner)) {
            scheduler->out_of_stacks = true;
            break;
        }
        switch_to(scheduler, scheduler->runner, false);
    }
    scheduler->runner = NULL;
    put_back_batch(scheduler, &scheduler->jobs);
}

static inline void start_new_work(struct scheduler *scheduler)
{
    if (unlikely(is_next(scheduler, &scheduler->continuations.due)) &&
        (scheduler->out_of_stacks ||
         first_posted_at(&scheduler->continuations.due) <= first_posted_at(&scheduler->jobs)))
        run_continuations(scheduler);
    if (is_next(scheduler, &scheduler->jobs) && !scheduler->out_of_stacks)
        start_jobs(scheduler);
}

static inline void run_fibers(struct scheduler *scheduler, struct run_queue *queue)
{
    if (list_empty(&queue->fibers) || scheduler->slice.over)
        return;
    scheduler->turns = &queue->fibers;

    struct weft_fiber *first = take_turn(scheduler);

    scheduler->slice.first = first;
    switch_to(scheduler, first, false);
    scheduler_end_turns(scheduler);
}

static void run_group(struct scheduler *scheduler, struct run_queue *queue)
{
    slice_begin(scheduler);
    if (queue == scheduler->queues)
        start_new_work(scheduler);
    run_fibers(scheduler, queue);
    /* What those have posted, so that its output makes this turn's flush. */
    if (queue == scheduler->queues)
        start_new_work(scheduler);
}

/*
 * One group a turn, so that what it wrote is sent at once. Urgent ones get every other turn at
 * most.
 */
SLOW_PATH static void share_turn(struct scheduler *scheduler)
{
    struct run_queue *queue = group_pick(scheduler, !scheduler->ran_urgent);

    if (!queue)
        queue = group_pick(scheduler, scheduler->ran_urgent);
    scheduler->ran_urgent = queue->urgent;
    scheduler_read_clock(scheduler);
    run_group(scheduler, queue);
    group_charge(queue, scheduler_read_clock(scheduler) - scheduler->slice.began);
}

void scheduler_run(struct scheduler *scheduler)
{
    scheduler->thread_errno = &errno;
    if (likely(scheduler->queue_count == 1))
        run_group(scheduler, scheduler->queues);
    else
        share_turn(scheduler);
    if (!timer_running(&scheduler->trim))
        timer_set(&scheduler->wheel, &scheduler->trim, scheduler->now + TRIM_INTERVAL);
}

void scheduler_cancel_all(struct scheduler *scheduler, bool even_spared)
{
    scheduler->cancelling = even_spared;
    list_for_each (node, &scheduler->fibers) {
        struct weft_fiber *fiber = container_of(node, struct weft_fiber, link);

        if (even_spared || !fiber->spared)
            weft_cancel(fiber);
    }
    continuations_discard_scheduled(scheduler);
}
