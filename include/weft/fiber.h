/*
 * Fibers. A fiber stays on the reactor that spawned it, and only that reactor may use its handle.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_fiber weft_fiber;

/*
 * Queues fn(arg) on a new 256 KiB stack. The caller must join *out; with out == NULL the fiber is
 * detached and frees itself. Returns -ENOMEM, and logs why, when no stack can be had.
 */
int weft_spawn(weft_fiber **out, int (*fn)(void *), void *arg);

/*
 * Waits for the fiber to end, stores what it returned in *result (which may be NULL) and frees it.
 * After -ETIMEDOUT or -ECANCELED the handle is still the caller's.
 */
int weft_join(weft_fiber *fiber, int *result, weft_time deadline);

/* Gives up the handle: the fiber frees itself when it ends. */
void weft_detach(weft_fiber *fiber);

/* Makes the fiber's current wait, and every later one, return -ECANCELED. */
void weft_cancel(weft_fiber *fiber);

/* Lets the other runnable fibers go first. Returns 0 or -ECANCELED. */
int weft_yield(void);

/* The calling fiber. The handle is valid until its function, or its handler call, returns. */
weft_fiber *weft_self(void);

/* Names a fiber in diagnostics. The string must outlive the fiber. */
void weft_set_name(weft_fiber *fiber, const char *name);

WEFT_END_API
