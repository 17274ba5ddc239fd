/* CUBIC (RFC 9438): the window follows a cubic of time that is flat where the last loss came. */
#include <math.h>

#include "stack/tcp/congestion/loss_based.h"

#define BETA 0.7                                 /* section 4.6 */
#define SEGMENTS_PER_CUBIC_SECOND 0.4            /* C, section 5.1 */
#define RENO_ALPHA (3 * (1 - BETA) / (1 + BETA)) /* section 4.3 */

/* Section 4.2, figure 2. With no plateau ahead, the curve starts flat (sections 4.8 and 4.10). */
static void begin_stage(struct cubic *cubic, uint32_t window, const struct congestion_input *ack)
{
    cubic->plateau = MAX(cubic->plateau, window);
    cubic->plateau_s =
        (float)cbrt((cubic->plateau - window) / (SEGMENTS_PER_CUBIC_SECOND * ack->mss));
    cubic->elapsed_s = 0;
    cubic->reno_window = window;
    cubic->grown_at = ack->now;
}

/* Figure 1. */
static double curve(const struct cubic *cubic, double time_s, uint32_t mss)
{
    const double offset_s = time_s - cubic->plateau_s;

    return SEGMENTS_PER_CUBIC_SECOND * mss * offset_s * offset_s * offset_s + cubic->plateau;
}

static uint32_t grow(union avoidance *avoidance, uint32_t old_window, uint32_t bytes,
                     const struct congestion_input *ack)
{
    struct cubic *cubic = &avoidance->cubic;
    const double window = old_window;
    const double share = MIN(bytes / window, 1);
    const double rtt_s = ack->srtt_us * 1e-6;

    if (!cubic->grown_at)
        begin_stage(cubic, old_window, ack);

    /* Section 4.2: time in which the window was not the limit does not count. */
    const double pause_s = (double)(ack->now - cubic->grown_at) / WEFT_SECOND;

    cubic->elapsed_s += (float)MIN(pause_s, 2 * rtt_s);
    cubic->grown_at = ack->now;
    cubic->reno_window += (cubic->reno_window < cubic->prior ? RENO_ALPHA : 1) * ack->mss * share;

    if (curve(cubic, cubic->elapsed_s, ack->mss) < cubic->reno_window)
        return (uint32_t)MAX(window, MIN(cubic->reno_window, 2 * window));

    /* Sections 4.4 and 4.5. */
    const double target = MIN(curve(cubic, cubic->elapsed_s + rtt_s, ack->mss), 1.5 * window);

    return old_window + (uint32_t)lround(MAX(target - window, 0) * share);
}

static uint32_t reduce(union avoidance *avoidance, uint32_t window, bool timed_out)
{
    struct cubic *cubic = &avoidance->cubic;

    /* Section 4.7: a plateau that was not reached again means a newcomer, who is given room. */
    const uint32_t plateau = window < cubic->plateau ? (uint32_t)(window * (1 + BETA) / 2) : window;

    *cubic = (struct cubic){.plateau = timed_out ? 0 : plateau, .prior = window};
    return (uint32_t)lround(window * BETA);
}

static void on_ack(struct congestion *congestion, const struct congestion_input *input)
{
    loss_based_on_ack(congestion, input, grow);
}

static void on_event(struct congestion *congestion, enum congestion_event event,
                     const struct congestion_input *input)
{
    loss_based_on_event(congestion, event, input, reduce);
}

const struct congestion_ops congestion_cubic = {
    .name = "cubic",
    .state_size = sizeof(struct loss_based),
    .on_ack = on_ack,
    .on_event = on_event,
    .pacing_rate = loss_based_pacing_rate,
};
