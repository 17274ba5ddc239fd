/* What a predicted segment and any other have in common. */
#pragma once

#include "stack/tcp/ack.h"
#include "stack/tcp/window.h"

#define STAMP_LIFETIME (WEFT_SECOND * 24 * 24 * 60 * 60) /* RFC 7323, section 5.5 */

/*
 * PAWS (RFC 7323, section 5.3). One tick is allowed for, since an ACK may overtake a segment. Some
 * hosts put 0 in a SYN, whatever their clock says.
 */
static inline bool stamp_is_old(const struct tcp *tcp, const struct segment *segment)
{
    return segment->stamped && unlikely(before(segment->stamp + 1, tcp->stamp_to_echo)) &&
           tcp->stamp_to_echo != 0 && tcp->stack->now - tcp->heard_at < STAMP_LIFETIME;
}

/* For a segment that has passed every check. RFC 7323, section 4.3. */
static inline void note_heard(struct tcp *tcp, const struct segment *segment)
{
    tcp->heard_at = tcp->stack->now;
    if (segment->stamped && !after(segment->sequence, tcp->rcv_acked) &&
        segment->stamp + 1 != tcp->stamp_to_echo)
        tcp->stamp_to_echo = segment->stamp;
}

void tcp_change_window(struct tcp *tcp, uint32_t window);

static inline void take_window(struct tcp *tcp, const struct segment *segment)
{
    const uint32_t window = (uint32_t)segment->window << tcp->send_shift;

    tcp->snd_wl1 = segment->sequence;
    if (window != tcp->snd_wnd)
        tcp_change_window(tcp, window);
}

static inline struct buffer *accept_text(struct tcp *tcp, struct frame *frame)
{
    tcp->rcv_nxt += frame->buffer.size;
    tcp->unacked_segments += tcp->unacked_segments < UINT8_MAX;
    return frame_lend(&tcp->stack->frames, frame);
}

static inline void deliver(struct tcp *tcp, struct buffer *first, uint32_t echo)
{
    if (unlikely(tcp->rcv_nxt - tcp->tuned_sequence >= tcp->receive_buffer / 2))
        tcp_tune_window(tcp, echo);
    tcp_schedule(tcp);
    tcp->stack->config.hooks->tcp_received(tcp, first);
}
