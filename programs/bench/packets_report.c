/* The figures of `packets`. */
#include <sys/param.h>

#include "packets.h"

enum { PREAMBLE_AND_GAP = 20 }; /* bytes of the line that each frame takes beyond its own */

#define SHORT_OF_RATE 0.99

static double seconds_of(const struct trial *trial)
{
    return (double)trial->sum.elapsed / WEFT_SECOND;
}

static double mean_size(const struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;

    return counts[SENT_BYTES] ? (double)counts[SENT_BYTES] / (double)counts[SENT]
                              : (double)counts[RECEIVED_BYTES] / (double)counts[RECEIVED];
}

/* 0 if the link's speed is unknown. */
static double share_of_line(double rate, double size)
{
    const double speed = plan.devices[WEFT_MAIN_DEVICE].megabits * 1e6 * direction_count();

    return speed > 0 ? rate * (size + PREAMBLE_AND_GAP) * 8 / speed : 0;
}

static void print_count(struct report *report, const char *key, const char *label, uint64_t count)
{
    report_figure(report, key, label, (double)count, 0);
}

static void print_rates(struct report *report, const struct trial *trial)
{
    const uint32_t megabits = plan.devices[WEFT_MAIN_DEVICE].megabits;

    report_figure(report, "rate", "Frames a second", trial_rate(trial), 1);
    if (trial->offer.rate > 0)
        report_figure(report, "offered_rate", "Offered a second", trial->offer.rate, 0);
    report_figure(report, "seconds", "Seconds", seconds_of(trial), 3);
    report_figure(report, "frame_bytes", "Frame size, with FCS", mean_size(trial), 1);
    report_figure(report, "mbit_s", "Mbit/s, with FCS",
                  trial_rate(trial) * mean_size(trial) * 8 / 1e6, 3);
    if (megabits == 0)
        return;
    print_count(report, "link_mbit_s", "Link's speed, Mbit/s", megabits);
    report_figure(report, "line_rate_percent", "Line rate, %",
                  100 * share_of_line(trial_rate(trial), mean_size(trial)), 4);
}

static void print_frames(struct report *report, const struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;

    print_count(report, "sent", plan.role == COUNT ? NULL : "Sent", counts[SENT]);
    if (plan.bidirectional)
        print_count(report, "reverse_sent", "  by the second device", counts[REVERSE_SENT]);
    if (plan.role == REPLAY && !plan.flat_out)
        print_count(report, "late", "  over 1 ms late", trial->sum.batches_overslept);
    print_count(report, "received", plan.role == REPLAY ? NULL : "Received", counts[RECEIVED]);
    if (!trial->knows_loss)
        return;
    print_count(report, "numbered", "  numbered", counts[NUMBERED]);
    print_count(report, "reordered", "  out of order", counts[REORDERED]);
    print_count(report, "doubled", "  doubled", counts[DOUBLED]);
    print_count(report, "lost", "Lost", trial->lost);
    if (plan.bidirectional)
        print_count(report, "reverse_lost", "  of the second device's",
                    counts[REVERSE_SENT] - MIN(counts[REVERSE_NUMBERED], counts[REVERSE_SENT]));
    report_figure(report, "loss_percent", "Lost, %",
                  100 * (double)trial->lost / (double)(trial->lost + counts[NUMBERED]), 4);
}

static void print_samples(struct report *report, const struct trial *trial)
{
    static const char *const names[] = {[WEFT_TIMESTAMP_POLL] = "poll",
                                        [WEFT_TIMESTAMP_KERNEL] = "kernel",
                                        [WEFT_TIMESTAMP_NIC] = "nic"};

    for (unsigned kind = 0; kind < sizeof names / sizeof *names; kind++) {
        const uint64_t count = trial->sum.counts[STAMPED + kind];

        print_count(report, WEFT_TEXT("%s_timestamps", names[kind]),
                    count ? WEFT_TEXT("  %s timestamps", names[kind]) : NULL, count);
    }
}

/* Those of every device that receives, or sends, added up. */
static weft_drops sum_of_drops(const struct trial *trial)
{
    weft_drops sum = {0};

    for (unsigned direction = 0; direction < direction_count(); direction++) {
        const weft_drops *input = &trial->drops[input_device(direction)];

        sum.missed += input->missed;
        sum.no_buffer += input->no_buffer;
        sum.receive_errors += input->receive_errors;
        sum.send_errors += trial->drops[direction].send_errors;
        for (unsigned queue = 0; queue < WEFT_MAX_QUEUES; queue++)
            sum.by_queue[queue] += input->by_queue[queue];
    }
    return sum;
}

static void print_drops(struct report *report, const struct trial *trial)
{
    const weft_drops drops = sum_of_drops(trial);
    const unsigned queues = MAX(plan.devices[input_device(FORWARD)].queue_count,
                                plan.devices[input_device(direction_count() - 1)].queue_count);

    print_count(report, "missed", "Device: missed", drops.missed);
    print_count(report, "no_buffer", "  no buffer", drops.no_buffer);
    print_count(report, "receive_errors", "  receive errors", drops.receive_errors);
    print_count(report, "send_errors", "  send errors", drops.send_errors);
    for (unsigned queue = 0; queue < queues; queue++)
        print_count(report, WEFT_TEXT("queue_%u_drops", queue),
                    drops.by_queue[queue] ? WEFT_TEXT("  dropped in queue %u", queue) : NULL,
                    drops.by_queue[queue]);
    print_count(report, "unread", trial->sum.counts[UNREAD] ? "Dropped unread" : NULL,
                trial->sum.counts[UNREAD]);
}

