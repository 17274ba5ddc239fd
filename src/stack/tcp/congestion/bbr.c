/*
 * BBR version 1 (draft-cardwell-iccrg-bbr-congestion-control-00, whose sections are cited here). It
 * paces at the path's measured bandwidth, and does not take random loss for congestion. Two things
 * come from later drafts, as in Linux: the pacing margin, and the allowance for aggregated ACKs.
 */
#include "stack/tcp/congestion/congestion.h"

enum {
    BANDWIDTH_ROUNDS = 10,  /* BtlBwFilterLen */
    AGGREGATION_ROUNDS = 5, /* for each half of that filter */
    FULL_PIPE_ROUNDS = 3,
    LEAST_SEGMENTS = 4, /* BBRMinPipeCwnd */
    CYCLE_PHASES = 8,
};

#define HIGH_GAIN 2.885 /* 2 / ln 2, which doubles the rate in each round trip */
#define PROBE_BW_WINDOW_GAIN 2.0
#define FULL_PIPE_GROWTH 1.25
#define PACING_MARGIN 0.99 /* so that a standing queue drains */
#define LEAST_RTT_LIFETIME (10 * WEFT_SECOND)
#define PROBE_RTT_DURATION (200 * WEFT_MILLISECOND)
#define LONGEST_AGGREGATION (100 * WEFT_MILLISECOND)

enum bbr_mode { STARTUP, DRAIN, PROBE_BW, PROBE_RTT };

struct bbr {
    enum bbr_mode mode;
    uint64_t pacing_rate;

    uint64_t round;
    weft_time round_began_at;

    uint64_t bandwidth;                    /* BtlBw */
    uint64_t bandwidths[BANDWIDTH_ROUNDS]; /* the most in each round, up to `sampled_round` */
    uint64_t sampled_round;
    uint32_t least_rtt_us; /* RTprop; UINT32_MAX before any sample */
    weft_time least_rtt_at;

    /* How far the ACKs have run ahead of `bandwidth` since they were last behind it. */
    weft_time aggregation_began_at;
    uint64_t aggregated;
    uint32_t extra_acked[2];

    uint64_t full_bandwidth;
    uint8_t rounds_without_growth;
    bool filled_pipe;

    uint8_t cycle_phase;
    weft_time cycle_phase_began_at;

    weft_time probe_rtt_ends_at; /* 0 until the flight is down to LEAST_SEGMENTS */
    bool probe_rtt_round_done;
    bool restarts_from_idle;

    enum tcp_phase phase;  /* at the last ACK or timeout */
    uint32_t prior_window; /* before recovery or PROBE_RTT cut it */
    bool conserves_packets;
};

/* Sections 4.3.2.1, 4.3.3 and 4.3.4.1. */
static double pacing_gain(const struct bbr *bbr)
{
    static const double cycle[CYCLE_PHASES] = {1.25, 0.75, 1, 1, 1, 1, 1, 1};

    if (bbr->mode == PROBE_BW)
        return cycle[bbr->cycle_phase];
    return bbr->mode == STARTUP ? HIGH_GAIN : bbr->mode == DRAIN ? 1 / HIGH_GAIN : 1;
}

/* Section 4.2.1. */
static void set_pacing_rate(struct bbr *bbr, double gain)
{
    const uint64_t rate = (uint64_t)(gain * PACING_MARGIN * (double)bbr->bandwidth);

    if (bbr->filled_pipe || rate > bbr->pacing_rate)
        bbr->pacing_rate = rate;
}

/* Section 4.2.2. The thresholds are 1.2 and 24 Mbit/s. */
static uint64_t send_quantum(const struct bbr *bbr, uint64_t mss)
{
    if (bbr->pacing_rate < 150000)
        return mss;
    return bbr->pacing_rate < 3000000 ? 2 * mss : MAX(MIN(bbr->pacing_rate / 1000, 64 * KIB), mss);
}

static double bytes_in(const struct bbr *bbr, weft_time duration)
{
    return (double)bbr->bandwidth * (double)duration / WEFT_SECOND;
}

