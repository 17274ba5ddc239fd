/*
 * Delivery-rate samples (draft-cheng-iccrg-delivery-rate-estimation). The draft keeps a snapshot
 * with each packet. Here a few are kept for each round trip, and a packet uses the last one that
 * was taken before it was sent. That only makes a sample's interval a little longer.
 */
#pragma once

#include <weft/time.h>

#include "base/compiler.h"

enum { RATE_SNAPSHOTS = 16 };

struct rate_sample {
    uint64_t rate;     /* bytes a second; 0 if the ACK gives none */
    weft_time sent_at; /* of the latest transmission that has been delivered */
    bool is_app_limited;
};

/* Zeroed memory is its first state. */
struct rate_sampler {
    uint64_t delivered;
    uint64_t app_limited_until; /* `delivered` passes this when the gap has left the path; or 0 */
    weft_time delivered_at;
    weft_time first_sent_at;
    bool ran_dry; /* the sender last stopped because it had nothing more */
    uint8_t first;
    uint8_t count;
    struct rate_snapshot {
        weft_time taken_at;
        weft_time delivered_at;
        weft_time first_sent_at;
        uint32_t delivered; /* the low bits */
        bool is_app_limited;
    } snapshots[RATE_SNAPSHOTS];
};

/* The sender is using less than the path might carry, with `pipe` bytes in the network. */
static inline void rate_note_app_limited(struct rate_sampler *sampler, uint32_t pipe)
{
    sampler->app_limited_until = MAX(sampler->delivered + pipe, 1);
}

/* Something has been sent or resent. `was_idle` says that nothing was in flight before it. */
void rate_note_sent(struct rate_sampler *sampler, weft_time now, uint32_t srtt_us, bool was_idle);

/* `bytes` have been delivered. `sent_at` is as in the sample, and never goes back. */
struct rate_sample rate_take_sample(struct rate_sampler *sampler, weft_time now, uint32_t bytes,
                                    weft_time sent_at, weft_time least_rtt);
