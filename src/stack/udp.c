/* UDP input and output. */
#include "stack/udp.h"

#include "stack/ipv4.h"
#include "stack/neighbor.h"

void udp_bind(struct stack *stack, struct udp_socket *socket)
{
    *socket = (struct udp_socket){.entry = socket->entry, .end = &socket->first};
    port_add(&stack->udp_sockets, &socket->entry);
}

void udp_unbind(struct stack *stack, struct udp_socket *socket)
{
    struct flow flow;

    port_remove(&stack->udp_sockets, &socket->entry);
    while (socket->first)
        udp_done(stack, udp_take(socket, &flow));
}

/* A socket may take half of what is left, so one that nobody reads leaves room for the others. */
static bool has_room(const struct stack *stack, const struct udp_socket *socket)
{
    return stack->datagram_frames + socket->queued < stack->config.spare_frames / 4;
}

static void enqueue(struct stack *stack, struct udp_socket *socket, const struct packet *packet)
{
    struct frame *frame = packet->frame;

    frame_narrow(frame, packet->payload + sizeof(struct udp_header),
                 packet->size - sizeof(struct udp_header));
    /* The headers have served, so the flow is kept in their place. */
    memcpy(frame->buffer.data - sizeof packet->flow, &packet->flow, sizeof packet->flow);
    frame->arrived = stack->now;
    frame->buffer.next = NULL;
    *socket->end = &frame->buffer;
    socket->end = &frame->buffer.next;
    stack->datagram_frames++;
    if (socket->queued++ == 0)
        stack->config.hooks->udp_readable(socket);
}

void udp_input(struct stack *stack, struct packet *packet)
{
    const struct udp_header *header = (const struct udp_header *)packet->payload;

    if (packet->size < sizeof *header || ntohs(header->size) < sizeof *header ||
        ntohs(header->size) > packet->size) {
        DROP(stack, packet->frame, frames_malformed);
        return;
    }
    packet->size = ntohs(header->size);
    packet->flow.local_port = header->destination;
    packet->flow.remote_port = header->source;
    if (header->checksum != 0 && !transport_checksum_good(packet, IPPROTO_UDP)) {
        DROP(stack, packet->frame, frames_bad_checksum);
        return;
    }

    if (stack_divert(stack, packet->frame, &packet->flow, IPPROTO_UDP, false)) {
        frame_free(&stack->frames, packet->frame);
        return;
    }

    struct port_entry *entry =
        port_find(&stack->udp_sockets, packet->flow.local_ip, header->destination);
    struct udp_socket *socket = entry ? container_of(entry, struct udp_socket, entry) : NULL;

    if (!socket) {
        DROP(stack, packet->frame, udp_no_port);
    } else if (!has_room(stack, socket)) {
        socket->drops++;
        DROP(stack, packet->frame, udp_overflows);
    } else {
        enqueue(stack, socket, packet);
    }
}

struct frame *udp_take(struct udp_socket *socket, struct flow *flow)
{
    struct buffer *buffer = socket->first;

    if (!buffer)
        return NULL;
    socket->first = buffer->next;
    if (--socket->queued == 0)
        socket->end = &socket->first;
    memcpy(flow, buffer->data - sizeof *flow, sizeof *flow);
    return frame_of(buffer);
}

void udp_done(struct stack *stack, struct frame *frame)
{
    stack->datagram_frames--;
    frame_free(&stack->frames, frame);
}

int udp_send(struct stack *stack, struct flow flow, const void *data, size_t size)
{
    const in_addr_t next_hop = route_next_hop(&stack->ip, flow.remote_ip);
    const size_t total = sizeof(struct udp_header) + size;

    if (size > stack->ip.mtu - sizeof(struct ipv4_header) - sizeof(struct udp_header))
        return -EMSGSIZE;
    if (!next_hop || stack->ip.range_count == 0)
        return -ENETUNREACH;
    if (!flow.local_ip)
        flow.local_ip = route_sources(&stack->ip, flow.remote_ip)->first;

    struct frame *frame = stack_new_frame(stack);

    if (!frame)
        return -EAGAIN;

    struct udp_header *header = (struct udp_header *)(frame->buffer.data + TRANSPORT_OFFSET);
    const uint16_t wire_size = htons((uint16_t)total);
    uint64_t sum = checksum_pseudo_header(&flow, IPPROTO_UDP, total);
    uint16_t checksum = checksum_fold(sum);

    if (stack->config.offload_checksums) {
        frame->flags = FRAME_FINISH_UDP;
    } else {
        sum += (uint64_t)flow.local_port + flow.remote_port + wire_size;
        checksum = checksum_finish(checksum_bytes(sum, data, size));
        checksum = checksum ? checksum : UINT16_MAX; /* 0 would mean that there is none */
    }
    *header = (struct udp_header){flow.local_port, flow.remote_port, wire_size, checksum};
    if (size > 0)
        memcpy(header + 1, data, size);
    ipv4_wrap(frame, &flow, IPPROTO_UDP, total);
    neighbor_output(stack, next_hop, frame);
    COUNT(stack, udp_sent);
    return 0;
}
