/*
 * Segments for connections that have seen a SYN. The steps are those of RFC 9293, section 3.10.7.4.
 */
#include "stack/tcp_internal.h"

/* Precondition: snd_una < ack <= snd_max. Returns whether it covers the FIN. */
static inline bool take_new_ack(struct tcp *tcp, uint32_t ack)
{
    const uint32_t acked = ack - tcp->snd_una;
    const uint32_t data = MIN(acked, *tcp->in_flight);

    queue_drop(tcp->output, data);
    *tcp->in_flight -= data;
    tcp->snd_una = ack;
    if (unlikely(before(tcp->snd_nxt, ack)))
        tcp->snd_nxt = ack;
    if (tcp->timed_at && !before(ack, tcp->timed_sequence))
        tcp_measure_rtt(tcp);
    congestion_on_ack(tcp, acked);

    /* RFC 6298, sections 5.2 and 5.3. */
    tcp->timeouts = 0;
    if (ack == tcp->snd_max)
        timer_pause(&tcp->retransmit);
    else
        tcp_restart_timer(tcp);
    if (tcp->output->bytes > 0 || tcp->snd_nxt != tcp->snd_max)
        tcp_schedule(tcp);
    return acked > data;
}

static inline void take_window(struct tcp *tcp, const struct segment *segment)
{
    const uint32_t window = (uint32_t)segment->window << tcp->send_shift;

    tcp->snd_wl1 = segment->sequence;
    if (likely(window == tcp->snd_wnd))
        return;
    if (tcp->snd_wnd == 0) {
        /* The persist timer has backed off, and what was sent at a closed window was dropped. */
        tcp->backoff = 0;
        tcp->snd_nxt = tcp->snd_una;
        timer_pause(&tcp->retransmit);
    }
    tcp->snd_wnd = window;
    tcp->snd_wnd_max = MAX(tcp->snd_wnd_max, window);
    tcp_schedule(tcp);
}

static inline void deliver(struct tcp *tcp, struct frame *frame)
{
    struct stack *stack = tcp->stack;

    tcp->rcv_nxt += frame->buffer.size;
    tcp->duplicate_acks_owed = 0;
    tcp_owe_ack(tcp);
    stack->config.hooks->tcp_received(tcp, frame_lend(&stack->frames, frame));
}

static void reject(struct tcp *tcp)
{
    COUNT(tcp->stack, tcp_unacceptable);
    tcp_owe_ack(tcp);
}

/* First. Both edges count as inside, so that an ACK or a FIN gets through a closed window. */
static bool acceptable(const struct tcp *tcp, const struct segment *segment)
{
    return !before(segment->sequence + segment_length(segment), tcp->rcv_nxt) &&
           !after(segment->sequence, tcp->rcv_nxt + tcp_receive_window(tcp));
}

/*
 * Second, with RFC 5961, section 3.2: only the exact number resets, and a near miss is challenged.
 */
static void take_reset(struct tcp *tcp, const struct segment *segment)
{

    if (segment->sequence != tcp->rcv_nxt) {
        reject(tcp);
        return;
    }
    COUNT(tcp->stack, tcp_resets_received);
    /* RFC 1337 would ignore it, but it is how a peer whose new SYN was not taken gets through. */
    if (tcp->state == TCP_STATE_TIME_WAIT)
        tcp_finish(tcp, 0);
    else
        tcp_finish(tcp, tcp->state == TCP_STATE_SYN_RECEIVED ? -ECONNREFUSED : -ECONNRESET);
}

/* RFC 5681, section 2. */
static bool is_duplicate_ack(const struct tcp *tcp, const struct segment *segment)
{
    return segment_length(segment) == 0 && tcp->snd_una != tcp->snd_max && tcp->snd_wnd > 0 &&
           (uint32_t)segment->window << tcp->send_shift == tcp->snd_wnd;
}

/* Returns whether the connection is still there. */
static bool take_ack_of_fin(struct tcp *tcp)
{
    if (tcp->state == TCP_STATE_LAST_ACK) {
        tcp_finish(tcp, 0);
        return false;
    }
    list_remove(&tcp->link);
    if (tcp->state == TCP_STATE_CLOSING)
        tcp_enter_time_wait(tcp);
    else
        tcp->state = TCP_STATE_FIN_WAIT_2;
    return true;
}

