/* Taking snapshots as data is sent, and making a sample from one as it is delivered. */
#include "stack/tcp/congestion/delivery_rate.h"

/* Fewer than there is room for, since the round trip may be growing. */
enum { SNAPSHOTS_PER_ROUND_TRIP = RATE_SNAPSHOTS * 3 / 4 };

static struct rate_snapshot *snapshot_at(struct rate_sampler *sampler, unsigned index)
{
    return &sampler->snapshots[(sampler->first + index) % RATE_SNAPSHOTS];
}

void rate_note_sent(struct rate_sampler *sampler, weft_time now, uint32_t srtt_us, bool was_idle)
{
    const bool is_app_limited = sampler->app_limited_until != 0;

    if (was_idle || !sampler->delivered_at) {
        sampler->first_sent_at = sampler->delivered_at = now;
        sampler->count = 0;
    }
    if (sampler->count > 0) {
        struct rate_snapshot *last = snapshot_at(sampler, sampler->count - 1U);

        if (sampler->count == RATE_SNAPSHOTS ||
            now - last->taken_at < srtt_us * WEFT_MICROSECOND / SNAPSHOTS_PER_ROUND_TRIP) {
            last->is_app_limited |= is_app_limited;
            return;
        }
    }
    *snapshot_at(sampler, sampler->count++) =
        (struct rate_snapshot){now, sampler->delivered_at, sampler->first_sent_at,
                               (uint32_t)sampler->delivered, is_app_limited};
}

struct rate_sample rate_take_sample(struct rate_sampler *sampler, weft_time now, uint32_t bytes,
                                    weft_time sent_at, weft_time least_rtt)
{
    sampler->delivered += bytes;
    sampler->delivered_at = now;
    sampler->first_sent_at = MAX(sampler->first_sent_at, sent_at);
    if (sampler->delivered > sampler->app_limited_until)
        sampler->app_limited_until = 0;
    for (; sampler->count > 1 && snapshot_at(sampler, 1)->taken_at <= sent_at; sampler->count--)
        sampler->first = (sampler->first + 1) % RATE_SNAPSHOTS;

    const struct rate_snapshot *snapshot = snapshot_at(sampler, 0);
    struct rate_sample sample = {.sent_at = sent_at, .is_app_limited = snapshot->is_app_limited};

    if (sampler->count == 0 || snapshot->taken_at > sent_at)
        return sample;

    /* ACKs that come in a bunch must not show a rate above that at which the data was sent. */
    const weft_time interval = MAX(now - snapshot->delivered_at, sent_at - snapshot->first_sent_at);
    const uint32_t delivered = (uint32_t)sampler->delivered - snapshot->delivered;

    /* A shorter interval than any round trip comes of a spurious retransmission. */
    if (interval >= MAX(least_rtt, 1))
        sample.rate = (uint64_t)delivered * WEFT_SECOND / (uint64_t)interval;
    return sample;
}
