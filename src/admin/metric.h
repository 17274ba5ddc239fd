/* A program's series: metric_new.c makes them, and metric.c keeps their values. */
#pragma once

#include <stdatomic.h>
#include <weft/metrics.h>

enum { MAX_SERIES = 4096, MAX_BOUNDS = 64, MAX_CELLS = MAX_SERIES * (MAX_BOUNDS + 2) };

/* Read-only once it is in the list, but for the links. */
struct weft_metric {
    weft_metric_kind kind;
    /* Its place in each share. A histogram has its sum there, and then its buckets. */
    uint32_t cell;
    _Atomic(weft_metric *) next;
    weft_metric *eldest;   /* the first of its name */
    weft_metric *youngest; /* in that one: the last */
    char *name;
    char *help;
    char *labels; /* as they are written */
    size_t bound_count;
    double bounds[];
};

/* It only grows, so a reader takes no lock. Those of one name are together. */
extern _Atomic(weft_metric *) all_metrics;
