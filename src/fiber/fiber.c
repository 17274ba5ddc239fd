/* A fiber's life: spawn, end, join, cancel. */
#include "fiber/wait.h"

/* Stacks that weft_spawn leaves for jobs, so that connections are still served when it fails. */
enum { STACKS_FOR_JOBS = 8 };

static void run(void *argument)
{
    struct weft_fiber *self = argument;
    struct scheduler *scheduler = self->scheduler;

    context_arrive(&self->context, NULL);
    self->result = self->function(self->argument);
    self->state = FIBER_ENDED;
    scheduler->live--;
    timer_cancel(&self->timeout);
    wake_all(&self->joiners);
    /* Nothing can take the stack from the pool before this fiber has left it. */
    if (self->detached)
        fiber_free(self);
    scheduler_leave(scheduler);
}

SLOW_PATH static bool stock_stacks(struct scheduler *scheduler, size_t wanted)
{
    struct problem problem;

    while (scheduler->stacks.count < wanted) {
        if (stack_pool_grow(&scheduler->stacks, &problem) == 0)
            continue;
        scheduler->counters.stack_shortages++;
        if (log_is_due(&scheduler->next_shortage_log, scheduler->now))
            log_problem(WEFT_WARNING, &problem);
        return false;
    }
    return true;
}

/* Stack tops are page-aligned. Staggering them keeps many fibers from sharing a few cache sets. */
static struct weft_fiber *record_in(char *stack)
{
    const size_t stagger = (uintptr_t)stack / (STACK_SIZE + STACK_GUARD_SIZE) % 32 * CACHE_LINE;

    return (void *)(stack + STACK_SIZE - stagger - roundup(sizeof(struct weft_fiber), CACHE_LINE));
}

struct weft_fiber *fiber_create(struct scheduler *scheduler, int (*function)(void *),
                                void *argument, size_t spare)
{
    if (unlikely(scheduler->stacks.count <= spare) && !stock_stacks(scheduler, spare + 1))
        return NULL;

    char *stack = stack_pool_take(&scheduler->stacks);
    struct weft_fiber *fiber = record_in(stack);

    fiber->scheduler = scheduler;
    fiber->clauses = NULL;
    fiber->state = FIBER_RUNNABLE;
    fiber->cancelled = scheduler->cancelling;
    fiber->shielded = false;
    fiber->spared = scheduler->running->spared;
    fiber->detached = true;
    fiber->function = function;
    fiber->argument = argument;
    fiber->name = "unnamed";
    fiber->id = ++scheduler->last_id;
    fiber->stack = stack;
    timer_init(&fiber->timeout, wait_time_out);
    list_init(&fiber->joiners);
    list_append(&scheduler->fibers, &fiber->link);
    context_init(&fiber->context, stack, (char *)fiber, run, fiber);
    scheduler->live++;
    return fiber;
}

void fiber_free(struct weft_fiber *fiber)
{
    struct scheduler *scheduler = fiber->scheduler;

    fiber->detached = true; /* so that a second join is caught, until the stack is used again */
    list_remove(&fiber->link);
    stack_pool_give(&scheduler->stacks, fiber->stack);
    scheduler->out_of_stacks = false;
}

static void check_owner(const struct weft_fiber *fiber, const char *call)
{
    if (unlikely(fiber->scheduler != current_scheduler))
        log_misuse(call, "was given a fiber of another reactor");
}

void fiber_check_joinable(const struct weft_fiber *fiber, const char *call)
{
    check_owner(fiber, call);
    if (unlikely(fiber->detached || !list_empty(&fiber->joiners)))
        log_misuse(call, "was given a fiber that is detached or already joined");
}

int weft_spawn(weft_fiber **out, int (*fn)(void *), void *arg)
{
    struct scheduler *scheduler = scheduler_for(__func__);
    struct weft_fiber *fiber = fiber_create(scheduler, fn, arg, STACKS_FOR_JOBS);

    if (unlikely(!fiber))
        return -ENOMEM;
    if (out) {
        fiber->detached = false;
        *out = fiber;
    }
    scheduler_make_ready(scheduler, fiber);
    return 0;
}

int weft_join(weft_fiber *fiber, int *result, weft_time deadline)
{
    if (fiber == weft_self())
        return -EDEADLK;
    fiber_check_joinable(fiber, __func__);
    if (fiber->state != FIBER_ENDED) {
        const int error = wait_on(fiber->scheduler, "a join", &fiber->joiners, deadline);

        if (error)
            return error;
    }
    if (result)
        *result = fiber->result;
    fiber_free(fiber);
    return 0;
}

void weft_detach(weft_fiber *fiber)
{
    fiber_check_joinable(fiber, __func__);
    fiber->detached = true;
    if (fiber->state == FIBER_ENDED)
        fiber_free(fiber);
}

void weft_cancel(weft_fiber *fiber)
{
    check_owner(fiber, __func__);
    fiber->cancelled = true;
    if (fiber->state == FIBER_PARKED && !fiber->shielded)
        wait_finish(fiber, -ECANCELED);
}

weft_fiber *weft_self(void)
{
    return scheduler_for(__func__)->running;
}

void weft_set_name(weft_fiber *fiber, const char *name)
{
    check_owner(fiber, __func__);
    fiber->name = name;
}
