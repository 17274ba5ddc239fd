/*
 * A program's own metrics, for /metrics. Each reactor writes its own share of a metric, with no
 * lock, and a reader adds the shares up. Other threads may make these calls too, and have one share
 * between them. None of the calls waits.
 */
#pragma once

#include <weft/api.h>

WEFT_BEGIN_API

/* One time series. It belongs to the process, and is never freed. */
typedef struct weft_metric weft_metric;

typedef enum weft_metric_kind { WEFT_COUNTER, WEFT_GAUGE, WEFT_HISTOGRAM } weft_metric_kind;

/* weft_metric_new copies the config and everything that it points to. */
typedef struct weft_metric_config {
    weft_metric_kind kind;
    /* Follows Prometheus's rules: a counter's name ends in _total, and no other name does. */
    const char *name;
    const char *help;
    /* Up to 16 labels, as alternating names and values, and then NULL. Default: none. */
    const char *const *labels;
    /* The upper bounds of a histogram's buckets, in rising order. Default: 100 µs to 10 s. */
    const double *bounds;
    size_t bound_count; /* up to 64 */
} weft_metric_config;

/*
 * Makes one series, or finds the one that has this name and these labels. It takes a lock, so keep
 * the handle. It works before weft_run too. Returns 0, -EINVAL (and logs why), -ENOSPC past 4,096
 * series, or -ENOMEM.
 */
WEFT_INLINE int weft_metric_new(weft_metric **out, const weft_metric_config *config);

/*
 * Adds `amount` to a counter or a gauge. NaN is ignored, and so is a negative amount for a counter.
 */
void weft_metric_add(weft_metric *metric, double amount);

/* Sets the caller's share of a gauge. */
void weft_metric_set(weft_metric *gauge, double value);

/* Counts `value` in a histogram. NaN is ignored. */
void weft_metric_observe(weft_metric *histogram, double value);

/* The sum of all shares. For a histogram, how many values it has counted. */
double weft_metric_read(const weft_metric *metric);

/* On a reactor: counts requests of a protocol other than HTTP, so that `weft top` shows them. */
void weft_count_requests(uint64_t count);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_metric_new_sized(weft_metric **out, const weft_metric_config *config, size_t config_size);

WEFT_INLINE int weft_metric_new(weft_metric **out, const weft_metric_config *config)
{
    return weft_metric_new_sized(out, config, sizeof *config);
}

WEFT_END_API
