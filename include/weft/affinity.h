/*
 * Running continuations on a chosen thread. The reactors count as one pool,
 * weft_pool_find("reactors"). Any thread may make these calls, and none of them waits. A simulation
 * has no threads, so there a thread handle is NULL and scheduling returns -ENOTSUP.
 */
#pragma once

#include <weft/continuation.h>
#include <weft/pool.h>

WEFT_BEGIN_API

/* A reactor, or a thread of a pool. A handle is valid until weft_run returns. */
typedef struct weft_thread weft_thread;

/*
 * Returns the pool's thread with that index, which need not have started, or NULL if the index is
 * out of range.
 */
weft_thread *weft_pool_thread(weft_pool *pool, unsigned index);

/* The calling thread, or NULL if Weft did not make it. */
weft_thread *weft_thread_self(void);

/* Return the thread's pool, and its index in that pool. */
weft_pool *weft_thread_pool(const weft_thread *thread);
unsigned weft_thread_index(const weft_thread *thread);

/*
 * Under WEFT_PROMOTE_PRIORITY, the idle thread with the highest priority goes next, and the lowest
 * index breaks a tie. Default: 0.
 */
void weft_thread_set_priority(weft_thread *thread, int priority);

/*
 * The thread on which an object's continuations run. Embed it in the object. A zeroed affinity has
 * no thread.
 */
typedef struct weft_affinity {
    weft_thread *thread;
    WEFT_RESERVED(1);
} weft_affinity;

/* Set, get and clear the affinity's thread. */
void weft_affinity_set(weft_affinity *affinity, weft_thread *thread);
weft_thread *weft_affinity_get(const weft_affinity *affinity);
void weft_affinity_clear(weft_affinity *affinity);

/*
 * Continues `then` on a thread of the pool after `delay`, which may be 0. The thread is:
 *
 *     with no affinity, from outside the pool    the next by rotation, which becomes the affinity
 *     with no affinity, from inside it           the caller's, which becomes the affinity
 *     with an affinity in another pool           the next by rotation; the affinity is unchanged
 *     with an affinity in this pool              the affinity's thread
 *
 * The continuation's result is 0, or -ESHUTDOWN if its pool stops before the delay is over. On a
 * reactor the continuation must not wait. Its pin is dropped afterwards, on the reactor that
 * scheduled it. *out receives a ticket for weft_unschedule. `out` and `affinity` may be NULL, and
 * are not used after the continuation starts.
 *
 * Returns 0. On failure it discards `then`, and returns -ENOBUFS if 65,536 continuations are
 * pending on the thread, -ESHUTDOWN, -ENOMEM, -EAGAIN if the thread cannot start, or -EINVAL for a
 * NULL pool or thread.
 */
int weft_schedule_on_pool(weft_ticket *out, weft_pool *pool, weft_affinity *affinity,
                          weft_continuation then, weft_time delay);

/* As weft_schedule_on_pool, but on `thread`, which becomes the affinity only if none is set. */
int weft_schedule_on_thread(weft_ticket *out, weft_thread *thread, weft_affinity *affinity,
                            weft_continuation then, weft_time delay);

/* As weft_schedule_on_pool, but on the affinity's thread. Returns -ESRCH if none is set. */
int weft_schedule_on_affinity(weft_ticket *out, const weft_affinity *affinity,
                              weft_continuation then, weft_time delay);

/* Other names for weft_ticket and weft_unschedule. */
typedef weft_ticket weft_booking;
#define weft_booking_cancel weft_unschedule

WEFT_END_API
