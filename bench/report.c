/* Adding up what the reactors measured, and printing it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "load.h"

static const char *const failure_names[FAILURE_KINDS] = {"connect", "transfer", "timeout", "status",
                                                         "reply"};

static const struct {
    const char *name;
    const char *key;
    double fraction;
} percentiles[] = {
    {"p50", "p50_us", 0.5},      {"p90", "p90_us", 0.9}, {"p99", "p99_us", 0.99},
    {"p99.9", "p999_us", 0.999}, {"max", "max_us", 1},   {NULL},
};

int tally_fail(struct tally *tally, enum failure kind, const char *description)
{
    if (!tally->first_failure[0])
        weft_format(tally->first_failure, sizeof tally->first_failure, "%s", description);
    tally->failures[kind]++;
    return -1;
}

void tally_merge(struct tally *sum, const struct tally *part)
{
    sum->replies += part->replies;
    sum->bytes += part->bytes;
    sum->elapsed = MAX(sum->elapsed, part->elapsed);
    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        sum->failures[kind] += part->failures[kind];
    if (!sum->first_failure[0])
        memcpy(sum->first_failure, part->first_failure, sizeof sum->first_failure);
    histogram_merge(&sum->latency, &part->latency);
}

static double microseconds(const struct tally *tally, size_t row)
{
    return (double)histogram_percentile(&tally->latency, percentiles[row].fraction) /
           WEFT_MICROSECOND;
}

static void print_json(const struct tally *tally, double seconds, uint64_t errors)
{
    printf("{\"rate\": %.1f, \"requests\": %" PRIu64
           ", \"seconds\": %.3f, \"bytes_per_second\": %.0f, \"errors\": %" PRIu64,
           (double)tally->replies / seconds, tally->replies, seconds,
           (double)tally->bytes / seconds, errors);
    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        printf(", \"%s_errors\": %" PRIu64, failure_names[kind], tally->failures[kind]);
    for (size_t row = 0; percentiles[row].name; row++)
        printf(", \"%s\": %.2f", percentiles[row].key, microseconds(tally, row));
    puts("}");
}

static void print_table(const struct tally *tally, double seconds, uint64_t errors)
{
    printf("Requests  %" PRIu64 " in %.2f s\n", tally->replies, seconds);
    printf("Rate      %.0f a second, %.1f MB a second received\n", (double)tally->replies / seconds,
           (double)tally->bytes / seconds / 1e6);
    printf("Latency ");
    for (size_t row = 0; percentiles[row].name; row++)
        printf("  %s %.1f us", percentiles[row].name, microseconds(tally, row));
    printf("\nErrors    %" PRIu64, errors);
    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        if (tally->failures[kind] > 0)
            printf("  %s %" PRIu64, failure_names[kind], tally->failures[kind]);
    putchar('\n');
}

void report_print(const struct load *load, const struct tally *tally)
{
    uint64_t errors = 0;

    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        errors += tally->failures[kind];
    (load->json ? print_json : print_table)(tally, (double)tally->elapsed / WEFT_SECOND, errors);
}
