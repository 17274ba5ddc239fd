/* What weft-bench prints. */
#pragma once

#include "shard.h"

/* report.c */

struct report {
    bool json;
};

/* Prints the figures on standard output, and logs what limits their worth. */
void report_print(const struct load *load, const struct tally *sum);

/* For a mode that makes its own report: figures go between these two. */
struct report report_begin(const struct load *load, bool generator_limited);
void report_end(const struct report *report);

void report_latency(struct report *report, const struct histogram *latency);

/* Prints one figure: under `key` in JSON, and under `label` in the table unless that is NULL. */
void report_figure(struct report *report, const char *key, const char *label, double value,
                   int decimals);

/* report_table.c */

/* A figure in a row. One with no label is only in JSON, and one with no key ends the row. */
struct report_cell {
    const char *key;
    const char *label;
    double value;
    int decimals;
};

/* Prints a row of the table that JSON has under `key`. Row 0 begins the table. */
void report_row(struct report *report, const char *key, unsigned row,
                const struct report_cell *cells);

/* Precondition: the table has a row. */
void report_end_rows(struct report *report);

/* live.c */

/* On a terminal, starts a fiber that prints a line each second. Otherwise returns NULL. */
weft_fiber *live_start(struct shard *shards);
void live_stop(weft_fiber *live);