/* Fifth. Returns whether to go on with the segment. */
static bool take_ack(struct tcp *tcp, const struct segment *segment)
{
    struct stack *stack = tcp->stack;
    const bool is_new = after(segment->ack, tcp->snd_una);
    bool fin_acked = false;

    if (tcp->state == TCP_STATE_SYN_RECEIVED) {
        if (is_new && segment->ack == tcp->snd_max)
            tcp_establish(tcp, segment,
                          (uint32_t)segment->window
                              << (segment->flags & TCP_SYN ? 0 : tcp->send_shift));
        else
            tcp_refuse(stack, segment);
        return tcp->state == TCP_STATE_ESTABLISHED;
    }
    /* RFC 5961, section 5.2. */
    if (after(segment->ack, tcp->snd_max) ||
        before(segment->ack, tcp->snd_una - tcp->snd_wnd_max)) {
        reject(tcp);
        return false;
    }
    if (before(segment->ack, tcp->snd_una))
        return true;

    if (is_new)
        fin_acked = take_new_ack(tcp, segment->ack);
    else if (is_duplicate_ack(tcp, segment))
        congestion_on_duplicate_ack(tcp);
    if (is_new || !before(segment->sequence, tcp->snd_wl1))
        take_window(tcp, segment);
    /* A peer that answers probes may keep its window closed for ever (section 3.8.6.1). */
    if (tcp->snd_wnd == 0)
        tcp->timeouts = 0;
    if (is_new && tcp->orphaned)
        timer_set(&stack->wheel, &tcp->lifetime, stack->now + TCP_ORPHAN_PATIENCE);
    return !fin_acked || take_ack_of_fin(tcp);
}

/* Cuts the text down to the window, and forgets a FIN that is no longer at its end. */
static void trim(struct tcp *tcp, struct segment *segment)
{
    const uint32_t edge = tcp->rcv_nxt + tcp_receive_window(tcp);

    if (before(segment->sequence, tcp->rcv_nxt)) {
        const uint32_t old = MIN(tcp->rcv_nxt - segment->sequence, segment->size);

        buffer_skip(&segment->frame->buffer, old);
        segment->sequence += old;
        segment->size -= old;
        tcp_owe_ack(tcp);
    }
    if (after(segment->sequence + segment->size, edge)) {
        segment->frame->buffer.size = segment->size = edge - segment->sequence;
        segment->flags &= (uint8_t)~TCP_FIN;
        tcp_owe_ack(tcp);
    }
}

/* Seventh. */
static void take_text(struct tcp *tcp, struct segment *segment)
{
    struct frame *frame = segment->frame;

    if (segment->sequence != tcp->rcv_nxt) {
        /* RFC 5681, section 4.2: one ACK for each, since the sender counts them. */
        tcp->duplicate_acks_owed += tcp->duplicate_acks_owed < UINT8_MAX;
        tcp_schedule(tcp);
        if (segment->size > 0)
            tcp_hold(tcp, segment);
    } else if (segment->size > 0) {
        segment->frame = NULL;
        do
            deliver(tcp, frame);
        while ((frame = tcp_take_held(tcp)));
    }
}

/* Eighth. */
static void take_fin(struct tcp *tcp)
{
    tcp->rcv_nxt++;
    tcp_owe_ack(tcp);
    tcp_drop_held(tcp);
    if (tcp->state == TCP_STATE_ESTABLISHED)
        tcp->state = TCP_STATE_CLOSE_WAIT;
    else if (tcp->state == TCP_STATE_FIN_WAIT_1)
        tcp->state = TCP_STATE_CLOSING;
    else
        tcp_enter_time_wait(tcp);
    tcp->stack->config.hooks->tcp_input_ended(tcp);
}

static void take_stream(struct tcp *tcp, struct segment *segment)
{
    if (!tcp_receiving(tcp)) {
        /* The peer has not heard the ACK of its FIN. */
        tcp_owe_ack(tcp);
        if (tcp->state == TCP_STATE_TIME_WAIT && segment->flags & TCP_FIN)
            tcp_enter_time_wait(tcp);
        return;
    }
    /* Section 3.6.1: nobody will read it, and the peer must not think that it was delivered. */
    if (tcp->orphaned && after(segment->sequence + segment->size, tcp->rcv_nxt)) {
        tcp_abort(tcp);
        return;
    }
    trim(tcp, segment);
    if (before(segment->sequence, tcp->rcv_nxt) || segment_length(segment) == 0)
        return;
    if (segment->flags & TCP_FIN) {
        tcp->fin_seen = true;
        tcp->fin_sequence = segment->sequence + segment->size;
    }
    take_text(tcp, segment);
    if (tcp->fin_seen && tcp->fin_sequence == tcp->rcv_nxt)
        take_fin(tcp);
}

