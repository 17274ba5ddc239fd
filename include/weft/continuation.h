/*
 * Continuations: callbacks that run on a reactor with no stack of their own, and the adaptors
 * between them and fibers. A continuation must not wait: a call that would aborts the process,
 * unless its deadline has passed, when it returns -ETIMEDOUT. Pins and tickets stay on the reactor
 * that made them.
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

/* It begins with one reference, the caller's. release(pin) is called when the last is dropped. */
void weft_pin_init(weft_pin *pin, void (*release)(weft_pin *pin));
void weft_pin_hold(weft_pin *pin);
void weft_pin_drop(weft_pin *pin);

/* What to do next. It is passed by value, and whoever has it continues or discards it, once. */
typedef struct weft_continuation {
    void (*fn)(void *arg, int result);
    void *arg;
    weft_pin *pin;
    uint32_t generation;
} weft_continuation;

/* Holds `pin` until it is continued or discarded. `fn` and `pin` may each be NULL. */
weft_continuation weft_then(void (*fn)(void *arg, int result), void *arg, weft_pin *pin);

/*
 * Calls fn(arg, result) and drops the pin. That is at once, unless 32 continuations are already
 * running inside each other: then it is queued, so that a chain cannot overflow the stack.
 */
void weft_continue(weft_continuation then, int result);
void weft_discard(weft_continuation then);

/* Stands for a scheduled continuation. It is safe to keep after that has run, and when zeroed. */
typedef struct weft_ticket {
    void *record;
    uint64_t serial;
    uint64_t run;
} weft_ticket;

/*
 * Continues `then` with 0 after `delay`, which may be 0, or at every `interval`. Repeats that a
 * busy reactor misses are skipped. `out` may be NULL. What is pending at shutdown is discarded.
 * Returns 0, or discards it and returns -ENOMEM, -ECANCELED at shutdown, or -EINVAL for an interval
 * under 1.
 */
int weft_schedule(weft_ticket *out, weft_continuation then, weft_time delay);
int weft_repeat(weft_ticket *out, weft_continuation then, weft_time interval);

/* Discards it, and returns whether it was still to run. A repeating one may cancel itself. */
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
 * and returns the result that `done` is continued with, or -ECANCELED if it is discarded, or
 * -ENOMEM. If that happens at once there is no switch. A cancel does not end the wait, so `arg` may
 * be on the stack.
 */
int weft_await(void (*start)(void *arg, weft_continuation done), void *arg);

WEFT_END_API
