/* Building segments, and deciding which to send (RFC 9293, section 3.8.6). */
#include "stack/neighbor.h"
#include "stack/tcp_internal.h"

/* Bounds the memory that one connection's unacknowledged bytes take. */
#define MAX_IN_FLIGHT ((uint32_t)(4 * MIB))

/* A segment to send, in host byte order. Options and text are already in the frame. */
struct outgoing {
    uint32_t sequence;
    uint32_t ack;
    uint32_t body_size; /* of both */
    uint16_t window;
    uint8_t flags;
    uint8_t options_size;
};

static inline uint8_t *body_of(const struct frame *frame)
{
    return frame->buffer.data + TRANSPORT_OFFSET + sizeof(struct tcp_header);
}

static inline void write_header(struct stack *stack, struct frame *frame, const struct flow *flow,
                                const struct outgoing *segment)
{
    const uint8_t words = (uint8_t)((sizeof(struct tcp_header) + segment->options_size) / 4 << 4);
    uint64_t sum =
        checksum_pseudo_header(flow, IPPROTO_TCP, sizeof(struct tcp_header) + segment->body_size);
    uint16_t checksum;

    if (stack->config.offload_checksums) {
        frame->flags = FRAME_FINISH_TCP;
        checksum = checksum_fold(sum);
    } else {
        sum += (uint64_t)flow->local_port + flow->remote_port + htonl(segment->sequence) +
               htonl(segment->ack) + htons((uint16_t)(words << 8 | segment->flags)) +
               htons(segment->window);
        checksum = checksum_finish(checksum_bytes(sum, body_of(frame), segment->body_size));
    }
    *(struct tcp_header *)(frame->buffer.data + TRANSPORT_OFFSET) = (struct tcp_header){
        .source = flow->local_port,
        .destination = flow->remote_port,
        .sequence = htonl(segment->sequence),
        .acknowledgment = htonl(segment->ack),
        .words = words,
        .flags = segment->flags,
        .window = htons(segment->window),
        .checksum = checksum,
    };
    COUNT(stack, tcp_segments_sent);
}

/* Returns false if there is no frame for it. */
static bool send_reset(struct stack *stack, const struct flow *flow, struct outgoing reset)
{
    struct frame *frame = stack_new_frame(stack);

    if (!frame)
        return false;
    reset.flags |= TCP_RST;
    write_header(stack, frame, flow, &reset);
    ipv4_output(stack, frame, flow, IPPROTO_TCP, sizeof(struct tcp_header));
    COUNT(stack, tcp_resets_sent);
    return true;
}

/* Section 3.5.2: the numbers are chosen so that the sender will accept it. */
void tcp_refuse(struct stack *stack, const struct segment *segment)
{
    if (segment->flags & TCP_ACK)
        send_reset(stack, &segment->flow, (struct outgoing){.sequence = segment->ack});
    else
        send_reset(stack, &segment->flow,
                   (struct outgoing){.ack = segment->sequence + segment_length(segment),
                                     .flags = TCP_ACK});
}

static inline void transmit(struct tcp *tcp, struct frame *frame, struct outgoing segment)
{
    segment.ack = tcp->rcv_nxt;
    write_header(tcp->stack, frame, &tcp->flow, &segment);
    ipv4_wrap(frame, &tcp->flow, IPPROTO_TCP, sizeof(struct tcp_header) + segment.body_size);
    ether_output(tcp->stack, frame, unlikely(tcp->to_self) ? tcp->stack->ip.mac : tcp->next_mac,
                 ETHER_TYPE_IPV4);
    tcp->ack_owed = false;
}

static inline uint16_t window_field(const struct tcp *tcp)
{
    return (uint16_t)(tcp_receive_window(tcp) >> tcp->receive_shift);
}

/*
 * For a segment that is being sent, since the edge must be one that the peer has seen. It moves
 * only by a useful amount, or the peer would send scraps (section 3.8.6.2.2).
 */
static inline uint16_t open_window(struct tcp *tcp)
{
    const uint32_t units = MIN(tcp_free_space(tcp) >> tcp->receive_shift, UINT16_MAX);
    const uint32_t offer = units << tcp->receive_shift;

    if (offer >= tcp_receive_window(tcp) + MIN(tcp->stack->config.receive_buffer / 2, tcp->mss))
        tcp->rcv_edge = tcp->rcv_nxt + offer;
    return window_field(tcp);
}

