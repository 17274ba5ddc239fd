/* Checking and dispatching IPv4 packets. Options are skipped. */
#include "stack/multicast/subscriptions.h"

SLOW_PATH static void input_fragment(struct stack *stack, const struct packet *packet,
                                     const struct ipv4_header *header)
{
    const uint16_t field = ntohs(header->fragment);

    reassembly_input(stack, packet,
                     &(struct fragment){.id = header->id,
                                        .offset = (field & IPV4_OFFSET_BITS) * FRAGMENT_UNIT,
                                        .protocol = header->protocol,
                                        .more = field & IPV4_MORE_FRAGMENTS});
}

static inline void take(struct stack *stack, struct packet *packet,
                        const struct ipv4_header *header)
{
    /* A switch may query from no address (RFC 4541, section 2.1.1). */
    if (unlikely(!source_is_possible(stack, packet)) && header->protocol != IPPROTO_IGMP)
        DROP(stack, packet->frame, frames_malformed);
    else if (unlikely(header->fragment & htons(IPV4_MORE_FRAGMENTS | IPV4_OFFSET_BITS)))
        input_fragment(stack, packet, header);
    else
        transport_input(stack, packet, header->protocol);
}

SLOW_PATH static void input_for_others(struct stack *stack, struct packet *packet,
                                       const struct ipv4_header *header)
{
    if (multicast_takes(stack, packet, header->protocol))
        take(stack, packet, header);
    else
        DROP(stack, packet->frame, frames_not_ours);
}

void ipv4_input(struct stack *stack, struct frame *frame)
{
    const uint8_t *start = frame->buffer.data + sizeof(struct ether_header);
    const size_t room = frame->buffer.size - sizeof(struct ether_header);
    const struct ipv4_header *header = (const struct ipv4_header *)start;

    if (unlikely(room < sizeof *header)) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    const uint32_t header_size = (header->version_and_words & 0x0fU) * 4;
    const uint32_t total_size = ntohs(header->total_size);

    if (unlikely(header->version_and_words >> 4 != 4 || header_size < sizeof *header ||
                 total_size < header_size || total_size > room)) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    uint64_t sum = checksum_bytes(0, start, sizeof *header);
    struct packet packet = {
        .frame = frame,
        .flow = {ip_from_v4(header->destination), ip_from_v4(header->source)},
        .payload = start + header_size,
        .size = total_size - header_size,
        .hop_limit = header->ttl,
        .congested = (header->service & ECN_CONGESTED) == ECN_CONGESTED,
    };

    if (unlikely(header_size > sizeof *header))
        sum = checksum_bytes(sum, header + 1, header_size - sizeof *header);

    if (unlikely(checksum_finish(sum) != 0))
        DROP(stack, frame, frames_bad_checksum);
    else if (unlikely(!is_for_this_host(stack, &packet)))
        input_for_others(stack, &packet, header);
    else
        take(stack, &packet, header);
}
