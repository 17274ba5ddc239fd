/*
 * The way into a reactor from a task, or from a thread that Weft did not make. These are safe at
 * any time: before the runtime starts, late in its shutdown and after it, they give -ESHUTDOWN. In
 * a simulation weft_post gives -ENOTSUP.
 */
#pragma once

#include <weft/continuation.h>

WEFT_BEGIN_API

/*
 * weft_call_on for a thread that is not a reactor, which it blocks: runs fn(arg) as a fiber there,
 * and stores what it returned in *result (which may be NULL). The deadline withdraws fn only before
 * it starts. Returns 0 if fn ran, or -ETIMEDOUT, -ESHUTDOWN, -EINVAL, -ENOBUFS, -ENOMEM, or
 * -EAGAIN at --max-fibers.
 */
int weft_call_in(unsigned reactor, int (*fn)(void *), void *arg, int *result, weft_time deadline);

/*
 * Continues `then` with 0 on a reactor, and does not wait. One thread's posts run in order. Returns
 * 0, or discards it and returns -ESHUTDOWN, -EINVAL, -ENOBUFS past 65,536 for the reactor, or
 * -ENOMEM.
 */
int weft_post(unsigned reactor, weft_continuation then);

WEFT_END_API