/* For a segment with no text: the latest number that is still inside the peer's window. */
static uint32_t bare_sequence(const struct tcp *tcp)
{
    const uint32_t sent = tcp->snd_max - tcp->snd_una;

    return tcp->snd_una + (tcp->state < TCP_STATE_ESTABLISHED ? sent : MIN(sent, tcp->snd_wnd));
}

static bool send_ack(struct tcp *tcp, uint32_t sequence)
{
    struct frame *frame = stack_new_frame(tcp->stack);

    if (frame)
        transmit(tcp, frame,
                 (struct outgoing){.sequence = sequence,
                                   .window = tcp->duplicate_acks_owed > 0 ? window_field(tcp)
                                                                          : open_window(tcp),
                                   .flags = TCP_ACK});
    return frame;
}

/* Sequence space up to `end` has just been sent, starting at `start`. */
static inline void note_sent(struct tcp *tcp, uint32_t start, uint32_t end)
{
    const weft_time now = tcp->stack->now;

    /* With nothing in flight before, the timer may have been running as the persist timer. */
    if (tcp->snd_una == tcp->snd_max || !timer_running(&tcp->retransmit))
        tcp_restart_timer(tcp);
    if (unlikely(start != tcp->snd_max)) {
        tcp->timed_at = 0; /* Karn's rule: its ACK could be for either copy */
    } else if (!tcp->timed_at) {
        tcp->timed_at = now;
        tcp->timed_sequence = end;
    }
    if (after(end, tcp->snd_nxt))
        tcp->snd_nxt = end;
    if (after(end, tcp->snd_max))
        tcp->snd_max = end;
    tcp->sent_at = now;
}

static bool send_syn(struct tcp *tcp)
{
    const uint16_t mss = tcp_own_mss(tcp->stack);
    const uint8_t options[] = {TCP_OPTION_MSS,   4, mss >> 8,          mss & 0xff, TCP_OPTION_NOP,
                               TCP_OPTION_SCALE, 3, tcp->receive_shift};
    const uint8_t size = tcp->scaling ? sizeof options : 4;
    struct frame *frame = stack_new_frame(tcp->stack);

    if (!frame)
        return false;
    memcpy(body_of(frame), options, sizeof options);
    transmit(tcp, frame,
             (struct outgoing){
                 .sequence = tcp->snd_una,
                 .body_size = size,
                 .window = tcp_syn_window(tcp),
                 .flags = tcp->state == TCP_STATE_SYN_SENT ? TCP_SYN : TCP_SYN | TCP_ACK,
                 .options_size = size,
             });
    note_sent(tcp, tcp->snd_una, tcp->snd_una + 1);
    return true;
}

/* Sends `size` bytes from `offset` in the output queue, and the FIN if they are its last. */
static inline bool send_text(struct tcp *tcp, struct cursor *cursor, uint32_t offset, uint32_t size)
{
    struct frame *frame = stack_new_frame(tcp->stack);
    const uint32_t sequence = tcp->snd_una + offset;
    const bool last = offset + size == tcp->output->bytes;
    const bool fin = last && tcp->fin_queued;

    if (unlikely(!frame))
        return false;
    cursor_read(cursor, body_of(frame), size);
    transmit(tcp, frame,
             (struct outgoing){
                 .sequence = sequence,
                 .body_size = size,
                 .window = open_window(tcp),
                 .flags = TCP_ACK | (last && size > 0 ? TCP_PSH : 0) | (fin ? TCP_FIN : 0),
             });
    note_sent(tcp, sequence, sequence + size + fin);
    *tcp->in_flight = MAX(*tcp->in_flight, offset + size);
    if (unlikely(fin) && tcp->state < TCP_STATE_FIN_WAIT_1)
        tcp->state =
            tcp->state == TCP_STATE_ESTABLISHED ? TCP_STATE_FIN_WAIT_1 : TCP_STATE_LAST_ACK;
    return true;
}

