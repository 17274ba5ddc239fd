/* The source of time. A reactor is given one, so that a test or a simulation can supply its own. */
#pragma once

#include <time.h>
#include <weft/time.h>

struct clock {
    weft_time (*read)(const struct clock *clock);
};

extern const struct clock monotonic_clock;

weft_time clock_read(clockid_t id);

static inline weft_time time_add(weft_time time, weft_time duration)
{
    weft_time sum;

    return __builtin_add_overflow(time, duration, &sum) ? WEFT_FOREVER : sum;
}

static inline double time_to_seconds(weft_time time)
{
    return (double)time / WEFT_SECOND;
}

static inline struct timespec time_to_timespec(weft_time time)
{
    return (struct timespec){.tv_sec = time / WEFT_SECOND, .tv_nsec = time % WEFT_SECOND};
}

static inline weft_time time_from_timespec(struct timespec time)
{
    return time.tv_sec * WEFT_SECOND + time.tv_nsec;
}
