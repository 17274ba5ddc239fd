/* The four tests of RFC 2544, section 26, for one frame size. */
#include <float.h>
#include <sys/param.h>

#include "packets_search.h"

#define UNLOADED 0.1              /* of the throughput */
#define LONGEST_BURST_SECONDS 2.0 /* section 26.4 */
#define USUAL_JITTER_US 20.0      /* what even a quiet path adds to some frames and not to others */

/* Section 26.2. A queue builds up at the throughput, so the delay without one is measured too. */
static int measure_latency(const struct tester *tester, struct rfc2544 *result)
{
    const double rate = outcome_rate(&result->throughput.best);
    struct offer offer = {"latency", result->frame_size, rate};
    const struct outcome *unloaded = &result->unloaded;
    int error = tester->run(&offer, &result->loaded);

    offer.rate = MAX(rate * UNLOADED, 1);
    if (!error)
        error = tester->run(&offer, &result->unloaded);
    result->noisy |= unloaded->latency_us - unloaded->latency_p10_us >
                     MAX(ACCURACY / 2 * unloaded->latency_us, USUAL_JITTER_US);
    return error;
}

/* Section 26.3: down from the highest rate by tenths, until two trials in a row lose nothing. */
static int measure_loss(const struct tester *tester, struct rfc2544 *result)
{
    struct outcome outcome = result->throughput.first;
    const double most = outcome_rate(&outcome);

    for (unsigned step = 0, lossless = 0; step < LOSS_STEPS && lossless < 2; step++) {
        const struct offer offer = {"frame-loss", result->frame_size, most * loss_step_share(step)};
        const int error = step > 0 ? tester->run(&offer, &outcome) : 0;

        if (error)
            return error;
        lossless = outcome.lost ? 0 : lossless + 1;
        result->loss_percent[step] = 100 * (double)outcome.lost / (double)MAX(outcome.sent, 1);
        result->loss_count++;
    }
    return 0;
}

/* Section 26.4, which permits no loss. The queue held what was not forwarded during the burst. */
static int measure_bursts(const struct tester *tester, struct rfc2544 *result)
{
    const struct outcome *first = &result->throughput.first;
    const double longest = outcome_rate(first) * MIN(first->seconds, LONGEST_BURST_SECONDS);
    const struct offer offer = {"back-to-back", result->frame_size, tester->most_rate,
                                (uint64_t)MAX(longest, 1)};
    const struct tester strict = {.run = tester->run};
    double least = DBL_MAX;
    double most = 0;

    for (unsigned i = 0; i < tester->burst_searches; i++) {
        struct finding found;
        const int error = search_limit(&strict, offer, &found);
        const double frames = (double)found.best.sent;
        const double forwarded = outcome_rate(&result->throughput.best) * found.best.seconds;
        const double queued = found.at_ceiling ? 0 : MAX(frames - forwarded, 0);

        if (error)
            return error;
        result->back_to_back_frames += frames / tester->burst_searches;
        result->queue_frames += queued / tester->burst_searches;
        result->noisy |= found.noisy;
        least = MIN(least, queued);
        most = MAX(most, queued);
    }
    result->noisy |= most - least > MAX(ACCURACY * result->back_to_back_frames, 1);
    return 0;
}

int rfc2544_measure(const struct tester *tester, unsigned frame_size, struct rfc2544 *result)
{
    *result = (struct rfc2544){frame_size};

    int error = search_limit(tester, (struct offer){"throughput", frame_size, tester->most_rate},
                             &result->throughput);

    result->noisy = result->throughput.noisy;
    if (!error && result->throughput.best.sent)
        error = measure_latency(tester, result);
    if (!error)
        error = measure_loss(tester, result);
    return error ? error : measure_bursts(tester, result);
}