static inline bool send_queue(struct tcp *tcp)
{
    const uint32_t queued = (uint32_t)tcp->output->bytes;
    const uint32_t cwnd = congestion_window(tcp);
    const uint32_t limit = MIN(MIN(cwnd, tcp->snd_wnd), MAX_IN_FLIGHT);
    uint32_t offset = tcp->snd_nxt - tcp->snd_una;
    struct cursor cursor = {tcp->output->head, offset};

    while (offset < queued) {
        const uint32_t usable = limit - MIN(offset, limit);
        const uint32_t size = MIN(MIN(queued - offset, usable), tcp->mss);

        /* Section 3.8.6.2.1: a scrap of window waits for more, or for the persist timer. */
        if (unlikely(size < tcp->mss && size < queued - offset && size <= tcp->snd_wnd_max / 2)) {
            if (!timer_running(&tcp->retransmit))
                tcp_restart_timer(tcp);
            return true;
        }
        if (unlikely(!send_text(tcp, &cursor, offset, size)))
            return false;
        offset += size;
    }

    const bool fin_due = tcp->fin_queued && tcp->snd_nxt - tcp->snd_una == queued &&
                         (tcp->state < TCP_STATE_FIN_WAIT_1 || tcp->snd_nxt != tcp->snd_max);

    return likely(!fin_due) || send_text(tcp, &cursor, offset, 0);
}

/* What timers and loss have asked for. */
SLOW_PATH static bool send_owed(struct tcp *tcp)
{
    /* These carry no text and keep one window, or the peer would not count them. */
    while (tcp->duplicate_acks_owed > 0) {
        const bool is_original = tcp->ack_owed;

        if (!send_ack(tcp, bare_sequence(tcp)))
            return false;
        tcp->duplicate_acks_owed -= !is_original;
    }

    /* An old sequence number draws an ACK, and unlike a byte of data it cannot be refused. */
    if (tcp->probe_owed && !send_ack(tcp, tcp->snd_una - 1))
        return false;
    tcp->probe_owed = false;

    const uint32_t size = (uint32_t)MIN(MIN(tcp->output->bytes, tcp->mss), tcp->snd_wnd);
    const bool has_something =
        size > 0 || (tcp->output->bytes == 0 && tcp->snd_una != tcp->snd_max);

    if (tcp->resend_first && has_something &&
        !send_text(tcp, &(struct cursor){.buffer = tcp->output->head}, 0, size))
        return false;
    tcp->resend_first = false;
    return true;
}

/* Returns whether it can send now. If not, the connection may be gone. */
SLOW_PATH static bool find_path(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;
    const in_addr_t next_hop = route_next_hop(&stack->ip, tcp->flow.remote_ip);

    if (!next_hop) {
        COUNT(stack, frames_unroutable);
        tcp_unreachable(tcp);
        return false;
    }

    const uint8_t *mac = neighbor_resolve(stack, next_hop, tcp);

    if (!mac)
        return false;
    memcpy(tcp->next_mac, mac, MAC_SIZE);
    tcp->to_self = mac == stack->ip.mac;
    tcp->mss = MIN(tcp->mss, tcp_own_mss(stack));
    tcp->path_generation = stack->path_generation;
    return true;
}

/* Section 3.10.5. */
static bool abort_now(struct tcp *tcp)
{
    const bool peer_knows = tcp->state != TCP_STATE_SYN_SENT && tcp->state != TCP_STATE_TIME_WAIT;
    const struct outgoing reset = {
        .sequence = bare_sequence(tcp), .ack = tcp->rcv_nxt, .flags = TCP_ACK};

    if (peer_knows && !send_reset(tcp->stack, &tcp->flow, reset))
        return false;
    tcp_forget(tcp);
    return true;
}

bool tcp_output(struct tcp *tcp)
{
    if (unlikely(tcp->reset_owed))
        return abort_now(tcp);
    if (unlikely(tcp->path_generation != tcp->stack->path_generation) && !find_path(tcp))
        return true;
    if (unlikely(tcp->state < TCP_STATE_ESTABLISHED))
        return (tcp->snd_nxt != tcp->snd_una && !tcp->ack_owed) || send_syn(tcp);

    const uint32_t sent_before = tcp->snd_max;
    bool done =
        likely(!(tcp->duplicate_acks_owed | tcp->probe_owed | tcp->resend_first)) || send_owed(tcp);

    done = done && send_queue(tcp) && (!tcp->ack_owed || send_ack(tcp, bare_sequence(tcp)));
    if (tcp->snd_max != sent_before)
        tcp->stack->config.hooks->tcp_sent(tcp);
    return done;
}
