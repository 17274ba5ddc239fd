/* Starting and ending the pools, and finding one by name. */
#include "pool/pools.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/abi.h"
#include "os/thread.h"

enum { MAX_POOLS = 256, SETTLE_POLL_US = 500 };

#define LONGEST_SPIN (50 * WEFT_MICROSECOND)

struct pools pools;

/* Threads that Weft did not make hold this while they use the pools. No other outlives them. */
static pthread_rwlock_t lifetime_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
static weft_pool *made[MAX_POOLS];
static _Atomic unsigned made_count;
static struct pool_means means;

/* Stands for every pool in a simulation. */
static weft_pool simulated;

static bool is_foreign(void)
{
    return !current_scheduler && !current_pool_thread;
}

bool pools_enter(void)
{
    if (!is_foreign())
        return !current_scheduler || pools_side_of(reactor_for(__func__));
    pthread_rwlock_rdlock(&lifetime_lock);
    return pools.group;
}

void pools_leave(const bool *running)
{
    if (is_foreign())
        pthread_rwlock_unlock(&lifetime_lock);
}

static void set_group(struct reactor_group *group)
{
    pthread_rwlock_wrlock(&lifetime_lock);
    pools.group = group;
    pthread_rwlock_unlock(&lifetime_lock);
}

static void wake_reactor(struct shared_schedule *schedule)
{
    struct reactor_thread *side = container_of(schedule, struct reactor_thread, thread.schedule);

    if (!atomic_exchange(&side->woken, true))
        mailbox_post(&side->reactor->mailbox, &side->wake_up);
}

static void run_schedule(struct timer *timer)
{
    struct reactor_thread *side = container_of(timer, struct reactor_thread, next_due);
    struct shared_schedule *schedule = &side->thread.schedule;

    shared_schedule_run(schedule);
    timer_set(&side->reactor->scheduler.wheel, timer, schedule->next_due);
}

static void on_wake_up(struct message *wake_up, struct reactor *reactor)
{
    struct reactor_thread *side = container_of(wake_up, struct reactor_thread, wake_up);

    side->woken = false;
    run_schedule(&side->next_due);
}

static int add_reactors(const struct reactor_group *group)
{
    pools.reactors = aligned_alloc(CACHE_LINE, group->count * sizeof *pools.reactors);
    if (!pools.reactors)
        return -ENOMEM;
    pools.of_reactors = (weft_pool){
        .config = {"reactors", .threads = group->count, .max_threads = group->count},
        .started = group->count,
    };
    queue_init(&pools.of_reactors.queue);
    for (unsigned id = 0; id < group->count; id++) {
        struct reactor_thread *side = &pools.reactors[id];

        *side = (struct reactor_thread){.thread = {.pool = &pools.of_reactors, .index = id},
                                        .reactor = group->reactors[id],
                                        .cpu = group->reactors[id]->cpu,
                                        .wake_up.deliver = on_wake_up};
        shared_schedule_init(&side->thread.schedule, wake_reactor);
        timer_init(&side->next_due, run_schedule);
    }
    return 0;
}

bool pools_cpu_is_spare(void)
{
    const int cpu = sched_getcpu();

    for (unsigned id = 0; id < pools.of_reactors.config.threads; id++) {
        const struct mailbox *mailbox = &pools.reactors[id].reactor->mailbox;

        if (pools.reactors[id].cpu == cpu)
            return mailbox->sleeping && !mailbox->has_mail;
    }
    return true;
}

static weft_pool *find(const char *name)
{
    if (strcmp(name, pools.of_reactors.config.name) == 0)
        return &pools.of_reactors;
    for (unsigned i = 0; i < made_count; i++)
        if (!made[i]->stopping && strcmp(name, made[i]->name) == 0)
            return made[i];
    return NULL;
}

weft_pool *pools_at(unsigned index)
{
    return index < made_count ? made[index] : NULL;
}

static int add_pool(weft_pool **out, const weft_pool_config *config)
{
    if (config->name && find(config->name))
        return -EEXIST;
    if (made_count == MAX_POOLS)
        return -ENOSPC;

    const int error = pool_new(out, config, means);

    if (error)
        return error;
    if (pools.of_reactors.closed)
        pool_close(*out);
    made[made_count] = *out;
    made_count++;
    return 0;
}

