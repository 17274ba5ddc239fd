/* A connection's memory: its windows, their growth, and what is held beyond a gap. */
#pragma once

#include "stack/tcp/internal.h"

static inline uint32_t tcp_receive_window(const struct tcp *tcp)
{
    /* A FIN is taken even when the window is closed, which puts rcv_nxt past the edge. */
    return after(tcp->rcv_edge, tcp->rcv_nxt) ? tcp->rcv_edge - tcp->rcv_nxt : 0;
}

static inline uint32_t tcp_free_space(const struct tcp *tcp)
{
    return tcp->receive_buffer - (uint32_t)MIN(tcp->input->bytes, tcp->receive_buffer);
}

static inline uint16_t tcp_syn_window(const struct stack *stack)
{
    return (uint16_t)MIN(stack->config.receive_buffer, UINT16_MAX);
}

static inline uint16_t tcp_window_field(const struct tcp *tcp)
{
    return (uint16_t)(tcp_receive_window(tcp) >> tcp->receive_shift);
}

/*
 * For a segment that is being sent, since the edge must be one that the peer has seen. It moves
 * only by a useful amount, or the peer would send scraps (RFC 9293, section 3.8.6.2.2).
 */
static inline uint16_t tcp_open_window(struct tcp *tcp)
{
    const uint32_t units = MIN(tcp_free_space(tcp) >> tcp->receive_shift, UINT16_MAX);
    const uint32_t offer = units << tcp->receive_shift;

    if (offer >= tcp_receive_window(tcp) + MIN(tcp->receive_buffer / 2, tcp->mss))
        tcp->rcv_edge = tcp->rcv_nxt + offer;
    return tcp_window_field(tcp);
}

/* window.c */

uint8_t tcp_receive_shift(const struct stack *stack);

/*
 * As tcp_consumed, for a user that may want little read ahead. While `narrow`, a buffer that has
 * not grown is only as large as the window that the handshake offered.
 */
void tcp_resume(struct tcp *tcp, bool narrow);

/* Half a buffer has arrived since the last call, the last of it with this timestamp echoed. */
void tcp_tune_window(struct tcp *tcp, uint32_t echo);

/* Gives growth that is no longer used back to the budget. Returns when to ask again. */
weft_time tcp_trim_window(struct tcp *tcp);

/* The same two for how much may be in flight, which stays in memory until it is acknowledged. */
void tcp_raise_allowance(struct tcp *tcp);
weft_time tcp_trim_allowance(struct tcp *tcp);

/* Gives all growth back. */
void tcp_refund(struct tcp *tcp);

/* reassembly.c */

/* Copies a segment that is inside the window and beyond rcv_nxt, if there is room. */
void tcp_hold(struct tcp *tcp, const struct segment *segment);

/* Removes the held bytes that now continue the stream. The queue may be empty. */
struct queue tcp_take_held(struct tcp *tcp);

/* The most recent first (RFC 2018, section 4), in network order. Returns how many. */
size_t tcp_describe_held(const struct tcp *tcp, struct sack_block *blocks, size_t room);

/* Whether the ACK for a segment beyond the gap is worth a frame of its own. */
bool tcp_gap_needs_ack(struct tcp *tcp);

/* Drops it all if the gap has stood for too long. Returns when to ask again. */
weft_time tcp_expire_held(struct tcp *tcp);

void tcp_drop_held(struct tcp *tcp);
