/* IPv4 (RFC 791, RFC 1122) and IPv6 (RFC 8200): what the layers above see of both. */
#pragma once

#include "stack/checksum.h"
#include "stack/stack.h"

/* A packet for a transport. The frame still starts at its Ethernet header. */
struct packet {
    struct frame *frame;
    struct flow flow; /* the transport adds the ports */
    const uint8_t *payload;
    uint32_t size;
    uint8_t hop_limit;
    bool congested; /* a router has marked it (RFC 3168) */
};

/* Where a packet's payload lies in the datagram that it was cut from. */
struct fragment {
    uint32_t id;
    uint32_t offset;
    uint8_t protocol;
    bool more;
};

/* What a sender chooses of an IP header, beside the addresses. */
struct ip_fields {
    uint8_t protocol;
    uint8_t hop_limit;
    uint8_t traffic_class; /* the DSCP and the ECN bits */
};

/* Each takes over the frame. */
void ipv4_input(struct stack *stack, struct frame *frame);
void ipv6_input(struct stack *stack, struct frame *frame);
void icmp_input(struct stack *stack, const struct packet *packet);
void query_input(struct stack *stack, const struct packet *packet); /* IGMP or MLD */
void tcp_input(struct stack *stack, struct packet *packet);
void udp_input(struct stack *stack, struct packet *packet);
void reassembly_input(struct stack *stack, const struct packet *packet,
                      const struct fragment *fragment);

void reassembly_init(struct stack *stack);
void reassembly_destroy(struct stack *stack);

/* Tells the sender of a datagram that nothing listens on its port. */
void icmp_refuse(struct stack *stack, const struct packet *packet);

static inline uint8_t icmp_protocol(const struct flow *flow)
{
    return flow_is_v4(flow) ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

static inline void transport_input(struct stack *stack, struct packet *packet, uint8_t protocol)
{
    if (likely(protocol == IPPROTO_TCP))
        tcp_input(stack, packet);
    else if (protocol == IPPROTO_UDP)
        udp_input(stack, packet);
    else if (protocol == icmp_protocol(&packet->flow))
        icmp_input(stack, packet);
    else if (protocol == IPPROTO_IGMP && flow_is_v4(&packet->flow))
        query_input(stack, packet);
    else
        DROP(stack, packet->frame, frames_unsupported);
}

/* A frame to a group must not carry a packet for one host (RFC 1122, section 3.3.6). */
static inline bool is_for_this_host(const struct stack *stack, const struct packet *packet)
{
    return ip_is_local(&stack->ip, &packet->flow.local_ip) && !(packet->frame->buffer.data[0] & 1);
}

/* RFC 1122, section 3.2.1.3. */
static inline bool source_is_possible(const struct stack *stack, const struct packet *packet)
{
    return ip_is_unicast(&packet->flow.remote_ip) &&
           (!ip_is_local(&stack->ip, &packet->flow.remote_ip) ||
            packet->frame->flags & FRAME_LOOPED);
}

HOT_PATH bool transport_checksum_good(const struct packet *packet, uint8_t protocol)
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

/* Where the transport's header goes in a frame that is being built. */
static inline uint8_t *ip_payload(const struct frame *frame, const struct flow *flow)
{
    return frame->buffer.data + sizeof(struct ether_header) + ip_header_size(flow);
}

static inline uint16_t ether_type_of(const union ip_address *ip)
{
    return ip_is_v4(ip) ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6;
}

/* `fragment` is in host order. */
HOT_PATH void ipv4_write(void *at, const struct flow *flow, struct ip_fields fields, size_t size,
                         uint16_t id, uint16_t fragment)
{
    const uint16_t total_size = htons((uint16_t)(sizeof(struct ipv4_header) + size));
    const in_addr_t source = ip_to_v4(&flow->local_ip);
    const in_addr_t destination = ip_to_v4(&flow->remote_ip);
    /* From the values, not the bytes: reading back what was just stored would stall. */
    const uint64_t sum = (uint64_t)htons(IPV4_PLAIN << 8 | fields.traffic_class) + total_size + id +
                         htons(fragment) +
                         htons((uint16_t)(fields.hop_limit << 8 | fields.protocol)) + source +
                         destination;

    *(struct ipv4_header *)at = (struct ipv4_header){
        .version_and_words = IPV4_PLAIN,
        .service = fields.traffic_class,
        .total_size = total_size,
        .id = id,
        .fragment = htons(fragment),
        .ttl = fields.hop_limit,
        .protocol = fields.protocol,
        .checksum = checksum_finish(sum),
        .source = source,
        .destination = destination,
    };
}

/* Writes the IP header before `size` bytes at ip_payload, and sets the frame's size. */
HOT_PATH void ip_wrap(struct frame *frame, const struct flow *flow, struct ip_fields fields,
                      size_t size)
{
    void *at = frame->buffer.data + sizeof(struct ether_header);

    frame->buffer.size = (uint32_t)(sizeof(struct ether_header) + ip_header_size(flow) + size);
    if (flow_is_v4(flow)) {
        /* A packet that cannot be fragmented needs no id (RFC 6864). */
        ipv4_write(at, flow, fields, size, 0, IPV4_DONT_FRAGMENT);
        return;
    }
    *(struct ipv6_header *)at = (struct ipv6_header){
        .version_class_and_label =
            htonl(6U << IPV6_VERSION_SHIFT | (uint32_t)fields.traffic_class << IPV6_ECN_SHIFT),
        .payload_size = htons((uint16_t)size),
        .next_header = fields.protocol,
        .hop_limit = fields.hop_limit,
        .source = flow->local_ip,
        .destination = flow->remote_ip,
    };
}

/* The most that one datagram can carry, in fragments. */
static inline size_t ip_max_payload(const struct flow *flow)
{
    return UINT16_MAX - (flow_is_v4(flow) ? sizeof(struct ipv4_header) : 0);
}

/* For a datagram of `total` bytes, given the sum of its data. */
HOT_PATH uint16_t udp_checksum(const struct flow *flow, size_t total, uint64_t data_sum)
{
    const uint64_t header = (uint64_t)flow->local_port + flow->remote_port + htons((uint16_t)total);
    const uint16_t checksum = checksum_finish(
        checksum_add(checksum_pseudo_header(flow, IPPROTO_UDP, total) + header, data_sum));

    return checksum ? checksum : UINT16_MAX; /* 0 would mean that there is none */
}

/* output.c */

/* Wraps and sends a frame from stack_new_frame, once its neighbour is known. Takes it over. */
void ip_output(struct stack *stack, struct frame *frame, const struct flow *flow, uint8_t protocol,
               size_t size);

/* Sends an IP frame from stack_new_frame to a group. Takes it over. */
void group_output(struct stack *stack, const union ip_address *group, struct frame *frame);

/* A UDP or ICMP message. Both have a header of eight bytes. */
struct ip_message {
    struct ip_fields fields;
    union {
        struct udp_header udp;
        struct icmp_header icmp;
    };
    const void *data;
    size_t size;
};

/*
 * Fills in the checksum, and sends the message whole or in fragments. Returns 0, -EAGAIN, -EMSGSIZE
 * or -ENETUNREACH. To one host, a hop limit of 0 stands for the route's.
 */
int ip_send(struct stack *stack, const struct flow *flow, struct ip_message *message);
int ip_send_on(struct stack *stack, struct destination_path *path, const struct flow *flow,
               struct ip_message *message);

/* For an ICMP message whose checksum field is 0, or right: then the result is 0. */
uint16_t icmp_checksum(const struct flow *flow, const struct icmp_header *header, const void *data,
                       size_t size);
