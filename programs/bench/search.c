/*
 * --latency-under: a binary search for the highest rate that keeps a percentile under a latency. A
 * closed loop gives only the upper bound, since its latency hides the server's stalls.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "result.h"
#include "run.h"

enum { MAX_TRIALS = 16, DEFAULT_PERCENTILE = 99, LEAST_REQUESTS = 10 };

#define RESOLUTION 0.02 /* of the rate */

struct trial {
    uint64_t offered;
    double rate;
    weft_time latency;
    uint64_t errors;
    bool passed;
};

struct search {
    struct load *load;
    uint64_t passes;        /* the highest rate that did, or 0 */
    uint64_t fails;         /* the lowest rate that did, or 0 */
    bool generator_limited; /* in what sets the upper bound */
    struct trial trials[MAX_TRIALS];
    unsigned count;
    struct tally last;
    struct tally best;
    struct timeline best_timeline;
};

static double rate_of(const struct tally *sum)
{
    return (double)sum->in_time.replies * WEFT_SECOND / (double)MAX(sum->elapsed, 1);
}

static double in_microseconds(weft_time time)
{
    return (double)time / WEFT_MICROSECOND;
}

static int run_at(struct search *search, struct shard *shards, uint64_t rate)
{
    search->load->rate = rate;

    const int error = run_once(search->load, shards, &search->last);

    return error ? error : weft_stopping() ? -ECANCELED : 0;
}

static void judge(struct search *search)
{
    const struct load *load = search->load;
    const struct tally *sum = &search->last;
    struct trial *trial = &search->trials[search->count++];

    *trial = (struct trial){load->rate, rate_of(sum),
                            histogram_percentile(&sum->latency, load->percentile / 100),
                            tally_errors(sum)};
    trial->passed = sum->in_time.replies > 0 && trial->errors == 0 &&
                    trial->latency < load->latency_limit && !report_many_were_unsent(sum);
    weft_log(WEFT_INFO, "trial", "offered", WEFT_TEXT("%" PRIu64, trial->offered), "rate",
             WEFT_TEXT("%.0f", trial->rate), "latency_us",
             WEFT_TEXT("%.1f", in_microseconds(trial->latency)), "passed",
             trial->passed ? "yes" : "no", "first_error",
             trial->errors ? sum->first_failure : NULL);
    if (trial->passed) {
        search->passes = trial->offered;
        search->best = *sum;
        search->best_timeline = result.timeline;
    } else {
        search->fails = trial->offered;
        search->generator_limited = report_generator_was_limit(load, sum);
    }
}

/* Returns 0 when the search is over. */
static uint64_t next_rate(const struct search *search)
{
    const uint64_t middle = (search->passes + search->fails) / 2;
    const double requests = (double)middle * (double)search->load->duration / WEFT_SECOND;

    if (search->count == MAX_TRIALS || middle <= search->passes ||
        (double)search->passes >= (1 - RESOLUTION) * (double)search->fails)
        return 0;
    return search->passes || requests >= LEAST_REQUESTS ? middle : 0;
}

static int run_trials(struct search *search, struct shard *shards)
{
    uint64_t rate = search->load->rate;
    int error = rate ? 0 : run_at(search, shards, 0);

    if (!rate && !error && search->last.in_time.replies > 0) {
        rate = (uint64_t)MAX(rate_of(&search->last), 1);
        search->generator_limited = report_generator_was_limit(search->load, &search->last);
    }
    for (; rate && !(error = run_at(search, shards, rate)); rate = next_rate(search))
        judge(search);
    return error;
}

static void report_search(const struct search *search)
{
    const struct load *load = search->load;
    struct report report = report_begin(load, search->generator_limited);

    for (const struct trial *trial = search->trials; trial < search->trials + search->count;
         trial++)
        report_row(
            &report, "search", (unsigned)(trial - search->trials),
            (const struct report_cell[]){{"offered_rate", "Offered/s", (double)trial->offered},
                                         {"rate", "Requests/s", trial->rate, 1},
                                         {"latency_us", WEFT_TEXT("p%g, us", load->percentile),
                                          in_microseconds(trial->latency), 2},
                                         {"errors", "Errors", (double)trial->errors},
                                         {"passed", "Passed", trial->passed},
                                         {NULL}});
    report_end_rows(&report);
    report_figure(&report, "trials", "Trials", search->count, 0);
    report_figure(&report, "percentile", NULL, load->percentile, 4);
    report_figure(&report, "latency_limit_us", WEFT_TEXT("Limit on p%g, us", load->percentile),
                  in_microseconds(load->latency_limit), 2);
    report_run(&report, load, &search->best);
    report_end(&report);
}

static void warn(const struct search *search, bool had_rate)
{
    if (search->generator_limited)
        report_warn_of_generator();
    else if (!search->fails)
        weft_log(WEFT_WARNING, "the highest rate tried kept the latency, so a higher one may too",
                 "fix", had_rate ? "raise --rate, or leave it out" : "raise --connections");
}

static int explain_no_rate(const struct search *search)
{
    const struct trial *last = &search->trials[search->count - 1];

    weft_log(WEFT_ERROR,
             WEFT_TEXT("no rate kept p%g under --latency-under, down to %" PRIu64 " a second",
                       search->load->percentile, last->offered),
             "latency_us", WEFT_TEXT("%.1f", in_microseconds(last->latency)), "fix",
             "raise the limit. If it is under a millisecond, try --spin forever");
    return EXIT_FAILURE;
}

int search_and_report(struct load *load, struct shard *shards)
{
    static struct search search;
    const bool had_rate = load->rate > 0;

    search.load = load;
    if (load->percentile == 0)
        load->percentile = DEFAULT_PERCENTILE;

    const int error = run_trials(&search, shards);

    if (!search.passes && (error || search.count == 0 || tally_errors(&search.last) > 0))
        return run_explain(load, &search.last, error);
    if (!search.passes)
        return explain_no_rate(&search);
    load->rate = search.passes;
    result.timeline = search.best_timeline;
    report_search(&search);
    warn(&search, had_rate);
    if (error)
        weft_log(WEFT_WARNING, "the search ended early, so a higher rate may pass", "cause",
                 error == -ECANCELED            ? "interrupted"
                 : search.last.first_failure[0] ? search.last.first_failure
                                                : strerror(-error));
    return error && error != -ECANCELED ? EXIT_FAILURE : EXIT_SUCCESS;
}
