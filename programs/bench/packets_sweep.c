/* --search and --rfc2544: real trials for the procedures of packets_search.h, and the progress. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "packets.h"

/* For the time left, until one size has been timed. */
enum { USUAL_SEARCH_TRIALS = 6, USUAL_OTHER_TRIALS = 9 };

static struct {
    struct shard *shards;
    struct trial last;
    struct trial best;
    bool has_run;
    unsigned sizes_done;
    weft_time begin;
    weft_time size_begin;
} sweep;

/* About half of all trials lose frames, and so wait for --timeout. */
static weft_time time_for_a_size(const struct load *load)
{
    const weft_time trial = load->duration + load->timeout / 2;

    if (sweep.sizes_done > 0)
        return (sweep.size_begin - sweep.begin) / sweep.sizes_done;
    if (!plan.rfc2544)
        return USUAL_SEARCH_TRIALS * trial;
    return (USUAL_SEARCH_TRIALS + USUAL_OTHER_TRIALS) * trial +
           (weft_time)plan.burst_searches * USUAL_SEARCH_TRIALS * load->timeout;
}

static void log_progress(const struct trial *trial)
{
    const struct load *load = sweep.shards->load;
    const double each = (double)time_for_a_size(load);
    const double left = MAX(each - (double)(weft_now() - sweep.size_begin), 0) +
                        each * (plan.rfc2544 ? plan.sweep_count - sweep.sizes_done - 1 : 0);
    const uint64_t seconds = (uint64_t)(left / WEFT_SECOND) + 1;

    weft_log(WEFT_INFO, "trial", "test", trial->offer.purpose, "size",
             plan.imix ? "imix" : WEFT_TEXT("%u", plan.sizes[0]), "rate",
             WEFT_TEXT("%.0f", trial_rate(trial)), "sent",
             WEFT_TEXT("%" PRIu64, trial->sum.counts[SENT]), "lost",
             WEFT_TEXT("%" PRIu64, trial->lost), "time_left",
             WEFT_TEXT("%" PRIu64 "m%02" PRIu64 "s", seconds / 60, seconds % 60));
}

static double latency_us(const struct trial *trial, double fraction)
{
    return (double)histogram_percentile(&trial->sum.latency, fraction) / WEFT_MICROSECOND;
}

static uint64_t dropped_here(const struct trial *trial)
{
    uint64_t count = trial->sum.counts[UNREAD];

    for (unsigned id = 0; id < plan.device_count; id++) {
        count += trial->drops[id].missed;
        for (unsigned queue = 0; queue < plan.devices[id].queue_count; queue++)
            count += trial->drops[id].by_queue[queue];
    }
    return count;
}

static int run(const struct offer *offer, struct outcome *outcome)
{
    struct trial *trial = &sweep.last;
    const struct load *load = sweep.shards->load;

    if (offer->frame_size)
        plan.sizes[0] = (uint16_t)offer->frame_size;

    /* A burst ends with its last frame. The time only bounds it. */
    const int error = trial_run(trial, sweep.shards, *offer,
                                load->duration + (offer->frames ? load->timeout : 0));

    if (error)
        return error;
    if (!sweep.has_run && !trial_has_result(trial))
        return -ENOLINK;
    if (trial->link_fell)
        return refuse(-ENOLINK, "the link went down during a trial", "check the cable or the peer");
    sweep.has_run = true;
    log_progress(trial);
    *outcome = (struct outcome){
        .sent = trial->sum.counts[SENT],
        .lost = trial->lost,
        /* In a burst, a sender that is behind only leaves gaps. */
        .doubtful = dropped_here(trial) + (offer->frames ? 0 : trial->sum.counts[OVERDUE]),
        .seconds = (double)trial->sum.elapsed / WEFT_SECOND,
        .latency_p10_us = latency_us(trial, 0.1),
        .latency_us = latency_us(trial, 0.5),
        .latency_p99_us = latency_us(trial, 0.99),
    };
    return 0;
}

static void keep(void)
{
    sweep.best = sweep.last;
}

static struct tester begin(struct shard *shards)
{
    sweep.shards = shards;
    sweep.begin = sweep.size_begin = weft_now();
    return (struct tester){run, keep, (double)shards->load->rate, plan.permitted_loss,
                           (unsigned)plan.burst_searches};
}

static int refuse_all_lossy(void)
{
    return refuse(EXIT_FAILURE, "every trial lost frames, down to the lowest rate",
                  "send at one --rate to see where they are dropped, or raise --permitted-loss");
}

int packets_search(struct shard *shards)
{
    const struct tester tester = begin(shards);
    struct finding found;
    const int error =
        search_limit(&tester, (struct offer){"throughput", 0, tester.most_rate}, &found);

    if (error)
        return explain(error);
    if (!found.best.sent)
        return refuse_all_lossy();
    packets_report(&sweep.best, &found);
    return EXIT_SUCCESS;
}

/* A sweep can take hours, so the sizes that were finished are reported whatever ends it. */
static int measure_sizes(struct shard *shards, FILE *csv)
{
    static struct rfc2544 results[MAX_SWEEP_SIZES];
    const struct tester tester = begin(shards);
    int status = EXIT_SUCCESS;
    bool all_found = true;
    int error = 0;

    for (; sweep.sizes_done < plan.sweep_count; sweep.sizes_done++) {
        struct rfc2544 *result = &results[sweep.sizes_done];

        if ((error = rfc2544_measure(&tester, plan.sweep[sweep.sizes_done], result)))
            break;
        all_found &= result->throughput.best.sent > 0;
        if (csv && status == EXIT_SUCCESS)
            status = csv_write_row(csv, shards->load, result, sweep.sizes_done);
        sweep.size_begin = weft_now();
    }
    if (sweep.sizes_done > 0)
        packets_report_sweep(shards->load, results, sweep.sizes_done);
    if (error == -ECANCELED && sweep.sizes_done > 0)
        return refuse(EXIT_FAILURE, "interrupted before the last frame size was done", NULL);
    if (error)
        return explain(error);
    return all_found ? status : refuse_all_lossy();
}

int packets_sweep(struct shard *shards)
{
    FILE *csv = NULL;

    if (plan.csv && !(csv = fopen(plan.csv, "we")))
        return csv_refuse();

    const int status = measure_sizes(shards, csv);

    if (csv)
        fclose(csv);
    return status;
}
