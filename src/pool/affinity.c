/* Which thread a continuation runs on. */
#include <assert.h>

#include "pool/pools.h"

static weft_thread *thread_at(weft_pool *pool, unsigned index)
{
    assert(pool->dispatch ? pool->threads != NULL : pools.reactors != NULL);
    return pool->dispatch ? &pool->threads[index].thread : &pools.reactors[index].thread;
}

weft_thread *weft_pool_thread(weft_pool *pool, unsigned index)
{
    WITH_POOLS(running);

    return running && pool && index < pool->config.max_threads ? thread_at(pool, index) : NULL;
}

weft_thread *weft_thread_self(void)
{
    if (!current_scheduler)
        return current_pool_thread ? &current_pool_thread->thread : NULL;

    const struct reactor *reactor = reactor_for(__func__);

    return reactor->group == pools.group ? thread_at(&pools.of_reactors, reactor->id) : NULL;
}

weft_pool *weft_thread_pool(const weft_thread *thread)
{
    return thread->pool;
}

unsigned weft_thread_index(const weft_thread *thread)
{
    return thread->index;
}

void weft_thread_set_priority(weft_thread *thread, int priority)
{
    thread->priority = priority;
}

/* The field is not _Atomic, so that the header is C++ too. */
void weft_affinity_set(weft_affinity *affinity, weft_thread *thread)
{
    __atomic_store_n(&affinity->thread, thread, __ATOMIC_RELEASE);
}

weft_thread *weft_affinity_get(const weft_affinity *affinity)
{
    return affinity ? __atomic_load_n(&affinity->thread, __ATOMIC_ACQUIRE) : NULL;
}

void weft_affinity_clear(weft_affinity *affinity)
{
    weft_affinity_set(affinity, NULL);
}

/* Changes it from `from` to `to`. Returns what it was, which is `from` if that worked. */
static weft_thread *change(weft_affinity *affinity, weft_thread *from, weft_thread *to)
{
    if (affinity)
        __atomic_compare_exchange_n(&affinity->thread, &from, to, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE);
    return from;
}

static int schedule_on(weft_ticket *out, weft_thread *thread, weft_continuation then,
                       weft_time delay)
{
    struct pool_thread *own = container_of(thread, struct pool_thread, thread);
    weft_pool *pool = thread->pool;
    int error = 0;

    if (pool->dispatch && !own->has_schedule) {
        pool_lock(pool);
        error = pool->closed ? -ESHUTDOWN : pool_start_thread(own);
        own->has_schedule = own->started;
        pool_unlock(pool);
    }
    if (out)
        out->run = pools.run;
    return error ? error : shared_schedule_add(&thread->schedule, out, then, delay);
}

static weft_thread *next_in_turn(weft_pool *pool)
{
    return thread_at(pool, pool->turn++ % pool->config.threads);
}

/* The affinity is set first, since the continuation may free it. A refusal takes that back. */
static int adopt_and_schedule(weft_ticket *out, weft_thread *thread, weft_affinity *affinity,
                              weft_continuation then, weft_time delay)
{
    const int error = schedule_on(out, thread, then, delay);

    if (error)
        change(affinity, thread, NULL);
    return error;
}

static int schedule_on_pool(weft_ticket *out, weft_pool *pool, weft_affinity *affinity,
                            weft_continuation then, weft_time delay)
{
    weft_thread *own = weft_affinity_get(affinity);

    if (!own) {
        weft_thread *self = weft_thread_self();
        weft_thread *thread = self && self->pool == pool ? self : next_in_turn(pool);

        own = change(affinity, NULL, thread);
        if (!own)
            return adopt_and_schedule(out, thread, affinity, then, delay);
    }
    return schedule_on(out, own->pool == pool ? own : next_in_turn(pool), then, delay);
}

static int conclude(int error, weft_ticket *out, weft_continuation then)
{
    if (error && out)
        *out = (weft_ticket){0};
    if (error && then.pin)
        weft_discard(then);
    return error;
}

int weft_schedule_on_pool(weft_ticket *out, weft_pool *pool, weft_affinity *affinity,
                          weft_continuation then, weft_time delay)
{
    WITH_POOLS(running);

    if (!running || !pool)
        return conclude(running ? -EINVAL : pools_absence(), out, then);
    return conclude(schedule_on_pool(out, pool, affinity, then, delay), out, then);
}

int weft_schedule_on_thread(weft_ticket *out, weft_thread *thread, weft_affinity *affinity,
                            weft_continuation then, weft_time delay)
{
    WITH_POOLS(running);

    if (!running || !thread)
        return conclude(running ? -EINVAL : pools_absence(), out, then);
    if (change(affinity, NULL, thread))
        return conclude(schedule_on(out, thread, then, delay), out, then);
    return conclude(adopt_and_schedule(out, thread, affinity, then, delay), out, then);
}

int weft_schedule_on_affinity(weft_ticket *out, const weft_affinity *affinity,
                              weft_continuation then, weft_time delay)
{
    weft_thread *thread = weft_affinity_get(affinity);

    return thread ? weft_schedule_on_thread(out, thread, NULL, then, delay)
                  : conclude(-ESRCH, out, then);
}

static bool unschedule_shared(weft_ticket ticket)
{
    WITH_POOLS(running);

    return running && ticket.run == pools.run && shared_schedule_cancel(ticket);
}

bool weft_unschedule(weft_ticket ticket)
{
    return ticket.run ? unschedule_shared(ticket) : continuation_unschedule(ticket);
}

int affinity_schedule_on_reactor(weft_ticket *out, unsigned id, weft_continuation then)
{
    WITH_POOLS(running);

    if (!running || id >= pools.group->count)
        return conclude(running ? -EINVAL : pools_absence(), out, then);
    return conclude(schedule_on(out, &pools.reactors[id].thread, then, 0), out, then);
}
