/*
 * The runtime's pools together, with the reactors as one of them. The main thread starts and ends
 * them. A simulation has none.
 */
#pragma once

#include "base/problem.h"
#include "pool/pool.h"
#include "reactor/reactor.h"

/* Enough to share the cost of the lock and of a wake-up, and few enough to keep the pool busy. */
enum { BATCH = 32 };

/* A reactor's side of the pools. Only the schedule and `woken` are for other threads. */
struct reactor_thread {
    alignas(CACHE_LINE) struct weft_thread thread;
    struct reactor *reactor;
    int cpu;
    _Atomic bool woken; /* `wake_up` is on its way */
    struct message wake_up;
    struct timer next_due;

    /* Offloads to one pool, which go to it together. */
    alignas(CACHE_LINE) struct offload *batch[BATCH];
    size_t batch_size;
    weft_pool *batch_pool;
    bool batch_due_posted; /* `batch_due` is on its way */
    struct message batch_due;
};

/* Precondition: every reactor exists, and none runs the program. `config` is for `standard`. */
int pools_start(struct reactor_group *group, weft_pool_config config, weft_time spin,
                struct problem *problem);

/* The steps of shutdown. This ends continuations, watches and calls from other threads. */
void pools_close(void);

/* Waits for those while the reactors run. Past the deadline it logs why, and returns false. */
bool pools_settle(weft_time deadline);

/* When shutdown has run out of time: logs each pool that is busy, and returns whether one was. */
bool pools_name_busy(void);

/* Waits for all threads to end, but those of `names`. Precondition: settled, and no fiber left. */
void pools_stop(void);

/* Precondition: the reactors have ended, and are not yet freed. */
void pools_free(void);

/*
 * Declares whether the caller may use the pools. If so they stay until the end of the block, even
 * for a thread that Weft did not make. Such blocks must not nest, or wait.
 */
#define WITH_POOLS(running) __attribute__((cleanup(pools_leave))) const bool running = pools_enter()

bool pools_enter(void);
void pools_leave(const bool *running);

/* The error for when it may not. */
static inline int pools_absence(void)
{
    return current_scheduler ? -ENOTSUP : -ESHUTDOWN;
}

/* The rest is for those who may. */
struct pools {
    struct reactor_group *group; /* NULL unless the runtime is running */
    struct reactor_thread *reactors;
    weft_pool *standard;
    weft_pool *names; /* for getaddrinfo. Shutdown does not wait for its tasks. */
    uint64_t run;     /* counts the times that the runtime has started */
    weft_pool of_reactors;
};

extern struct pools pools;

/* The pools in the order that they were made, and then NULL. Precondition: they are not freed. */
weft_pool *pools_at(unsigned index);

/* The calling reactor's, or NULL in a simulation. */
static inline struct reactor_thread *pools_side_of(const struct reactor *reactor)
{
    return reactor->group == pools.group ? &pools.reactors[reactor->id] : NULL;
}

/* weft_post, with a handle. Any thread may call it at any time. */
int affinity_schedule_on_reactor(weft_ticket *out, unsigned id, weft_continuation then);

/*
 * Schedules `then`, and blocks the thread until `ended` is posted. Returns 0, a refusal, or
 * -ETIMEDOUT if it had not begun by the deadline, and so never will.
 */
int foreign_await(unsigned reactor, weft_continuation then, sem_t *ended, weft_time deadline);

/* Whether the caller's CPU has no reactor, or one that sleeps, so that polling holds none up. */
bool pools_cpu_is_spare(void);
