/* Deciding what to send (RFC 9293, section 3.8.6): what was lost, then what is new, then an ACK. */
#include <assert.h>

#include "stack/tcp/ack.h"
#include "stack/tcp/controller.h"
#include "stack/tcp/path.h"
#include "stack/tcp/transmit.h"

/* How far a paced sender may run ahead. It is woken when half of that has passed. */
#define PACING_LEAD WEFT_MILLISECOND

/* So much unsent that the writer is being held back, whatever more it has. */
#define PLENTY (128 * KIB)

/* RFC 9293, section 3.8.6.3, allows 500 ms. A peer that uses Nagle's algorithm waits this out. */
#define LEAST_ACK_DELAY WEFT_MILLISECOND
#define MOST_ACK_DELAY (25 * WEFT_MILLISECOND)

/* The caller sets the number, the size, and any flag that is not ACK or PSH. */
HOT_PATH bool send_text(struct tcp *tcp, struct cursor *cursor, struct outgoing segment)
{
    const bool last = segment.sequence - tcp->snd_una + segment.size == tcp->output->bytes;

    segment.flags |= TCP_ACK | (last && segment.size > 0 ? TCP_PSH : 0);
    if (unlikely(segment.size > tcp->mss) && segment.size != tcp->search.probe_size)
        return tcp_send_large(tcp, cursor, segment.size, segment.flags, segment.ecn);

    struct frame *frame = stack_new_frame(tcp->stack);

    if (unlikely(!frame))
        return false;
    if (tcp->stack->config.offload_checksums)
        cursor_read(cursor, tcp_body(tcp, frame), segment.size);
    else
        segment.text_sum = checksum_read(cursor, tcp_body(tcp, frame), segment.size);
    segment.window = tcp_open_window(tcp);
    tcp_transmit(tcp, frame, segment);
    return true;
}

/* How much more the congestion window lets out. With nothing in the network, a segment at least. */
static inline uint32_t congestion_room(const struct tcp *tcp)
{
    const uint32_t pipe = tcp_pipe(tcp);

    return pipe == 0 ? MAX(tcp->congestion.window, tcp->mss)
                     : tcp->congestion.window - MIN(pipe, tcp->congestion.window);
}

static inline void note_limited(struct tcp *tcp)
{
    tcp->window_limited = true;
    tcp->limited_end = tcp->snd_nxt;
}

static weft_time time_to_send(uint32_t size, uint64_t rate)
{
    return (weft_time)((uint64_t)size * WEFT_SECOND / rate);
}

/* How much of `size` may leave now, which is then counted as sent. */
static uint32_t pace(struct tcp *tcp, uint32_t size)
{
    const weft_time now = tcp->stack->now;
    const weft_time lead = PACING_LEAD - MAX(tcp->paced_until - now, 0);

    if (lead <= 0) {
        tcp_arm(tcp, TCP_TIMER_PACE, tcp->paced_until - PACING_LEAD / 2);
        return 0;
    }

    const uint64_t rate = tcp_pacing_rate(tcp);
    weft_time cost = time_to_send(size, rate);

    if (cost > lead && size > tcp->mss) {
        size = MIN(size, (uint32_t)roundup((uint64_t)size * (uint64_t)lead / (uint64_t)cost + 1,
                                           tcp->mss));
        cost = time_to_send(size, rate);
    }
    tcp->paced_until = MAX(tcp->paced_until, now) + cost;
    return size;
}

/* An initial window's worth is a burst that any path takes (RFC 9002, section 7.7). */
static inline uint32_t unpaced_burst(const struct tcp *tcp)
{
    return unlikely(tcp->paces_all) ? 0 : 10U * tcp->mss;
}

static inline uint32_t paced_size(struct tcp *tcp, uint32_t size)
{
    return likely(tcp_pipe(tcp) + size <= unpaced_burst(tcp)) ? size : pace(tcp, size);
}

/* Sends the span's first `size` numbers again. */
static bool resend(struct tcp *tcp, unsigned index, uint32_t size)
{
    struct scoreboard *board = &tcp->board;
    const uint32_t start = span_start(board, index, tcp->snd_una);
    const bool fin = tcp->state >= TCP_STATE_FIN_WAIT_1 && start + size == tcp->snd_nxt;

    if (!send_text(
            tcp, &(struct cursor){tcp->output->head, start - tcp->snd_una},
            (struct outgoing){.sequence = start, .size = size - fin, .flags = fin ? TCP_FIN : 0}))
        return false;
    /* If it cannot be cut, the rest of it is found to be lost again later. */
    if (start + size != span_at(board, index)->end)
        scoreboard_split(board, index, start + size);
    scoreboard_mark(board, index, tcp->snd_una, SPAN_RESENT);
    span_at(board, index)->sent_at = tcp->stack->now;
    COUNT(tcp->stack, tcp_retransmits);
    tcp->retransmits++;
    tcp->fin_resent |= fin;
    tcp->recovery.sent += size;
    recovery_note_resent(tcp, size);
    tcp_mtu_note_resent(tcp, start, start + size);
    /* RFC 6675, section 6: the timer guards this copy now. */
    if (index == 0 && tcp->timeouts == 0)
        tcp_restart_timer(tcp);
    rack_schedule_probe(tcp);
    return true;
}

