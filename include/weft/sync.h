/*
 * For fibers of one reactor; using one from another aborts the process. Zeroed memory is ready to
 * use, and needs no freeing. It must not be copied or moved afterwards.
 *
 * Waiters are served in order. Calls that wait return 0, or -ETIMEDOUT or -ECANCELED with nothing
 * taken.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_waiters {
    void *opaque[3];
    WEFT_RESERVED(1);
} weft_waiters;

typedef struct weft_semaphore {
    size_t count; /* may be set before its first use */
    weft_waiters waiters;
} weft_semaphore;

int weft_semaphore_acquire(weft_semaphore *semaphore, weft_time deadline);
void weft_semaphore_release(weft_semaphore *semaphore);

/* Needed only round calls that can wait, since nothing else runs between those. */
typedef struct weft_mutex {
    const void *holder;
    weft_waiters waiters;
} weft_mutex;

/* Returns -EDEADLK to the fiber that holds it. */
int weft_mutex_lock(weft_mutex *mutex, weft_time deadline);
void weft_mutex_unlock(weft_mutex *mutex);

typedef struct weft_cond {
    weft_waiters waiters;
} weft_cond;

/* `mutex` may be NULL. If not, it is let go for the wait, and held again whatever the result. */
int weft_cond_wait(weft_cond *cond, weft_mutex *mutex, weft_time deadline);
void weft_cond_signal(weft_cond *cond);
void weft_cond_broadcast(weft_cond *cond);

typedef struct weft_wait_group {
    size_t count;
    weft_waiters waiters;
} weft_wait_group;

void weft_wait_group_add(weft_wait_group *group, size_t count);
void weft_wait_group_done(weft_wait_group *group);

/* Waits until there has been a done for all that was added. */
int weft_wait_group_wait(weft_wait_group *group, weft_time deadline);

WEFT_END_API
