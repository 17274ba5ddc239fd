/*
 * The sender's answer to loss and congestion: when a recovery begins and ends (RFC 5681, RFC 6675,
 * RFC 3168), and finding that one was a mistake (RFC 3522, RFC 3708). The controller sets the
 * window.
 */
#include "stack/tcp/ack.h"
#include "stack/tcp/controller.h"

static void tell_of_ack(struct tcp *tcp, const struct delivery *delivery, uint32_t newly_lost,
                        bool earns_growth)
{
    const bool is_reducing = tcp->phase == TCP_PHASE_REDUCING || tcp->phase == TCP_PHASE_RECOVERING;
    /* A window that was not being used has proved nothing (RFC 7661). */
    const bool may_grow = !is_reducing && tcp->window_limited && earns_growth;
    const bool has_news = delivery->bytes > 0 || newly_lost > 0;

    if (may_grow)
        tcp->window_limited = before(tcp->snd_una, tcp->limited_end);
    if (may_grow || (is_reducing && has_news) || tcp->congestion.sampler)
        controller_take_ack(tcp, delivery, newly_lost, may_grow);
}

void recovery_take_progress(struct tcp *tcp, const struct delivery *delivery)
{
    tell_of_ack(tcp, delivery, 0, true);
}

/* A model-based controller hears of every pause, from controller_before_sending. */
void recovery_restart(struct tcp *tcp)
{
    if (tcp->congestion.window > tcp_initial_window(tcp) && !tcp->congestion.sampler)
        controller_tell(tcp, CONGESTION_RESTART);
}

static void tell_of_congestion(struct tcp *tcp, enum congestion_event event)
{
    controller_tell(tcp, event);
    if (tcp->ecn)
        tcp->congestion_flags |= TCP_CWR;
}

/* The window falls once for all that was in flight when the trouble began. */
static void enter(struct tcp *tcp, enum tcp_phase phase)
{
    struct tcp_recovery *recovery = &tcp->recovery;
    const bool was_open = tcp->phase == TCP_PHASE_OPEN;

    tcp->phase = phase;
    if (was_open) {
        *recovery = (struct tcp_recovery){
            .can_undo = phase != TCP_PHASE_REDUCING,
            .start = tcp->snd_una,
            .duplicate_acks = recovery->duplicate_acks,
        };
        tell_of_congestion(tcp, CONGESTION_RECOVERY_BEGINS);
    }
    recovery->end = tcp->snd_nxt;
    tcp->rack.probe_resent = false;
}

static void leave_if_over(struct tcp *tcp)
{
    /*
     * Until the peer has had something sent since, it goes on echoing a mark, and what a timeout
     * resent for nothing draws duplicate ACKs (RFC 6582, section 4).
     */
    const bool needs_more =
        tcp->phase == TCP_PHASE_REDUCING || (tcp->phase == TCP_PHASE_TIMED_OUT && !tcp->sack);

    if (tcp->phase == TCP_PHASE_OPEN || before(tcp->snd_una, tcp->recovery.end + needs_more))
        return;
    controller_tell(tcp, CONGESTION_RECOVERY_ENDS);
    if (tcp->phase != TCP_PHASE_REDUCING)
        rack_note_recovered(tcp);
    tcp->phase = TCP_PHASE_OPEN;
}

/* Sets or clears SPAN_LOST on all that is not SACKed. */
static void mark_all(struct tcp *tcp, uint32_t lost)
{
    for (unsigned i = 0; i < tcp->board.count; i++) {
        const uint32_t marks = span_at(&tcp->board, i)->marks;

        if (!(marks & SPAN_SACKED))
            scoreboard_mark(&tcp->board, i, tcp->snd_una, (marks & ~SPAN_LOST) | lost);
    }
}

void recovery_resend_all(struct tcp *tcp)
{
    mark_all(tcp, SPAN_LOST);
    tcp->recovery.duplicate_acks = 0;
    tcp_schedule(tcp);
}

void recovery_note_resent(struct tcp *tcp, uint32_t size)
{
    struct tcp_recovery *recovery = &tcp->recovery;

    if (tcp->phase == TCP_PHASE_OPEN) {
        recovery->can_undo = false; /* its duplicate would pass for one of the last recovery's */
        return;
    }
    if (!recovery->has_resent) {
        recovery->has_resent = recovery->stamp_is_unjudged = true;
        recovery->first_resend_stamp = tcp_stamp(tcp);
    }
    recovery->unproven += size;
}

