/*
 * Scopes: sets of fibers that all end before their parent goes on, so that they can safely use data
 * on its stack.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/* A scope stays on its reactor, and is valid until weft_scope_run returns. */
typedef struct weft_scope weft_scope;

/*
 * Runs body(scope, arg) as a fiber, and waits until it and every fiber spawned in the scope have
 * returned. The first fiber to return a negative errno cancels the rest, and that errno is the
 * result. Reaching the deadline, or a cancel of the caller, also cancels them all, with the result
 * -ETIMEDOUT or -ECANCELED. Otherwise the result is 0.
 */
int weft_scope_run(int (*body)(weft_scope *scope, void *arg), void *arg, weft_time deadline);

/*
 * Spawns fn(arg) as a fiber that the scope owns. Returns as weft_spawn does. In a scope that is
 * being cancelled, the fiber starts cancelled.
 */
int weft_scope_spawn(weft_scope *scope, int (*fn)(void *), void *arg);

/*
 * Cancels all the scope's fibers without making the scope fail, as when one of them has found the
 * answer.
 */
void weft_scope_cancel(weft_scope *scope);

WEFT_END_API
