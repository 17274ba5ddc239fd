/*
 * Colours serialise work. A colour is any number. Calls of one colour run one at a time, even while
 * the running call waits, and in order of arrival, which keeps the order in which each reactor sent
 * them. A colour always runs on the same reactor, so data that only one colour touches needs no
 * lock. Different colours are spread over the reactors.
 */
#pragma once

#include <weft/continuation.h>

WEFT_BEGIN_API

/*
 * As weft_call_on, but runs fn(arg) on the colour's reactor, after the colour's earlier calls.
 * Returns -EDEADLK if the caller is itself running under that colour. A cancelled fiber's call is
 * withdrawn: see weft_shielded.
 */
int weft_colour_call(uint64_t colour, int (*fn)(void *), void *arg, int *result,
                     weft_time deadline);

/*
 * As weft_colour_call, but does not wait. `then` is continued on this reactor with what fn
 * returned, or with the reason that fn did not run: -ETIMEDOUT if it could not start by the
 * deadline, -ENOMEM, or at once -EAGAIN if this reactor has 65,536 calls outstanding.
 */
void weft_colour_start(uint64_t colour, int (*fn)(void *), void *arg, weft_time deadline,
                       weft_continuation then);

/* Returns the id of the reactor on which the colour runs. */
unsigned weft_colour_reactor(uint64_t colour);

WEFT_END_API
