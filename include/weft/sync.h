/*
 * Synchronisation between the fibers of one reactor. Using an object from another reactor aborts
 * the process. A zeroed object is ready to use, and needs no freeing. It must not be copied or
 * moved once used.
 *
 * Waiters are served in order. Calls that wait return 0, or -ETIMEDOUT or -ECANCELED with nothing
 * acquired.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_waiters {
    void *opaque[3];
    WEFT_RESERVED(1);
} weft_waiters;

typedef struct weft_semaphore {
    size_t count; /* the units available. May be set before the first use */
    weft_waiters waiters;
} weft_semaphore;

/* Waits for a unit, and takes it. */
int weft_semaphore_acquire(weft_semaphore *semaphore, weft_time deadline);

/* Gives a unit to the first waiter, or else adds it to `count`. */
void weft_semaphore_release(weft_semaphore *semaphore);

/*
 * A mutex is needed only when it is held across a call that can wait, since no other fiber runs
 * between such calls.
 */
typedef struct weft_mutex {
    const void *holder;
    weft_waiters waiters;
} weft_mutex;

/* Waits for the mutex, and locks it. Returns -EDEADLK if the caller already holds it. */
int weft_mutex_lock(weft_mutex *mutex, weft_time deadline);

/* Unlocks the mutex, which the calling fiber must hold. */
void weft_mutex_unlock(weft_mutex *mutex);

typedef struct weft_cond {
    weft_waiters waiters;
} weft_cond;

/*
 * Waits for a signal or a broadcast. `mutex` may be NULL. Otherwise it is unlocked for the wait,
 * and locked again whatever the result.
 */
int weft_cond_wait(weft_cond *cond, weft_mutex *mutex, weft_time deadline);

/* Wake the first waiter, or all waiters. */
void weft_cond_signal(weft_cond *cond);
void weft_cond_broadcast(weft_cond *cond);

typedef struct weft_wait_group {
    size_t count;
    weft_waiters waiters;
} weft_wait_group;

/* Add `count` to the group's count, or subtract 1. Going below 0 aborts the process. */
void weft_wait_group_add(weft_wait_group *group, size_t count);
void weft_wait_group_done(weft_wait_group *group);

/* Waits until the group's count is 0. */
int weft_wait_group_wait(weft_wait_group *group, weft_time deadline);

WEFT_END_API
