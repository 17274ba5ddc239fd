/*
 * Time. Every call that can wait takes an absolute deadline on this monotonic clock, so five
 * seconds from now is `weft_after(5 * WEFT_SECOND)`.
 */
#pragma once

#include <weft/api.h>

WEFT_BEGIN_API

typedef int64_t weft_time; /* nanoseconds */

#define WEFT_MICROSECOND INT64_C(1000)
#define WEFT_MILLISECOND INT64_C(1000000)
#define WEFT_SECOND INT64_C(1000000000)
#define WEFT_FOREVER INT64_MAX

/* Reads the monotonic clock. Any thread may call it. */
weft_time weft_now(void);

/* The clock as this reactor last read it, which it does once a turn. Costs one load. */
weft_time weft_now_coarse(void);

/* The deadline that lies `duration` ahead. WEFT_FOREVER stays WEFT_FOREVER. */
weft_time weft_after(weft_time duration);

/* Waits for at least `duration`. Returns 0 or -ECANCELED. */
int weft_sleep(weft_time duration);

WEFT_END_API