static bool was_mistaken(struct tcp *tcp, const struct segment *segment,
                         const struct delivery *delivery, struct sack_block duplicate)
{
    struct tcp_recovery *recovery = &tcp->recovery;
    const uint32_t size = duplicate.end - duplicate.start;
    const bool judges_stamp = delivery->advanced && recovery->stamp_is_unjudged;

    recovery->stamp_is_unjudged &= !judges_stamp;
    if (!recovery->can_undo)
        return false;
    /* What was thought lost has arrived before it could be sent again. */
    if (!recovery->has_resent)
        return delivery->advanced && tcp->phase != TCP_PHASE_OPEN;
    /* RFC 3522, section 3.2. A duplicate would mean that only the ACKs were lost. */
    if (judges_stamp && size == 0 && segment->stamped &&
        before(segment->echo, recovery->first_resend_stamp))
        return true;
    /* RFC 3708, section 3. */
    if (size == 0 || duplicate.start - recovery->start >= recovery->end - recovery->start)
        return false;
    recovery->unproven -= MIN(size, recovery->unproven);
    return recovery->unproven == 0;
}

static void undo(struct tcp *tcp)
{
    COUNT(tcp->stack, tcp_needless_recoveries);
    controller_tell(tcp, CONGESTION_UNDO);
    tcp->recovery.can_undo = false;
    tcp->rack.reordering_seen |= tcp->phase != TCP_PHASE_TIMED_OUT;
    tcp->phase = TCP_PHASE_OPEN;
    mark_all(tcp, 0);
}

/* RFC 8985, section 7.4.2: a probe that was no duplicate has repaired a loss. */
static void judge_probe(struct tcp *tcp, struct sack_block duplicate, bool says_nothing)
{
    if ((duplicate.end != duplicate.start && duplicate.end == tcp->rack.probe_end) ||
        (says_nothing && tcp->snd_una == tcp->rack.probe_end)) {
        tcp->rack.probe_resent = false;
    } else if (after(tcp->snd_una, tcp->rack.probe_end)) {
        tcp->rack.probe_resent = false;
        tell_of_congestion(tcp, CONGESTION_TAIL_LOSS);
    }
}

/* RFC 5681, section 2. */
static bool is_duplicate_ack(const struct tcp *tcp, const struct segment *segment)
{
    return segment_length(segment) == 0 && tcp_flight(tcp) > 0 && tcp->snd_wnd > 0 &&
           (uint32_t)segment->window << tcp->send_shift == tcp->snd_wnd;
}

/* Without SACK, each duplicate ACK stands for one segment that has arrived beyond the gap. */
static void count_duplicate_acks(struct tcp *tcp, const struct segment *segment,
                                 struct delivery *delivery)
{
    uint16_t *count = &tcp->recovery.duplicate_acks;

    if (delivery->advanced) {
        const uint32_t covered = MIN(*count, (delivery->advanced - 1) / tcp->mss);

        delivery->bytes -= covered * tcp->mss;
        *count = tcp->phase == TCP_PHASE_RECOVERING && before(tcp->snd_una, tcp->recovery.end)
                     ? (uint16_t)(*count - covered)
                     : 0;
    } else if (is_duplicate_ack(tcp, segment) && tcp->phase != TCP_PHASE_TIMED_OUT &&
               *count < MIN(MAX(tcp_flight(tcp) / tcp->mss, DUPLICATE_THRESHOLD), UINT16_MAX)) {
        ++*count;
        delivery->bytes = tcp->mss;
    }
}

