/* Lending connections, and closing those that have sat idle. */
#include "upstream/conn_pool.h"

#include <stdlib.h>
#include <string.h>
#include <weft/program.h>

#include "net/conn.h"

/* How soon an idle connection that its peer has closed is closed here too. */
#define SWEEP_INTERVAL WEFT_SECOND

int explain(const char **why, int error, const char *text)
{
    if (why)
        *why = text ? text : weft_strerror(error);
    return error;
}

static void fill_defaults(weft_upstream_config *config)
{
    config->max_connections = config->max_connections ?: 256;
    config->max_waiting = config->max_waiting ?: 4096;
    config->connect_timeout = config->connect_timeout ?: 10 * WEFT_SECOND;
    config->idle_timeout = config->idle_timeout ?: 30 * WEFT_SECOND;
    config->max_age = config->max_age ?: 600 * WEFT_SECOND;
    config->lookup_interval = config->lookup_interval ?: 30 * WEFT_SECOND;
    config->max_failures = config->max_failures ?: 3;
    config->ejection_time = config->ejection_time ?: 10 * WEFT_SECOND;
}

struct conn_pool *conn_pool_new(const weft_upstream_config *config)
{
    char names[MAX_NAMES][MAX_NAME_SIZE];
    const unsigned count = split_names(names, config->address);
    const size_t more = config->server_name ? strlen(config->server_name) + 1 : 0;
    struct conn_pool *pool = calloc(1, sizeof *pool + count * sizeof *names + more);

    if (!pool)
        return NULL;
    pool->scheduler = scheduler_for(__func__);
    pool->references = 1;
    pool->name_count = count;
    memcpy(pool->names, names, count * sizeof *names);
    pool->config = *config;
    pool->config.address = NULL;
    if (config->server_name)
        pool->config.server_name = memcpy(pool->names + count, config->server_name, more);
    fill_defaults(&pool->config);
    pool->leases.count = pool->config.max_connections;
    list_init(&pool->idle);
    list_init(&pool->backends);
    list_init(&pool->awaiting_lookup);
    list_init(&pool->multiplexing.sessions);
    list_init(&pool->multiplexing.waiters);
    list_init(&pool->multiplexing.watchers);
    return pool;
}

void conn_pool_unref(struct conn_pool *pool)
{
    if (--pool->references > 0)
        return;
    list_for_each (node, &pool->backends)
        backend_unlist(container_of(node, struct backend, link));
    free(pool);
}

int conn_pool_spawn(struct conn_pool *pool, weft_fiber **out, int (*function)(void *),
                    const char *name)
{
    const int error = fiber_spawn_own(out, name, function, pool);

    if (error)
        return error;
    pool->references++;
    (*out)->spared = false; /* it works for every caller, so shutdown need not wait for it */
    weft_detach(*out);
    return 0;
}

static void disconnect(struct pooled *pooled, bool reset)
{
    if (pooled->lease.conn)
        conn_release(pooled->lease.conn, reset);
    else if (pooled->backend && pooled->pool->config.open) /* a handle may be NULL */
        handle_close(pooled->pool, pooled->lease.handle);
    if (pooled->backend)
        backend_unref(pooled->backend);
    pooled->lease.conn = NULL;
    pooled->lease.handle = NULL;
    pooled->backend = NULL;
}

static void discard(struct pooled *pooled, bool reset)
{
    list_remove(&pooled->link);
    disconnect(pooled, reset);
    free(pooled);
}

/* Input that nobody asked for would be taken for the next answer. */
static bool conn_is_usable(const weft_conn *conn)
{
    return conn->input.bytes == 0 && !conn->input_ended && !conn->output_ended &&
           !conn_status(conn);
}

static bool may_lend(const struct pooled *pooled, weft_time now)
{
    const weft_lease *lease = &pooled->lease;

    if (now >= MIN(pooled->too_old_at, pooled->idle_until) || !backend_in_use(pooled->backend, now))
        return false;
    return lease->conn ? conn_is_usable(lease->conn)
                       : handle_is_usable(pooled->pool, lease->handle);
}

static void expire(struct pooled *pooled)
{
    pooled->pool->scheduler->counters.upstream_expiries++;
    discard(pooled, false);
}

/* Returns when to look again. */
static weft_time close_expired(struct conn_pool *pool)
{
    const weft_time now = pool->scheduler->now;
    weft_time next = now + SWEEP_INTERVAL;

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): `discard` unlinks what it frees */
    list_for_each (node, &pool->idle) {
        struct pooled *pooled = container_of(node, struct pooled, link);

        if (may_lend(pooled, now))
            next = MIN(next, pooled->idle_until);
        else
            expire(pooled);
    }
    return next;
}

static void close_idle(struct conn_pool *pool)
{
    list_for_each (node, &pool->idle)
        discard(container_of(node, struct pooled, link), false);
}

/* A fiber, and not a timer, so that shutdown's cancel reaches a pool that is never freed. */
static int sweep(void *argument)
{
    struct conn_pool *pool = argument;
    int ended;

    do {
        /* Expiries that are close together share a sweep, since each passes the whole list. */
        const weft_time soonest =
            pool->scheduler->now + MIN(pool->config.idle_timeout, SWEEP_INTERVAL) / 8;
        const weft_time next = close_expired(pool);

        ended = wait_park(pool->scheduler, "idle connections to expire", MAX(next, soonest));
    } while (ended == -ETIMEDOUT && !list_empty(&pool->idle));
    close_idle(pool);
    pool->sweeper = NULL;
    conn_pool_unref(pool);
    return 0;
}

