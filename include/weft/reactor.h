/* Reactors: one thread for each CPU, sharing nothing. These calls are the ways across. */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

unsigned weft_reactor_id(void);
unsigned weft_reactor_count(void);

/*
 * Runs fn(arg) as a fiber on a reactor, and stores what it returned in *result (which may be NULL).
 * A deadline or a cancel withdraws fn only before it starts. After that the call returns when fn
 * has, so arg may be on the stack. Returns 0, -ETIMEDOUT, -ECANCELED, -EINVAL or -ENOMEM.
 */
int weft_call_on(unsigned reactor, int (*fn)(void *), void *arg, int *result, weft_time deadline);

/*
 * The same on every reactor at once. *result is the first value other than 0, in reactor order.
 * After an error fn may have run on some reactors; it is running on none.
 */
int weft_call_on_all(int (*fn)(void *), void *arg, int *result, weft_time deadline);

/* The same on the `count` reactors that are listed, with the first result in the list's order. */
int weft_call_on_each(const unsigned *reactors, size_t count, int (*fn)(void *), void *arg,
                      int *result, weft_time deadline);

/* State of which each reactor has its own copy. */
typedef struct weft_local weft_local;

/*
 * Gives every reactor `size` zeroed bytes and waits while setup(state, arg) runs there. If one
 * fails, those that succeeded are torn down and its error is returned. Otherwise teardown(state,
 * arg) runs on each reactor at shutdown, after its last handler and fiber, newest state first. Both
 * run as fibers, and either may be NULL. The runtime frees *out. Returns -ENOSPC past 64 states.
 */
int weft_local_new(weft_local **out, size_t size, int (*setup)(void *state, void *arg),
                   void (*teardown)(void *state, void *arg), void *arg);

/* This reactor's copy. */
void *weft_local_get(const weft_local *local);

/* This reactor's value of a counter named in docs/reference/limits.md, or -ENOENT. */
int64_t weft_counter(const char *name);

WEFT_END_API
