/* ICMP (RFC 792) and ICMPv6 (RFC 4443): pings, and errors in both directions. */
#include "stack/ip/path.h"
#include "stack/multicast/igmp_mld.h"
#include "stack/tcp/internal.h"

enum {
    ECHOES_PER_SECOND = 10000,
    ERRORS_PER_SECOND = 1000,
    QUOTED_TRANSPORT = 8,  /* every error has at least this much of it */
    IPV4_ERROR_SIZE = 576, /* RFC 1812, section 4.3.2.3 */
};

/* What an error says, and of which packet. */
struct report {
    struct flow flow;
    uint8_t protocol;
    uint32_t sequence; /* if that is TCP */
    uint16_t mtu;      /* 0 unless the packet was too big */
    int error;
};

static void reply(struct stack *stack, const struct flow *flow, struct icmp_header header,
                  const void *data, size_t size)
{
    struct ip_message message = {
        .fields = {icmp_protocol(flow)}, .icmp = header, .data = data, .size = size};

    if (ip_send(stack, flow, &message) == -ENETUNREACH)
        COUNT(stack, frames_unroutable);
}

static void answer_echo(struct stack *stack, const struct packet *request)
{
    struct icmp_header header = *(const struct icmp_header *)request->payload;

    if (!stack_may_reply(stack, &stack->icmp_echo_limit, ECHOES_PER_SECOND))
        return;
    header.type = flow_is_v4(&request->flow) ? ICMP_ECHO_REPLY : ICMPV6_ECHO_REPLY;
    reply(stack, &request->flow, header, request->payload + sizeof header,
          request->size - sizeof header);
    COUNT(stack, icmp_echoes);
}

void icmp_refuse(struct stack *stack, const struct packet *packet)
{
    const bool v4 = flow_is_v4(&packet->flow);
    const uint8_t *quote = packet->frame->buffer.data + sizeof(struct ether_header);
    const size_t room = (v4 ? IPV4_ERROR_SIZE : IPV6_MIN_MTU) - ip_header_size(&packet->flow) -
                        sizeof(struct icmp_header);

    /* RFC 1122, section 3.2.2: every host of a group would answer. */
    if (!ip_is_unicast(&packet->flow.local_ip) ||
        !stack_may_reply(stack, &stack->icmp_error_limit, ERRORS_PER_SECOND))
        return;
    reply(stack, &packet->flow,
          v4 ? (struct icmp_header){ICMP_UNREACHABLE, ICMP_NO_PORT}
             : (struct icmp_header){ICMPV6_UNREACHABLE, ICMPV6_NO_PORT},
          quote, MIN((size_t)(packet->payload + packet->size - quote), room));
}

/* Returns where the transport's header is quoted, or NULL for what this stack did not send. */
static const void *read_v4(const struct icmp_header *header, struct report *report)
{
    const struct ipv4_header *sent = (const struct ipv4_header *)(header + 1);

    report->flow = (struct flow){ip_from_v4(sent->source), ip_from_v4(sent->destination)};
    report->protocol = sent->protocol;
    if (header->type == ICMP_UNREACHABLE && header->code == ICMP_TOO_BIG)
        report->mtu = MAX((uint16_t)ntohl(header->rest), IPV4_MIN_MTU);
    else if (header->type == ICMP_UNREACHABLE && header->code == ICMP_NO_PORT)
        report->error = -ECONNREFUSED;
    else if (header->type == ICMP_UNREACHABLE && header->code == ICMP_NO_NETWORK)
        report->error = -ENETUNREACH;
    return sent->version_and_words == IPV4_PLAIN && !(sent->fragment & htons(IPV4_OFFSET_BITS))
               ? sent + 1
               : NULL;
}

static const void *read_v6(const struct icmp_header *header, size_t size, struct report *report)
{
    const struct ipv6_header *sent = (const struct ipv6_header *)(header + 1);
    const struct ipv6_fragment_header *fragment = (const void *)(sent + 1);

    report->flow = (struct flow){sent->source, sent->destination};
    report->protocol = sent->next_header;
    if (header->type == ICMPV6_TOO_BIG)
        report->mtu = (uint16_t)MIN(MAX(ntohl(header->rest), IPV6_MIN_MTU), UINT16_MAX);
    else if (header->type == ICMPV6_UNREACHABLE && header->code == ICMPV6_NO_PORT)
        report->error = -ECONNREFUSED;
    else if (header->type == ICMPV6_UNREACHABLE && header->code == ICMPV6_NO_NETWORK)
        report->error = -ENETUNREACH;
    if (flow_is_v4(&report->flow))
        return NULL;
    if (sent->next_header != IPPROTO_FRAGMENT)
        return sent + 1;
    report->protocol = fragment->next_header;
    return size >= sizeof *header + sizeof *sent + sizeof *fragment + QUOTED_TRANSPORT &&
                   ntohs(fragment->offset) < FRAGMENT_UNIT
               ? fragment + 1
               : NULL;
}

