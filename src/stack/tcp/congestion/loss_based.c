/* The window of a controller that takes loss and ECN marks for congestion (RFC 5681, RFC 3168). */
#include "stack/tcp/congestion/loss_based.h"

static void grow_window(struct congestion *congestion, const struct congestion_input *input,
                        avoidance_grow *grow)
{
    struct loss_based *state = congestion->state;
    /* An ACK that fills a gap may cover far more than one window's worth of sending. */
    const uint32_t bytes = MIN(input->delivered, congestion->window);

    if (congestion->threshold == UINT32_MAX)
        hystart_grow(&state->hystart, congestion, bytes, input->rtt_us, input->snd_una,
                     input->snd_nxt);
    else if (congestion->window < congestion->threshold)
        congestion->window = MIN(congestion->window + bytes, congestion->threshold);
    else
        congestion->window = grow(&state->avoidance, congestion->window, bytes, input);
}

/* RFC 6937, section 3, with the slow-start bound only while the ACKs show no new loss. */
static void reduce_proportionally(struct congestion *congestion,
                                  const struct congestion_input *input)
{
    struct loss_based *state = congestion->state;
    const bool going_well = input->advanced && input->lost == 0;
    const int64_t threshold = congestion->threshold;
    const int64_t pipe = input->pipe;
    const int64_t sent = input->sent_in_recovery;
    const int64_t mss = input->mss;
    int64_t allowed;

    state->delivered += input->delivered;
    if (pipe > threshold) {
        allowed = howmany(state->delivered * threshold, MAX(state->first_flight, 1)) - sent;
        allowed = roundup(MAX(allowed, 0), mss);
    } else {
        allowed = MAX(state->delivered - sent, input->delivered);
        allowed = MIN(roundup(allowed, mss) + (going_well ? mss : 0), threshold - pipe);
    }
    /* The fast retransmission itself. RFC 6582 sends each one whatever the window. */
    if (sent == 0 || (input->lost > 0 && !input->sack))
        allowed = MAX(allowed, mss);
    congestion->window = (uint32_t)(pipe + allowed);
}

void loss_based_on_ack(struct congestion *congestion, const struct congestion_input *input,
                       avoidance_grow *grow)
{
    if (input->phase == TCP_PHASE_REDUCING || input->phase == TCP_PHASE_RECOVERING)
        reduce_proportionally(congestion, input);
    else if (input->was_window_limited)
        grow_window(congestion, input, grow);
}

static void lower_threshold(struct congestion *congestion, const struct congestion_input *input,
                            avoidance_reduce *reduce)
{
    struct loss_based *state = congestion->state;
    const uint32_t threshold =
        reduce(&state->avoidance, congestion->window, input->phase == TCP_PHASE_TIMED_OUT);

    congestion->threshold = MAX(threshold, 2 * input->mss);
}

static void begin_recovery(struct congestion *congestion, const struct congestion_input *input)
{
    struct loss_based *state = congestion->state;

    state->first_flight = input->snd_nxt - input->snd_una;
    state->delivered = 0;
    state->prior_window = congestion->window;
    state->prior_threshold = congestion->threshold;
    state->prior_avoidance = state->avoidance;
}

static void undo(struct congestion *congestion)
{
    struct loss_based *state = congestion->state;

    if (congestion->window < state->prior_window) {
        congestion->window = state->prior_window;
        congestion->threshold = state->prior_threshold;
        state->avoidance = state->prior_avoidance;
    }
    congestion->threshold = MAX(congestion->threshold, state->prior_threshold);
}

/* RFC 5681, section 4.1: only the threshold remembers the old window (RFC 2861). */
static void restart(struct congestion *congestion, uint32_t initial_window)
{
    struct loss_based *state = congestion->state;

    congestion->threshold = MAX(congestion->threshold, congestion->window / 4 * 3);
    congestion->window = MIN(congestion->window, initial_window);
    state->avoidance = (union avoidance){0};
}

void loss_based_on_event(struct congestion *congestion, enum congestion_event event,
                         const struct congestion_input *input, avoidance_reduce *reduce)
{
    switch (event) {
    case CONGESTION_START:
        break;
    case CONGESTION_RECOVERY_BEGINS:
        begin_recovery(congestion, input);
        lower_threshold(congestion, input, reduce);
        break;
    case CONGESTION_RECOVERY_ENDS:
        if (input->phase != TCP_PHASE_TIMED_OUT)
            congestion->window = congestion->threshold;
        break;
    case CONGESTION_UNDO:
        undo(congestion);
        break;
    case CONGESTION_TIMEOUT:
        congestion->window = input->mss;
        break;
    case CONGESTION_TAIL_LOSS:
        lower_threshold(congestion, input, reduce);
        congestion->window = MIN(congestion->window, congestion->threshold);
        break;
    case CONGESTION_RESTART:
        restart(congestion, input->initial_window);
        break;
    }
}

/* Spreads a window over less than a round trip, so that it can still grow: as Linux does. */
uint64_t loss_based_pacing_rate(const struct congestion *congestion, uint32_t mss, uint32_t srtt_us)
{
    const uint64_t tenths = congestion->window < congestion->threshold / 2 ? 20 : 12;

    return srtt_us ? MAX(tenths * MAX(congestion->window, mss) * 100000 / srtt_us, 1) : UINT64_MAX;
}
