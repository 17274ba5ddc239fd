/* Holding a run queue, and finding work for it. */
#include "pool/stealing.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
    MOST_FROM_POOL = 32,
    MOST_STOLEN = 128,
    /* So that a stuck thread's queue is served, even with no spare and the pool's never empty. */
    STEAL_FIRST_EVERY = 16,
};

bool stealing_has_work(const struct stealing *mode)
{
    if (mode->pool->waiting > 0)
        return true;
    for (unsigned i = 0; i <= mode->pool->config.threads; i++)
        if (mode->queues[i].queue.count > 0)
            return true;
    return false;
}

static void let_go(struct stealing *mode, struct thief *thief)
{
    if (!thief || !thief->held)
        return;
    thief->held->holder = NULL;
    thief->held = NULL;
    mode->vacant++;
}

static void hold(struct stealing *mode, struct thief *thief, struct task_run_queue *queue)
{
    let_go(mode, queue->holder);
    queue->holder = thief;
    thief->held = queue;
    mode->vacant--;
}

/* Precondition: there is one. */
static struct task_run_queue *first_vacant(struct stealing *mode)
{
    struct task_run_queue *queue = mode->queues;

    while (queue->holder)
        queue++;
    return queue;
}

bool stealing_hand_to_spare(struct stealing *mode, struct task_run_queue *queue)
{
    struct pool_thread *spare = pool_call_thread(mode->pool);

    if (spare) {
        hold(mode, thief_of(spare), queue);
        pool_set_searching(spare, true);
    }
    return spare;
}

static void announce(weft_pool *pool)
{
    struct stealing *mode = pool->mode;

    if (pool->searching > 0 ||
        (mode->vacant > 0 && stealing_hand_to_spare(mode, first_vacant(mode))))
        return;
    if (!mode->patrolled) {
        mode->patrolled = true;
        monitor_wake();
    }
}

void stealing_wake_thief(struct stealing *mode)
{
    if ((mode->vacant == 0 && mode->patrolled) || mode->pool->searching > 0)
        return;
    pool_lock(mode->pool);
    announce(mode->pool);
    pool_unlock(mode->pool);
}

static struct task_run_queue *take_vacant(struct stealing *mode, struct thief *thief)
{
    if (mode->vacant == 0)
        return NULL;
    pool_lock(mode->pool);
    if (mode->vacant > 0)
        hold(mode, thief, first_vacant(mode));
    pool_unlock(mode->pool);
    return thief->held;
}

struct task_queue *stealing_queue_for(struct pool_thread *self)
{
    struct stealing *mode = self->thread.pool->mode;
    struct thief *thief = thief_of(self);
    struct task_run_queue *held = thief->held;

    held = held ? held : take_vacant(mode, thief);
    return &(held ? held : &mode->queues[mode->pool->config.threads])->queue;
}

void stealing_step_aside(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;

    pool_lock(pool);
    let_go(pool->mode, thief_of(self));
    if (stealing_has_work(pool->mode))
        announce(pool);
    pool_unlock(pool);
}

/* Takes half of the first queue that has any, beginning at a random one. */
static bool steal(struct stealing *mode, struct thief *thief, struct task_queue *own)
{
    const unsigned count = mode->pool->config.threads + 1;
    const unsigned first = (unsigned)rand_r(&thief->seed);

    for (unsigned i = 0; i < count; i++) {
        if (queue_move(own, &mode->queues[(first + i) % count].queue, 2, MOST_STOLEN)) {
            mode->pool->steals++;
            return true;
        }
    }
    return false;
}

static struct task *search(struct stealing *mode, struct thief *thief, struct task_queue *own)
{
    weft_pool *pool = mode->pool;
    const bool steals_first = ++thief->searches % STEAL_FIRST_EVERY == 0;
    weft_time until = 0;

    pool_set_searching(thief->thread, true);
    do {
        if ((steals_first && steal(mode, thief, own)) ||
            queue_move(own, &pool->queue, pool->config.threads, MOST_FROM_POOL) ||
            steal(mode, thief, own))
            return queue_pop(own);
    } while (pool_may_spin(thief->thread, &until));
    return NULL;
}

static long times_blocked(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/*
 * A thread whose tasks block needs no CPU of its own, so it goes on without a queue until one does
 * not. Otherwise each such task would have to wait for the monitor.
 */
static void serve_without_queue(struct stealing *mode, struct thief *thief)
{
    struct task *task = NULL;

    for (unsigned i = 0; i <= mode->pool->config.threads && !task; i++)
        task = queue_pop(&mode->queues[i].queue);
    task = task ? task : queue_pop(&mode->pool->queue);

    const long before = times_blocked();

    pool_run(thief->thread, task);
    thief->blocks = task && times_blocked() > before;
}

/* Returns whether it holds a queue again. */
static bool rest(struct stealing *mode, struct thief *thief)
{
    pool_lock(mode->pool);
    let_go(mode, thief);
    pool_set_searching(thief->thread, false);

    /* After that, so that whoever adds work is seen here or sees the need to call a thread. */
    const bool has_work = stealing_has_work(mode);

    if (has_work && mode->vacant > 0) {
        hold(mode, thief, first_vacant(mode));
        pool_set_searching(thief->thread, true);
    } else {
        if (has_work)
            announce(mode->pool);
        pool_rest(thief->thread);
    }
    pool_unlock(mode->pool);
    return thief->held;
}

static struct task *find_task(struct stealing *mode, struct thief *thief)
{
    struct task_run_queue *held = thief->held;

    if (!held)
        return NULL;

    struct task *task = queue_pop(&held->queue);

    return task ? task : search(mode, thief, &held->queue);
}

static void serve(struct pool_thread *self)
{
    struct stealing *mode = self->thread.pool->mode;
    struct thief *thief = thief_of(self);

    if (thief->computes)
        thief->computes = false;
    if (!thief->held && thief->blocks && !self->searching) {
        serve_without_queue(mode, thief);
        return;
    }

    struct task *task = find_task(mode, thief);

    if (!task && rest(mode, thief))
        task = find_task(mode, thief);
    if (self->searching) {
        pool_set_searching(self, false);
        if (stealing_has_work(mode))
            stealing_wake_thief(mode);
    }
    pool_run(self, task);
}

static int open_stealing(weft_pool *pool)
{
    const weft_pool_config *config = &pool->config;
    struct stealing *mode =
        aligned_alloc(CACHE_LINE, sizeof *mode + (config->threads + 1) * sizeof *mode->queues);
    struct thief *thieves = aligned_alloc(CACHE_LINE, config->max_threads * sizeof *thieves);

    if (!mode || !thieves) {
        free(mode);
        free(thieves);
        return -ENOMEM;
    }
    *mode = (struct stealing){pool, thieves, config->threads, .watchdog.check = stealing_hand_over};
    for (unsigned i = 0; i <= config->threads; i++) {
        queue_init(&mode->queues[i].queue);
        mode->queues[i].holder = NULL;
    }
    for (unsigned i = 0; i < config->max_threads; i++)
        thieves[i] = (struct thief){.thread = &pool->threads[i], .seed = i};
    pool->mode = mode;
    monitor_add(&mode->watchdog);
    return 0;
}

static void free_stealing(weft_pool *pool)
{
    struct stealing *mode = pool->mode;

    monitor_remove(&mode->watchdog);
    free(mode->thieves);
    free(mode);
}

const struct dispatch work_stealing = {
    .open = open_stealing,
    .free = free_stealing,
    .announce = announce,
    .serve = serve,
};
