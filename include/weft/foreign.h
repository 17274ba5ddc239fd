/*
 * Calling into a reactor from a pool's task, or from a thread that Weft did not make. These calls
 * are safe at any time: they return -ESHUTDOWN before the runtime starts, late in its shutdown and
 * afterwards. In a simulation weft_post returns -ENOTSUP.
 */
#pragma once

#include <weft/continuation.h>

WEFT_BEGIN_API

/*
 * As weft_call_on, for a thread that is not a reactor. Blocks the thread while fn(arg) runs as a
 * fiber on `reactor`, and stores what fn returned in *result (which may be NULL). The deadline
 * withdraws fn only before it starts. Returns 0 if fn ran, or -ETIMEDOUT, -ESHUTDOWN, -EINVAL,
 * -ENOBUFS, -ENOMEM, or -EAGAIN at --max-fibers.
 */
int weft_call_in(unsigned reactor, int (*fn)(void *), void *arg, int *result, weft_time deadline);

/*
 * Continues `then` with 0 on a reactor, and does not wait. One thread's posts run in order. Returns
 * 0. On failure it discards `then`, and returns -ESHUTDOWN, -EINVAL, -ENOBUFS if 65,536
 * continuations are pending on the reactor, or -ENOMEM.
 */
int weft_post(unsigned reactor, weft_continuation then);

WEFT_END_API
