/*
 * Fibers. A fiber stays on the reactor that spawned it, and only that reactor may use its handle.
 * Other fibers of that reactor run only while the fiber is in a call that can wait or that yields.
 */
#pragma once

#include <weft/group.h>

WEFT_BEGIN_API

typedef struct weft_fiber weft_fiber;

/*
 * Makes a fiber with a 256 KiB stack, and queues it to run fn(arg). Does not wait. The caller must
 * join or detach *out. If `out` is NULL, the fiber is detached and frees itself. Returns 0, -EAGAIN
 * at the --max-fibers limit, or -ENOMEM, with the cause logged, if no stack can be allocated.
 */
int weft_spawn(weft_fiber **out, int (*fn)(void *), void *arg);

/* A field that is 0 takes its default. */
typedef struct weft_spawn_options {
    const char *name; /* as for weft_set_name */
    /* Rounded up to a power of two, from 16 KiB to 64 MiB. Default: 256 KiB. */
    size_t stack_size;
    /* The scheduling group. Default: the caller's. */
    const weft_group *group;
    /*
     * If the fiber has not started by this time, fn is not run and the fiber's result is
     * -ETIMEDOUT. Default: no deadline.
     */
    weft_time start_by;
} weft_spawn_options;

/*
 * As weft_spawn, with options. Also returns -EINVAL for a stack over 64 MiB, and -ENOSPC as
 * weft_group_enter does.
 */
WEFT_INLINE int weft_spawn_with(weft_fiber **out, int (*fn)(void *), void *arg,
                                const weft_spawn_options *options);

/*
 * Waits for the fiber to end, stores what it returned in *result (which may be NULL) and frees the
 * fiber. Returns 0. After -ETIMEDOUT or -ECANCELED the handle is still the caller's.
 */
int weft_join(weft_fiber *fiber, int *result, weft_time deadline);

/* Gives up the handle: the fiber frees itself when it ends. */
void weft_detach(weft_fiber *fiber);

/* Makes the fiber's current wait, and every later one, return -ECANCELED. */
void weft_cancel(weft_fiber *fiber);

/*
 * Calls fn(arg) with cancellation ignored in its waits, and returns its result. Use it for clean-up
 * that a cancel would otherwise withdraw, such as a call to another reactor that takes a pointer
 * out of a list. Shutdown waits for fn, so give a deadline to any wait for a peer.
 */
int weft_shielded(int (*fn)(void *), void *arg);

/* Lets the other runnable fibers go first. Returns 0 or -ECANCELED. */
int weft_yield(void);

/*
 * Switches directly to `fiber`, which runs on the caller's time slice. Once the slice is used up,
 * only the first weft_yield_to switches directly, and the next acts as weft_yield. Returns 0,
 * -ECANCELED, or -EAGAIN without switching if `fiber` is waiting or has ended.
 */
int weft_yield_to(weft_fiber *fiber);

/* For long computations: yields if the time slice is used. Returns 0 or -ECANCELED. */
int weft_checkpoint(void);

/* The calling fiber. The handle is valid until its function, or its handler call, returns. */
weft_fiber *weft_self(void);

/* Names a fiber in diagnostics. The string must outlive the fiber. */
void weft_set_name(weft_fiber *fiber, const char *name);

/*
 * Returns how many of the program's fibers on this reactor have not ended. A handler, or a call
 * from another reactor, counts as a fiber while it runs. The runtime's own fibers are not counted.
 */
size_t weft_fiber_count(void);

/*
 * A key for fiber-local storage: each fiber has its own value for it. A key is identified by its
 * address, so define it as a static.
 */
typedef struct weft_key {
    void (*destroy)(void *value); /* may be NULL, and may wait */
    WEFT_RESERVED(3);
} weft_key;

/*
 * Sets the calling fiber's value for the key. A value that is not NULL is destroyed when it is
 * replaced, or when the fiber's function or handler call returns, newest key first. Returns 0 or
 * -ENOMEM.
 */
int weft_key_set(const weft_key *key, void *value);

/*
 * Returns the calling fiber's value for the key, or NULL if it has set none. A new fiber inherits
 * no values.
 */
void *weft_key_get(const weft_key *key);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_spawn_with_sized(weft_fiber **out, int (*fn)(void *), void *arg,
                          const weft_spawn_options *options, size_t options_size);

WEFT_INLINE int weft_spawn_with(weft_fiber **out, int (*fn)(void *), void *arg,
                                const weft_spawn_options *options)
{
    return weft_spawn_with_sized(out, fn, arg, options, sizeof *options);
}

WEFT_END_API
