/* Segments for connections that have seen a SYN, in the steps of RFC 9293, section 3.10.7.4. */
#include "stack/tcp/input.h"

/* After a sign of loss the sender's window is small, and it needs each ACK soon. */
enum { QUICK_ACKS = 32 };

void tcp_change_window(struct tcp *tcp, uint32_t window)
{
    if (tcp->snd_wnd == 0) {
        /* If it was closed for long enough to be probed, what was in flight has been dropped. */
        if (tcp->backoff > 0)
            recovery_resend_all(tcp);
        tcp->backoff = tcp->timeouts = 0;
        tcp_disarm(tcp, TCP_TIMER_RETRANSMIT);
        if (tcp_flight(tcp) > 0)
            tcp_restart_timer(tcp);
    }
    tcp->snd_wnd = window;
    tcp->snd_wnd_max = MAX(tcp->snd_wnd_max, window);
    if (tcp->output->bytes > 0 || tcp_fin_waits(tcp))
        tcp_schedule(tcp);
}

static void challenge(struct tcp *tcp)
{
    COUNT(tcp->stack, tcp_unacceptable);
    if (!tcp_may_challenge(tcp->stack, &tcp->challenged_tick))
        return;
    /* All that a handshake can owe is its SYN. One that has yet to leave is answer enough. */
    if (tcp->state != TCP_STATE_SYN_RECEIVED)
        tcp_owe(tcp, TCP_OWES_ACK);
    else if (tcp_flight(tcp) > 0)
        tcp_ack_now(tcp);
}

/* RFC 2883, section 4. Precondition: the segment starts before rcv_nxt. */
static void note_duplicate(struct tcp *tcp, const struct segment *segment)
{
    const uint32_t size = MIN(segment_length(segment), tcp->rcv_nxt - segment->sequence);

    tcp->duplicate = (struct sack_block){segment->sequence, segment->sequence + size};
    tcp->quick_acks = QUICK_ACKS;
}

/* Text is always answered: its sender has missed an ACK, and no loop of ACKs has any. */
static void reject(struct tcp *tcp, const struct segment *segment)
{
    if (segment->flags & TCP_RST) {
        COUNT(tcp->stack, tcp_unacceptable);
    } else if (segment->flags & TCP_SYN || segment_length(segment) == 0 ||
               tcp->state < TCP_STATE_ESTABLISHED) {
        challenge(tcp);
    } else {
        COUNT(tcp->stack, tcp_unacceptable);
        if (before(segment->sequence, tcp->rcv_nxt))
            note_duplicate(tcp, segment);
        tcp_ack_now(tcp);
    }
}

/* First. Both edges count as inside, so that an ACK or a FIN gets through a closed window. */
static bool acceptable(const struct tcp *tcp, const struct segment *segment)
{
    return segment->sequence + segment_length(segment) - tcp->rcv_nxt <=
               tcp_receive_window(tcp) + segment_length(segment) &&
           (segment->flags & TCP_RST || !stamp_is_old(tcp, segment));
}

/* Second, with RFC 5961, section 3.2: only the exact number resets; a near miss is challenged. */
static void take_reset(struct tcp *tcp, const struct segment *segment)
{
    if (segment->sequence != tcp->rcv_nxt) {
        challenge(tcp);
        return;
    }
    COUNT(tcp->stack, tcp_resets_received);
    if (tcp->owed & TCP_OWES_LAST_ACK)
        tcp_finish(tcp, 0); /* both streams are whole */
    else
        tcp_finish(tcp, tcp->state == TCP_STATE_SYN_RECEIVED ? -ECONNREFUSED : -ECONNRESET);
}

/* Returns whether the connection is still there. */
static bool take_ack_of_fin(struct tcp *tcp)
{
    if (tcp->state == TCP_STATE_FIN_WAIT_1) {
        tcp->state = TCP_STATE_FIN_WAIT_2;
        tcp_note_delivered(tcp);
        return true;
    }
    /* Each copy of the FIN may draw an ACK, and the second must not be answered with a reset. */
    if (tcp->state == TCP_STATE_CLOSING || tcp->fin_resent)
        time_wait_enter(tcp);
    else
        tcp_finish(tcp, 0);
    return false;
}

