/*
 * Fibers. A fiber stays on the reactor that spawned it, and only that reactor may use its handle.
 * Others run only while it is in a call that can wait, or in one of those here that say so.
 */
#pragma once

#include <weft/group.h>

WEFT_BEGIN_API

typedef struct weft_fiber weft_fiber;

/*
 * Queues fn(arg) on a new 256 KiB stack. The caller must join *out; with out == NULL the fiber is
 * detached and frees itself. Returns -EAGAIN at --max-fibers, or logs why no stack can be had and
 * returns -ENOMEM.
 */
int weft_spawn(weft_fiber **out, int (*fn)(void *), void *arg);

/* Any that is 0 is the default. */
typedef struct weft_spawn_options {
    const char *name;        /* as for weft_set_name */
    size_t stack_size;       /* rounded up to a power of two, from 16 KiB to 64 MiB */
    const weft_group *group; /* by default the caller's */
    weft_time start_by; /* if its turn comes later, fn is not run and the result is -ETIMEDOUT */
} weft_spawn_options;

/* Also returns -EINVAL for a larger stack, and -ENOSPC as weft_group_enter does. */
WEFT_INLINE int weft_spawn_with(weft_fiber **out, int (*fn)(void *), void *arg,
                                const weft_spawn_options *options);

/*
 * Waits for the fiber to end, stores what it returned in *result (which may be NULL) and frees it.
 * After -ETIMEDOUT or -ECANCELED the handle is still the caller's.
 */
int weft_join(weft_fiber *fiber, int *result, weft_time deadline);

/* Gives up the handle: the fiber frees itself when it ends. */
void weft_detach(weft_fiber *fiber);

/* Makes the fiber's current wait, and every later one, return -ECANCELED. */
void weft_cancel(weft_fiber *fiber);

/*
 * Returns fn(arg), whose waits ignore a cancel. It is for cleaning up, such as a call to another
 * reactor that takes a pointer out of a list: in a cancelled fiber that call would be withdrawn.
 * Shutdown waits for fn, so give a deadline to any wait for a peer.
 */
int weft_shielded(int (*fn)(void *), void *arg);

/* Lets the other runnable fibers go first. Returns 0 or -ECANCELED. */
int weft_yield(void);

/*
 * Yields straight to that fiber, which runs on the caller's time slice. Once that is used up, a
 * second in a row is a plain yield. Returns 0, -ECANCELED, or -EAGAIN with no switch if it is
 * waiting or has ended.
 */
int weft_yield_to(weft_fiber *fiber);

/* For long computations: yields if the time slice is used. Returns 0 or -ECANCELED. */
int weft_checkpoint(void);

/* The calling fiber. The handle is valid until its function, or its handler call, returns. */
weft_fiber *weft_self(void);

/* Names a fiber in diagnostics. The string must outlive the fiber. */
void weft_set_name(weft_fiber *fiber, const char *name);

/*
 * The program's fibers on this reactor that have not ended. A handler or a call is one while it
 * runs. The runtime's own are left out.
 */
size_t weft_fiber_count(void);

/*
 * Names a value of which each fiber has its own. It is known by its address, so define it as a
 * static.
 */
typedef struct weft_key {
    void (*destroy)(void *value); /* may be NULL, and may wait */
    WEFT_RESERVED(3);
} weft_key;

/*
 * Sets the calling fiber's value. One that is not NULL is destroyed when it is replaced, or when
 * the fiber's function or handler call returns, newest key first. Returns 0 or -ENOMEM.
 */
int weft_key_set(const weft_key *key, void *value);

/* NULL until it is set. A new fiber inherits none. */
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
