/* Counting failures, and adding tallies up. */
#include "tally.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

int tally_fail(struct tally *tally, enum failure kind, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!tally->first_failure[0])
        vsnprintf(tally->first_failure, sizeof tally->first_failure, format, arguments);
    va_end(arguments);
    tally->failures[kind]++;
    return -1;
}

uint64_t tally_errors(const struct tally *tally)
{
    uint64_t errors = 0;

    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        errors += tally->failures[kind];
    return errors;
}

static void add_progress(struct progress *sum, struct progress part)
{
    sum->replies += part.replies;
    sum->bytes += part.bytes;
    sum->handshakes += part.handshakes;
    sum->resumptions += part.resumptions;
}

void tally_merge(struct tally *sum, const struct tally *part)
{
    add_progress(&sum->so_far, part->so_far);
    add_progress(&sum->in_time, part->in_time);
    for (unsigned i = 0; i < MODE_COUNTS; i++)
        sum->counts[i] += part->counts[i];
    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        sum->failures[kind] += part->failures[kind];
    sum->elapsed = MAX(sum->elapsed, part->elapsed);
    sum->busy = MAX(sum->busy, part->busy);
    sum->batches_due += part->batches_due;
    sum->batches_begun += part->batches_begun;
    sum->batches_queued += part->batches_queued;
    sum->batches_overslept += part->batches_overslept;
    if (!sum->first_failure[0])
        memcpy(sum->first_failure, part->first_failure, sizeof sum->first_failure);
    histogram_merge(&sum->latency, &part->latency);
}

static void subtract_progress(struct progress *progress, struct progress earlier)
{
    progress->replies -= earlier.replies;
    progress->bytes -= earlier.bytes;
    progress->handshakes -= earlier.handshakes;
    progress->resumptions -= earlier.resumptions;
}

void tally_subtract(struct tally *tally, const struct tally *earlier)
{
    subtract_progress(&tally->so_far, earlier->so_far);
    subtract_progress(&tally->in_time, earlier->in_time);
    for (unsigned i = 0; i < MODE_COUNTS; i++)
        tally->counts[i] -= earlier->counts[i];
    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        tally->failures[kind] -= earlier->failures[kind];
    tally->elapsed -= earlier->elapsed;
    /* Batches begin in the order that they are due, whether early or late. */
    tally->batches_begun -= MIN(earlier->batches_due, tally->batches_begun);
    tally->batches_due -= earlier->batches_due;
    tally->batches_queued -= earlier->batches_queued;
    tally->batches_overslept -= earlier->batches_overslept;
    histogram_subtract(&tally->latency, &earlier->latency);
}
