/*
 * What CUBIC and NewReno share: slow start, the window during recovery, undoing a reduction, and
 * pacing. Each of them says only how the window grows after slow start, and how far it falls.
 */
#pragma once

#include "stack/tcp/congestion/congestion.h"

/* HyStart++ (RFC 9406): ends the first slow start when a queue builds, before it overflows. */
struct hystart {
    uint32_t round_end;
    uint32_t least_rtt_us; /* of this round; 0 for none */
    uint32_t last_least_rtt_us;
    uint32_t baseline_rtt_us; /* not 0 while growth is cautious */
    uint8_t samples;
    uint8_t cautious_rounds;
};

/*
 * For an ACK of `bytes` up to `ack`, with `next` the first number not yet sent, and `rtt_us` 0 for
 * none. Grows the window, and may end slow start.
 */
void hystart_grow(struct hystart *hystart, struct congestion *congestion, uint32_t bytes,
                  uint32_t rtt_us, uint32_t ack, uint32_t next);

/* Zeroed memory is each algorithm's first state. */
union avoidance {
    struct cubic {
        weft_time grown_at; /* 0 until this stage of avoidance has begun */
        float elapsed_s;    /* t */
        float plateau_s;    /* K */
        double reno_window; /* W_est */
        uint32_t plateau;   /* W_max */
        uint32_t prior;     /* cwnd_prior */
    } cubic;
    struct newreno {
        uint32_t acked; /* towards the next segment of growth */
    } newreno;
};

/* The `state` of such a controller. */
struct loss_based {
    union avoidance avoidance;
    struct hystart hystart;
    /* Of this recovery (RFC 6937). */
    uint32_t first_flight;
    uint32_t delivered;
    /* From before it. */
    uint32_t prior_window;
    uint32_t prior_threshold;
    union avoidance prior_avoidance;
};

/* Returns the window after `bytes` more were delivered. Precondition: slow start is over. */
typedef uint32_t avoidance_grow(union avoidance *avoidance, uint32_t window, uint32_t bytes,
                                const struct congestion_input *input);

/* Returns the new threshold, before any floor. */
typedef uint32_t avoidance_reduce(union avoidance *avoidance, uint32_t window, bool timed_out);

void loss_based_on_ack(struct congestion *congestion, const struct congestion_input *input,
                       avoidance_grow *grow);
void loss_based_on_event(struct congestion *congestion, enum congestion_event event,
                         const struct congestion_input *input, avoidance_reduce *reduce);
uint64_t loss_based_pacing_rate(const struct congestion *congestion, uint32_t mss,
                                uint32_t srtt_us);