static bool fills_line(double rate, double size)
{
    const double share = share_of_line(rate, size);

    return share >= SHORT_OF_RATE && share * SHORT_OF_RATE <= 1;
}

static bool fell_short(const struct outcome *outcome, double offered)
{
    return (double)outcome->sent + plan.sender_count < SHORT_OF_RATE * offered * outcome->seconds;
}

/* A search in which a trial lost too much has found the path's limit, and not the generator's. */
static bool generator_ended_search(const struct load *load, const struct finding *found,
                                   double size)
{
    return found->at_ceiling && !fills_line(outcome_rate(&found->best), size) &&
           (!load->rate || fell_short(&found->best, (double)load->rate));
}

/* Whether the path might carry more than was sent, though more was wanted. */
static bool generator_was_limit(const struct trial *trial, const struct finding *found)
{
    const struct outcome outcome = {trial->sum.counts[SENT], .seconds = seconds_of(trial)};

    if (found)
        return generator_ended_search(trial->shards->load, found, mean_size(trial));
    if (fills_line(trial_rate(trial), mean_size(trial)))
        return false;
    if (plan.role == REPLAY)
        return (double)trial->sum.batches_overslept > (1 - SHORT_OF_RATE) * (double)outcome.sent;
    return fell_short(&outcome, trial->offer.rate);
}

static void warn(bool limited, bool noisy)
{
    if (limited)
        weft_log(WEFT_WARNING, "the generator or its device was the limit, and not loss", "fix",
                 "give weft-bench more --cpus and queues, unless the peer is holding it back");
    if (noisy)
        weft_log(WEFT_WARNING, "the machine was too noisy, so a result may be over 2% off", "fix",
                 ("give weft-bench and the peer CPUs that nothing else uses, and pass --spin "
                  "forever, a larger --ring-size or a --permitted-loss"));
}

void packets_report(const struct trial *trial, const struct finding *found)
{
    const struct load *load = trial->shards->load;
    const bool limited = generator_was_limit(trial, found);
    struct report report = report_begin(load, limited);

    print_rates(&report, trial);
    if (found) {
        print_count(&report, "trials", "Trials", found->trials);
        print_count(&report, "noisy", NULL, found->noisy);
    }
    print_frames(&report, trial);
    if (load->json || histogram_percentile(&trial->sum.latency, 1) > 0)
        report_latency(&report, &trial->sum.latency);
    print_samples(&report, trial);
    print_drops(&report, trial);
    print_count(&report, "errors", NULL, found ? 0 : trial->lost);
    report_end(&report);
    if (trial->link_fell)
        weft_log(WEFT_WARNING, "the link went down during the run");
    else
        warn(limited, found && found->noisy);
}

struct size_row packets_size_row(const struct load *load, const struct rfc2544 *result)
{
    const double size = result->frame_size;
    const double rate = outcome_rate(&result->throughput.best);

    return (struct size_row){{
        {"frame_size", "Size", size},
        {"throughput_pps", "Frames/s", rate},
        {"throughput_mbit_s", "Mbit/s", rate * size * 8 / 1e6, 3},
        {"line_rate_percent", "Line, %", 100 * share_of_line(rate, size), 2},
        {"latency_us", "Latency, us", result->loaded.latency_us, 2},
        {"latency_p99_us", NULL, result->loaded.latency_p99_us, 2},
        {"unloaded_latency_us", "Unloaded, us", result->unloaded.latency_us, 2},
        {"back_to_back_frames", "Back-to-back", result->back_to_back_frames},
        {"queue_frames", "Queue", result->queue_frames},
        {"highest_offered_pps", NULL, outcome_rate(&result->throughput.first)},
        {"generator_limited", NULL, generator_ended_search(load, &result->throughput, size)},
        {"noisy", "Noisy", result->noisy},
    }};
}

static void print_losses(struct report *report, const struct rfc2544 *results, unsigned count)
{
    unsigned row = 0;

    for (const struct rfc2544 *result = results; result < results + count; result++)
        for (unsigned step = 0; step < result->loss_count; step++)
            report_row(report, "frame_loss", row++,
                       (const struct report_cell[]){
                           {"frame_size", "Size", result->frame_size},
                           {"offered_percent", "Offered, %", 100 * loss_step_share(step)},
                           {"loss_percent", "Lost, %", result->loss_percent[step], 4},
                           {NULL}});
    report_end_rows(report);
}

void packets_report_sweep(const struct load *load, const struct rfc2544 *results, unsigned count)
{
    bool limited = false;
    bool noisy = false;

    for (unsigned i = 0; i < count; i++) {
        limited |= generator_ended_search(load, &results[i].throughput, results[i].frame_size);
        noisy |= results[i].noisy;
    }

    struct report report = report_begin(load, limited);

    for (unsigned i = 0; i < count; i++)
        report_row(&report, "sweep", i, packets_size_row(load, &results[i]).cells);
    report_end_rows(&report);
    print_losses(&report, results, count);
    report_figure(&report, "trial_seconds", "Seconds in a trial",
                  (double)load->duration / WEFT_SECOND, 3);
    report_figure(&report, "permitted_loss_percent", "Permitted loss, %", 100 * plan.permitted_loss,
                  6);
    print_count(&report, "noisy", NULL, noisy);
    report_end(&report);
    warn(limited, noisy);
}
