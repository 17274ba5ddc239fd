/* The clock of a run: when it ends, when each request is due, and how busy the generator was. */
#include "shard.h"

#include <sys/param.h>

/* Few, since each may wake the reactor. A longer run takes more. */
enum { SAMPLES = 50 };
#define MAX_SAMPLE_INTERVAL (100 * WEFT_MILLISECOND)

static double whole_duration(const struct load *load)
{
    return (double)(load->warm_up + load->duration);
}

static weft_time due_at(const struct shard *shard, uint64_t batch)
{
    const double offset = (double)batch * shard->interval;

    return shard->first_due + (weft_time)MIN(offset, whole_duration(shard->load));
}

/* Whichever connection is free takes the next batch, so one slow reply delays no other request. */
weft_time shard_await_due(struct shard *shard)
{
    struct tally *tally = &shard->tally;
    const weft_time due = due_at(shard, tally->batches_begun);

    if (due >= shard->end)
        return 0;
    tally->batches_begun++;
    if (due <= weft_now_coarse()) {
        tally->batches_queued += weft_now_coarse() - due > LATE;
        return due;
    }
    /* In steps, so that a run that ends early does not wait for a distant send. */
    while (due > weft_now_coarse()) {
        const weft_time left = due - weft_now();

        if (weft_sleep(MIN(MAX(left, 0), WEFT_SECOND)) < 0 || due >= shard->end)
            return 0;
    }
    tally->batches_overslept += weft_now_coarse() - due > LATE;
    return due;
}

static void start_schedule(struct shard *shard, weft_time begin)
{
    const struct load *load = shard->load;
    const double overall = (double)load->pipeline * WEFT_SECOND / (double)load->rate;
    /* The reactors take turns, or they would all send at the same moments. */
    const double offset = overall * weft_reactor_id();

    shard->interval = overall * (double)load->connections / (double)shard->connections;
    shard->first_due = begin + (weft_time)MIN(offset, whole_duration(load));
}

/*
 * There is no point in an hour's run against a target that has failed every time. What follows a
 * first request that timed out gets its own time.
 */
static bool is_hopeless(const struct shard *shard, weft_time elapsed)
{
    return shard->tally.so_far.replies == 0 && elapsed > 2 * shard->load->timeout &&
           tally_errors(&shard->tally) > 0;
}

/* Notes the figures for the rate, from the beginning until `end`, which was found at `now`. */
static void note_progress(struct shard *shard, weft_time end, weft_time now)
{
    struct tally *tally = &shard->tally;

    tally->in_time = tally->so_far;
    tally->in_time.handshakes = (uint64_t)weft_counter("tls_handshakes");
    tally->in_time.resumptions = (uint64_t)weft_counter("tls_resumptions");
    tally->elapsed = now - shard->begin;
    if (shard->load->rate && end > shard->first_due)
        tally->batches_due = 1 + (uint64_t)((double)(end - shard->first_due - 1) / shard->interval);
}

/*
 * Waits until `end`, and returns false if the run ends before that. A reactor that spins is always
 * at 100% of its CPU. What shows that it has no time to spare is that every turn, looked at by the
 * clock, finds input waiting.
 */
static bool watch_until(struct shard *shard, weft_time end)
{
    const weft_time interval = MIN(shard->load->duration / SAMPLES, MAX_SAMPLE_INTERVAL);
    weft_time now = weft_now();
    uint64_t samples = 0;
    uint64_t busy = 0;

    while (now < end && !is_hopeless(shard, now - shard->begin)) {
        const int error = weft_sleep(MIN(interval, end - now));

        now = weft_now_coarse();
        if (error)
            break;
        samples++;
        busy += shard->heard_at == now;
    }
    note_progress(shard, MIN(end, now), now);
    shard->tally.busy = (double)busy / (double)MAX(samples, 1);
    return now >= end;
}

void shard_measure(struct shard *shard)
{
    const struct load *load = shard->load;

    shard->begin = weft_now();
    shard->end = shard->begin + load->warm_up + load->duration;
    if (load->rate)
        start_schedule(shard, shard->begin);

    const bool is_warm = watch_until(shard, shard->begin + load->warm_up);

    shard->warm_up = shard->tally;
    if (is_warm) {
        shard->tally.first_failure[0] = '\0';
        watch_until(shard, shard->end);
    }
    shard->end = MIN(shard->end, weft_now_coarse());
}
