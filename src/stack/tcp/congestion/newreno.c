/* NewReno (RFC 5681): a segment more in each round trip, and half after a loss. */
#include "stack/tcp/congestion/loss_based.h"

/* By bytes (RFC 3465), since one ACK may cover a whole batch of segments. */
static uint32_t grow(union avoidance *avoidance, uint32_t window, uint32_t bytes,
                     const struct congestion_input *input)
{
    struct newreno *reno = &avoidance->newreno;

    reno->acked += bytes;
    if (reno->acked < window)
        return window;
    reno->acked %= window;
    return window + input->mss;
}

/* Equation 4. The window stands for the flight size, since it grows only while it is in use. */
static uint32_t reduce(union avoidance *avoidance, uint32_t window, bool timed_out)
{
    avoidance->newreno.acked = 0;
    return window / 2;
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

const struct congestion_ops congestion_newreno = {
    .name = "newreno",
    .state_size = sizeof(struct loss_based),
    .on_ack = on_ack,
    .on_event = on_event,
    .pacing_rate = loss_based_pacing_rate,
};
