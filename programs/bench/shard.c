/* The clock of a run: when it ends, when each request is due, and how busy the generator was. */
#include "shard.h"

#include <sys/param.h>

/* Few, since each may wake the reactor. A longer run takes more. */
enum { SAMPLES = 50 };
#define MAX_SAMPLE_INTERVAL (100 * WEFT_MILLISECOND)

static weft_time due_at(const struct shard *shard, uint64_t batch)
{
    const double offset = (double)batch * shard->interval;

    return shard->first_due + (weft_time)MIN(offset, (double)shard->load->duration);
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
    shard->first_due = begin + (weft_time)MIN(offset, (double)load->duration);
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

/*
 * A reactor that spins is always at 100% of its CPU. What shows that it has no time to spare is
 * that every turn, looked at by the clock, finds input waiting.
 */
void shard_measure(struct shard *shard)
{
    struct tally *tally = &shard->tally;
    const weft_time interval = MIN(shard->load->duration / SAMPLES, MAX_SAMPLE_INTERVAL);
    const weft_time begin = weft_now();
    weft_time now = begin;
    uint64_t samples = 0;
    uint64_t busy = 0;

    shard->end = begin + shard->load->duration;
    if (shard->load->rate)
        start_schedule(shard, begin);
    while (now < shard->end && !is_hopeless(shard, now - begin)) {
        const int error = weft_sleep(MIN(interval, shard->end - now));

        now = weft_now_coarse();
        if (error)
            break;
        samples++;
        busy += shard->heard_at == now;
    }
    shard->end = MIN(shard->end, now);
    tally->in_time = tally->so_far;
    tally->elapsed = now - begin;
    tally->busy = (double)busy / (double)MAX(samples, 1);
    if (shard->load->rate && shard->end > shard->first_due)
        tally->batches_due =
            1 + (uint64_t)((double)(shard->end - shard->first_due - 1) / shard->interval);
}