/* Section 4.2.3.2: BBRInflight. */
static uint64_t flight_for(const struct bbr *bbr, double gain, const struct congestion_input *input)
{
    if (bbr->least_rtt_us == UINT32_MAX)
        return input->initial_window;
    return (uint64_t)(gain * bytes_in(bbr, bbr->least_rtt_us * WEFT_MICROSECOND)) +
           3 * send_quantum(bbr, input->mss);
}

/* Section 4.1.1.3, by the time of sending. Returns whether a round has begun. */
static bool update_round(struct bbr *bbr, const struct congestion_input *input)
{
    if (input->delivered == 0 || input->sample.sent_at < bbr->round_began_at)
        return false;
    bbr->round_began_at = input->now;
    bbr->conserves_packets = false;
    if (++bbr->round % AGGREGATION_ROUNDS == 0)
        bbr->extra_acked[bbr->round / AGGREGATION_ROUNDS % 2] = 0;
    return true;
}

/* Section 4.1.1.5. */
static void update_bandwidth(struct bbr *bbr, const struct rate_sample *sample)
{
    uint64_t *current = &bbr->bandwidths[bbr->round % BANDWIDTH_ROUNDS];

    if (sample->rate == 0 || (sample->is_app_limited && sample->rate < bbr->bandwidth))
        return;
    if (bbr->sampled_round != bbr->round) {
        for (uint64_t i = 0; i < MIN(bbr->round - bbr->sampled_round, BANDWIDTH_ROUNDS); i++)
            bbr->bandwidths[(bbr->round - i) % BANDWIDTH_ROUNDS] = 0;
        bbr->sampled_round = bbr->round;
        bbr->bandwidth = 0;
        for (size_t i = 0; i < BANDWIDTH_ROUNDS; i++)
            bbr->bandwidth = MAX(bbr->bandwidth, bbr->bandwidths[i]);
    }
    *current = MAX(*current, sample->rate);
    bbr->bandwidth = MAX(bbr->bandwidth, sample->rate);
}

/* The window must last through the silence between two bunches of ACKs. */
static void update_aggregation(struct bbr *bbr, uint32_t window,
                               const struct congestion_input *input)
{
    uint32_t *extra = &bbr->extra_acked[bbr->round / AGGREGATION_ROUNDS % 2];
    uint64_t expected = (uint64_t)bytes_in(bbr, input->now - bbr->aggregation_began_at);

    if (bbr->aggregated <= expected) {
        bbr->aggregation_began_at = input->now;
        bbr->aggregated = expected = 0;
    }
    bbr->aggregated += input->delivered;
    *extra = MAX(*extra, (uint32_t)MIN(bbr->aggregated - expected, window));
}

/* Section 4.3.4.2. The clock's low digits differ between flows, which is all that is needed. */
static void enter_probe_bw(struct bbr *bbr, weft_time now)
{
    bbr->mode = PROBE_BW;
    bbr->cycle_phase = (uint8_t)((2 + now % (CYCLE_PHASES - 1)) % CYCLE_PHASES);
    bbr->cycle_phase_began_at = now;
}

/* Section 4.3.4.3. */
static bool cycle_phase_is_over(const struct bbr *bbr, const struct congestion_input *input)
{
    const bool is_full_length =
        input->now - bbr->cycle_phase_began_at > bbr->least_rtt_us * WEFT_MICROSECOND;
    const uint64_t prior_pipe = (uint64_t)input->pipe + input->delivered + input->lost;
    const double gain = pacing_gain(bbr);

    if (gain > 1)
        return is_full_length && (input->lost > 0 || prior_pipe >= flight_for(bbr, gain, input));
    return is_full_length || (gain < 1 && prior_pipe <= flight_for(bbr, 1, input));
}