/* RFC 6582, section 3.2: after three duplicates, and each partial ACK, the first is lost. */
static uint32_t detect_loss_without_sack(struct tcp *tcp, const struct delivery *delivery)
{
    struct scoreboard *board = &tcp->board;
    const bool first_is_lost = tcp->phase < TCP_PHASE_RECOVERING
                                   ? tcp->recovery.duplicate_acks >= DUPLICATE_THRESHOLD
                                   : tcp->phase == TCP_PHASE_RECOVERING && delivery->advanced;

    if (!first_is_lost || board->count == 0 || span_at(board, 0)->marks & SPAN_LOST)
        return 0;
    if (span_at(board, 0)->end - tcp->snd_una > tcp->mss)
        scoreboard_split(board, 0, tcp->snd_una + tcp->mss);
    scoreboard_mark(board, 0, tcp->snd_una, span_at(board, 0)->marks | SPAN_LOST);
    return span_at(board, 0)->end - tcp->snd_una;
}

/* A SACK alone is more often the first sign of a loss than of a good path. */
static bool earns_growth(const struct tcp *tcp, const struct delivery *delivery)
{
    return delivery->advanced || (tcp->sack && delivery->bytes > 0 &&
                                  (tcp->rack.reordering_seen || tcp->phase == TCP_PHASE_TIMED_OUT));
}

static void respond(struct tcp *tcp, const struct delivery *delivery, uint32_t newly_lost)
{
    if (newly_lost > 0 && tcp->phase < TCP_PHASE_RECOVERING) {
        COUNT(tcp->stack, tcp_fast_retransmits);
        enter(tcp, TCP_PHASE_RECOVERING);
    }
    tell_of_ack(tcp, delivery, newly_lost, earns_growth(tcp, delivery));
    tcp_schedule(tcp);
}

void recovery_take_ack(struct tcp *tcp, const struct segment *segment, struct delivery *delivery)
{
    const bool was_open = tcp->phase == TCP_PHASE_OPEN;
    struct sack_block duplicate = {0};

    if (tcp->sack)
        duplicate = sack_take_blocks(tcp, segment, delivery);
    else
        count_duplicate_acks(tcp, segment, delivery);

    /* Karn's rule leaves only the timestamp to measure by (RFC 7323, section 4.1). */
    if (!delivery->rtt_us && delivery->advanced && segment->stamped)
        delivery->rtt_us = tcp_echo_age_us(tcp, segment->echo);
    if (delivery->rtt_us)
        tcp_measure_rtt(tcp, delivery->rtt_us);

    if (duplicate.end != duplicate.start) {
        COUNT(tcp->stack, tcp_duplicates_reported);
        if (!tcp->rack.probe_resent)
            rack_widen(tcp);
    }
    if (tcp->rack.probe_resent)
        judge_probe(tcp, duplicate,
                    !delivery->advanced && !segment->sack_count && segment_length(segment) == 0);
    if (was_mistaken(tcp, segment, delivery, duplicate))
        undo(tcp);
    leave_if_over(tcp);

    /* RFC 3168, section 6.1.2. */
    if (tcp->ecn && segment->flags & TCP_ECE) {
        tcp->recovery.can_undo = false;
        if (was_open && delivery->advanced) {
            COUNT(tcp->stack, tcp_ecn_reductions);
            enter(tcp, TCP_PHASE_REDUCING);
        }
    }
    respond(tcp, delivery,
            tcp->sack ? rack_detect_loss(tcp) : detect_loss_without_sack(tcp, delivery));
}

void recovery_on_reorder_timer(struct tcp *tcp)
{
    respond(tcp, &(struct delivery){0}, rack_detect_loss(tcp));
}

/* RFC 5681, section 3.1, and RFC 8985, section 6.3. */
void recovery_on_timeout(struct tcp *tcp)
{
    struct scoreboard *board = &tcp->board;

    /* A SACK of what is next in order, never acknowledged, was taken back (RFC 2018, section 8). */
    if (span_at(board, 0)->marks & SPAN_SACKED || tcp->timeouts > 1)
        for (unsigned i = 0; i < board->count; i++)
            scoreboard_mark(board, i, tcp->snd_una, span_at(board, i)->marks & ~SPAN_SACKED);
    enter(tcp, TCP_PHASE_TIMED_OUT);
    controller_tell(tcp, CONGESTION_TIMEOUT);
    tcp->rack.least_rtt_us = UINT32_MAX; /* the path may have changed */
    tcp_disarm(tcp, TCP_TIMER_REORDER);
    tcp_disarm(tcp, TCP_TIMER_LOSS_PROBE);
    recovery_resend_all(tcp);
}
