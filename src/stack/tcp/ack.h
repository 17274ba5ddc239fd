/* What an ACK means to the sender. The usual one, which only moves snd_una on, is handled here. */
#pragma once

#include "stack/tcp/internal.h"

enum { DUPLICATE_THRESHOLD = 3 };

/* What one ACK has told of. */
struct delivery {
    uint32_t bytes;    /* that were not known to have arrived */
    uint32_t advanced; /* of snd_una */
    uint32_t rtt_us;   /* 0 if it measures none */
    uint32_t furthest; /* rack.furthest before it */
};

/* RFC 8985, section 6.2, steps 1 to 3. `echo_is_older` says that the ACK is for an earlier copy. */
HOT_PATH void rack_note_delivered(struct tcp *tcp, struct delivery *delivery,
                                  const struct span *span, uint32_t size, bool echo_is_older)
{
    struct tcp_rack *rack = &tcp->rack;
    const uint32_t rtt_us = tcp_elapsed_us(tcp, span->sent_at);

    delivery->bytes += size;
    if (after(span->end, rack->furthest))
        rack->furthest = span->end;
    if (likely(!(span->marks & SPAN_RESENT))) {
        rack->least_rtt_us = MIN(rack->least_rtt_us, rtt_us);
        rack->reordering_seen |= before(span->end, delivery->furthest);
        /* The latest to be sent has waited least for a delayed ACK. */
        delivery->rtt_us = delivery->rtt_us ? MIN(delivery->rtt_us, rtt_us) : rtt_us;
    } else if (echo_is_older || rtt_us < tcp_least_rtt_us(tcp)) {
        return;
    }
    if (span->sent_at > rack->sent_at ||
        (span->sent_at == rack->sent_at && after(span->end, rack->end))) {
        rack->sent_at = span->sent_at;
        rack->end = span->end;
        rack->rtt_us = rtt_us;
    }
}

/* rack.c */

/* Marks what must have been lost, and sets the timer for what may have been. Returns the bytes. */
uint32_t rack_detect_loss(struct tcp *tcp);

/* The peer has had something twice, so it was resent too soon. */
void rack_widen(struct tcp *tcp);
void rack_note_recovered(struct tcp *tcp);

bool rack_may_probe(const struct tcp *tcp);

/* After sending, and after each ACK. Precondition: something is in flight. */
void rack_schedule_probe(struct tcp *tcp);

/* sack.c */

/* Returns the duplicate that the segment reports, which is empty if there is none. */
struct sack_block sack_take_blocks(struct tcp *tcp, const struct segment *segment,
                                   struct delivery *delivery);

/* recovery.c */

/* For an ACK that tells of anything but steady progress, or that comes while there is trouble. */
void recovery_take_ack(struct tcp *tcp, const struct segment *segment, struct delivery *delivery);

void recovery_on_reorder_timer(struct tcp *tcp);
void recovery_on_timeout(struct tcp *tcp);
void recovery_note_resent(struct tcp *tcp, uint32_t size);

/* All that is in flight has been dropped, but not for congestion. */
void recovery_resend_all(struct tcp *tcp);

/* After a pause in sending. */
void recovery_restart(struct tcp *tcp);

/* For any other ACK, if the window has been the limit or the controller hears of them all. */
void recovery_take_progress(struct tcp *tcp, const struct delivery *delivery);

/* Whether the next ACK has a DSACK to carry. */
static inline bool tcp_has_duplicate(const struct tcp *tcp)
{
    return tcp->duplicate.start != tcp->duplicate.end;
}

static inline bool tcp_is_untroubled(const struct tcp *tcp, const struct segment *segment)
{
    return !(tcp->phase | tcp->board.sacked | tcp->board.lost | tcp->rack.probe_resent |
             segment->sack_count | (segment->flags & TCP_ECE) | !tcp->sack);
}

/* Precondition: snd_una < ack <= snd_nxt. */
HOT_PATH void tcp_advance(struct tcp *tcp, const struct segment *segment, struct delivery *delivery)
{
    delivery->advanced = segment->ack - tcp->snd_una;

    const uint32_t text = MIN(delivery->advanced, *tcp->in_flight);
    bool repairs = false;

    tcp->stack->config.counters->bytes_sent += text;
    tcp->bytes_acked += text;
    queue_drop(tcp->output, text);
    *tcp->in_flight -= text;
    do {
        const struct span span = scoreboard_take_first(&tcp->board, tcp->snd_una, segment->ack);

        if (likely(!(span.marks & SPAN_SACKED)))
            rack_note_delivered(
                tcp, delivery, &span, span.end - tcp->snd_una,
                unlikely(span.marks) && segment->stamped &&
                    before(segment->echo, tcp_tick(span.sent_at) + tcp->stamp_offset));
        repairs |= (span.marks & (SPAN_RESENT | SPAN_SACKED)) == SPAN_RESENT;
        tcp->snd_una = span.end;
    } while (tcp->snd_una != segment->ack);
    /* Karn's rule: the rest may have waited out a whole outage for this ACK. */
    if (unlikely(repairs))
        delivery->rtt_us = 0;
}

/* A round ends when something that was sent during it has been delivered. */
HOT_PATH void tcp_meter_delivery(struct tcp *tcp, uint32_t bytes)
{
    struct tcp_meter *meter = &tcp->meter;
    const weft_time elapsed = tcp->stack->now - meter->round_began_at;

    meter->delivered += bytes;
    if (tcp->rack.sent_at >= meter->round_began_at && elapsed > 0)
        *meter = (struct tcp_meter){tcp->stack->now, 0, (float)meter->delivered / (float)elapsed};
}

/* Precondition: ack <= snd_nxt. One before snd_una must have SACK blocks. */
HOT_PATH void tcp_take_ack(struct tcp *tcp, const struct segment *segment)
{
    const bool untroubled = tcp_is_untroubled(tcp, segment);
    const weft_time latest_delivered = tcp->rack.sent_at;
    struct delivery delivery = {.furthest = tcp->rack.furthest};

    if (after(segment->ack, tcp->snd_una))
        tcp_advance(tcp, segment, &delivery);
    else if (likely(untroubled))
        return;

    if (unlikely(!untroubled)) {
        recovery_take_ack(tcp, segment, &delivery);
    } else {
        if (likely(delivery.rtt_us))
            tcp_measure_rtt(tcp, delivery.rtt_us);
        if (unlikely(tcp->window_limited | tcp->paces_all))
            recovery_take_progress(tcp, &delivery);
    }
    tcp_meter_delivery(tcp, delivery.bytes);
    /* A probe whose SACK told RACK nothing earns no other, or the timeout would never come. */
    if (unlikely(!delivery.advanced) &&
        (!delivery.bytes || (tcp->rack.probed && tcp->rack.sent_at == latest_delivered)))
        return;

    /* RFC 6298, sections 5.2 and 5.3. */
    tcp->rack.probed = false;
    tcp_disarm(tcp, TCP_TIMER_LOSS_PROBE);
    if (likely(delivery.advanced)) {
        tcp->timeouts = 0;
        tcp->progress_at = tcp->stack->now;
    }
    if (tcp->snd_una == tcp->snd_nxt) {
        tcp_disarm(tcp, TCP_TIMER_RETRANSMIT);
    } else {
        if (delivery.advanced)
            tcp_restart_timer(tcp);
        rack_schedule_probe(tcp);
    }
    if (tcp->output->bytes > *tcp->in_flight || tcp_fin_waits(tcp))
        tcp_schedule(tcp);
}
