/*
 * Continuations: callbacks that run on a reactor with no stack of their own, and the adaptors
 * between them and fibers. A continuation must not wait: a call that would wait aborts the process,
 * unless its deadline has already passed, in which case it returns -ETIMEDOUT. Pins and tickets
 * stay on the reactor that made them.
 */
#pragma once

#include <weft/adaptor.h>
#include <weft/time.h>

WEFT_BEGIN_API

/* A reference count, to embed in an object that continuations use. */
typedef struct weft_pin {
    void (*release)(struct weft_pin *pin);
    const void *owner;
    uint32_t count;
    uint32_t generation;
    WEFT_RESERVED(1);
} weft_pin;

/*
 * Initialise a pin with one reference, the caller's; add a reference; and drop a reference.
 * release(pin) is called when the last is dropped.
 */
void weft_pin_init(weft_pin *pin, void (*release)(weft_pin *pin));
void weft_pin_hold(weft_pin *pin);
void weft_pin_drop(weft_pin *pin);

/*
 * A callback and its argument, passed by value. Whoever holds a continuation must either continue
 * it or discard it, exactly once.
 */
typedef struct weft_continuation {
    void (*fn)(void *arg, int result);
    void *arg;
    weft_pin *pin;
    uint32_t generation;
} weft_continuation;

/*
 * Makes a continuation, which holds a reference to `pin` until it is continued or discarded. `fn`
 * and `pin` may each be NULL.
 */
weft_continuation weft_then(void (*fn)(void *arg, int result), void *arg, weft_pin *pin);

/*
 * Calls fn(arg, result) and drops the pin. The call is immediate, unless 32 continuations are
 * already nested: then it is queued, so that a chain cannot overflow the stack.
 */
void weft_continue(weft_continuation then, int result);

/* Drops the continuation's pin without calling its function. */
void weft_discard(weft_continuation then);

/*
 * The handle of a scheduled continuation. It is safe to use after the continuation has run, and
 * when zeroed.
 */
typedef struct weft_ticket {
    void *record;
    uint64_t serial;
    uint64_t run;
} weft_ticket;

/*
 * Continue `then` with a result of 0 after `delay`, which may be 0, or at every `interval`. Repeats
 * that a busy reactor misses are skipped, and continuations still pending at shutdown are
 * discarded. *out receives a ticket, unless `out` is NULL. Return 0. On failure they discard
 * `then`, and return -ENOMEM, -ECANCELED at shutdown, or -EINVAL for an interval under 1 ns.
 */
int weft_schedule(weft_ticket *out, weft_continuation then, weft_time delay);
int weft_repeat(weft_ticket *out, weft_continuation then, weft_time interval);

/*
 * Cancels and discards a scheduled continuation. Returns whether it was still pending. A repeating
 * continuation may cancel itself.
 */
bool weft_unschedule(weft_ticket ticket);

/*
 * For callback code that needs a blocking function: runs fn(arg) on a fiber, and continues `then`
 * with what it returns, or with weft_spawn's error.
 */
void weft_start(int (*fn)(void *), void *arg, weft_continuation then);

/*
 * The same, but fn is given a copy of `size` bytes at `arg`, which lasts until `then` has been
 * called.
 */
void weft_start_with_copy(int (*fn)(void *), const void *arg, size_t size, weft_continuation then);

/*
 * For a fiber that needs a callback-style function: calls start(arg, done), which must not wait,
 * and waits for `done`. Returns the result that `done` is continued with, or -ECANCELED if `done`
 * is discarded, or -ENOMEM. If `start` continues or discards `done` at once, no other fiber runs. A
 * cancel does not end the wait, so `arg` may be on the stack.
 */
int weft_await(void (*start)(void *arg, weft_continuation done), void *arg);

WEFT_END_API
