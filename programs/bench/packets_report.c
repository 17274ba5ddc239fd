/* The figures of `packets`. */
#include <stdio.h>

#include "packets.h"

enum { PREAMBLE_AND_GAP = 20 }; /* bytes of the line that each frame takes beyond its own */

#define SHORT_OF_RATE 0.99

static double seconds_of(const struct trial *trial)
{
    return (double)trial->sum.elapsed / WEFT_SECOND;
}

double trial_rate(const struct trial *trial)
{
    return (double)trial->sum.counts[plan.role == COUNT ? RECEIVED : SENT] / seconds_of(trial);
}

static double mean_size(const struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;

    return plan.role == SEND ? (double)counts[SENT_BYTES] / (double)counts[SENT]
                             : (double)counts[RECEIVED_BYTES] / (double)counts[RECEIVED];
}

/* 0 if the link's speed is unknown. */
static double share_of_line(const struct trial *trial)
{
    const double speed = plan.devices[WEFT_MAIN_DEVICE].megabits * 1e6;

    return speed > 0 ? trial_rate(trial) * (mean_size(trial) + PREAMBLE_AND_GAP) * 8 / speed : 0;
}

static void print_count(struct report *report, const char *key, const char *label, uint64_t count)
{
    report_figure(report, key, label, (double)count, 0);
}

static void print_rates(struct report *report, const struct trial *trial)
{
    const uint32_t megabits = plan.devices[WEFT_MAIN_DEVICE].megabits;

    report_figure(report, "rate", "Frames a second", trial_rate(trial), 1);
    if (trial->offered > 0)
        report_figure(report, "offered_rate", "Offered a second", trial->offered, 0);
    report_figure(report, "seconds", "Seconds", seconds_of(trial), 3);
    report_figure(report, "frame_bytes", "Frame size, with FCS", mean_size(trial), 1);
    report_figure(report, "mbit_s", "Mbit/s, with FCS",
                  trial_rate(trial) * mean_size(trial) * 8 / 1e6, 3);
    if (megabits == 0)
        return;
    print_count(report, "link_mbit_s", "Link's speed, Mbit/s", megabits);
    report_figure(report, "line_rate_percent", "Line rate, %", 100 * share_of_line(trial), 4);
}

static void print_frames(struct report *report, const struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;

    print_count(report, "sent", plan.role == COUNT ? NULL : "Sent", counts[SENT]);
    print_count(report, "received", "Received", counts[RECEIVED]);
    if (!trial->knows_loss)
        return;
    print_count(report, "numbered", "  numbered", counts[NUMBERED]);
    print_count(report, "reordered", "  out of order", counts[REORDERED]);
    print_count(report, "doubled", "  doubled", counts[DOUBLED]);
    print_count(report, "lost", "Lost", trial->lost);
    report_figure(report, "loss_percent", "Lost, %",
                  100 * (double)trial->lost / (double)(trial->lost + counts[NUMBERED]), 4);
}

static void print_drops(struct report *report, const struct trial *trial)
{
    const unsigned input = plan.device_count - 1;
    const weft_drops *drops = &trial->drops[input];

    print_count(report, "missed", "Device: missed", drops->missed);
    print_count(report, "no_buffer", "  no buffer", drops->no_buffer);
    print_count(report, "receive_errors", "  receive errors", drops->receive_errors);
    print_count(report, "send_errors", "  send errors", trial->drops[WEFT_MAIN_DEVICE].send_errors);
    for (unsigned queue = 0; queue < plan.devices[input].queue_count; queue++)
        print_count(report, WEFT_TEXT("queue_%u_drops", queue),
                    drops->by_queue[queue] ? WEFT_TEXT("  dropped in queue %u", queue) : NULL,
                    drops->by_queue[queue]);
    print_count(report, "unread", trial->sum.counts[UNREAD] ? "Dropped unread" : NULL,
                trial->sum.counts[UNREAD]);
}

/* Whether the path might carry more than was sent, though more was wanted. */
static bool generator_was_limit(const struct trial *trial, bool at_ceiling)
{
    const double share = share_of_line(trial);

    if (share >= SHORT_OF_RATE && share * SHORT_OF_RATE <= 1)
        return false;
    if (trial->offered == 0)
        return at_ceiling;
    return (double)trial->sum.counts[SENT] + plan.sender_count <
           SHORT_OF_RATE * trial->offered * seconds_of(trial);
}

void packets_report(const struct load *load, const struct trial *trial, unsigned trials,
                    bool at_ceiling)
{
    const bool limited = generator_was_limit(trial, at_ceiling);
    struct report report = report_begin(load, limited);

    print_rates(&report, trial);
    if (trials > 0)
        print_count(&report, "trials", "Trials", trials);
    print_frames(&report, trial);
    if (load->json || histogram_percentile(&trial->sum.latency, 1) > 0)
        report_latency(&report, &trial->sum.latency);
    print_drops(&report, trial);
    print_count(&report, "errors", NULL, trial->lost);
    report_end(&report);
    if (trial->link_fell)
        weft_log(WEFT_WARNING, "the link went down during the run");
    else if (limited)
        weft_log(WEFT_WARNING, "the generator or its device was the limit, and not loss", "fix",
                 "give weft-bench more --cpus and queues, unless the peer is holding it back");
}
