/*
 * Congestion control. An algorithm says how the window grows once slow start is over, and how far
 * it falls. Slow start, and the recovery from a loss, are the same for all. Sizes are in bytes.
 */
#pragma once

#include <weft/time.h>

#include "base/compiler.h"

/* Zeroed memory is each algorithm's first state. */
struct congestion {
    uint32_t window;
    uint32_t threshold;
    union {
        struct newreno {
            uint32_t acked; /* towards the next segment of growth */
        } newreno;
        struct cubic {
            weft_time grown_at; /* 0 until this stage of avoidance has begun */
            float elapsed_s;    /* t */
            float plateau_s;    /* K */
            double reno_window; /* W_est */
            uint32_t plateau;   /* W_max */
            uint32_t prior;     /* cwnd_prior */
        } cubic;
    };
};

/* Newly delivered bytes that were sent while the window was the limit. */
struct congestion_ack {
    weft_time now;
    uint32_t bytes;
    uint32_t mss;
    uint32_t srtt_us;
};

struct congestion_ops {
    /* Precondition: window >= threshold. */
    void (*grow)(struct congestion *congestion, const struct congestion_ack *ack);
    /* Returns the new threshold, before any floor. */
    uint32_t (*reduce)(struct congestion *congestion, bool timed_out);
};

extern const struct congestion_ops congestion_cubic;
extern const struct congestion_ops congestion_newreno;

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
