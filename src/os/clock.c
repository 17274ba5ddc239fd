/* The kernel's clocks. */
#include "os/clock.h"

weft_time clock_read(clockid_t id)
{
    struct timespec time;

    clock_gettime(id, &time);
    return time_from_timespec(time);
}

static weft_time read_monotonic(const struct clock *clock)
{
    return clock_read(CLOCK_MONOTONIC);
}

const struct clock monotonic_clock = {.read = read_monotonic};
