/* A run of weft-bench: what was asked for, and what each reactor measured. */
#pragma once

#include <weft/weft.h>

#include "histogram.h"

/* Read-only once the run has begun. */
struct load {
    char address[128];
    char host[128];
    const char *path;
    uint64_t connections;
    uint64_t pipeline;
    uint64_t body_size;
    weft_time duration;
    weft_time timeout;
    bool close;
    bool json;
    const char *expected_body; /* NULL for any */

    char *requests; /* `pipeline` copies, one after another */
    size_t requests_size;
};

enum failure {
    FAILED_CONNECT,
    FAILED_TRANSFER,
    FAILED_TIMEOUT,
    FAILED_STATUS,
    FAILED_REPLY,
    FAILURE_KINDS
};

/* Each reactor has its own. */
struct tally {
    uint64_t replies;
    uint64_t bytes;
    uint64_t failures[FAILURE_KINDS];
    char first_failure[160];
    weft_time elapsed;
    struct histogram latency;
};

/* Counts a failure, and keeps the first one's description. Returns -1. */
int tally_fail(struct tally *tally, enum failure kind, const char *description);

/* report.c */

void tally_merge(struct tally *sum, const struct tally *part);
void report_print(const struct load *load, const struct tally *tally);

/* http_load.c */

/* For the URL, into a struct load. */
weft_option_parser http_parse_url;

/* Builds load->requests, which the caller frees. Returns 0 or -ENOMEM. */
int http_prepare(struct load *load);

/* Drives `connections` from this reactor for the load's duration. */
int http_drive(const struct load *load, uint64_t connections, struct tally *tally);