/* Section 4.3.2.2. */
static void check_full_pipe(struct bbr *bbr)
{
    if ((double)bbr->bandwidth >= FULL_PIPE_GROWTH * (double)bbr->full_bandwidth) {
        bbr->full_bandwidth = bbr->bandwidth;
        bbr->rounds_without_growth = 0;
    } else if (++bbr->rounds_without_growth >= FULL_PIPE_ROUNDS) {
        bbr->filled_pipe = true;
    }
}

/* Section 4.2.3.4: BBRSaveCwnd. */
static void save_window(struct bbr *bbr, uint32_t window)
{
    const bool is_cut = bbr->phase >= TCP_PHASE_RECOVERING || bbr->mode == PROBE_RTT;

    bbr->prior_window = is_cut ? MAX(bbr->prior_window, window) : window;
}

/* Section 4.3.5. */
static void probe_rtt(struct congestion *congestion, const struct congestion_input *input,
                      bool round_began)
{
    struct bbr *bbr = congestion->state;

    rate_note_app_limited(congestion->sampler, input->pipe);
    if (!bbr->probe_rtt_ends_at) {
        if (input->pipe > LEAST_SEGMENTS * input->mss)
            return;
        bbr->probe_rtt_ends_at = input->now + PROBE_RTT_DURATION;
        bbr->probe_rtt_round_done = false;
        bbr->round_began_at = input->now;
        return;
    }
    bbr->probe_rtt_round_done |= round_began;
    if (!bbr->probe_rtt_round_done || input->now <= bbr->probe_rtt_ends_at)
        return;
    bbr->least_rtt_at = input->now;
    congestion->window = MAX(congestion->window, bbr->prior_window);
    if (bbr->filled_pipe)
        enter_probe_bw(bbr, input->now);
    else
        bbr->mode = STARTUP;
}

/* Sections 4.1.2.3 and 4.3.5. */
static void update_least_rtt(struct bbr *bbr, uint32_t window, const struct congestion_input *input)
{
    const bool has_expired = input->now > bbr->least_rtt_at + LEAST_RTT_LIFETIME;

    if (input->rtt_us && (input->rtt_us <= bbr->least_rtt_us || has_expired)) {
        bbr->least_rtt_us = input->rtt_us;
        bbr->least_rtt_at = input->now;
    }
    if (has_expired && bbr->mode != PROBE_RTT && !bbr->restarts_from_idle) {
        save_window(bbr, window);
        bbr->mode = PROBE_RTT;
        bbr->probe_rtt_ends_at = 0;
    }
    bbr->restarts_from_idle = false;
}

/*
 * Section 4.2.3.4. It goes by the phase at each ACK, so a recovery that begins as the last one ends
 * is the same one. Under steady loss, packets would otherwise be conserved half of the time.
 */
static uint32_t window_in_recovery(struct bbr *bbr, uint32_t window,
                                   const struct congestion_input *input)
{
    if (input->phase == TCP_PHASE_RECOVERING && bbr->phase < TCP_PHASE_RECOVERING) {
        save_window(bbr, window);
        bbr->conserves_packets = true;
        bbr->round_began_at = input->now;
        window = input->pipe + MAX(input->delivered, input->mss);
    } else if (input->phase < TCP_PHASE_RECOVERING && bbr->phase >= TCP_PHASE_RECOVERING) {
        bbr->conserves_packets = false;
        window = MAX(window, bbr->prior_window);
    } else if (input->lost > 0) {
        window = MAX(window - MIN(input->lost, window), input->mss);
    }
    bbr->phase = input->phase;
    return bbr->conserves_packets ? MAX(window, input->pipe + input->delivered) : window;
}

/* Section 4.2.3.6. */
static uint32_t grown_window(const struct congestion *congestion,
                             const struct congestion_input *input)
{
    const struct bbr *bbr = congestion->state;
    const uint64_t target =
        flight_for(bbr, bbr->mode == PROBE_BW ? PROBE_BW_WINDOW_GAIN : HIGH_GAIN, input);
    const uint64_t extra = MIN(MAX(bbr->extra_acked[0], bbr->extra_acked[1]),
                               (uint64_t)bytes_in(bbr, LONGEST_AGGREGATION));
    uint32_t window = congestion->window;

    if (bbr->filled_pipe)
        window = (uint32_t)MIN(window + input->delivered, target + extra);
    else if (window < target || congestion->sampler->delivered < input->initial_window)
        window += input->delivered;
    return MAX(window, LEAST_SEGMENTS * input->mss);
}

