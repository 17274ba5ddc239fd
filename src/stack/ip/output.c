/* Sending packets that belong to no connection, in fragments where they must be. */
#include "stack/link/neighbor.h"

enum { MESSAGE_HEADER = sizeof(struct udp_header) };

_Static_assert(sizeof(struct icmp_header) == MESSAGE_HEADER, "either is copied as the other");

/* A SYN cookie is part of a handshake, which the host's firewall must see. */
static bool is_syn(const struct frame *frame, const struct flow *flow, uint8_t protocol)
{
    return protocol == IPPROTO_TCP &&
           ((const struct tcp_header *)ip_payload(frame, flow))->flags & TCP_SYN;
}

void ip_output(struct stack *stack, struct frame *frame, const struct flow *flow, uint8_t protocol,
               size_t size)
{
    struct destination_path *path = path_for(stack, flow, protocol);

    ip_wrap(frame, flow, (struct ip_fields){protocol, path->way.hop_limit}, size);
    if (!path->way.sources)
        DROP(stack, frame, frames_unroutable);
    else if (stack->policy.filters && is_syn(frame, flow, protocol))
        path_output_off_device(stack, path, frame);
    else
        path_output(stack, path, frame, NULL);
}

void group_output(struct stack *stack, const union ip_address *group, struct frame *frame)
{
    uint8_t mac[MAC_SIZE];

    multicast_mac(mac, group);
    ether_output(stack, frame, mac, ether_type_of(group));
}

uint16_t icmp_checksum(const struct flow *flow, const struct icmp_header *header, const void *data,
                       size_t size)
{
    const uint64_t pseudo =
        flow_is_v4(flow) ? 0 : checksum_pseudo_header(flow, IPPROTO_ICMPV6, sizeof *header + size);

    return checksum_finish(
        checksum_bytes(checksum_bytes(pseudo, header, sizeof *header), data, size));
}

static void set_checksum(const struct flow *flow, struct ip_message *message)
{
    if (message->fields.protocol == IPPROTO_UDP) {
        message->udp.checksum = udp_checksum(flow, MESSAGE_HEADER + message->size,
                                             checksum_bytes(0, message->data, message->size));
        return;
    }
    message->icmp.checksum = 0;
    message->icmp.checksum = icmp_checksum(flow, &message->icmp, message->data, message->size);
}

/* Copies `size` bytes from `offset` in the message, whose header is never cut. */
static inline void copy_piece(uint8_t *to, const struct ip_message *message, size_t offset,
                              size_t size)
{
    if (offset == 0) {
        to = mempcpy(to, &message->udp, MESSAGE_HEADER);
        offset = MESSAGE_HEADER;
        size -= MESSAGE_HEADER;
    }
    if (size > 0)
        memcpy(to, (const uint8_t *)message->data + offset - MESSAGE_HEADER, size);
}

/* Returns where the fragment's `size` bytes go. */
static uint8_t *wrap_fragment(struct frame *frame, const struct flow *flow, struct ip_fields fields,
                              const struct fragment *fragment, size_t size)
{
    uint8_t *payload = ip_payload(frame, flow);
    const struct ipv6_fragment_header header = {
        .next_header = fragment->protocol,
        .offset = htons((uint16_t)(fragment->offset | fragment->more)),
        .id = fragment->id,
    };

    if (!flow_is_v4(flow)) {
        fields.protocol = IPPROTO_FRAGMENT;
        ip_wrap(frame, flow, fields, sizeof header + size);
        return mempcpy(payload, &header, sizeof header);
    }
    ipv4_write(
        payload - sizeof(struct ipv4_header), flow, fields, size, (uint16_t)fragment->id,
        (uint16_t)(fragment->offset / FRAGMENT_UNIT | (fragment->more ? IPV4_MORE_FRAGMENTS : 0)));
    frame->buffer.size = (uint32_t)(payload + size - frame->buffer.data);
    return payload;
}

/* All of the frames or none, since a part of a datagram is of no use. */
static bool allocate_all(struct stack *stack, struct frame **frames, size_t count)
{
    size_t made = 0;

    /* One more, for asking after the neighbour. */
    while (made < count && count < stack_room(stack) && (frames[made] = stack_new_frame(stack)))
        made++;
    if (made == count)
        return true;
    while (made > 0)
        frame_free(&stack->frames, frames[--made]);
    return false;
}

/*
 * RFC 7739, section 5.2: reactors share no counter, and a peer learns nothing. The 16 bits that
 * IPv4 takes are a count under a Feistel cipher, since random ones would soon match a datagram that
 * still waits for a lost fragment.
 */
static uint32_t next_fragment_id(struct stack *stack)
{
    uint16_t id = stack->fragmented_count++;

    for (uint64_t round = 0; round < 8; round++)
        id = (uint16_t)(id << 8 |
                        (uint8_t)(id >> 8 ^ hash_secure(&stack->table_key, round, id & 0xff)));
    return (uint32_t)stack_random(stack) << 16 | id;
}

SLOW_PATH static int send_fragments(struct stack *stack, const struct flow *flow,
                                    struct ip_message *message, struct destination_path *path)
{
    const size_t total = MESSAGE_HEADER + message->size;
    const size_t headers =
        ip_header_size(flow) + (flow_is_v4(flow) ? 0 : sizeof(struct ipv6_fragment_header));
    const size_t piece = (path_mtu(stack, path) - headers) / FRAGMENT_UNIT * FRAGMENT_UNIT;
    const size_t count = howmany(total, piece);
    struct frame *frames[STACK_OUTPUT_FRAMES];
    struct fragment fragment = {next_fragment_id(stack), 0, message->fields.protocol};

    if (message->size > ip_max_payload(flow) - MESSAGE_HEADER || count >= STACK_OUTPUT_FRAMES)
        return -EMSGSIZE;
    if (!allocate_all(stack, frames, count))
        return -EAGAIN;
    set_checksum(flow, message);
    for (size_t i = 0; i < count; i++, fragment.offset += (uint32_t)piece) {
        const size_t size = MIN(piece, total - fragment.offset);

        fragment.more = i + 1 < count;
        copy_piece(wrap_fragment(frames[i], flow, message->fields, &fragment, size), message,
                   fragment.offset, size);
        path_output(stack, path, frames[i], NULL);
        COUNT(stack, fragments_sent);
    }
    return 0;
}

int ip_send(struct stack *stack, const struct flow *flow, struct ip_message *message)
{
    return ip_send_on(stack, path_for(stack, flow, message->fields.protocol), flow, message);
}

int ip_send_on(struct stack *stack, struct destination_path *path, const struct flow *flow,
               struct ip_message *message)
{
    const size_t total = MESSAGE_HEADER + message->size;

    if (unlikely(!path->way.sources) && !ip_is_multicast(&flow->remote_ip))
        return -ENETUNREACH;
    if (!message->fields.hop_limit && path->way.sources)
        message->fields.hop_limit = path->way.hop_limit;
    if (unlikely(message->size > path_mtu(stack, path) - ip_header_size(flow) - MESSAGE_HEADER))
        return send_fragments(stack, flow, message, path);

    struct frame *frame = stack_new_frame(stack);

    if (unlikely(!frame))
        return -EAGAIN;
    set_checksum(flow, message);
    copy_piece(ip_payload(frame, flow), message, 0, total);
    ip_wrap(frame, flow, message->fields, total);
    path_output(stack, path, frame, message->fields.protocol == IPPROTO_UDP ? flow : NULL);
    return 0;
}
