/* Making, stopping and freeing one pool. */
#include "pool/pool.h"

#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "os/thread.h"

enum { LEAST_FIXED_THREADS = 4, SPARE_THREADS = 256, QUEUE_LIMIT = 4096 };

#define SPARE_IDLE (10 * WEFT_SECOND)

static const struct dispatch *const dispatches[] = {
    [WEFT_WORK_STEALING] = &work_stealing,
    [WEFT_HALF_SYNC] = &half_sync,
    [WEFT_LEADER_FOLLOWERS] = &leader_followers,
};

static const char *find_mistake(const weft_pool_config *config)
{
    if (!config->name || !*config->name || strlen(config->name) > MAX_POOL_NAME)
        return "its name must have 1 to 31 bytes";
    if ((size_t)config->dispatch >= COUNT_OF(dispatches))
        return "its dispatch is not a weft_dispatch";
    if ((unsigned)config->promotion > WEFT_PROMOTE_PRIORITY)
        return "its promotion is not a weft_promotion";
    if (MAX(config->threads, config->max_threads) > WEFT_MAX_POOL_THREADS)
        return "it may have at most 4096 threads";
    if (config->max_threads && config->max_threads < config->threads)
        return "its max_threads is less than its threads";
    if (config->dispatch != WEFT_WORK_STEALING && config->threads &&
        config->max_threads > config->threads)
        return "only work stealing has spare threads, so leave max_threads out";
    if (config->spare_idle < 0)
        return "its spare_idle is negative";
    return NULL;
}

static weft_pool_config with_defaults(weft_pool_config config, unsigned cpus)
{
    if (config.dispatch == WEFT_WORK_STEALING) {
        config.threads = config.threads ?: MIN(cpus, config.max_threads ?: cpus);
        config.max_threads =
            config.max_threads ?: MIN(config.threads + SPARE_THREADS, WEFT_MAX_POOL_THREADS);
    } else {
        config.threads = config.threads ?: config.max_threads ?: MAX(cpus, LEAST_FIXED_THREADS);
        config.max_threads = config.threads;
    }
    config.queue_limit = config.queue_limit ?: QUEUE_LIMIT;
    config.spare_idle = config.spare_idle ?: SPARE_IDLE;
    return config;
}

static int set_up(weft_pool *pool)
{
    pool->config.name = strncpy(pool->name, pool->config.name, MAX_POOL_NAME);
    pool->dispatch = dispatches[pool->config.dispatch];
    queue_init(&pool->queue);
    list_init(&pool->idle);
    pool->threads = aligned_alloc(CACHE_LINE, pool->config.max_threads * sizeof *pool->threads);
    if (!pool->threads)
        return -ENOMEM;
    for (unsigned index = 0; index < pool->config.max_threads; index++)
        pool_thread_init(&pool->threads[index], pool, index);
    return pool->dispatch->open ? pool->dispatch->open(pool) : 0;
}

int pool_new(weft_pool **out, const weft_pool_config *config, struct pool_means means)
{
    const char *mistake = find_mistake(config);

    if (mistake) {
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot make a pool: %s", mistake), "pool", config->name);
        return -EINVAL;
    }

    weft_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);

    if (!pool)
        return -ENOMEM;
    *pool = (weft_pool){.config = with_defaults(*config, means.cpus), .means = means};

    const int error = set_up(pool);

    if (error) {
        free(pool->threads);
        free(pool);
        return error;
    }
    *out = pool;
    return 0;
}

int pool_get_ready(weft_pool *pool)
{
    if (pool->stopping)
        return -ESHUTDOWN;
    return pool->started > 0 ? 0 : pool_start_thread(&pool->threads[0]);
}

void pool_enqueue(weft_pool *pool, struct task *task)
{
    task->tally = &pool->waiting;
    pool->waiting++;
    queue_push_locked(&pool->queue, task);
    pool->dispatch->announce(pool);
}

int pool_submit(weft_pool *pool, struct task *task)
{
    pool_lock(pool);

    const int error = pool->waiting < pool->config.queue_limit ? pool_get_ready(pool) : -ENOBUFS;

    pool->overflows += error == -ENOBUFS;
    if (!error)
        pool_enqueue(pool, task);
    pool_unlock(pool);
    return error;
}

void pool_close(weft_pool *pool)
{
    for (unsigned index = 0; index < pool->config.max_threads; index++)
        shared_schedule_close(&pool->threads[index].thread.schedule);
    pool_lock(pool);
    pool->closed = true;
    if (pool->dispatch->close)
        pool->dispatch->close(pool);
    pool_unlock(pool);
}

void pool_stop(weft_pool *pool)
{
    /* First, so that a thread that ends leaves nothing behind on its schedule. */
    pool_close(pool);
    pool_lock(pool);
    pool->stopping = true;
    for (unsigned index = 0; index < pool->config.max_threads; index++)
        pool_interrupt(&pool->threads[index]);
    pool_unlock(pool);
}

bool pool_is_quiet(const weft_pool *pool)
{
    for (unsigned index = 0; index < pool->config.max_threads; index++)
        if (pool->threads[index].thread.schedule.open > 0)
            return false;
    return pool->watches == 0;
}

bool pool_is_busy(const weft_pool *pool)
{
    for (unsigned index = 0; index < pool->config.max_threads; index++)
        if (pool->threads[index].steps % 2 == 1)
            return true;
    return false;
}

void pool_join(weft_pool *pool)
{
    for (unsigned index = 0; index < pool->config.max_threads && !pool->joined; index++)
        if (pool->threads[index].started)
            pthread_join(pool->threads[index].handle, NULL);
    if (pool->has_unjoined && !pool->joined)
        pthread_join(pool->unjoined, NULL);
    pool->joined = true;
}

void pool_free(weft_pool *pool)
{
    pool_join(pool);
    if (pool->dispatch->free)
        pool->dispatch->free(pool);
    for (unsigned index = 0; index < pool->config.max_threads; index++)
        shared_schedule_destroy(&pool->threads[index].thread.schedule);
    free(pool->threads);
    free(pool);
}

static void *free_when_done(void *pool)
{
    pool_free(pool);
    return NULL;
}

void pool_free_in_background(weft_pool *pool)
{
    pthread_t sweeper;

    if (pool->started == 0)
        pool_free(pool);
    else if (thread_start_aside(&sweeper, "sweeper", free_when_done, pool) == 0)
        pthread_detach(sweeper);
}