/* The steps of section 3.5. */
static void on_ack(struct congestion *congestion, const struct congestion_input *input)
{
    struct bbr *bbr = congestion->state;
    const bool round_began = update_round(bbr, input);

    update_bandwidth(bbr, &input->sample);
    update_aggregation(bbr, congestion->window, input);
    if (bbr->mode == PROBE_BW && cycle_phase_is_over(bbr, input)) {
        bbr->cycle_phase = (bbr->cycle_phase + 1) % CYCLE_PHASES;
        bbr->cycle_phase_began_at = input->now;
    }
    if (!bbr->filled_pipe && round_began && !input->sample.is_app_limited)
        check_full_pipe(bbr);
    if (bbr->mode == STARTUP && bbr->filled_pipe)
        bbr->mode = DRAIN;
    if (bbr->mode == DRAIN && input->pipe <= flight_for(bbr, 1, input))
        enter_probe_bw(bbr, input->now);
    update_least_rtt(bbr, congestion->window, input);
    if (bbr->mode == PROBE_RTT)
        probe_rtt(congestion, input, round_began);

    set_pacing_rate(bbr, pacing_gain(bbr));
    congestion->window = window_in_recovery(bbr, congestion->window, input);
    if (!bbr->conserves_packets)
        congestion->window = grown_window(congestion, input);
    if (bbr->mode == PROBE_RTT)
        congestion->window = MIN(congestion->window, LEAST_SEGMENTS * input->mss);
}

/* Sections 4.3.1 and 4.2.1. */
static void start(struct congestion *congestion, const struct congestion_input *input)
{
    struct bbr *bbr = congestion->state;
    const double rtt_s = (input->srtt_us ? input->srtt_us : 1000) * 1e-6;

    congestion->threshold = UINT32_MAX;
    bbr->least_rtt_us = input->srtt_us ? input->srtt_us : UINT32_MAX;
    bbr->least_rtt_at = bbr->aggregation_began_at = input->now;
    bbr->pacing_rate = (uint64_t)(HIGH_GAIN * congestion->window / rtt_s);
}

static void on_event(struct congestion *congestion, enum congestion_event event,
                     const struct congestion_input *input)
{
    struct bbr *bbr = congestion->state;

    if (event == CONGESTION_START) {
        start(congestion, input);
    } else if (event == CONGESTION_TIMEOUT) { /* section 4.2.3.4 */
        save_window(bbr, congestion->window);
        bbr->phase = TCP_PHASE_TIMED_OUT;
        bbr->conserves_packets = false;
        bbr->full_bandwidth = 0; /* the rounds that follow say nothing of a plateau */
        congestion->window = input->mss;
    } else if (event == CONGESTION_RESTART) { /* section 4.3.4.4 */
        bbr->restarts_from_idle = true;
        if (bbr->mode == PROBE_BW)
            set_pacing_rate(bbr, 1);
    }
}

/* Samples that span an outage could otherwise hold the next segment back for as long again. */
static uint64_t pacing_rate(const struct congestion *congestion, uint32_t mss, uint32_t srtt_us)
{
    const struct bbr *bbr = congestion->state;
    const uint64_t least = 1 + mss * UINT64_C(1000000) / MAX(srtt_us, 1000);

    return bbr ? MAX(bbr->pacing_rate, least) : UINT64_MAX;
}

const struct congestion_ops congestion_bbr = {
    .name = "bbr",
    .state_size = sizeof(struct bbr),
    .is_model_based = true,
    .on_ack = on_ack,
    .on_event = on_event,
    .pacing_rate = pacing_rate,
};
