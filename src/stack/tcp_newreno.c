/* Congestion control and fast recovery: RFC 5681, with NewReno's changes (RFC 6582). */
#include "stack/tcp_internal.h"

enum { DUPLICATE_THRESHOLD = 3, MAX_CWND = 1 << 30 };

static uint32_t flight_size(const struct tcp *tcp)
{
    return tcp->snd_max - tcp->snd_una;
}

/* RFC 6582, section 3.2, step 3. */
static void on_ack_in_recovery(struct tcp *tcp, uint32_t acked)
{
    if (before(tcp->snd_una, tcp->recover)) {
        tcp->cwnd = tcp->cwnd - MIN(acked, tcp->cwnd) + tcp->mss;
        tcp->resend_first = true;
        tcp_schedule(tcp);
    } else {
        tcp->cwnd = MIN(tcp->ssthresh, MAX(flight_size(tcp), tcp->mss) + tcp->mss);
        tcp->recovering = false;
        tcp->resend_first = false;
    }
}

void congestion_on_ack(struct tcp *tcp, uint32_t acked)
{
    tcp->duplicate_acks = 0;
    if (unlikely(tcp->recovering)) {
        on_ack_in_recovery(tcp, acked);
        return;
    }
    /* Keeps it within reach of a comparison, however long the stream. */
    if (after(tcp->snd_una, tcp->recover))
        tcp->recover = tcp->snd_una;

    /* A window that was not being used has proved nothing (RFC 7661). */
    if (flight_size(tcp) + acked < tcp->cwnd / 2 || tcp->cwnd >= MAX_CWND)
        return;
    /* Growth is by bytes (RFC 3465), since one ACK may cover a whole batch of segments. */
    if (tcp->cwnd < tcp->ssthresh) {
        const bool after_timeout = before(tcp->snd_una, tcp->recover);

        tcp->cwnd = MIN(tcp->cwnd + (after_timeout ? MIN(acked, tcp->mss) : acked), tcp->ssthresh);
    } else if ((tcp->acked_towards_growth += acked) >= tcp->cwnd) {
        tcp->acked_towards_growth -= tcp->cwnd;
        tcp->cwnd += tcp->mss;
    }
}

/* RFC 5681, equation 4. */
static void halve_threshold(struct tcp *tcp)
{
    tcp->ssthresh = MAX(MIN(flight_size(tcp), tcp->cwnd) / 2, 2U * tcp->mss);
    tcp->acked_towards_growth = 0;
}

void congestion_on_duplicate_ack(struct tcp *tcp)
{
    tcp_schedule(tcp);
    if (tcp->recovering) {
        tcp->cwnd = MIN(tcp->cwnd + tcp->mss, MAX_CWND); /* a segment has left the network */
        return;
    }
    /* After a timeout, duplicates come from resending what had arrived (RFC 6582, section 4). */
    if (before(tcp->snd_una, tcp->recover) || ++tcp->duplicate_acks < DUPLICATE_THRESHOLD)
        return;
    COUNT(tcp->stack, tcp_fast_retransmits);
    halve_threshold(tcp);
    tcp->cwnd = tcp->ssthresh + DUPLICATE_THRESHOLD * tcp->mss;
    tcp->recover = tcp->snd_max;
    tcp->recovering = true;
    tcp->resend_first = true;
}

void congestion_on_timeout(struct tcp *tcp)
{
    if (tcp->timeouts == 1 && !tcp->recovering)
        halve_threshold(tcp);
    tcp->cwnd = tcp->mss;
    tcp->recover = tcp->snd_max;
    tcp->recovering = false;
    tcp->duplicate_acks = 0;
}
