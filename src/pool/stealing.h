/*
 * Work stealing. There is a run queue for each of the pool's `threads`, and a thread computes only
 * while it holds one. Who holds what changes under the pool's lock.
 *
 * Whenever a task waits, a thread is searching or the monitor is on watchdog, so none is
 * overlooked.
 */
#pragma once

#include "os/monitor.h"
#include "pool/pool.h"

struct task_run_queue {
    struct task_queue queue;
    alignas(CACHE_LINE) struct thief *_Atomic holder;
};

/* What this mode knows of each thread. */
struct thief {
    alignas(CACHE_LINE) struct pool_thread *thread;
    struct task_run_queue *_Atomic held;
    _Atomic bool blocks; /* it lost its queue in a system call, and its tasks have blocked since */
    _Atomic bool computes; /* it lost its queue in a long task, which it is still running */
    unsigned searches;
    unsigned seed;

    /* The monitor's. */
    uint64_t steps_seen;
    weft_time seen_at;
};

struct stealing {
    weft_pool *pool;
    struct thief *thieves; /* by the index of the thread */
    _Atomic unsigned vacant;
    _Atomic bool patrolled;

    /* The monitor's. */
    alignas(CACHE_LINE) struct watchdog watchdog;
    weft_time interval;
    weft_time next_round;
    unsigned quiet_rounds;

    /* One more follows the last, which nobody holds, for the subtasks of threads that hold none. */
    struct task_run_queue queues[];
};

static inline struct thief *thief_of(const struct pool_thread *thread)
{
    const struct stealing *mode = thread->thread.pool->mode;

    return &mode->thieves[thread->thread.index];
}

bool stealing_has_work(const struct stealing *mode);

/* Sees that waiting work gets a thread. It takes the lock only if there is something to do. */
void stealing_wake_thief(struct stealing *mode);

/* Where the thread's subtasks go: the queue that it holds or can now take, or the extra one. */
struct task_queue *stealing_queue_for(struct pool_thread *self);

/* Before the thread blocks in a task: lets another have its queue. */
void stealing_step_aside(struct pool_thread *self);

/* With the lock: gives the queue to a spare thread, if one can be had. */
bool stealing_hand_to_spare(struct stealing *mode, struct task_run_queue *queue);

/* The watchdog's `check`. */
weft_time stealing_hand_over(struct watchdog *watchdog, weft_time now);