static void input_synchronized(struct tcp *tcp, struct segment *segment)
{
    if (!acceptable(tcp, segment)) {
        if (!(segment->flags & TCP_RST))
            reject(tcp);
        return;
    }
    if (segment->flags & TCP_RST) {
        take_reset(tcp, segment);
        return;
    }
    /* Fourth, with RFC 5961, section 4.2. The SYN-ACK that ends a simultaneous open passes. */
    if (segment->flags & TCP_SYN) {
        const bool completes_open = tcp->state == TCP_STATE_SYN_RECEIVED && !tcp->listener &&
                                    segment->flags & TCP_ACK &&
                                    segment->sequence + 1 == tcp->rcv_nxt;

        if (completes_open)
            take_ack(tcp, segment);
        else
            reject(tcp);
        return;
    }
    if (segment->flags & TCP_ACK && take_ack(tcp, segment) && segment_length(segment) > 0)
        take_stream(tcp, segment);
}

/* RFC 1122, section 4.2.2.13: a SYN beyond the old stream may take over from TIME-WAIT. */
static bool reopens(const struct tcp *tcp, const struct segment *segment)
{
    return tcp->state == TCP_STATE_TIME_WAIT &&
           (segment->flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN &&
           after(segment->sequence, tcp->rcv_nxt);
}

SLOW_PATH static void input_unpredicted(struct stack *stack, struct tcp *tcp,
                                        struct segment segment)
{
    if (tcp && reopens(tcp, &segment)) {
        tcp_finish(tcp, 0);
        tcp = NULL;
    }
    if (!tcp)
        tcp_input_unknown(stack, &segment);
    else if (tcp->reset_owed)
        COUNT(stack, tcp_unacceptable);
    else if (tcp->state == TCP_STATE_SYN_SENT)
        tcp_input_syn_sent(tcp, &segment);
    else
        input_synchronized(tcp, &segment);
    if (segment.frame)
        frame_free(&stack->frames, segment.frame);
}

/* Header prediction: the next bytes of an open connection, with nothing else to deal with. */
static inline bool is_predicted(const struct tcp *tcp, const struct segment *segment)
{
    return tcp->state == TCP_STATE_ESTABLISHED && (segment->flags & ~TCP_PSH) == TCP_ACK &&
           segment->sequence == tcp->rcv_nxt && segment->size - 1 < tcp->rcv_edge - tcp->rcv_nxt &&
           segment->ack - tcp->snd_una <= tcp->snd_max - tcp->snd_una && segment->window > 0 &&
           !(tcp->out_of_order_count | tcp->fin_seen | tcp->reset_owed);
}

void tcp_input(struct stack *stack, struct packet *packet)
{
    const struct tcp_header *header = (const struct tcp_header *)packet->payload;
    const uint32_t header_size =
        likely(packet->size >= sizeof *header) ? (header->words >> 4) * 4U : 0;

    if (unlikely(header_size < sizeof *header || header_size > packet->size)) {
        DROP(stack, packet->frame, frames_malformed);
        return;
    }
    if (unlikely(!transport_checksum_good(packet, IPPROTO_TCP))) {
        DROP(stack, packet->frame, frames_bad_checksum);
        return;
    }

    /* Urgent data stays in the stream, unmarked (RFC 6093), and ECN is never agreed. */
    const struct segment segment = {
        .frame = packet->frame,
        .header = header,
        .flow = {packet->flow.local_ip, packet->flow.remote_ip, header->destination,
                 header->source},
        .sequence = ntohl(header->sequence),
        .ack = ntohl(header->acknowledgment),
        .size = packet->size - header_size,
        .window = ntohs(header->window),
        .flags = header->flags & (TCP_FIN | TCP_SYN | TCP_RST | TCP_PSH | TCP_ACK),
    };
    struct tcp *tcp = tcp_find(&stack->connections, &segment.flow);

    if (unlikely(!tcp) && stack_divert(stack, packet->frame, &segment.flow, IPPROTO_TCP,
                                       (segment.flags & (TCP_SYN | TCP_ACK)) == TCP_SYN)) {
        frame_free(&stack->frames, packet->frame);
        return;
    }
    COUNT(stack, tcp_segments_received);
    frame_narrow(segment.frame, packet->payload + header_size, segment.size);
    if (unlikely(!tcp || !is_predicted(tcp, &segment))) {
        input_unpredicted(stack, tcp, segment);
        return;
    }
    if (segment.ack != tcp->snd_una)
        take_new_ack(tcp, segment.ack);
    take_window(tcp, &segment);
    deliver(tcp, segment.frame);
}
