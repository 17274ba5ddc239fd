/*
 * What the ways to dispatch share: a pool's queue, its threads, and how they rest and are called.
 * The queue's lock is the pool's. The runtime frees a pool once every reactor has gone quiet.
 */
#pragma once

#include <semaphore.h>
#include <weft/affinity.h>

#include "pool/queue.h"
#include "pool/shared_schedule.h"

enum { MAX_POOL_NAME = 31 };

/* A reactor or a thread of a pool, as something to have an affinity for. */
struct weft_thread {
    struct shared_schedule schedule;
    weft_pool *pool;
    unsigned index;
    _Atomic int priority;
};

struct pool_thread {
    alignas(CACHE_LINE) struct weft_thread thread;
    _Atomic uint64_t steps; /* odd while it runs the program's code */
    _Atomic pid_t id;
    _Atomic bool started;      /* and has not left. The record then serves a later thread */
    _Atomic bool has_schedule; /* it has been given a continuation, so it stays */
    pthread_t handle;
    sem_t wakes;
    struct list link;                 /* in the pool's `idle` */
    struct list *replies[LOOK_AHEAD]; /* the last that it posted, as hints for their reader */
    unsigned replies_sent;
    bool searching; /* it is counted in the pool's */
    bool unneeded;  /* its last rest ran for the pool's `spare_idle` */
};

struct dispatch {
    /* May be NULL. `open` sets the pool's `mode`, and returns 0 or a negative errno. */
    int (*open)(weft_pool *pool);
    void (*free)(weft_pool *pool);
    /* With the lock: the queue has new tasks. */
    void (*announce)(weft_pool *pool);
    /* Runs a task, or waits for one. It may return with none, and does when the schedule is due. */
    void (*serve)(struct pool_thread *self);
    /* With the lock, and may be NULL: ends any wait of the thread's but pool_rest. */
    void (*interrupt)(struct pool_thread *thread);
    /* With the lock, and may be NULL: the pool's `closed` has been set. */
    void (*close)(weft_pool *pool);
};

extern const struct dispatch work_stealing, half_sync, leader_followers;

/* What the machine affords each pool. */
struct pool_means {
    unsigned cpus;
    weft_time spin; /* how long a thread may poll before it rests */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each line has its own writers */
struct weft_pool {
    /* These are fixed. The reactors' pool has no `dispatch`, and none of its own `threads`. */
    weft_pool_config config;
    char name[MAX_POOL_NAME + 1];
    const struct dispatch *dispatch;
    void *mode;
    struct pool_thread *threads; /* config.max_threads of them */
    struct pool_means means;

    struct task_queue queue;

    /* Changed under the lock. */
    alignas(CACHE_LINE) struct list idle; /* the longest idle first */
    struct pool_thread *to_wake;          /* when the lock is let go */
    _Atomic unsigned started;
    _Atomic unsigned awake;
    _Atomic bool closed;   /* to continuations and watches */
    _Atomic bool stopping; /* and to tasks too */
    bool joined;
    bool has_unjoined;
    pthread_t unjoined; /* the next to leave joins it, or else pool_join does */
    weft_time next_shortage_log;
    uint64_t overflows;
    uint64_t wakes;
    uint64_t hand_overs;

    alignas(CACHE_LINE) _Atomic size_t waiting; /* tasks in any queue, but for subtasks */
    /* Threads that will look at the queues before they rest. While there is one, none is called. */
    alignas(CACHE_LINE) _Atomic unsigned searching;
    _Atomic unsigned watches;
    _Atomic unsigned turn; /* of the round robin */
    _Atomic uint64_t steals;
};

extern __thread struct pool_thread *current_pool_thread __attribute__((tls_model("initial-exec")));

/* Returns as weft_pool_new does. */
int pool_new(weft_pool **out, const weft_pool_config *config, struct pool_means means);

/* Ends the continuations and watches, and then the same for tasks as well. Neither waits. */
void pool_close(weft_pool *pool);
void pool_stop(weft_pool *pool);

/* Whether every continuation and watch has ended. */
bool pool_is_quiet(const weft_pool *pool);

/* Whether one of its threads is running the program's code. */
bool pool_is_busy(const weft_pool *pool);

/* Each waits for its threads to end. Precondition: it is stopped. */
void pool_join(weft_pool *pool);
void pool_free(weft_pool *pool);

/* Frees it on another thread, so that the process can exit while tasks are running. */
void pool_free_in_background(weft_pool *pool);

/*
 * Queues a task that nobody waits for, whose `run` is set. It is then run once, unless
 * task_withdraw takes it back. Returns 0, -ENOBUFS at once if the queue is full, -ESHUTDOWN or
 * -EAGAIN.
 */
int pool_submit(weft_pool *pool, struct task *task);

static inline void pool_lock(weft_pool *pool)
{
    pthread_mutex_lock(&pool->queue.lock);
}

void pool_unlock(weft_pool *pool);

/* Whether its threads should end. */
static inline bool pool_is_done(const weft_pool *pool)
{
    return pool->stopping && pool->waiting == 0;
}

/* Sets up a record, with no thread. */
void pool_thread_init(struct pool_thread *thread, weft_pool *pool, unsigned index);

/* Runs the task, which may be NULL, so that the monitor can tell. */
void pool_run(struct pool_thread *self, struct task *task);

/* Whether to poll once more for work. *until starts at 0. */
bool pool_may_spin(const struct pool_thread *self, weft_time *until);

void pool_set_searching(struct pool_thread *thread, bool searching);

/* The rest need the lock. */

/* Whether it takes tasks, and has a thread to run them. Returns 0, -ESHUTDOWN or -EAGAIN. */
int pool_get_ready(weft_pool *pool);

void pool_enqueue(weft_pool *pool, struct task *task);

/* Does nothing if it has started. Returns 0, -ESHUTDOWN or -EAGAIN. */
int pool_start_thread(struct pool_thread *thread);

/* Wakes an idle thread or starts one, which takes the lock before it serves. NULL if it cannot. */
struct pool_thread *pool_call_thread(weft_pool *pool);

void pool_interrupt(struct pool_thread *thread);

/* Sleeps without the lock until it is called, interrupted or due, and then takes it again. */
void pool_rest(struct pool_thread *self);
