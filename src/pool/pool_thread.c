/*
 * The life of a pool's thread: it starts on demand, serves, rests, and ends with the pool. One of
 * more than the pool's `threads` leaves sooner, once it has long been idle.
 */
#include <string.h>
#include <unistd.h>
#include <weft/log.h>

#include "os/clock.h"
#include "os/thread.h"
#include "pool/pools.h"

__thread struct pool_thread *current_pool_thread;

void pool_unlock(weft_pool *pool)
{
    struct pool_thread *thread = pool->to_wake;

    if (thread)
        pool->to_wake = NULL;
    pthread_mutex_unlock(&pool->queue.lock);
    /* Only now, or it might take this CPU and find the lock held. */
    if (thread)
        sem_post(&thread->wakes);
}

static void wake(struct pool_thread *thread)
{
    weft_pool *pool = thread->thread.pool;

    list_remove(&thread->link);
    if (pool->to_wake)
        sem_post(&pool->to_wake->wakes);
    pool->to_wake = thread;
}

void pool_interrupt(struct pool_thread *thread)
{
    const struct dispatch *dispatch = thread->thread.pool->dispatch;

    if (list_linked(&thread->link))
        wake(thread);
    else if (dispatch->interrupt)
        dispatch->interrupt(thread);
}

static void wake_for_schedule(struct shared_schedule *schedule)
{
    struct pool_thread *thread = container_of(schedule, struct pool_thread, thread.schedule);

    if (thread == current_pool_thread)
        return;
    pool_lock(thread->thread.pool);
    pool_interrupt(thread);
    pool_unlock(thread->thread.pool);
}

void pool_thread_init(struct pool_thread *thread, weft_pool *pool, unsigned index)
{
    *thread = (struct pool_thread){.thread = {.pool = pool, .index = index}};
    shared_schedule_init(&thread->thread.schedule, wake_for_schedule);
    sem_init(&thread->wakes, 0, 0);
    list_init(&thread->link);
}

static void step(struct pool_thread *self)
{
    const uint64_t steps = atomic_load_explicit(&self->steps, memory_order_relaxed);

    atomic_store_explicit(&self->steps, steps + 1, memory_order_relaxed);
}

void pool_run(struct pool_thread *self, struct task *task)
{
    if (!task)
        return;
    step(self);
    task->run(task);
    step(self);
}

/* With the lock. */
static bool is_spare(const struct pool_thread *thread)
{
    const weft_pool *pool = thread->thread.pool;

    return pool->started > pool->config.threads && !thread->has_schedule && !pool->stopping;
}

/* Returns whether it has given its record up. Whoever starts a thread never waits for this one. */
static bool leave(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;

    self->unneeded = false;
    pool_lock(pool);
    if (!is_spare(self) || pool->waiting > 0) {
        pool_unlock(pool);
        return false;
    }

    const bool follows_one = pool->has_unjoined;
    const pthread_t earlier = pool->unjoined;

    current_pool_thread = NULL;
    pool->has_unjoined = true;
    pool->unjoined = self->handle;
    self->started = false;
    pool->started--;
    pool->awake--;
    pool_unlock(pool);
    if (follows_one)
        pthread_join(earlier, NULL);
    return true;
}

static void *run_thread(void *argument)
{
    struct pool_thread *self = current_pool_thread = argument;
    weft_pool *pool = self->thread.pool;
    struct shared_schedule *schedule = &self->thread.schedule;

    self->id = gettid();
    pool_lock(pool); /* whoever called it has now said what for */
    list_remove(&self->link);
    pool_unlock(pool);
    do {
        pool->dispatch->serve(self);
        if (self->unneeded && leave(self))
            return NULL;
        if (shared_schedule_is_due(schedule)) {
            step(self);
            shared_schedule_run(schedule);
            step(self);
        }
    } while (!pool_is_done(pool) || schedule->next_due != WEFT_FOREVER);

    /* Those that rested while the last tasks were waiting. */
    pool_lock(pool);
    while (!list_empty(&pool->idle))
        wake(list_first(&pool->idle, struct pool_thread, link));
    pool_unlock(pool);
    return NULL;
}

int pool_start_thread(struct pool_thread *thread)
{
    weft_pool *pool = thread->thread.pool;

    if (thread->started)
        return 0;
    if (pool_is_done(pool))
        return -ESHUTDOWN;

    const int error =
        thread_start_aside(&thread->handle, WEFT_TEXT("%.10s/%u", pool->name, thread->thread.index),
                           run_thread, thread);

    if (error) {
        if (log_is_due(&pool->next_shortage_log, clock_read(CLOCK_MONOTONIC)))
            weft_log(WEFT_WARNING, "a pool cannot start a thread", "pool", pool->name, "cause",
                     strerrordesc_np(-error), "fix", THREAD_FIX);
        return -EAGAIN;
    }
    thread->started = true;
    pool->started++;
    pool->awake++;
    list_append(&pool->idle, &thread->link); /* so that it is called before another is started */
    return 0;
}

static bool outranks(const struct weft_thread *one, const struct weft_thread *other)
{
    const int own = one->priority;
    const int others = other->priority;

    return own != others ? own > others : one->index < other->index;
}

static struct pool_thread *choose_idle(const weft_pool *pool)
{
    const weft_promotion promotion = pool->config.promotion;
    struct pool_thread *best =
        container_of(promotion == WEFT_PROMOTE_LIFO ? pool->idle.prev : pool->idle.next,
                     struct pool_thread, link);

    if (promotion != WEFT_PROMOTE_PRIORITY)
        return best;
    list_for_each (node, &pool->idle) {
        struct pool_thread *thread = container_of(node, struct pool_thread, link);

        if (outranks(&thread->thread, &best->thread))
            best = thread;
    }
    return best;
}

struct pool_thread *pool_call_thread(weft_pool *pool)
{
    struct pool_thread *thread = pool->threads;

    if (!list_empty(&pool->idle)) {
        thread = choose_idle(pool);
        wake(thread);
    } else {
        if (pool->started == pool->config.max_threads)
            return NULL;
        while (thread->started)
            thread++;
        if (pool_start_thread(thread) < 0)
            return NULL;
        list_remove(&thread->link);
    }
    pool->wakes++;
    return thread;
}

void pool_rest(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;
    const weft_time due = self->thread.schedule.next_due;

    if (pool_is_done(pool) || shared_schedule_is_due(&self->thread.schedule))
        return;

    /* A spare has no continuation, so nothing is due. */
    const bool may_leave = is_spare(self);

    list_append(&pool->idle, &self->link);
    pool->awake--;
    pool_unlock(pool);

    const bool was_woken =
        thread_await(&self->wakes, may_leave ? weft_after(pool->config.spare_idle) : due);

    pool_lock(pool);
    self->unneeded = may_leave && !was_woken && list_linked(&self->link);
    pool->awake++;
    list_remove(&self->link);
}

bool pool_may_spin(const struct pool_thread *self, weft_time *until)
{
    const weft_pool *pool = self->thread.pool;

    /* With more threads than CPUs, polling would keep one that has work from running. */
    if (pool->means.spin == 0 || pool->awake > pool->means.cpus)
        return false;

    const weft_time now = clock_read(CLOCK_MONOTONIC);

    if (*until == 0)
        *until = pools_cpu_is_spare() ? now + pool->means.spin : now;
    return now < MIN(*until, self->thread.schedule.next_due);
}

void pool_set_searching(struct pool_thread *thread, bool searching)
{
    if (thread->searching == searching)
        return;
    thread->searching = searching;
    if (searching)
        thread->thread.pool->searching++;
    else
        thread->thread.pool->searching--;
}
