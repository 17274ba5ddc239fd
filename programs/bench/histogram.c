/* Reading a histogram. */
#include "histogram.h"

#define BUCKETS (sizeof(struct histogram) / sizeof(uint64_t))

void histogram_merge(struct histogram *sum, const struct histogram *part)
{
    for (size_t i = 0; i < BUCKETS; i++)
        sum->counts[i] += part->counts[i];
}

void histogram_subtract(struct histogram *histogram, const struct histogram *earlier)
{
    for (size_t i = 0; i < BUCKETS; i++)
        histogram->counts[i] -= earlier->counts[i];
}

static weft_time middle_of(size_t bucket)
{
    const size_t shift = bucket < HISTOGRAM_STEPS ? 0 : bucket / HISTOGRAM_STEPS - 1;

    return (weft_time)(((bucket - shift * HISTOGRAM_STEPS) << shift) + ((size_t)1 << shift) / 2);
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t total = 0;

    for (size_t i = 0; i < BUCKETS; i++)
        total += histogram->counts[i];
    return total;
}

weft_time histogram_percentile(const struct histogram *histogram, double fraction)
{
    const uint64_t total = histogram_count(histogram);
    uint64_t seen = 0;

    for (size_t i = 0; i < BUCKETS; i++) {
        seen += histogram->counts[i];
        if (seen > 0 && (double)seen >= fraction * (double)total)
            return middle_of(i);
    }
    return 0;
}
