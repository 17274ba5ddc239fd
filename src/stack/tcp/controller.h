/* Joins a connection to its congestion controller, whose memory it allocates and frees. */
#pragma once

#include "stack/tcp/internal.h"

struct delivery;

/* For a new connection, once its handshake is over. */
void controller_begin(struct tcp *tcp);
void controller_end(struct tcp *tcp);

/* If there is no memory for the controller's state, either of these resets the connection. */
void controller_tell(struct tcp *tcp, enum congestion_event event);
void controller_take_ack(struct tcp *tcp, const struct delivery *delivery, uint32_t newly_lost,
                         bool was_window_limited);

/* Call these before and after sending. Precondition: congestion.sampler is not NULL. */
void controller_before_sending(struct tcp *tcp);
void controller_after_sending(struct tcp *tcp, bool has_sent, bool was_idle);

/* In bytes a second, or UINT64_MAX for no limit. */
static inline uint64_t tcp_pacing_rate(const struct tcp *tcp)
{
    const uint64_t rate =
        tcp->congestion.ops->pacing_rate(&tcp->congestion, tcp->mss, tcp->srtt_us);

    return tcp->max_pacing_rate ? MIN(rate, tcp->max_pacing_rate) : rate;
}
