/* A histogram of times, by powers of two, that is cheap enough for the loop. One thread adds. */
#pragma once

#include <stdint.h>
#include <weft/time.h>

struct durations {
    uint64_t total_ns;
    uint64_t counts[64]; /* by the highest bit of the nanoseconds */
};

static inline void durations_add_many(struct durations *durations, weft_time duration,
                                      uint64_t count)
{
    durations->total_ns += (uint64_t)duration * count;
    durations->counts[63 ^ __builtin_clzll((uint64_t)duration | 1)] += count;
}

static inline void durations_add(struct durations *durations, weft_time duration)
{
    durations_add_many(durations, duration, 1);
}