/* Fifth. Returns whether to go on with the segment. */
static bool take_ack(struct tcp *tcp, const struct segment *segment)
{
    if (tcp->state == TCP_STATE_SYN_RECEIVED) {
        if (segment->ack != tcp->snd_nxt || tcp_flight(tcp) == 0) {
            COUNT(tcp->stack, tcp_unacceptable);
            segment_refuse(tcp->stack, segment);
            return false;
        }
        note_heard(tcp, segment);
        tcp_establish(tcp, segment);
        return true;
    }
    /* RFC 5961, section 5.2. */
    if (tcp->snd_nxt - segment->ack > tcp_flight(tcp) + tcp->snd_wnd_max) {
        challenge(tcp);
        return false;
    }
    note_heard(tcp, segment);
    tcp->soft_error = 0;
    /* RFC 3168 has it only on new text, but some hosts put it on an ACK. */
    if (segment->flags & TCP_CWR && !before(segment->sequence, tcp->rcv_acked))
        tcp->congestion_flags &= (uint8_t)~TCP_ECE;
    /* An ACK that was overtaken may still have SACK blocks that no later one had room for. */
    if (before(segment->ack, tcp->snd_una)) {
        if (tcp->sack && segment->sack_count > 0)
            tcp_take_ack(tcp, segment);
        return true;
    }

    const bool is_new = segment->ack != tcp->snd_una;

    tcp_take_ack(tcp, segment);
    if (is_new || !before(segment->sequence, tcp->snd_wl1))
        take_window(tcp, segment);
    /* A peer that answers probes may keep its window closed for ever (section 3.8.6.1). */
    if (tcp->snd_wnd == 0)
        tcp->timeouts = 0;
    return !is_new || tcp->state < TCP_STATE_FIN_WAIT_1 || tcp_flight(tcp) > 0 ||
           take_ack_of_fin(tcp);
}

/* Cuts the text down to the window, and forgets a FIN that is no longer at its end. */
static void trim(struct tcp *tcp, struct segment *segment)
{
    const uint32_t edge = tcp->rcv_nxt + tcp_receive_window(tcp);

    if (before(segment->sequence, tcp->rcv_nxt)) {
        const uint32_t old = MIN(tcp->rcv_nxt - segment->sequence, segment->size);

        note_duplicate(tcp, segment);
        buffer_skip(&segment->frame->buffer, old);
        segment->sequence += old;
        segment->size -= old;
        tcp_owe(tcp, TCP_OWES_ACK);
    }
    if (after(segment->sequence + segment->size, edge)) {
        segment->frame->buffer.size = segment->size = edge - segment->sequence;
        segment->flags &= (uint8_t)~TCP_FIN;
        tcp_owe(tcp, TCP_OWES_ACK);
    }
}

static void take_beyond_gap(struct tcp *tcp, const struct segment *segment)
{
    if (segment->size > 0)
        tcp_hold(tcp, segment);
    tcp->quick_acks = QUICK_ACKS;
    if (tcp_gap_needs_ack(tcp) || tcp_has_duplicate(tcp))
        tcp_ack_now(tcp);
    else
        tcp_owe(tcp, TCP_OWES_ACK);
}

/* Seventh. */
static void take_text(struct tcp *tcp, struct segment *segment)
{
    const bool fills_gap = tcp->held;
    struct buffer *first = accept_text(tcp, segment->frame);

    segment->frame = NULL;
    if (fills_gap) {
        const struct queue bytes = tcp_take_held(tcp);

        tcp->rcv_nxt += (uint32_t)bytes.bytes;
        first->next = heap_lend(bytes.head);
    }
    deliver(tcp, first, segment->stamped ? segment->echo : tcp_stamp(tcp));
    if (tcp->quick_acks == 0 && !fills_gap)
        return;
    /* RFC 5681, section 4.2. With a FIN next, that is acknowledged as well. */
    tcp->quick_acks -= tcp->quick_acks > 0;
    if ((fills_gap || tcp->unacked_segments >= 2 || tcp_has_duplicate(tcp)) && !tcp->fin_seen)
        tcp_ack_now(tcp);
    else
        tcp_owe(tcp, TCP_OWES_ACK);
}

