/* Half-sync/half-async: the reactors fill one queue, and a fixed number of threads drain it. */
#include "pool/pool.h"

/* One at a time: each that finds a task calls the next, so short tasks wake few threads. */
static void announce(weft_pool *pool)
{
    if (pool->queue.count == 0 || pool->searching > 0)
        return;

    struct pool_thread *thread = pool_call_thread(pool);

    if (thread)
        pool_set_searching(thread, true);
}

static void serve(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;

    for (weft_time until = 0; pool->queue.count == 0 && pool_may_spin(self, &until);)
        pool_set_searching(self, true);
    pool_lock(pool);
    if (pool->queue.count == 0) {
        pool_set_searching(self, false);
        pool_rest(self);
    }

    struct task *task = queue_pop_locked(&pool->queue);

    pool_set_searching(self, false);
    announce(pool);
    pool_unlock(pool);
    pool_run(self, task);
}

const struct dispatch half_sync = {.announce = announce, .serve = serve};
