/* A fiber's life: spawn, end, join, cancel. */
#include "fiber/internal.h"
#include "fiber/wait.h"
#include "os/abi.h"

/* Stacks that weft_spawn leaves for jobs, so that connections are still served when it fails. */
enum { STACKS_FOR_JOBS = 8 };

SLOW_PATH static int run_unless_late(struct weft_fiber *self)
{
    if (scheduler_read_clock(self->scheduler) <= self->start_by)
        return self->function(self->argument);
    self->scheduler->counters.expired++;
    return -ETIMEDOUT;
}

static void run(void *argument)
{
    struct weft_fiber *self = argument;
    struct scheduler *scheduler = self->scheduler;

    context_arrive(&self->context, NULL);
    self->result =
        unlikely(self->start_by) ? run_unless_late(self) : self->function(self->argument);
    fiber_end_values(self);
    self->state = FIBER_ENDED;
    scheduler->live--;
    scheduler->live_own -= self->own;
    timer_unfile(&self->timeout);
    wake_one(&self->joiners);
    /* Nothing can take the stack from the pool before this fiber has left it. */
    if (self->detached)
        fiber_free(self);
    switch_away(scheduler, true);
    __builtin_unreachable();
}

SLOW_PATH static bool stock_stacks(struct scheduler *scheduler, struct stack_pool *pool,
                                   size_t wanted)
{
    struct problem problem;

    while (pool->count < wanted) {
        if (stack_pool_grow(pool, &problem) == 0)
            continue;
        scheduler->counters.stack_shortages++;
        if (log_is_due(&scheduler->next_shortage_log, scheduler->now))
            log_problem(WEFT_WARNING, &problem);
        return false;
    }
    return true;
}

static inline bool have_stacks(struct scheduler *scheduler, struct stack_pool *pool, size_t wanted)
{
    return likely(pool->count >= wanted) || stock_stacks(scheduler, pool, wanted);
}

/*
 * Stack tops are page-aligned. Staggering them keeps many fibers from sharing a few cache sets, and
 * keeps a stale handle from pointing at the next fiber on the same stack.
 */
static inline struct weft_fiber *record_in(char *stack, size_t size, uint64_t stagger)
{
    return (void *)(stack + size - stagger % 31 * CACHE_LINE -
                    roundup(sizeof(struct weft_fiber), CACHE_LINE));
}

/* Precondition: the pool has a stack. */
HOT_PATH struct weft_fiber *create(struct scheduler *scheduler, struct stack_pool *pool,
                                   int (*function)(void *), void *argument, uint64_t stagger)
{
    char *stack = stack_pool_take(pool);
    struct weft_fiber *fiber = record_in(stack, pool->size, stagger);

    context_clear_stack(stack, pool->size);
    fiber->seal = fiber_seal(fiber);
    fiber->queue = scheduler->running->queue;
    fiber->scheduler = scheduler;
    fiber->clauses = NULL;
    fiber->waits_for = NULL;
    fiber->wake_result = fiber->saved_errno = 0;
    fiber->state = FIBER_RUNNABLE;
    fiber->callback_depth = 0;
    fiber->cancelled = scheduler->cancelling;
    fiber->shielded = false;
    fiber->spared = scheduler->running->spared;
    fiber->detached = true;
    fiber->own = false;
    fiber->function = function;
    fiber->argument = argument;
    fiber->name = "unnamed";
    fiber->id = ++scheduler->last_id;
    fiber->spawned_at = NULL;
    fiber->start_by = 0;
    fiber->values = NULL;
    fiber->pool = pool;
    fiber->stack = stack;
    timer_init(&fiber->timeout, wait_time_out);
    list_init(&fiber->joiners);
    list_append(&scheduler->fibers, &fiber->link);
    context_init(&fiber->context, stack, (char *)fiber, run, fiber);
    scheduler->live++;
    return fiber;
}

struct weft_fiber *fiber_create_runner(struct scheduler *scheduler, int (*function)(void *))
{
    struct stack_pool *pool = &scheduler->stacks[USUAL_STACK_POOL];

    /* One is made in most turns, and `live` keeps it on the same cache lines. */
    return have_stacks(scheduler, pool, 1)
               ? create(scheduler, pool, function, NULL, scheduler->live)
               : NULL;
}

void fiber_free(struct weft_fiber *fiber)
{
    fiber->seal = 0;
    list_remove(&fiber->link);
    stack_pool_give(fiber->pool, fiber->stack);
    fiber->scheduler->out_of_stacks = false;
}

