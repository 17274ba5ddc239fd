/* What was reported, kept for the page of --report. Only reactor 0 touches it. */
#pragma once

#include "report.h"
#include "timeline.h"

enum { MAX_FIGURES = 2048 };

struct figure {
    const char *table; /* its key, or NULL for a figure that stands alone */
    unsigned row;
    char key[32];
    char label[40]; /* empty for one that is only in JSON */
    double value;
    int decimals;
};

extern struct result {
    bool generator_limited;
    char first_failure[256];
    struct histogram latency;
    struct timeline timeline;
    unsigned figure_count;
    struct figure figures[MAX_FIGURES]; /* in the order of the report */
} result;

/* Copies the cell. `table` must last. */
void result_add(const char *table, unsigned row, const struct report_cell *cell);

/* Returns NULL if there is none. */
const struct figure *result_find(const char *table, unsigned row, const char *key);

/* Returns 0 if there is none. */
double result_value(const char *table, unsigned row, const char *key);
