/*
 * Continuations on a chosen thread. The reactors count as one pool, weft_pool_find("reactors"). Any
 * thread may make these calls, and none of them waits. A simulation has no threads, so there a
 * handle is NULL and scheduling gives -ENOTSUP.
 */
#pragma once

#include <weft/continuation.h>
#include <weft/pool.h>

WEFT_BEGIN_API

/* A reactor, or a thread of a pool. A handle is valid until weft_run returns. */
typedef struct weft_thread weft_thread;

/* The pool's thread of that index, which need not have started, or NULL past its last. */
weft_thread *weft_pool_thread(weft_pool *pool, unsigned index);

/* The calling thread, or NULL if Weft did not make it. */
weft_thread *weft_thread_self(void);

weft_pool *weft_thread_pool(const weft_thread *thread);
unsigned weft_thread_index(const weft_thread *thread);

/* Under WEFT_PROMOTE_PRIORITY the highest goes first, and then the lowest index. It begins at 0. */
void weft_thread_set_priority(weft_thread *thread, int priority);

/* The thread that an object's continuations keep to. Embed it there. Zeroed, it has none. */
typedef struct weft_affinity {
    weft_thread *thread;
    WEFT_RESERVED(1);
} weft_affinity;

void weft_affinity_set(weft_affinity *affinity, weft_thread *thread);
weft_thread *weft_affinity_get(const weft_affinity *affinity);
void weft_affinity_clear(weft_affinity *affinity);

/*
 * Continues `then` on a thread of the pool after `delay`, which may be 0. The thread is:
 *
 *     with no affinity, from outside the pool    the next in turn, which becomes the affinity
 *     with no affinity, from inside it           the caller's, which becomes the affinity
 *     with an affinity in another pool           the next in turn, and the affinity stays
 *     with an affinity in this pool              that one
 *
 * It gets 0, or -ESHUTDOWN if its pool stops before the delay is over. On a reactor it must not
 * wait. Its pin is dropped afterwards, on the reactor that booked it. `out` and `affinity` may be
 * NULL, and are not used after the continuation starts. Returns 0, or discards it and returns
 * -ENOBUFS past 65,536 on the thread, -ESHUTDOWN, -ENOMEM, -EAGAIN if the thread cannot start, or
 * -EINVAL for a NULL pool or thread.
 */
int weft_schedule_on_pool(weft_ticket *out, weft_pool *pool, weft_affinity *affinity,
                          weft_continuation then, weft_time delay);

/* The same on `thread`, which becomes the affinity only if there is none. */
int weft_schedule_on_thread(weft_ticket *out, weft_thread *thread, weft_affinity *affinity,
                            weft_continuation then, weft_time delay);

/* The same on the affinity's thread. It gives -ESRCH if there is none. */
int weft_schedule_on_affinity(weft_ticket *out, const weft_affinity *affinity,
                              weft_continuation then, weft_time delay);

/* Other names for weft_ticket and weft_unschedule. */
typedef weft_ticket weft_booking;
#define weft_booking_cancel weft_unschedule

WEFT_END_API
