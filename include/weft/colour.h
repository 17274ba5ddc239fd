/*
 * Colours: work of one colour runs one piece at a time, even while that piece waits, and in the
 * order that it arrives, which is each reactor's order of sending. A colour is any number. It
 * always runs on the same reactor, so data that only one colour touches needs no lock. Colours
 * spread over the reactors.
 */
#pragma once

#include <weft/continuation.h>

WEFT_BEGIN_API

/*
 * weft_call_on, on the colour's reactor and in its turn. Returns -EDEADLK to work of that colour. A
 * cancelled fiber's call is withdrawn: see weft_shielded.
 */
int weft_colour_call(uint64_t colour, int (*fn)(void *), void *arg, int *result,
                     weft_time deadline);

/*
 * The same with no wait. `then` is continued on this reactor, with what fn returned, or with why fn
 * was not run: -ETIMEDOUT if its turn came after the deadline, -ENOMEM, or at once with -EAGAIN if
 * this reactor has 65,536 calls unanswered.
 */
void weft_colour_start(uint64_t colour, int (*fn)(void *), void *arg, weft_time deadline,
                       weft_continuation then);

unsigned weft_colour_reactor(uint64_t colour);

WEFT_END_API