static bool read_report(const struct packet *packet, struct report *report)
{
    const struct icmp_header *header = (const struct icmp_header *)packet->payload;

    if (packet->size < sizeof *header + ip_header_size(&packet->flow) + QUOTED_TRANSPORT)
        return false;

    const struct tcp_header *quoted =
        flow_is_v4(&packet->flow) ? read_v4(header, report) : read_v6(header, packet->size, report);

    if (!quoted)
        return false;
    report->flow.local_port = quoted->source;
    report->flow.remote_port = quoted->destination;
    report->sequence = ntohl(quoted->sequence);
    return true;
}

static void tell_tcp(struct stack *stack, const struct frame *frame, const struct report *report)
{
    struct tcp *tcp = tcp_find(stack, &report->flow);

    if (!tcp && stack_divert(stack, frame, &report->flow, IPPROTO_TCP, false))
        return;
    /* RFC 5927, section 4.1: only an error about a byte in flight is believed. */
    if (!tcp || report->sequence - tcp->snd_una >= tcp_flight(tcp)) {
        COUNT(stack, frames_not_ours);
        return;
    }
    COUNT(stack, icmp_errors);
    if (report->mtu)
        tcp_lower_mtu(tcp, report->mtu);
    else
        tcp_take_error(tcp, report->error);
}

/* A socket has no one peer to fail, but any reactor may send on the path next. */
static void tell_udp(struct stack *stack, const struct packet *packet, const struct report *report)
{
    if (report->mtu)
        stack_share(stack, packet->frame);
    if (!port_find(&stack->udp_sockets, &report->flow)) {
        COUNT(stack, frames_not_ours);
        return;
    }
    COUNT(stack, icmp_errors);
    if (!report->mtu)
        return;
    path_lower_mtu(stack, &report->flow, report->mtu);
    /* The host's own socket may be the one that sends on this flow. */
    if (stack->config.hooks->send_by_host && packet->frame->hops == 0 &&
        !path_is_preferred(stack, path_for(stack, &report->flow, IPPROTO_UDP)))
        path_give_to_host(stack, &packet->flow, icmp_protocol(&packet->flow), packet->payload,
                          packet->size);
}

static void take_error(struct stack *stack, const struct packet *packet)
{
    struct report report = {.error = -EHOSTUNREACH};
    const bool ours =
        read_report(packet, &report) && ip_is_local(&stack->ip, &report.flow.local_ip);

    if (ours && report.protocol == IPPROTO_TCP)
        tell_tcp(stack, packet->frame, &report);
    else if (ours && report.protocol == IPPROTO_UDP)
        tell_udp(stack, packet, &report);
    else
        COUNT(stack, frames_not_ours);
}

static bool is_error(uint8_t type, bool v4)
{
    return v4 ? type == ICMP_UNREACHABLE || type == ICMP_EXPIRED || type == ICMP_BAD_HEADER
              : type >= ICMPV6_UNREACHABLE && type <= ICMPV6_BAD_HEADER;
}

void icmp_input(struct stack *stack, const struct packet *packet)
{
    const struct icmp_header *header = (const struct icmp_header *)packet->payload;
    const bool v4 = flow_is_v4(&packet->flow);

    if (!v4 && is_query(packet)) {
        query_input(stack, packet);
        return;
    }
    if (packet->size < sizeof *header)
        COUNT(stack, frames_malformed);
    else if (icmp_checksum(&packet->flow, header, header + 1, packet->size - sizeof *header) != 0)
        COUNT(stack, frames_bad_checksum);
    else if (is_error(header->type, v4))
        take_error(stack, packet);
    else if (header->type == (v4 ? ICMP_ECHO_REQUEST : ICMPV6_ECHO_REQUEST))
        answer_echo(stack, packet);
    else
        COUNT(stack, frames_unsupported);
    frame_free(&stack->frames, packet->frame);
}
