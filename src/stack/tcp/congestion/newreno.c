/* NewReno (RFC 5681): a segment more in each round trip, and half after a loss. */
#include "stack/tcp/congestion/congestion.h"

/* By bytes (RFC 3465), since one ACK may cover a whole batch of segments. */
static void grow(struct congestion *congestion, const struct congestion_ack *ack)
{
    struct newreno *reno = &congestion->newreno;

    reno->acked += ack->bytes;
    if (reno->acked >= congestion->window) {
        reno->acked %= congestion->window;
        congestion->window += ack->mss;
    }
}

/* Equation 4. The window stands for the flight size, since it grows only while it is in use. */
static uint32_t reduce(struct congestion *congestion, bool timed_out)
{
    congestion->newreno.acked = 0;
    return congestion->window / 2;
}

const struct congestion_ops congestion_newreno = {grow, reduce};
