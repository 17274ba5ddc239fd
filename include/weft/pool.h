/*
 * Pools of threads, for work that blocks or computes. A task runs off the reactors, so it must not
 * use a fiber, a connection or a channel. Any thread may make these calls, unless one says
 * otherwise. A simulation has no threads: an offload runs in its fiber, and weft_pool_stop and
 * weft_pool_watch give -ENOTSUP.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/* The runtime owns every pool. A handle is valid until weft_run returns, even once stopped. */
typedef struct weft_pool weft_pool;

/*
 * In a fiber: runs fn(arg) on the default pool, and stores what it returned in *result (which may
 * be NULL). A deadline or a cancel withdraws fn only before it starts. Once fn has started, the
 * call waits for it to return, so arg may be on the stack. While the queue is full it waits for
 * room. Returns 0 if fn ran. If not: -ETIMEDOUT, -ENOBUFS instead of -ETIMEDOUT if the call found
 * the queue full, -ECANCELED, -ESHUTDOWN if the pool is stopped, or -EAGAIN if no thread can be
 * started.
 */
int weft_offload(int (*fn)(void *), void *arg, int *result, weft_time deadline);

/* As weft_offload, on `pool`. Returns -EINVAL for NULL or the "reactors" pool. */
int weft_offload_to(weft_pool *pool, int (*fn)(void *), void *arg, int *result, weft_time deadline);

typedef enum weft_dispatch {
    /*
     * Threads steal from each other's run queues. Has subtasks, and spare threads that replace
     * blocked ones.
     */
    WEFT_WORK_STEALING,
    WEFT_HALF_SYNC,       /* one queue, which a fixed number of threads drain */
    WEFT_LEADER_FOLLOWERS /* threads take turns to wait, for descriptors as well as tasks */
} weft_dispatch;

/* Which idle thread goes next. */
typedef enum weft_promotion {
    WEFT_PROMOTE_LIFO,    /* the last to be busy, whose cache is warm */
    WEFT_PROMOTE_FIFO,    /* the one that has been idle longest */
    WEFT_PROMOTE_PRIORITY /* see weft_thread_set_priority */
} weft_promotion;

enum { WEFT_MAX_POOL_THREADS = 4096 };

/* `name` is required. Any other field that is 0 takes its default. */
typedef struct weft_pool_config {
    const char *name; /* 1 to 31 bytes, which are copied */
    weft_dispatch dispatch;
    /*
     * The number of threads. Default: one for each CPU that the pool may use, and at least 4 unless
     * the pool is work-stealing.
     */
    unsigned threads;
    /*
     * The most threads, including a work-stealing pool's spares. Default: 256 more than `threads`.
     */
    unsigned max_threads;
    /* The most tasks that may be queued and not yet started. Default: 4,096. */
    uint64_t queue_limit;
    bool refuse_when_full; /* an offload gets -ENOBUFS at once, and does not wait for room */
    weft_promotion promotion;
    /* A spare thread ends after this long with no work. Default: 10 s. */
    weft_time spare_idle;
} weft_pool_config;

/*
 * Makes a pool, whose threads start when there is work for them. Returns 0, -EINVAL (and logs why),
 * -EEXIST if a pool that is not stopped has the name, -ENOSPC past 256 pools, -ENOMEM, -EMFILE, or
 * -ESHUTDOWN if the runtime is not running.
 */
WEFT_INLINE int weft_pool_new(weft_pool **out, const weft_pool_config *config);

/* The running pool of that name, or NULL. The runtime makes "default" and "reactors". */
weft_pool *weft_pool_find(const char *name);

/*
 * Makes the pool refuse new work, and does not wait. Tasks that it has accepted still run,
 * continuations and watches that are not yet due run with -ESHUTDOWN, and then its threads end.
 * Shutdown does this for every pool. Returns 0, -EINVAL for the "reactors" pool, or -ESHUTDOWN if
 * the runtime is not running.
 */
int weft_pool_stop(weft_pool *pool);

typedef struct weft_pool_stats {
    unsigned threads;    /* threads that the pool has now */
    size_t waiting;      /* tasks that have not started, including those waiting for room */
    uint64_t overflows;  /* tasks that found the queue full */
    uint64_t wakes;      /* times that a thread was woken or started for work */
    uint64_t steals;     /* times that a thread took work from another's run queue */
    uint64_t hand_overs; /* times that the monitor gave a run queue to a spare */
} weft_pool_stats;

/* Returns the pool's current statistics. */
WEFT_INLINE weft_pool_stats weft_pool_read(weft_pool *pool);

/*
 * A piece of a task that another thread may run. The caller owns it, usually on its stack, and must
 * call weft_subtask_wait on it once before the parent task ends.
 */
typedef struct weft_subtask {
    uint64_t opaque[16];
} weft_subtask;

/*
 * In a task of a work-stealing pool: offers fn(arg) to the pool's other threads. Anywhere else, or
 * with 1,024 already in the run queue, it runs fn(arg) before it returns.
 */
void weft_subtask_spawn(weft_subtask *subtask, int (*fn)(void *), void *arg);

/*
 * Runs the subtask if no thread has yet, or else blocks until it has ended. Returns what fn
 * returned.
 */
int weft_subtask_wait(weft_subtask *subtask);

/*
 * On a leader/followers pool: calls fn(arg, ready) once, when `fd` has one of poll()'s `events`, on
 * the thread that saw it. `ready` is as poll() gives it, or -ESHUTDOWN. To keep watching, fn calls
 * weft_pool_watch again. The caller keeps `fd` open meanwhile. Returns 0, -EEXIST if `fd` is
 * already being watched, -ENOTSUP on another kind of pool, -ESHUTDOWN, -ENOMEM, or epoll_ctl's
 * error.
 */
int weft_pool_watch(weft_pool *pool, int fd, int events, void (*fn)(void *arg, int ready),
                    void *arg);

/*
 * Cancels the watch on `fd`. Returns true if it was cancelled in time, so that its fn is never
 * called.
 */
bool weft_pool_unwatch(weft_pool *pool, int fd);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_pool_new_sized(weft_pool **out, const weft_pool_config *config, size_t config_size);

WEFT_INLINE int weft_pool_new(weft_pool **out, const weft_pool_config *config)
{
    return weft_pool_new_sized(out, config, sizeof *config);
}

void weft_pool_read_sized(weft_pool *pool, weft_pool_stats *out, size_t out_size);

WEFT_INLINE weft_pool_stats weft_pool_read(weft_pool *pool)
{
    weft_pool_stats stats;

    weft_pool_read_sized(pool, &stats, sizeof stats);
    return stats;
}

WEFT_END_API