/* What one segment carries of a span, within the peer's window. A FIN needs no room in either. */
static uint32_t resend_size(const struct tcp *tcp, unsigned index)
{
    const uint32_t offset = span_start(&tcp->board, index, tcp->snd_una) - tcp->snd_una;
    const uint32_t end = span_at(&tcp->board, index)->end - tcp->snd_una;
    const uint32_t text = MIN(end, *tcp->in_flight) - offset;
    const uint32_t size = MIN(MIN(text, tcp->mss), tcp->snd_wnd - MIN(offset, tcp->snd_wnd));

    return size == text ? end - offset : size;
}

/* RFC 6675, section 4, rule 1 of NextSeg. */
static bool resend_lost(struct tcp *tcp)
{
    for (unsigned index = 0; tcp->board.lost > 0; index++) {
        if (!(span_at(&tcp->board, index)->marks & SPAN_LOST))
            continue;

        const uint32_t size = resend_size(tcp, index);
        const bool is_probe = tcp->owed & TCP_OWES_LOSS_PROBE;

        if (size == 0)
            break;
        if (!is_probe &&
            (MIN(size, tcp->mss) > congestion_room(tcp) || !paced_size(tcp, MIN(size, tcp->mss)))) {
            note_limited(tcp);
            break;
        }
        if (!resend(tcp, index, size))
            return false;
        tcp->owed &= (uint8_t)~TCP_OWES_LOSS_PROBE;
    }
    return true;
}

/* RFC 8985, section 7.3, when there is nothing new to probe with. */
static bool resend_last(struct tcp *tcp)
{
    struct scoreboard *board = &tcp->board;
    unsigned index = board->count;

    while (index > 0 && span_at(board, index - 1)->marks & SPAN_SACKED)
        index--;
    if (index-- == 0)
        return true;

    const uint32_t end = span_at(board, index)->end;

    if (end - span_start(board, index, tcp->snd_una) > tcp->mss + 1U)
        index += scoreboard_split(board, index, end - tcp->mss);

    const uint32_t size = resend_size(tcp, index);

    if (size == 0)
        return true;
    if (!resend(tcp, index, size))
        return false;
    tcp->rack.probe_resent = tcp->phase == TCP_PHASE_OPEN;
    tcp->rack.probe_end = span_at(board, index)->end;
    return true;
}

/* Skips the buffers that are in flight, if it can: there may be hundreds. */
static inline struct cursor unsent_cursor(const struct tcp *tcp)
{
    /* Only a buffer that no ACK has reached is sure to be as it was. */
    if (unlikely(tcp->unsent_start - tcp->snd_una - 1 < *tcp->in_flight))
        return (struct cursor){tcp->unsent, tcp->snd_nxt - tcp->unsent_start};
    return (struct cursor){tcp->output->head, *tcp->in_flight};
}

/* Sends the next `size` bytes, and the FIN if they are the last. */
HOT_PATH bool send_next(struct tcp *tcp, struct cursor *cursor, uint32_t size)
{
    const bool fin = unlikely(tcp->fin_queued) && *tcp->in_flight + size == tcp->output->bytes;
    /* RFC 3168, sections 6.1.2 and 6.1.5: only on new text. */
    const uint8_t cwr = size > 0 ? tcp->congestion_flags & TCP_CWR : 0;
    const bool may_be_marked = size > 0 && tcp->ecn && !tcp->ecn_retracted;

    if (unlikely(!send_text(tcp, cursor,
                            (struct outgoing){.sequence = tcp->snd_nxt,
                                              .size = size,
                                              .flags = (fin ? TCP_FIN : 0) | cwr,
                                              .ecn = may_be_marked ? ECN_CAPABLE : 0})))
        return false;
    /* The timer may have been running as the persist timer, or for want of a path. */
    if (tcp_flight(tcp) == 0) {
        tcp->timeouts = 0;
        tcp->meter.round_began_at = tcp->stack->now;
        tcp->meter.delivered = 0;
        tcp_await_progress(tcp);
    }
    tcp->congestion_flags ^= cwr;
    tcp->owed &= (uint8_t) ~(TCP_OWES_LOSS_PROBE | TCP_OWES_SCRAP);
    tcp->snd_nxt += size + fin;
    *tcp->in_flight += size;
    scoreboard_append(&tcp->board, tcp->snd_una, tcp->snd_nxt, tcp->stack->now);
    if (unlikely(tcp->phase != TCP_PHASE_OPEN))
        tcp->recovery.sent += size;
    if (fin)
        tcp->state =
            tcp->state == TCP_STATE_ESTABLISHED ? TCP_STATE_FIN_WAIT_1 : TCP_STATE_LAST_ACK;
    return true;
}