void fiber_check_joinable(const struct weft_fiber *fiber, const char *call)
{
    fiber_check_owner(fiber, call);
    if (unlikely(fiber->detached || !list_empty(&fiber->joiners)))
        log_misuse(call, "was given a fiber that is detached, or that another is joining");
}

static inline unsigned pool_index(size_t size)
{
    if (size <= SMALLEST_STACK)
        return size ? 0 : USUAL_STACK_POOL;
    return 64 - (unsigned)__builtin_clzll((size - 1) / SMALLEST_STACK);
}

HOT_PATH int spawn(weft_fiber **out, int (*function)(void *), void *argument,
                   const weft_spawn_options *options, const void *spawned_at, bool own)
{
    struct scheduler *scheduler = scheduler_for("weft_spawn");

    if (options->stack_size > LARGEST_STACK)
        return -EINVAL;
    if (!own && unlikely(scheduler_is_at_fiber_limit(scheduler))) {
        scheduler->counters.spawns_refused++;
        return -EAGAIN;
    }

    struct run_queue *queue =
        options->group ? group_queue(scheduler, options->group) : scheduler->running->queue;
    struct stack_pool *pool = &scheduler->stacks[pool_index(options->stack_size)];
    struct stack_pool *for_jobs = &scheduler->stacks[USUAL_STACK_POOL];

    if (options->group && !queue)
        return -ENOSPC;
    if (!have_stacks(scheduler, for_jobs, STACKS_FOR_JOBS + 1) ||
        (pool != for_jobs && !have_stacks(scheduler, pool, 1)))
        return -ENOMEM;

    struct weft_fiber *fiber = create(scheduler, pool, function, argument, scheduler->last_id);

    fiber->queue = queue;
    fiber->own = own;
    scheduler->live_own += own;
    fiber->spawned_at = spawned_at;
    fiber->start_by = options->start_by;
    if (options->name)
        fiber->name = options->name;
    if (out) {
        fiber->detached = false;
        *out = fiber;
    }
    scheduler_make_ready(scheduler, fiber);
    return 0;
}

int weft_spawn(weft_fiber **out, int (*fn)(void *), void *arg)
{
    return spawn(out, fn, arg, &(weft_spawn_options){0}, __builtin_return_address(0), false);
}

int fiber_spawn(weft_fiber **out, int (*function)(void *), void *argument,
                const weft_spawn_options *options, const void *spawned_at)
{
    return spawn(out, function, argument, options, spawned_at, false);
}

int fiber_spawn_own(weft_fiber **out, const char *name, int (*function)(void *), void *argument)
{
    return spawn(out, function, argument, &(weft_spawn_options){name}, __builtin_return_address(0),
                 true);
}

int weft_spawn_with_sized(weft_fiber **out, int (*fn)(void *), void *arg,
                          const weft_spawn_options *options, size_t options_size)
{
    options = IMPORT(weft_spawn_options, options, options_size);

    return fiber_spawn(out, fn, arg, options, __builtin_return_address(0));
}

int weft_join(weft_fiber *fiber, int *result, weft_time deadline)
{
    if (fiber == weft_self())
        return -EDEADLK;
    fiber_check_joinable(fiber, __func__);
    if (fiber->state != FIBER_ENDED) {
        const uint64_t id = fiber->id;
        const int error = wait_on(fiber->scheduler, "a join", &fiber->joiners, deadline);

        if (error)
            return error;
        /* Between its end and this wake-up, nothing showed that it had a joiner. */
        if (unlikely(fiber->seal != fiber_seal(fiber) || fiber->id != id))
            log_misuse(__func__, "was given a fiber that another has joined or detached");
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
    fiber_check_owner(fiber, __func__);
    fiber->cancelled = true;
    if (fiber->shielded)
        return;
    if (fiber->state == FIBER_PARKED)
        wait_finish(fiber, -ECANCELED);
    else if (!fiber->waits_for)
        fiber->wake_result = -ECANCELED;
}

static int join_forever(void *fiber)
{
    return weft_join(fiber, NULL, WEFT_FOREVER);
}

void fiber_dismiss(weft_fiber *fiber)
{
    weft_cancel(fiber);
    weft_shielded(join_forever, fiber);
}

weft_fiber *weft_self(void)
{
    return scheduler_for(__func__)->running;
}

void weft_set_name(weft_fiber *fiber, const char *name)
{
    fiber_check_owner(fiber, __func__);
    fiber->name = name;
}

size_t weft_fiber_count(void)
{
    return scheduler_program_fibers(scheduler_for(__func__));
}
