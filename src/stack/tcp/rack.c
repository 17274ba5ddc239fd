/* RACK-TLP (RFC 8985): loss is told by time, and a probe draws the ACK that a lost tail cannot. */
#include "stack/tcp/ack.h"

enum { RECOVERIES_TO_NARROW = 16 };

/* So that a peer which is only slow to be scheduled is not probed at once. Linux has the same. */
#define PROBE_MARGIN (2 * WEFT_MILLISECOND)

/* Section 6.2, step 4. */
static weft_time reordering_window(const struct tcp *tcp)
{
    const struct tcp_rack *rack = &tcp->rack;
    const uint64_t window_us = (uint64_t)rack->least_rtt_us * (rack->widenings + 1U) / 4;

    if (!rack->reordering_seen && (tcp->phase >= TCP_PHASE_RECOVERING ||
                                   tcp->board.sacked >= DUPLICATE_THRESHOLD * (uint32_t)tcp->mss))
        return 0;
    return (weft_time)MIN(window_us, tcp->srtt_us) * WEFT_MICROSECOND;
}

void rack_widen(struct tcp *tcp)
{
    struct tcp_rack *rack = &tcp->rack;

    /* The last round's end lies in what is in flight, until an ACK passes it. */
    if (rack->widenings > 0 && rack->widened_until - tcp->snd_una - 1 < tcp_flight(tcp))
        return;
    rack->widened_until = tcp->snd_nxt;
    rack->widenings += rack->widenings < UINT8_MAX;
    rack->recoveries_to_narrow = RECOVERIES_TO_NARROW;
}

void rack_note_recovered(struct tcp *tcp)
{
    if (tcp->rack.widenings > 0 && --tcp->rack.recoveries_to_narrow == 0)
        tcp->rack.widenings = 0;
}

/* Section 6.2, step 5. */
uint32_t rack_detect_loss(struct tcp *tcp)
{
    const struct tcp_rack *rack = &tcp->rack;
    struct scoreboard *board = &tcp->board;
    const uint32_t lost_before = board->lost;
    /* The measured time was rounded up. */
    const weft_time patience = (rack->rtt_us - 1) * WEFT_MICROSECOND + reordering_window(tcp);
    weft_time last_due = 0;

    for (unsigned i = 0; i < board->count; i++) {
        const struct span *span = span_at(board, i);
        const bool overtaken = span->sent_at < rack->sent_at ||
                               (span->sent_at == rack->sent_at && before(span->end, rack->end));

        /* All that follows a first transmission was sent later still. */
        if (!overtaken && span->marks == 0)
            break;
        if (!overtaken || span->marks & (SPAN_SACKED | SPAN_LOST))
            continue;
        if (span->sent_at + patience <= tcp->stack->now)
            scoreboard_mark(board, i, tcp->snd_una, span->marks | SPAN_LOST);
        else
            last_due = MAX(last_due, span->sent_at + patience);
    }
    tcp_arm(tcp, TCP_TIMER_REORDER, last_due ? last_due : WEFT_FOREVER);
    return board->lost - lost_before;
}

/*
 * Section 7.2 has no probes during recovery. QUIC does (RFC 9002, section 6.2), and without them a
 * lost retransmission at the tail costs a whole timeout.
 */
bool rack_may_probe(const struct tcp *tcp)
{
    return tcp->sack && !tcp->rack.probed && tcp->timeouts == 0 && tcp->snd_wnd > 0 &&
           tcp->state >= TCP_STATE_ESTABLISHED && tcp_flight(tcp) > 0;
}

/* Section 7.2. A lone segment's ACK may be delayed, so that is probed in place of its timeout. */
void rack_schedule_probe(struct tcp *tcp)
{
    const bool ack_is_prompt = tcp_flight(tcp) > tcp->mss || tcp->phase >= TCP_PHASE_RECOVERING;

    if (ack_is_prompt && tcp->srtt_us > 0 && rack_may_probe(tcp))
        tcp_arm(tcp, TCP_TIMER_LOSS_PROBE,
                tcp->stack->now + 2 * WEFT_MICROSECOND * tcp->srtt_us + PROBE_MARGIN);
}
