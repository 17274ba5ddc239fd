/* IPv4 (RFC 791, RFC 1122), without fragments. */
#pragma once

#include "stack/checksum.h"
#include "stack/stack.h"

/* A packet for a transport. The frame still starts at its Ethernet header. */
struct packet {
    struct frame *frame;
    struct flow flow; /* the transport adds the ports */
    const uint8_t *payload;
    uint32_t size;
};

/* Each takes over the frame. */
void ipv4_input(struct stack *stack, struct frame *frame);
void icmp_input(struct stack *stack, const struct packet *packet);
void tcp_input(struct stack *stack, struct packet *packet);
void udp_input(struct stack *stack, struct packet *packet);

static inline bool transport_checksum_good(const struct packet *packet, uint8_t protocol)
{
    if (packet->frame->flags & FRAME_CHECKSUM_GOOD)
        return true;

    const uint64_t pseudo = checksum_pseudo_header(&packet->flow, protocol, packet->size);

    return checksum_finish(checksum_bytes(pseudo, packet->payload, packet->size)) == 0;
}

/* Makes the frame's buffer just `size` bytes at `data`, for a reader. */
static inline void frame_narrow(struct frame *frame, const uint8_t *data, uint32_t size)
{
    frame->buffer.data += data - frame->buffer.data;
    frame->buffer.size = size;
}

/* Writes the IP header before `size` bytes at TRANSPORT_OFFSET, and sets the frame's size. */
static inline void ipv4_wrap(struct frame *frame, const struct flow *flow, uint8_t protocol,
                             size_t size)
{
    const uint16_t total_size = htons((uint16_t)(sizeof(struct ipv4_header) + size));
    /* From the values, not the bytes: reading back what was just stored would stall. */
    const uint64_t sum = (uint64_t)htons(IPV4_PLAIN << 8) + total_size + htons(IPV4_DONT_FRAGMENT) +
                         htons((uint16_t)(IPV4_TTL << 8 | protocol)) + flow->local_ip +
                         flow->remote_ip;

    /* A packet that cannot be fragmented needs no id (RFC 6864). */
    *(struct ipv4_header *)(frame->buffer.data + sizeof(struct ether_header)) =
        (struct ipv4_header){
            .version_and_words = IPV4_PLAIN,
            .total_size = total_size,
            .fragment = htons(IPV4_DONT_FRAGMENT),
            .ttl = IPV4_TTL,
            .protocol = protocol,
            .checksum = checksum_finish(sum),
            .source = flow->local_ip,
            .destination = flow->remote_ip,
        };
    frame->buffer.size = (uint32_t)(TRANSPORT_OFFSET + size);
}

/* Wraps and sends a frame from stack_new_frame, once its neighbour is known. Takes it over. */
void ipv4_output(struct stack *stack, struct frame *frame, const struct flow *flow,
                 uint8_t protocol, size_t size);
