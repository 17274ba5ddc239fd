/* HyStart++, by the steps of RFC 9406, section 4.2, with the constants of section 4.3. */
#include "stack/tcp/congestion/loss_based.h"

enum {
    LEAST_RISE_US = 4000,
    MOST_RISE_US = 16000,
    RISE_DIVISOR = 8,
    SAMPLES_TO_JUDGE = 8,
    CAUTIOUS_DIVISOR = 4,
    CAUTIOUS_ROUNDS = 5,
};

static void judge(struct hystart *hystart)
{
    const uint32_t last_us = hystart->last_least_rtt_us;
    const uint32_t rise_us = MAX(MIN(last_us / RISE_DIVISOR, MOST_RISE_US), LEAST_RISE_US);

    if (!hystart->baseline_rtt_us && last_us && hystart->least_rtt_us >= last_us + rise_us) {
        hystart->baseline_rtt_us = hystart->least_rtt_us;
        hystart->cautious_rounds = 0;
    } else if (hystart->least_rtt_us < hystart->baseline_rtt_us) {
        hystart->baseline_rtt_us = 0; /* it was only jitter */
    }
}

void hystart_grow(struct hystart *hystart, struct congestion *congestion, uint32_t bytes,
                  uint32_t rtt_us, uint32_t ack, uint32_t next)
{
    congestion->window += hystart->baseline_rtt_us ? bytes / CAUTIOUS_DIVISOR : bytes;

    /* The round's end lies in what is in flight, until an ACK passes it. */
    if (hystart->round_end - ack > next - ack) {
        hystart->round_end = next;
        hystart->last_least_rtt_us = hystart->least_rtt_us;
        hystart->least_rtt_us = 0;
        hystart->samples = 0;
        if (hystart->baseline_rtt_us && ++hystart->cautious_rounds == CAUTIOUS_ROUNDS)
            congestion->threshold = congestion->window;
    }
    if (rtt_us == 0)
        return;
    if (!hystart->least_rtt_us || rtt_us < hystart->least_rtt_us)
        hystart->least_rtt_us = rtt_us;
    hystart->samples += hystart->samples < SAMPLES_TO_JUDGE;
    if (hystart->samples == SAMPLES_TO_JUDGE)
        judge(hystart);
}
