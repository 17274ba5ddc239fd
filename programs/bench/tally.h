/* What one reactor has measured, or the sum of several. Zeroed memory is empty. */
#pragma once

#include "histogram.h"

enum failure {
    FAILED_CONNECT,
    FAILED_TRANSFER,
    FAILED_TIMEOUT,
    FAILED_STATUS,
    FAILED_REPLY,
    FAILED_LOST,
    FAILURE_KINDS
};

enum { MODE_COUNTS = 16 };

struct progress {
    uint64_t replies;    /* that passed every check */
    uint64_t bytes;      /* received */
    uint64_t handshakes; /* of TLS. These two are only kept up to date in `in_time` */
    uint64_t resumptions;
};

struct tally {
    struct progress so_far;
    uint64_t counts[MODE_COUNTS]; /* the mode gives them their meaning */
    uint64_t failures[FAILURE_KINDS];

    /* The rate is of these. Replies that come later count only in latency. */
    struct progress in_time;
    weft_time elapsed;
    double busy; /* the share of turns that had input; in a sum, the busiest reactor's */

    /* Under --rate, in batches of --pipeline requests. */
    uint64_t batches_due;
    uint64_t batches_begun;
    uint64_t batches_queued;    /* late, because no connection was free */
    uint64_t batches_overslept; /* late, though one was */

    char first_failure[256];
    struct histogram latency;
};

/* Counts a failure, and keeps the first one's description. Returns -1. */
int tally_fail(struct tally *tally, enum failure kind, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

uint64_t tally_errors(const struct tally *tally);
void tally_merge(struct tally *sum, const struct tally *part);

/* Takes away an earlier state of the same tally. */
void tally_subtract(struct tally *tally, const struct tally *earlier);
