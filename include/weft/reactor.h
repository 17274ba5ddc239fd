/*
 * Reactors: event loops, one thread for each CPU, that share nothing. These calls cross from one
 * reactor to another.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/* Return the calling reactor's id, counted from 0, and the number of reactors. */
unsigned weft_reactor_id(void);
unsigned weft_reactor_count(void);

/*
 * Runs fn(arg) as a fiber on a reactor, and stores what it returned in *result (which may be NULL).
 * A deadline or a cancel withdraws fn only before it starts. Once fn has started, the call waits
 * for it to return, so arg may be on the stack. Returns 0, -ETIMEDOUT, -ECANCELED, -EINVAL or
 * -ENOMEM.
 */
int weft_call_on(unsigned reactor, int (*fn)(void *), void *arg, int *result, weft_time deadline);

/*
 * As weft_call_on, on every reactor at once. *result is the first result other than 0, in reactor
 * order. After an error fn may have run on some reactors, but is no longer running on any.
 */
int weft_call_on_all(int (*fn)(void *), void *arg, int *result, weft_time deadline);

/*
 * As weft_call_on_all, on the `count` reactors that are listed. *result is the first result other
 * than 0, in the list's order.
 */
int weft_call_on_each(const unsigned *reactors, size_t count, int (*fn)(void *), void *arg,
                      int *result, weft_time deadline);

/* State of which each reactor has its own copy. */
typedef struct weft_local weft_local;

/*
 * Gives every reactor `size` zeroed bytes and waits while setup(state, arg) runs there. If a setup
 * fails, the states that were set up are torn down and its error is returned. Otherwise
 * teardown(state, arg) runs on each reactor at shutdown, after its last handler and fiber, newest
 * state first. Both functions run as fibers, and either may be NULL. The runtime frees *out.
 * Returns -ENOSPC past 64 states.
 */
int weft_local_new(weft_local **out, size_t size, int (*setup)(void *state, void *arg),
                   void (*teardown)(void *state, void *arg), void *arg);

/* Returns this reactor's copy of the state. */
void *weft_local_get(const weft_local *local);

/* This reactor's value of a counter named in docs/reference/limits.md, or -ENOENT. */
int64_t weft_counter(const char *name);

WEFT_END_API