/* The largest piece to hand over at once, of `sendable` bytes. */
static uint32_t largest_piece(struct tcp *tcp, uint32_t sendable, uint32_t room, bool *is_mtu_probe)
{
    const uint32_t probe_size = tcp->mss < tcp->search.limit ? tcp_mtu_probe_size(tcp) : 0;

    /* What follows the probe shows its loss without a timeout. */
    *is_mtu_probe = probe_size > 0 && sendable >= probe_size + 3U * tcp->mss;
    if (*is_mtu_probe)
        return probe_size;
    if (!tcp->stack->config.offload_segments || tcp->off_device || tcp->search.probe_size)
        return MIN(sendable, tcp->mss);

    const uint32_t size = MIN(MIN(sendable, room), tcp_large_limit(tcp));
    const bool is_all = size == tcp->output->bytes - *tcp->in_flight;

    assert(tcp->mss > 0);
    return is_all ? size : MAX(size - size % tcp->mss, MIN(sendable, tcp->mss));
}

/* For more than fits in a segment, or than the windows take. Returns 0 if it must wait. */
SLOW_PATH static uint32_t choose_size(struct tcp *tcp, uint32_t unsent)
{
    if (MIN(tcp->output->bytes, tcp->snd_wnd) > tcp->flight_allowance &&
        *tcp->in_flight + PLENTY > tcp->flight_allowance)
        tcp_raise_allowance(tcp);

    const uint32_t offered = MIN(tcp->snd_wnd, tcp->flight_allowance);
    const uint32_t sendable = MIN(unsent, offered - MIN(*tcp->in_flight, offered));
    const uint32_t room = congestion_room(tcp);
    const bool is_forced = tcp->owed & (TCP_OWES_LOSS_PROBE | TCP_OWES_SCRAP);
    bool is_mtu_probe = false;

    if (is_forced && sendable > 0)
        return MIN(sendable, tcp->mss);
    /* Section 3.8.6.2.1: a scrap of window waits for more, or for the persist timer. */
    if (sendable < MIN(unsent, tcp->mss) && sendable <= tcp->snd_wnd_max / 2) {
        tcp_retry_later(tcp);
        return 0;
    }

    const uint32_t piece =
        room >= MIN(sendable, tcp->mss) ? largest_piece(tcp, sendable, room, &is_mtu_probe) : 0;
    const uint32_t size = piece ? paced_size(tcp, is_mtu_probe ? tcp->mss : piece) : 0;

    if (size == 0) {
        /* Pacing stands in for the window only if there is enough to fill that. */
        if (piece == 0 ||
            *tcp->in_flight + sendable >= MIN(tcp->congestion.window, *tcp->in_flight + PLENTY))
            note_limited(tcp);
        return 0;
    }
    if (!is_mtu_probe)
        return size;
    tcp_begin_mtu_probe(tcp, piece);
    return piece;
}

/* Whether all that is queued can leave as one segment, as a reply usually does. */
static inline bool is_small_and_free(const struct tcp *tcp, uint32_t unsent)
{
    const size_t total = tcp->output->bytes;

    return unsent <= tcp->mss && total <= tcp->snd_wnd &&
           total <= MIN(tcp->congestion.window, unpaced_burst(tcp));
}

