/* Reading a segment and finding its connection. One that is as predicted is dealt with here. */
#include "stack/tcp/input.h"

/*
 * Whether it may belong to a sibling. If the device moves a flow between two of its SYNs, each of
 * two reactors has a half-open connection, and the peer goes on with only one.
 */
static bool may_be_siblings(const struct stack *stack, const struct tcp *tcp,
                            const struct segment *segment, bool opens)
{
    if (!tcp)
        return opens || !time_wait_expects(stack, segment);
    if (!tcp->listener || segment->flags & TCP_SYN)
        return false;
    return segment->flags & TCP_RST ? segment->sequence != tcp->rcv_nxt
                                    : segment->ack != tcp->snd_nxt;
}

/* The segment is a copy, so that the usual path can keep its own in registers. */
SLOW_PATH static void input_unpredicted(struct stack *stack, struct tcp *tcp,
                                        struct segment segment)
{
    const size_t header_size = tcp_header_size(segment.header);
    const bool opens = (segment.flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;

    if (may_be_siblings(stack, tcp, &segment, opens) &&
        stack_divert(stack, segment.frame, segment.flow, IPPROTO_TCP, opens)) {
        /* The flow has a new owner, whose segments the record would swallow. */
        if (opens)
            time_wait_forget(stack, segment.flow);
        frame_free(&stack->frames, segment.frame);
        return;
    }
    COUNT(stack, tcp_segments_received);
    frame_narrow(segment.frame, (const uint8_t *)segment.header + header_size, segment.size);
    if (!segment.stamped && header_size > sizeof *segment.header)
        segment_read_options(&segment);

    if (!tcp)
        tcp_input_unknown(stack, &segment);
    else if (tcp->owed & TCP_OWES_RESET)
        COUNT(stack, tcp_unacceptable);
    else if (tcp->state == TCP_STATE_SYN_SENT)
        tcp_input_syn_sent(tcp, &segment);
    else
        tcp_input_synchronized(tcp, &segment);
    if (segment.frame)
        frame_free(&stack->frames, segment.frame);
}

/* Header prediction: the next segment of an open connection, with nothing else to deal with. */
static inline bool is_predicted(const struct tcp *tcp, const struct segment *segment)
{
    return tcp->state == TCP_STATE_ESTABLISHED && (segment->flags & ~TCP_PSH) == TCP_ACK &&
           segment->sequence == tcp->rcv_nxt && segment->size <= tcp->rcv_edge - tcp->rcv_nxt &&
           segment->ack - tcp->snd_una <= tcp_flight(tcp) && segment->window > 0 &&
           segment->stamped == tcp->timestamps && !stamp_is_old(tcp, segment) && !tcp->held &&
           !(tcp->quick_acks | tcp->fin_seen | tcp->timeouts | tcp->soft_error |
             segment->congested | (tcp->owed & TCP_OWES_RESET));
}

void tcp_end_run(struct stack *stack)
{
    struct tcp *tcp = stack->run.tcp;

    stack->run.tcp = NULL;
    deliver(tcp, stack->run.first, stack->run.echo);
}

/* Whether it brings only more text: all of its header but the number and PSH is as before. */
static inline bool continues_run(const struct tcp_run *run, const struct packet *packet,
                                 const struct tcp_header *header, uint32_t size)
{
    const struct tcp *tcp = run->tcp;

    return flow_equal(&tcp->entry.flow, &packet->flow) && ntohl(header->sequence) == tcp->rcv_nxt &&
           size - 1 < tcp->rcv_edge - tcp->rcv_nxt && !packet->congested &&
           header->acknowledgment == run->header->acknowledgment &&
           header->words == run->header->words && (header->flags & ~TCP_PSH) == TCP_ACK &&
           header->window == run->header->window &&
           (!tcp->timestamps ||
            memcmp(header + 1, run->header + 1, sizeof(struct tcp_timestamps)) == 0);
}

/* Returns whether the segment has joined the run, which otherwise ends. */
static inline bool extend_run(struct stack *stack, const struct packet *packet,
                              const struct tcp_header *header, uint32_t size)
{
    struct tcp_run *run = &stack->run;
    const bool continues = continues_run(run, packet, header, size);

    if (continues) {
        COUNT(stack, tcp_segments_received);
        COUNT(stack, tcp_segments_merged);
        frame_narrow(packet->frame, packet->payload + packet->size - size, size);
        run->last = run->last->next = accept_text(run->tcp, packet->frame);
    } else {
        tcp_end_run(stack);
    }
    return continues;
}

HOT_PATH void input_predicted(struct stack *stack, struct tcp *tcp, const struct segment *segment)
{
    COUNT(stack, tcp_segments_received);
    note_heard(tcp, segment);
    tcp_take_ack(tcp, segment);
    take_window(tcp, segment);
    if (segment->size == 0) {
        frame_free(&stack->frames, segment->frame);
        return;
    }
    frame_narrow(segment->frame,
                 (const uint8_t *)segment->header + tcp_header_size(segment->header),
                 segment->size);

    struct buffer *text = accept_text(tcp, segment->frame);

    /* Without PSH, more is likely to follow. */
    if (segment->flags & TCP_PSH)
        deliver(tcp, text, segment->echo);
    else
        stack->run = (struct tcp_run){tcp, segment->header, text, text, segment->echo};
}

void tcp_input(struct stack *stack, struct packet *packet)
{
    const struct tcp_header *header = (const struct tcp_header *)packet->payload;
    const struct tcp_timestamps *stamps = (const struct tcp_timestamps *)(header + 1);
    const size_t header_size = likely(packet->size >= sizeof *header) ? tcp_header_size(header) : 0;

    if (unlikely(header_size < sizeof *header || header_size > packet->size)) {
        DROP(stack, packet->frame, frames_malformed);
        return;
    }
    if (unlikely(!transport_checksum_good(packet, IPPROTO_TCP))) {
        DROP(stack, packet->frame, frames_bad_checksum);
        return;
    }

    const uint32_t size = packet->size - (uint32_t)header_size;

    packet->flow.local_port = header->destination;
    packet->flow.remote_port = header->source;
    if (stack->run.tcp && extend_run(stack, packet, header, size))
        return;

    const bool stamped = header_size == sizeof *header + sizeof *stamps &&
                         stamps->lead == htonl(TCP_TIMESTAMPS_LEAD);
    const struct segment segment = {
        .frame = packet->frame,
        .header = header,
        .flow = &packet->flow,
        .sequence = ntohl(header->sequence),
        .ack = ntohl(header->acknowledgment),
        .size = size,
        .stamp = stamped ? ntohl(stamps->value) : 0,
        .echo = stamped ? ntohl(stamps->echo) : 0,
        .window = ntohs(header->window),
        .flags = header->flags & (uint8_t)~TCP_URG, /* such data stays in the stream (RFC 6093) */
        .stamped = stamped,
        .congested = packet->congested,
    };
    struct tcp *tcp = tcp_find(stack, &packet->flow);

    if (likely(tcp && (stamped || header_size == sizeof *header) && is_predicted(tcp, &segment)))
        input_predicted(stack, tcp, &segment);
    else
        input_unpredicted(stack, tcp, segment);
}
