/* ICMP (RFC 792): pings, and the errors that a TCP connection can act on. */
#include "stack/tcp_internal.h"

static void answer_echo(struct stack *stack, const struct packet *request)
{
    struct frame *frame = stack_new_frame(stack);

    if (!frame)
        return;

    struct icmp_header *reply = (struct icmp_header *)(frame->buffer.data + TRANSPORT_OFFSET);

    memcpy(reply, request->payload, request->size);
    reply->type = ICMP_ECHO_REPLY;
    reply->checksum = 0;
    reply->checksum = checksum_finish(checksum_bytes(0, reply, request->size));
    ipv4_output(stack, frame, &request->flow, IPPROTO_ICMP, request->size);
    COUNT(stack, icmp_echoes);
}

/* The error quotes the IP header of what was sent, and at least eight bytes after it. */
static void take_unreachable(struct stack *stack, const struct packet *packet)
{
    enum { QUOTED = 8 };
    const struct icmp_header *header = (const struct icmp_header *)packet->payload;
    const struct ipv4_header *sent = (const struct ipv4_header *)(header + 1);

    if (packet->size < sizeof *header + sizeof *sent + QUOTED ||
        sent->version_and_words != IPV4_PLAIN || sent->protocol != IPPROTO_TCP) {
        COUNT(stack, frames_unsupported);
        return;
    }

    const struct tcp_header *segment = (const struct tcp_header *)(sent + 1);
    const struct flow flow = {sent->source, sent->destination, segment->source,
                              segment->destination};
    struct tcp *tcp = tcp_find(&stack->connections, &flow);

    if (!tcp && stack_divert(stack, packet->frame, &flow, IPPROTO_TCP, false))
        return;
    /* RFC 5927, section 4.1: only an error about a byte in flight is believed. */
    if (!tcp || ntohl(segment->sequence) - tcp->snd_una >= tcp->snd_max - tcp->snd_una) {
        COUNT(stack, frames_not_ours);
        return;
    }
    COUNT(stack, icmp_errors);
    if (header->code == ICMP_TOO_BIG)
        tcp_lower_mtu(tcp, (uint16_t)ntohl(header->rest));
    else if (tcp->state == TCP_STATE_SYN_SENT) /* later it is a soft error: RFC 5461, section 4 */
        tcp_finish(tcp, header->code == ICMP_NO_PORT ? -ECONNREFUSED : -EHOSTUNREACH);
}

void icmp_input(struct stack *stack, const struct packet *packet)
{
    const struct icmp_header *header = (const struct icmp_header *)packet->payload;

    if (packet->size < sizeof *header)
        COUNT(stack, frames_malformed);
    else if (checksum_finish(checksum_bytes(0, header, packet->size)) != 0)
        COUNT(stack, frames_bad_checksum);
    else if (header->type == ICMP_UNREACHABLE)
        take_unreachable(stack, packet);
    else if (header->type == ICMP_ECHO_REQUEST &&
             packet->size <= stack->ip.mtu - sizeof(struct ipv4_header))
        answer_echo(stack, packet);
    else
        COUNT(stack, frames_unsupported);
    frame_free(&stack->frames, packet->frame);
}