static inline bool send_queue(struct tcp *tcp)
{
    struct cursor cursor = unsent_cursor(tcp);
    uint32_t unsent = (uint32_t)tcp->output->bytes - *tcp->in_flight;

    if (tcp_flight(tcp) == 0 &&
        unlikely(tcp->stack->now - tcp->progress_at > tcp->rto_us * WEFT_MICROSECOND))
        recovery_restart(tcp);

    for (uint32_t size; unsent > 0; unsent -= size) {
        size = likely(is_small_and_free(tcp, unsent)) ? unsent : choose_size(tcp, unsent);
        if (size == 0)
            return true;
        if (unlikely(!send_next(tcp, &cursor, size))) {
            if (size == tcp->search.probe_size)
                tcp->search.probe_size = 0;
            return false;
        }
        if (unlikely(*tcp->in_flight > tcp->mss)) {
            tcp->unsent = cursor.buffer;
            tcp->unsent_start = tcp->snd_una + *tcp->in_flight - (uint32_t)cursor.offset;
        } else {
            tcp->unsent_start = tcp->snd_una;
        }
    }
    return !tcp_fin_waits(tcp) || send_next(tcp, &cursor, 0);
}

static inline bool send_new(struct tcp *tcp)
{
    const uint32_t sent_before = tcp->snd_nxt;
    const bool done = send_queue(tcp);

    if (tcp->snd_nxt == sent_before)
        return done;
    if (unlikely(tcp_flight(tcp) > tcp->mss)) {
        /* Slow start doubles the window, so half of it in use is enough to earn that. */
        if (tcp->congestion.window < MIN(tcp->congestion.threshold, 2 * tcp_flight(tcp)))
            note_limited(tcp);
        rack_schedule_probe(tcp);
    }
    tcp->stack->config.hooks->tcp_sent(tcp);
    return done;
}

/* What timers and loss have asked for. */
SLOW_PATH static bool send_owed(struct tcp *tcp)
{
    if (tcp->owed & TCP_OWES_WINDOW_PROBE && !tcp_send_probe(tcp))
        return false;
    tcp->owed &= (uint8_t)~TCP_OWES_WINDOW_PROBE;
    if (tcp->owed & TCP_OWES_ACK && (tcp->held || tcp->duplicate.start != tcp->duplicate.end) &&
        !tcp_send_ack(tcp))
        return false;
    if (!resend_lost(tcp))
        return false;
    /* What is new waits behind what is lost. */
    if (tcp->board.lost == 0 && !send_new(tcp))
        return false;
    if (tcp->owed & TCP_OWES_LOSS_PROBE && !resend_last(tcp))
        return false;
    tcp->owed &= (uint8_t) ~(TCP_OWES_LOSS_PROBE | TCP_OWES_SCRAP);
    return true;
}

/* As send_owed, for a connection whose controller may take rate samples. */
static bool send_sampled(struct tcp *tcp)
{
    if (!tcp->congestion.sampler)
        return send_owed(tcp);

    const uint32_t sent_before = tcp->snd_nxt + tcp->retransmits;
    const bool was_idle = tcp_flight(tcp) == 0;

    controller_before_sending(tcp);

    const bool done = send_owed(tcp);

    controller_after_sending(tcp, tcp->snd_nxt + tcp->retransmits != sent_before, was_idle);
    return done;
}

/* Section 3.8.6.3: a lone segment's ACK waits a little for a reply to ride on. */
static inline bool acknowledge(struct tcp *tcp)
{
    if (tcp->owed & TCP_OWES_ACK || tcp->unacked_segments >= 2)
        return tcp_send_ack(tcp);
    if (tcp->unacked_segments > 0) {
        const weft_time delay = tcp->srtt_us / 4 * WEFT_MICROSECOND;

        tcp_arm_by(tcp, TCP_TIMER_ACK,
                   tcp->stack->now + MIN(MAX(delay, LEAST_ACK_DELAY), MOST_ACK_DELAY));
    }
    return true;
}

/* Section 3.10.5. */
static bool abort_now(struct tcp *tcp)
{
    if (tcp->state != TCP_STATE_SYN_SENT && !tcp_send_reset(tcp))
        return false;
    tcp_finish(tcp, -ECONNABORTED);
    return true;
}

static bool end_now(struct tcp *tcp)
{
    if (tcp->owed & TCP_OWES_RESET)
        return abort_now(tcp);
    time_wait_enter(tcp);
    return true;
}

bool tcp_output(struct tcp *tcp)
{
    if (unlikely(tcp->owed & (TCP_OWES_RESET | TCP_OWES_LAST_ACK)))
        return end_now(tcp);
    if (unlikely(tcp->path_generation != tcp->stack->path_generation) && !tcp_find_path(tcp))
        return true;
    if (unlikely(tcp->state < TCP_STATE_ESTABLISHED))
        return !(tcp->owed & TCP_OWES_SYN) || tcp_send_syn(tcp);
    return (unlikely(tcp->owed | tcp->board.lost | tcp->paces_all) ? send_sampled(tcp)
                                                                   : send_new(tcp)) &&
           acknowledge(tcp);
}
