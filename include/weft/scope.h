/* Scopes: fibers that end together, so that they can use their parent's stack. */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/* It stays on its reactor, and is valid until weft_scope_run returns. */
typedef struct weft_scope weft_scope;

/*
 * Runs body(scope, arg) as a fiber, and returns when it and all that were spawned in the scope
 * have. The first to return a negative errno cancels the rest, and that is the result. The deadline
 * and a cancel do the same, with -ETIMEDOUT and -ECANCELED. Otherwise the result is 0.
 */
int weft_scope_run(int (*body)(weft_scope *scope, void *arg), void *arg, weft_time deadline);

/* Returns as weft_spawn does. In a scope that is being cancelled, the fiber starts cancelled. */
int weft_scope_spawn(weft_scope *scope, int (*fn)(void *), void *arg);

/* Cancels all of its fibers with no error, as when one has found the answer. */
void weft_scope_cancel(weft_scope *scope);

WEFT_END_API
