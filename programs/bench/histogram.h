/* A log-linear histogram of nanoseconds, each kept to within 1%. Zeroed memory is empty. */
#pragma once

#include <weft/time.h>

enum { HISTOGRAM_STEP_BITS = 7, HISTOGRAM_STEPS = 1 << HISTOGRAM_STEP_BITS };

struct histogram {
    uint64_t counts[(64 - HISTOGRAM_STEP_BITS) * HISTOGRAM_STEPS];
};

static inline void histogram_add(struct histogram *histogram, weft_time value)
{
    const uint64_t bits = (uint64_t)value;
    const unsigned shift =
        63U - (unsigned)__builtin_clzll(bits | HISTOGRAM_STEPS) - HISTOGRAM_STEP_BITS;

    histogram->counts[(size_t)shift * HISTOGRAM_STEPS + (bits >> shift)]++;
}

void histogram_merge(struct histogram *sum, const struct histogram *part);

/* Takes away an earlier state of the same histogram. */
void histogram_subtract(struct histogram *histogram, const struct histogram *earlier);

uint64_t histogram_count(const struct histogram *histogram);

/* The value that `fraction` of all are at or under; 0 if there are none. */
weft_time histogram_percentile(const struct histogram *histogram, double fraction);
