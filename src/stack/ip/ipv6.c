/* Checking and dispatching IPv6 packets, past their extension headers (RFC 8200, section 4). */
#include "stack/link/neighbor.h"
#include "stack/multicast/subscriptions.h"

enum { MAX_EXTENSIONS = 8, EXTENSION_UNIT = 8, OPTION_PAD1 = 0, OPTION_MUST_BE_KNOWN = 0xc0 };

static void skip(struct packet *packet, size_t size)
{
    packet->payload += size;
    packet->size -= (uint32_t)size;
}

/* Section 4.2. This host acts on no option, so each must be one that may be skipped. */
static bool options_can_be_skipped(const uint8_t *at, const uint8_t *end)
{
    while (at < end) {
        if (at[0] == OPTION_PAD1) {
            at++;
            continue;
        }
        if (at[0] & OPTION_MUST_BE_KNOWN || end - at < 2 || at[1] > end - at - 2)
            return false;
        at += 2 + at[1];
    }
    return true;
}

/* Returns whether it was one that an end host can pass over. */
static bool skip_extension(struct packet *packet, uint8_t *protocol)
{
    const uint8_t *header = packet->payload;
    const size_t size =
        packet->size < EXTENSION_UNIT ? SIZE_MAX : ((size_t)header[1] + 1) * EXTENSION_UNIT;

    if (size > packet->size)
        return false;

    const uint8_t segments_left = header[3]; /* section 4.4 */
    const bool harmless = *protocol == IPPROTO_ROUTING
                              ? segments_left == 0
                              : options_can_be_skipped(header + 2, header + size);

    *protocol = header[0];
    skip(packet, size);
    return harmless;
}

static void input_fragment(struct stack *stack, struct packet *packet)
{
    const struct ipv6_fragment_header *header = (const void *)packet->payload;

    if (packet->size < sizeof *header) {
        DROP(stack, packet->frame, frames_malformed);
        return;
    }
    if (ip_is_multicast(&packet->flow.local_ip) && header->next_header != IPPROTO_UDP) {
        DROP(stack, packet->frame, frames_not_ours);
        return;
    }
    skip(packet, sizeof *header);
    reassembly_input(stack, packet,
                     &(struct fragment){.id = header->id,
                                        .offset = ntohs(header->offset) & -FRAGMENT_UNIT,
                                        .protocol = header->next_header,
                                        .more = ntohs(header->offset) & IPV6_MORE_FRAGMENTS});
}

static inline void take(struct stack *stack, struct packet *packet, uint8_t protocol)
{
    if (unlikely(!source_is_possible(stack, packet)))
        DROP(stack, packet->frame, frames_malformed);
    else if (unlikely(protocol == IPPROTO_FRAGMENT))
        input_fragment(stack, packet);
    else
        transport_input(stack, packet, protocol);
}

SLOW_PATH static void input_for_others(struct stack *stack, struct packet *packet, uint8_t protocol)
{
    if (multicast_takes(stack, packet, protocol))
        take(stack, packet, protocol);
    else
        DROP(stack, packet->frame, frames_not_ours);
}

static void dispatch(struct stack *stack, struct packet *packet, uint8_t protocol)
{
    /* Neighbour discovery has its own rules for both addresses. */
    if (unlikely(protocol == IPPROTO_ICMPV6) && ndp_is_for_us(stack, packet))
        ndp_input(stack, packet);
    else if (unlikely(!is_for_this_host(stack, packet)))
        input_for_others(stack, packet, protocol);
    else
        take(stack, packet, protocol);
}

void ipv6_input(struct stack *stack, struct frame *frame)
{
    const size_t room = frame->buffer.size - sizeof(struct ether_header);
    const struct ipv6_header *header =
        (const struct ipv6_header *)(frame->buffer.data + sizeof(struct ether_header));

    if (unlikely(room < sizeof *header || ntohs(header->payload_size) > room - sizeof *header)) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    const uint32_t first_word = ntohl(header->version_class_and_label);
    uint8_t protocol = header->next_header;
    struct packet packet = {
        .frame = frame,
        .flow = {header->destination, header->source},
        .payload = (const uint8_t *)(header + 1),
        .size = ntohs(header->payload_size),
        .hop_limit = header->hop_limit,
        .congested = (first_word >> IPV6_ECN_SHIFT & ECN_CONGESTED) == ECN_CONGESTED,
    };

    /* A mapped address on the wire would pass for IPv4 from here on. */
    if (unlikely(first_word >> IPV6_VERSION_SHIFT != 6 || ip_is_v4(&packet.flow.local_ip) ||
                 ip_is_v4(&packet.flow.remote_ip))) {
        DROP(stack, frame, frames_malformed);
        return;
    }
    for (unsigned count = 0; unlikely(protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_ROUTING ||
                                      (protocol == IPPROTO_HOPOPTS && count == 0));
         count++) {
        if (count == MAX_EXTENSIONS || !skip_extension(&packet, &protocol)) {
            DROP(stack, frame, frames_unsupported);
            return;
        }
    }
    dispatch(stack, &packet, protocol);
}