/* Eighth. */
static void take_fin(struct tcp *tcp)
{
    const enum tcp_state state = tcp->state;

    tcp->rcv_nxt++;
    tcp->state = state == TCP_STATE_ESTABLISHED ? TCP_STATE_CLOSE_WAIT : TCP_STATE_CLOSING;
    tcp_owe(tcp, TCP_OWES_ACK);
    tcp_drop_held(tcp);
    tcp->stack->config.hooks->tcp_input_ended(tcp);
    if (state == TCP_STATE_FIN_WAIT_2)
        time_wait_enter(tcp);
}

/* RFC 3168, section 6.1.3, and after CWR, as its erratum 3639 has it. */
static void take_congestion_mark(struct tcp *tcp, const struct segment *segment)
{
    if (segment->congested && tcp->ecn) {
        COUNT(tcp->stack, tcp_ecn_marks);
        tcp->congestion_flags |= TCP_ECE;
        tcp_owe(tcp, TCP_OWES_ACK);
    }
}

static void take_stream(struct tcp *tcp, struct segment *segment)
{
    if (!tcp_receiving(tcp)) {
        reject(tcp, segment); /* the peer has not heard the ACK of its FIN */
        return;
    }
    /* Section 3.6.1: nobody will read it, and the peer must not think that it was delivered. */
    if (tcp->orphaned && segment->size > 0 &&
        after(segment->sequence + segment->size, tcp->rcv_nxt)) {
        tcp_abort(tcp);
        return;
    }
    take_congestion_mark(tcp, segment);
    trim(tcp, segment);
    if (before(segment->sequence, tcp->rcv_nxt) || segment_length(segment) == 0) {
        /* An ACK has room for one DSACK, and the sender counts them all (RFC 3708). */
        if (tcp_has_duplicate(tcp))
            tcp_ack_now(tcp);
        return;
    }
    if (segment->flags & TCP_FIN) {
        tcp->fin_seen = true;
        tcp->fin_sequence = segment->sequence + segment->size;
    }
    if (segment->sequence != tcp->rcv_nxt)
        take_beyond_gap(tcp, segment);
    else if (segment->size > 0)
        take_text(tcp, segment);
    if (tcp->fin_seen && tcp->fin_sequence == tcp->rcv_nxt)
        take_fin(tcp);
}

/* Fourth, with RFC 5961, section 4.2. */
static void take_syn(struct tcp *tcp, const struct segment *segment)
{
    if (tcp->state != TCP_STATE_SYN_RECEIVED || segment->sequence + 1 != tcp->rcv_nxt ||
        (tcp->listener && segment->flags & TCP_ACK)) {
        challenge(tcp);
    } else if (!(segment->flags & TCP_ACK)) {
        /* The peer has missed the answer. If it no longer asks for ECN, it will not use it. */
        tcp->ecn &= (segment->flags & TCP_ECE) != 0;
        note_heard(tcp, segment);
        tcp_owe(tcp, TCP_OWES_SYN);
    } else if (take_ack(tcp, segment)) { /* the end of a simultaneous open */
        tcp_owe(tcp, TCP_OWES_ACK);
    }
}

void tcp_input_synchronized(struct tcp *tcp, struct segment *segment)
{
    segment->stamped &= tcp->timestamps;
    /* macOS follows a FIN with a reset of the same number. */
    if (segment->flags & TCP_RST && tcp->fin_seen && !tcp_receiving(tcp) &&
        segment->sequence == tcp->fin_sequence)
        segment->sequence = tcp->rcv_nxt;
    if (!acceptable(tcp, segment))
        reject(tcp, segment);
    else if (segment->flags & TCP_RST)
        take_reset(tcp, segment);
    else if (segment->flags & TCP_SYN)
        take_syn(tcp, segment);
    else if (!(segment->flags & TCP_ACK))
        COUNT(tcp->stack, tcp_unacceptable);
    else if (take_ack(tcp, segment) && segment_length(segment) > 0)
        take_stream(tcp, segment);
}