void pools_stop(void)
{
    const unsigned count = made_count;

    for (unsigned i = 0; i < count; i++)
        pool_stop(made[i]);
    for (unsigned i = 0; i < count; i++)
        pool_join(made[i]);
}

static void free_pools(unsigned reactors)
{
    pools_stop();
    while (made_count > 0)
        pool_free(made[--made_count]);
    for (unsigned id = 0; id < reactors && pools.reactors; id++)
        shared_schedule_destroy(&pools.reactors[id].thread.schedule);
    free(pools.reactors);
}

int pools_start(struct reactor_group *group, weft_pool_config config, weft_time spin,
                struct problem *problem)
{
    const weft_pool_config for_names = {"names", WEFT_HALF_SYNC, 16, .queue_limit = 1024};

    /* Reactors are unpinned under a cgroup's quota, and their number is then what it allows. */
    means.cpus = group->reactors[0]->cpu < 0 ? group->count : thread_aside_cpu_count();
    means.spin = MIN(spin, LONGEST_SPIN);
    config.name = "default";

    int error = add_reactors(group);

    if (!error)
        error = add_pool(&pools.standard, &config);
    if (!error)
        error = pool_new(&pools.names, &for_names, (struct pool_means){0});
    if (error) {
        free_pools(group->count);
        return problem_set(problem, error, "raise the open-file or memory limit",
                           "cannot make the pools: %s", strerror(-error));
    }
    pools.run++;
    set_group(group);
    return 0;
}

void pools_close(void)
{
    pthread_mutex_lock(&making);
    pools.of_reactors.closed = true;
    pthread_mutex_unlock(&making);
    for (unsigned id = 0; id < pools.group->count; id++)
        shared_schedule_close(&pools.reactors[id].thread.schedule);
    for (unsigned i = 0; i < made_count; i++)
        pool_close(made[i]);
}

static const weft_pool *first_unsettled(void)
{
    for (unsigned i = 0; i < made_count; i++)
        if (!pool_is_quiet(made[i]))
            return made[i];
    for (unsigned id = 0; id < pools.group->count; id++)
        if (pools.reactors[id].thread.schedule.open > 0)
            return &pools.of_reactors;
    return NULL;
}

static void log_late(const weft_pool *pool)
{
    weft_log(WEFT_ERROR, "shutdown ran out of time", "pool", pool->config.name, "fix",
             "make each task, continuation and watch return, or raise --drain");
}

bool pools_name_busy(void)
{
    bool named = false;

    for (unsigned i = 0; i < made_count; i++) {
        if (pool_is_busy(made[i])) {
            log_late(made[i]);
            named = true;
        }
    }
    return named;
}

bool pools_settle(weft_time deadline)
{
    const weft_pool *late;

    while ((late = first_unsettled()) && weft_now() < deadline)
        usleep(SETTLE_POLL_US);
    if (late)
        log_late(late);
    return !late;
}

void pools_free(void)
{
    if (!pools.group)
        return;

    const unsigned reactors = pools.group->count;

    set_group(NULL);
    free_pools(reactors);
    pool_stop(pools.names);
    pool_free_in_background(pools.names);
}

int weft_pool_new_sized(weft_pool **out, const weft_pool_config *config, size_t config_size)
{
    config = IMPORT(weft_pool_config, config, config_size);

    WITH_POOLS(running);

    if (!running && current_scheduler) {
        *out = &simulated;
        return 0;
    }
    if (!running)
        return -ESHUTDOWN;
    pthread_mutex_lock(&making);

    const int error = add_pool(out, config);

    pthread_mutex_unlock(&making);
    return error;
}

weft_pool *weft_pool_find(const char *name)
{
    WITH_POOLS(running);

    return running ? find(name) : current_scheduler ? &simulated : NULL;
}

int weft_pool_stop(weft_pool *pool)
{
    WITH_POOLS(running);

    if (!running)
        return pools_absence();
    if (!pool || !pool->dispatch)
        return -EINVAL;
    pool_stop(pool);
    return 0;
}

void weft_pool_read_sized(weft_pool *pool, weft_pool_stats *out, size_t out_size)
{
    WITH_POOLS(running);
    weft_pool_stats stats = {0};

    if (running && pool) {
        pool_lock(pool);
        stats = (weft_pool_stats){pool->started, pool->waiting, pool->overflows,
                                  pool->wakes,   pool->steals,  pool->hand_overs};
        pool_unlock(pool);
    }
    abi_export(out, out_size, &stats, sizeof stats);
}
