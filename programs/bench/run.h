/* A run of a mode that has `prepare` and `drive` steps. Reactor 0 leads it. */
#pragma once

#include "report.h"

/* run.c */

/*
 * Applies the load once, on shards that may have been used before, and leaves in *sum what followed
 * the warm-up. Returns 0 or a negative errno.
 */
int run_once(const struct load *load, struct shard *shards, struct tally *sum);

/* Logs why `sum` and `error` hold no result. Returns the exit status. */
int run_explain(const struct load *load, const struct tally *sum, int error);

/* One run and its report. Returns the exit status. */
int run_and_report(const struct load *load, struct shard *shards);

/* search.c */

/* The trials of --latency-under, and the report of the best. Returns the exit status. */
int search_and_report(struct load *load, struct shard *shards);