void conn_pool_close(struct conn_pool *pool)
{
    if (!pool)
        return;
    pool->closed = true;
    wake_all(&pool->multiplexing.watchers);
    close_idle(pool);
    if (pool->sweeper)
        weft_cancel(pool->sweeper);
    if (pool->looker && pool->leases.count == pool->config.max_connections)
        weft_cancel(pool->looker);
    conn_pool_unref(pool);
}

static void end_turn(struct conn_pool *pool)
{
    weft_semaphore_release(&pool->leases);
    conn_pool_unref(pool);
}

static int await_turn(struct conn_pool *pool, const char **why, weft_time deadline)
{
    if (likely(pool->leases.count > 0)) {
        pool->leases.count--;
        pool->references++;
        return 0;
    }
    if (pool->waiting >= pool->config.max_waiting) {
        pool->scheduler->counters.upstream_refusals++;
        return explain(why, -EAGAIN, "too many are waiting for a connection");
    }
    pool->scheduler->counters.upstream_waits++;
    pool->references++;
    pool->waiting++;

    const int error = weft_semaphore_acquire(&pool->leases, deadline);

    pool->waiting--;
    if (likely(!error))
        return 0;
    conn_pool_unref(pool);
    return explain(why, error, error == -ETIMEDOUT ? "no connection came free in time" : NULL);
}

/* Precondition: it is the caller's turn, which a failure ends. */
static int connect_anew(struct pooled *pooled, const char **why, weft_time deadline)
{
    struct conn_pool *pool = pooled->pool;
    const weft_time limit = time_add(pool->scheduler->now, pool->config.connect_timeout);
    const int error = backends_connect(pool, pooled, why, MIN(deadline, limit));

    if (error) {
        discard(pooled, true);
        end_turn(pool);
        return error;
    }
    pool->scheduler->counters.upstream_connects++;
    pooled->lease.reused = false;
    pooled->too_old_at = time_add(pool->scheduler->now, pool->config.max_age);
    return 0;
}

static struct pooled *take_idle(struct conn_pool *pool)
{
    list_for_each (node, &pool->idle) {
        struct pooled *pooled = container_of(node, struct pooled, link);

        if (likely(may_lend(pooled, pool->scheduler->now))) {
            pool->scheduler->counters.upstream_reuses++;
            list_remove(node);
            pooled->lease.reused = true;
            return pooled;
        }
        expire(pooled);
    }
    return NULL;
}

/* A connection is made only when none is idle, so counting leases bounds both kinds. */
int conn_pool_acquire(struct conn_pool *pool, weft_lease **out, const char **why,
                      weft_time deadline)
{
    /* Or a cancelled fiber could send a request whose answer it cannot wait for. */
    if (unlikely(fiber_must_stop(pool->scheduler->running)))
        return explain(why, -ECANCELED, NULL);

    int error = await_turn(pool, why, deadline);

    if (unlikely(error))
        return error;
    if (unlikely(pool->scheduler->now >= pool->next_lookup))
        backends_refresh(pool);

    struct pooled *pooled = take_idle(pool);

    if (unlikely(!pooled)) {
        pooled = calloc(1, sizeof *pooled);
        if (!pooled) {
            end_turn(pool);
            return explain(why, -ENOMEM, NULL);
        }
        pooled->pool = pool;
        list_init(&pooled->link);
        error = connect_anew(pooled, why, deadline);
    }
    if (likely(!error))
        *out = &pooled->lease;
    return error;
}

static struct pooled *pooled_of(weft_lease *lease, const char *call)
{
    struct pooled *pooled = container_of(lease, struct pooled, lease);

    net_check_owner(container_of(pooled->pool->scheduler, struct reactor, scheduler)->net, call);
    if (unlikely(list_linked(&pooled->link)))
        log_misuse(call, "was given a lease that has been released");
    return pooled;
}

int weft_lease_renew(weft_lease *lease, const char **why, weft_time deadline)
{
    struct pooled *pooled = pooled_of(lease, __func__);

    disconnect(pooled, true);
    return connect_anew(pooled, why, deadline);
}

static bool keep_idle(struct pooled *pooled)
{
    struct conn_pool *pool = pooled->pool;

    pooled->idle_until = time_add(pool->scheduler->now, pool->config.idle_timeout);
    if (unlikely(pool->closed || weft_stopping() || !may_lend(pooled, pool->scheduler->now)))
        return false;
    if (unlikely(!pool->sweeper) &&
        conn_pool_spawn(pool, &pool->sweeper, sweep, "pool sweeper") < 0)
        return false;
    list_prepend(&pool->idle, &pooled->link);
    return true;
}

void weft_lease_release(weft_lease *lease, weft_lease_end end)
{
    struct pooled *pooled = pooled_of(lease, __func__);
    struct conn_pool *pool = pooled->pool;
    const bool went_well = end == WEFT_LEASE_REUSE || end == WEFT_LEASE_CLOSE;

    if (likely(went_well))
        backend_note_success(pooled->backend);
    else if (end == WEFT_LEASE_FAILED)
        backend_note_failure(pool, pooled->backend);
    if (unlikely(end != WEFT_LEASE_REUSE || !keep_idle(pooled)))
        discard(pooled, !went_well);
    end_turn(pool);
}
