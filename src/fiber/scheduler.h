/*
 * One reactor's fibers, timers and clock. Only that reactor's thread touches any of it, but for the
 * two fields of `slice` that the monitor uses.
 *
 * A fiber's record lives at the top of its own stack. A detached fiber frees both as it ends, and
 * any other is freed by its joiner.
 */
#pragma once

#include <stdatomic.h>
#include <weft/fiber.h>
#include <weft/overload.h>

#include "base/durations.h"
#include "base/list.h"
#include "base/timer.h"
#include "fiber/context.h"
#include "fiber/schedule.h"
#include "fiber/stack_pool.h"
#include "os/clock.h"
#include "os/counters.h"
#include "os/log.h"

enum { MAX_GROUPS = 16 };

enum fiber_state { FIBER_RUNNABLE, FIBER_PARKED, FIBER_ENDED };

struct weft_fiber {
    struct context context;
    struct list turn; /* in its run queue; meaningless unless it is runnable and not running */
    struct run_queue *queue;
    struct scheduler *scheduler;
    struct clause *clauses; /* what it waits for */
    const char
        *waits_for;  /* or last did; NULL in a yield, whose result a cancel can still change */
    weft_time since; /* when it parked, or became runnable */
    int wake_result;
    int saved_errno;
    enum fiber_state state;
    uint32_t callback_depth; /* of code that must not wait */
    bool cancelled;
    bool shielded; /* its waits ignore a cancel for now */
    bool spared;   /* shutdown lets it clean up, with what it starts, after draining */
    bool detached;
    bool own; /* the runtime's, and not the program's */
    struct timer timeout;

    int (*function)(void *);
    void *argument;
    int result;
    const char *name;
    uint64_t id;
    uintptr_t seal;         /* see fiber_seal */
    const void *spawned_at; /* a return address; NULL if it runs jobs */
    weft_time start_by;
    struct key_value *values;
    struct stack_pool *pool;
    char *stack;
    struct list joiners;
    struct list link; /* in the scheduler's `fibers` */
};

/* One group's runnable fibers, first in, first out. */
struct run_queue {
    struct list fibers;
    bool urgent;
    const weft_group *group;
    weft_time used;
    uint64_t pass; /* how far it is ahead of its share. See group.c */
};

/* How long the loop lets work run before it polls again. See slice.h. */
struct slice {
    _Atomic int calls_left; /* before the clock is read. The monitor may clear it */
    int stride;             /* what that starts from */
    bool over;
    bool handed_over_late;
    const struct weft_fiber *first; /* to be taken from the run queue, if any was */
    weft_time length;
    weft_time began;
    weft_time checked_at;
    _Atomic weft_time turn_began; /* for the monitor; WEFT_FOREVER while the reactor sleeps */
};

struct scheduler {
    struct weft_fiber *running;
    struct list *turns; /* where the next switch looks: a run queue, or `no_turns` for the loop */
    int *thread_errno;
    weft_time now;
    struct slice slice;
    const struct clock *clock;
    struct list no_turns;
    struct list jobs;
    struct schedule continuations; /* those that are due are jobs, on the loop's stack */
    struct list batch;             /* those of either that are being run */
    struct weft_fiber *runner;     /* the fiber that may take jobs from it */
    bool out_of_stacks;            /* jobs are waiting for a fiber to end */
    bool cancelling;               /* new fibers start out cancelled */
    bool ran_urgent;               /* in the last turn */
    unsigned queue_count;
    weft_limits limits;
    struct run_queue queues[MAX_GROUPS]; /* the first is the default group's */

    struct weft_fiber loop; /* stands for the thread's own stack */
    struct list fibers;
    size_t live; /* fibers that have not ended */
    size_t live_own;
    uint64_t last_id;
    uint64_t random_state;
    struct stack_pool stacks[STACK_SIZES];
    struct timer trim;
    weft_time next_shortage_log;
    weft_time next_deadline_log;
    weft_time began;
    weft_time input_seen_until; /* what arrived before this has been delivered; see timeouts.c */
    struct counters counters;
    struct durations queue_delays; /* of the oldest ready work, at each slice_check */
    struct wheel wheel;
};

/* The library's only thread-local variable. A reactor begins with its scheduler. */
extern __thread struct scheduler *current_scheduler __attribute__((tls_model("initial-exec")));

/* The scheduler, for the public function `call`, which may be used only inside the runtime. */
static inline struct scheduler *scheduler_for(const char *call)
{
    if (unlikely(!current_scheduler))
        log_misuse(call,
                   "was called from a thread that is not a reactor: move the call into the `start` "
                   "that weft_main runs, or use weft_call_in");
    return current_scheduler;
}

/* The running fiber, for a public function that makes no sense in a callback. */
static inline struct weft_fiber *fiber_for(const char *call)
{
    struct weft_fiber *self = scheduler_for(call)->running;

    if (unlikely(self->callback_depth))
        log_misuse(call, "was called outside a fiber, in a continuation or a destructor");
    return self;
}

