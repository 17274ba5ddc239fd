/*
 * One reactor's fibers, timers and clock. Only that reactor's thread touches any of it.
 *
 * A fiber's record lives at the top of its own stack. A detached fiber frees both as it ends, and
 * any other is freed by its joiner.
 */
#pragma once

#include <weft/fiber.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/list.h"
#include "base/log.h"
#include "base/timer.h"
#include "fiber/context.h"
#include "fiber/stack_pool.h"

enum fiber_state { FIBER_RUNNABLE, FIBER_PARKED, FIBER_ENDED };

struct weft_fiber {
    struct context context;
    struct weft_fiber *next_ready;
    struct scheduler *scheduler;
    struct clause *clauses; /* what it waits for */
    const char *waits_for;
    int wake_result;
    enum fiber_state state;
    bool cancelled;
    bool shielded; /* its waits ignore a cancel for now */
    bool spared;   /* shutdown lets it clean up, with what it starts, after draining */
    bool detached;
    struct timer timeout;

    int (*function)(void *);
    void *argument;
    int result;
    const char *name;
    uint64_t id;
    char *stack;
    struct list joiners;
    struct list link; /* in the scheduler's `fibers` */
};

/*
 * Work that needs a fiber only while it runs. Jobs that do not wait run one after another on the
 * same stack, with no switch between them. The poster owns the record.
 */
struct job {
    struct list link;
    void (*run)(struct job *job);
};

struct scheduler {
    struct weft_fiber *running;
    struct weft_fiber *ready; /* first in, first out */
    struct weft_fiber **ready_end;
    size_t ready_count;
    size_t switches_left; /* before control returns to the reactor's loop */
    int *thread_errno;
    weft_time now;
    const struct clock *clock;
    struct list jobs;     /* for the next scheduler_run */
    struct list jobs_due; /* for this one */
    bool out_of_stacks;   /* jobs are waiting for a fiber to end */
    bool cancelling;      /* new fibers start out cancelled */

    struct weft_fiber loop; /* stands for the thread's own stack */
    struct list fibers;
    size_t live; /* fibers that have not ended */
    uint64_t last_id;
    uint64_t random_state;
    struct stack_pool stacks;
    struct timer trim;
    weft_time next_shortage_log;
    struct counters counters;
    struct wheel wheel;
};

/* The library's only thread-local variable. A reactor begins with its scheduler. */
extern __thread struct scheduler *current_scheduler __attribute__((tls_model("initial-exec")));

/* The scheduler, for the public function `call`, which may be used only inside the runtime. */
static inline struct scheduler *scheduler_for(const char *call)
{
    if (unlikely(!current_scheduler))
        log_misuse(call, "was called from a thread that is not a reactor");
    return current_scheduler;
}

void scheduler_init(struct scheduler *scheduler, const struct clock *clock);

/* Precondition: no fiber is live. Frees those that nobody joined. */
void scheduler_destroy(struct scheduler *scheduler);

/* Runs the jobs and fibers that are ready, and a bounded number that they make ready. */
void scheduler_run(struct scheduler *scheduler);

/* Cancels every live fiber, or every one that is not spared. */
void scheduler_cancel_all(struct scheduler *scheduler, bool even_spared);

/* Runs other fibers until the caller is made ready. */
void scheduler_suspend(struct scheduler *scheduler);

static inline weft_time scheduler_read_clock(struct scheduler *scheduler)
{
    return scheduler->now = scheduler->clock->read(scheduler->clock);
}

static inline bool scheduler_has_work(const struct scheduler *scheduler)
{
    return scheduler->ready || (!list_empty(&scheduler->jobs) && !scheduler->out_of_stacks);
}

/* Whether every fiber and job has ended. */
static inline bool scheduler_finished(const struct scheduler *scheduler)
{
    return scheduler->live == 0 && list_empty(&scheduler->jobs);
}

static inline void scheduler_make_ready(struct scheduler *scheduler, struct weft_fiber *fiber)
{
    fiber->next_ready = NULL;
    *scheduler->ready_end = fiber;
    scheduler->ready_end = &fiber->next_ready;
    scheduler->ready_count++;
}

static inline void scheduler_post(struct scheduler *scheduler, struct job *job)
{
    list_append(&scheduler->jobs, &job->link);
}

/* For fairness, not for secrets. It is the same in every run, so a simulation repeats. */
static inline uint32_t scheduler_random_below(struct scheduler *scheduler, uint32_t limit)
{
    scheduler->random_state = scheduler->random_state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((scheduler->random_state >> 32) * limit >> 32);
}

/* Aborts, in the name of `call`, unless the caller may join the fiber. */
void fiber_check_joinable(const struct weft_fiber *fiber, const char *call);

/* Between scheduler.c and fiber.c. */

/* A detached fiber that is in no queue, or NULL if that would leave fewer than `spare` stacks. */
struct weft_fiber *fiber_create(struct scheduler *scheduler, int (*function)(void *),
                                void *argument, size_t spare);
void fiber_free(struct weft_fiber *fiber);
_Noreturn void scheduler_leave(struct scheduler *scheduler);
