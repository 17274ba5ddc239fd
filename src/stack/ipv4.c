/* Checking, dispatching and sending IPv4 packets. */
#include "stack/ipv4.h"

#include "stack/neighbor.h"

void ipv4_input(struct stack *stack, struct frame *frame)
{
    const uint8_t *start = frame->buffer.data + sizeof(struct ether_header);
    const struct ipv4_header *header = (const struct ipv4_header *)start;

    if (unlikely(frame->buffer.size < TRANSPORT_OFFSET)) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    const uint32_t header_size = (header->version_and_words & 0x0fU) * 4;
    const uint32_t total_size = ntohs(header->total_size);

    if (unlikely(header->version_and_words >> 4 != 4 || header_size < sizeof *header ||
                 total_size < header_size ||
                 total_size > frame->buffer.size - sizeof(struct ether_header))) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    uint64_t sum = checksum_bytes(0, start, sizeof *header);
    struct packet packet = {
        .frame = frame,
        .flow = {.local_ip = header->destination, .remote_ip = header->source},
        .payload = start + header_size,
        .size = total_size - header_size,
    };

    if (unlikely(header_size > sizeof *header))
        sum = checksum_bytes(sum, header + 1, header_size - sizeof *header);

    if (unlikely(checksum_finish(sum) != 0))
        DROP(stack, frame, frames_bad_checksum);
    else if (unlikely(!ip_is_local(&stack->ip, header->destination)))
        DROP(stack, frame, frames_not_ours);
    else if (unlikely(!ip_is_unicast(header->source) ||
                      (ip_is_local(&stack->ip, header->source) && !(frame->flags & FRAME_LOOPED))))
        DROP(stack, frame, frames_malformed); /* RFC 1122, section 3.2.1.3 */
    else if (unlikely(header->fragment & htons(IPV4_FRAGMENT_BITS)))
        DROP(stack, frame, frames_fragmented);
    else if (likely(header->protocol == IPPROTO_TCP))
        tcp_input(stack, &packet);
    else if (header->protocol == IPPROTO_UDP)
        udp_input(stack, &packet);
    else if (header->protocol == IPPROTO_ICMP)
        icmp_input(stack, &packet);
    else
        DROP(stack, frame, frames_unsupported);
}

void ipv4_output(struct stack *stack, struct frame *frame, const struct flow *flow,
                 uint8_t protocol, size_t size)
{
    const in_addr_t next_hop = route_next_hop(&stack->ip, flow->remote_ip);

    ipv4_wrap(frame, flow, protocol, size);
    if (next_hop)
        neighbor_output(stack, next_hop, frame);
    else
        DROP(stack, frame, frames_unroutable);
}