void scheduler_init(struct scheduler *scheduler, const struct clock *clock);

/* Precondition: no fiber is live. Frees those that nobody joined. */
void scheduler_destroy(struct scheduler *scheduler);

/* Runs what is ready, and what that makes ready, for up to a slice. Precondition: it has work. */
void scheduler_run(struct scheduler *scheduler);

/* Cancels every live fiber, or every one that is not spared, and discards what is scheduled. */
void scheduler_cancel_all(struct scheduler *scheduler, bool even_spared);

static inline weft_time scheduler_read_clock(struct scheduler *scheduler)
{
    return scheduler->now = scheduler->clock->read(scheduler->clock);
}

/* Jobs and continuations belong to the default group. */
static inline bool queue_has_work(const struct scheduler *scheduler, const struct run_queue *queue)
{
    return !list_empty(&queue->fibers) ||
           (queue == scheduler->queues &&
            (!list_empty(&scheduler->continuations.due) ||
             (!list_empty(&scheduler->jobs) && !scheduler->out_of_stacks)));
}

static inline bool scheduler_has_work(const struct scheduler *scheduler)
{
    if (queue_has_work(scheduler, scheduler->queues))
        return true;
    for (unsigned i = 1; unlikely(i < scheduler->queue_count); i++)
        if (!list_empty(&scheduler->queues[i].fibers))
            return true;
    return false;
}

/* Whether every fiber and job has ended. */
static inline bool scheduler_finished(const struct scheduler *scheduler)
{
    return scheduler->live == 0 && list_empty(&scheduler->jobs) &&
           list_empty(&scheduler->continuations.due);
}

static inline size_t scheduler_program_fibers(const struct scheduler *scheduler)
{
    return scheduler->live - scheduler->live_own;
}

static inline bool scheduler_is_at_fiber_limit(const struct scheduler *scheduler)
{
    /* The subtraction wraps for no limit. */
    return scheduler_program_fibers(scheduler) > scheduler->limits.max_fibers - 1;
}

/* Spares a request the call to weft_should_shed. */
static inline bool scheduler_may_shed(const struct scheduler *scheduler)
{
    return unlikely((uint64_t)scheduler->limits.shed_after | scheduler->limits.max_fibers);
}

/* The next switch goes to the loop. */
static inline void scheduler_end_turns(struct scheduler *scheduler)
{
    scheduler->turns = &scheduler->no_turns;
}

/* An urgent fiber is runnable, so ordinary work yields at its next call. */
void scheduler_make_way(struct scheduler *scheduler);

static inline void scheduler_make_ready(struct scheduler *scheduler, struct weft_fiber *fiber)
{
    struct run_queue *queue = fiber->queue;

    fiber->since = scheduler->now;
    list_append(&queue->fibers, &fiber->turn);
    if (unlikely(queue->urgent))
        scheduler_make_way(scheduler);
}

static inline void scheduler_post(struct scheduler *scheduler, struct job *job)
{
    job->posted_at = scheduler->now;
    list_append(&scheduler->jobs, &job->link);
}

/*
 * Posts jobs that continue the running one's work. If that has not yet waited, they take its place
 * in the order, while what it has read is still in the CPU's cache. It empties the list.
 */
void scheduler_post_parts(struct scheduler *scheduler, struct list *jobs);

/* For fairness, not for secrets. It is the same in every run, so a simulation repeats. */
static inline uint32_t scheduler_random_below(struct scheduler *scheduler, uint32_t limit)
{
    scheduler->random_state = scheduler->random_state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((scheduler->random_state >> 32) * limit >> 32);
}

void keys_destroy_values(struct weft_fiber *self);

/*
 * In the fiber itself, once the program's function has returned and before anyone is told so: a
 * value may point to what they then free.
 */
static inline void fiber_end_values(struct weft_fiber *self)
{
    if (unlikely(self->values))
        keys_destroy_values(self);
}

/* Aborts, in the name of `call`, unless the caller may join the fiber. */
void fiber_check_joinable(const struct weft_fiber *fiber, const char *call);

/* weft_unschedule, for a ticket of weft_schedule or weft_repeat. */
bool continuation_unschedule(weft_ticket ticket);

/* weft_spawn_with, for a public function that a dump should show as called from `spawned_at`. */
int fiber_spawn(weft_fiber **out, int (*function)(void *), void *argument,
                const weft_spawn_options *options, const void *spawned_at);

/* weft_spawn for the runtime's own work, which the program's count and its limit leave out. */
int fiber_spawn_own(weft_fiber **out, const char *name, int (*function)(void *), void *argument);

/* Cancels the fiber and joins it, even if the caller is cancelled too. */
void fiber_dismiss(weft_fiber *fiber);
