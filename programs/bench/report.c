/* The summary, as a table or as one JSON object, and the warnings that go with it. */
#include "report.h"

#include <stdio.h>
#include <sys/param.h>

#include "result.h"

#define SATURATED 0.9 /* of turns that had input */
#define TOO_LATE 0.01 /* of sends: enough to move p99 */

static const char *const failure_names[FAILURE_KINDS] = {
    [FAILED_CONNECT] = "connect", [FAILED_TRANSFER] = "transfer", [FAILED_TIMEOUT] = "timeout",
    [FAILED_STATUS] = "status",   [FAILED_REPLY] = "reply",       [FAILED_LOST] = "lost",
};

static const struct percentile {
    const char *label;
    const char *key;
    double fraction;
} percentiles[] = {
    {"Latency p50, us", "p50_us", 0.5},
    {"  p90", "p90_us", 0.9},
    {"  p99", "p99_us", 0.99},
    {"  p99.9", "p999_us", 0.999},
    {"  p99.99", "p9999_us", 0.9999},
    {"  max", "max_us", 1},
    {NULL},
};

void report_figure(struct report *report, const char *key, const char *label, double value,
                   int decimals)
{
    result_add(NULL, 0, &(struct report_cell){key, label, value, decimals});
    if (report->json)
        printf(", \"%s\": %.*f", key, decimals, value);
    else if (label)
        printf("%-24s%14.*f\n", label, decimals, value);
}

static uint64_t batches_unsent(const struct tally *sum)
{
    return sum->batches_due - MIN(sum->batches_begun, sum->batches_due);
}

static uint64_t batches_late(const struct tally *sum)
{
    return sum->batches_queued + sum->batches_overslept;
}

static bool are_many(const struct tally *sum, uint64_t batches)
{
    return (double)batches > TOO_LATE * (double)sum->batches_due;
}

static bool fell_behind(const struct tally *sum)
{
    return are_many(sum, sum->batches_queued + batches_unsent(sum));
}

bool report_many_were_unsent(const struct tally *sum)
{
    return are_many(sum, batches_unsent(sum));
}

bool report_generator_was_limit(const struct load *load, const struct tally *sum)
{
    if (!load->rate)
        return sum->busy >= SATURATED;
    if (load->mode->sends_regardless)
        return are_many(sum, batches_late(sum) + batches_unsent(sum));
    return are_many(sum, sum->batches_overslept) || (sum->busy >= SATURATED && fell_behind(sum));
}

static void print_rates(struct report *report, const struct load *load, const struct tally *sum)
{
    const double seconds = (double)sum->elapsed / WEFT_SECOND;
    const uint64_t late = batches_late(sum);

    report_figure(report, "rate", "Requests a second", (double)sum->in_time.replies / seconds, 1);
    report_figure(report, "requests", "Requests", (double)sum->in_time.replies, 0);
    report_figure(report, "seconds", "Seconds", seconds, 3);
    report_figure(report, "bytes_per_second", "Bytes received a second",
                  (double)sum->in_time.bytes / seconds, 0);
    if (!load->rate)
        return;
    report_figure(report, "offered_rate", "Offered a second", (double)load->rate, 0);
    report_figure(report, "late", "Sent over 1 ms late", (double)(late * load->pipeline), 0);
    report_figure(report, "unsent", "Never sent", (double)(batches_unsent(sum) * load->pipeline),
                  0);
}

static void print_errors(struct report *report, const struct tally *sum)
{
    report_figure(report, "errors", "Errors", (double)tally_errors(sum), 0);
    for (unsigned kind = 0; kind < FAILURE_KINDS; kind++)
        report_figure(report, WEFT_TEXT("%s_errors", failure_names[kind]),
                      sum->failures[kind] ? WEFT_TEXT("  %s", failure_names[kind]) : NULL,
                      (double)sum->failures[kind], 0);
}

void report_warn_of_generator(void)
{
    weft_log(WEFT_WARNING, "the generator was the limit, so the server may be faster than this",
             "fix", "give weft-bench more --cpus, which nothing else uses");
}

void report_warn(const struct load *load, const struct tally *sum)
{
    if (report_generator_was_limit(load, sum))
        report_warn_of_generator();
    else if (load->rate && fell_behind(sum))
        weft_log(WEFT_WARNING, "requests fell behind --rate, and their latency includes the wait",
                 "fix", "unless the server is at its limit, raise --connections");
}

struct report report_begin(const struct load *load, bool generator_limited)
{
    result.generator_limited = generator_limited;
    if (load->json)
        printf("{\"mode\": \"%s\", \"generator_limited\": %s", load->mode->name,
               generator_limited ? "true" : "false");
    return (struct report){load->json};
}

void report_latency(struct report *report, const struct histogram *latency)
{
    result.latency = *latency;
    for (const struct percentile *row = percentiles; row->key; row++)
        report_figure(report, row->key, row->label,
                      (double)histogram_percentile(latency, row->fraction) / WEFT_MICROSECOND, 2);
}

void report_end(const struct report *report)
{
    if (report->json)
        puts("}");
    fflush(stdout);
}

void report_run(struct report *report, const struct load *load, const struct tally *sum)
{
    report_figure(report, "connections", NULL, (double)load->connections, 0);
    report_figure(report, "generator_busy", NULL, sum->busy, 3);
    print_rates(report, load, sum);
    report_latency(report, &sum->latency);
    if (load->mode->report)
        load->mode->report(report, sum);
    print_errors(report, sum);
    weft_format(result.first_failure, sizeof result.first_failure, "%s", sum->first_failure);
}
