/* UDP (RFC 768). Each socket queues frames, within a budget that all sockets share. */
#pragma once

#include "stack/stack.h"

/* The user owns it, and sets entry.ip and entry.port. */
struct udp_socket {
    struct port_entry entry;
    struct buffer *first;
    struct buffer **end;
    unsigned queued;     /* in frames */
    unsigned max_queued; /* the user's own limit, set after udp_bind; or 0 */
    uint64_t drops;
};

void udp_bind(struct stack *stack, struct udp_socket *socket);
void udp_unbind(struct stack *stack, struct udp_socket *socket);

/* What a queued datagram keeps in place of its headers, which have served. */
struct udp_envelope {
    union ip_address local_ip;
    union ip_address remote_ip;
    in_port_t local_port; /* a group's is not the socket's */
    in_port_t remote_port;
} WIRE_FORMAT;

_Static_assert(sizeof(struct udp_envelope) <= sizeof(struct ether_header) +
                                                  sizeof(struct ipv4_header) +
                                                  sizeof(struct udp_header),
               "it fits");

/* In frames of the usual size, since a reassembled datagram is larger. */
static inline unsigned udp_cost(const struct frame *frame)
{
    return unlikely(frame->flags & FRAME_ON_HEAP) ? 1 + frame->buffer.size / (2 * KIB) : 1;
}

/* The oldest datagram, with its payload as the frame's buffer, or NULL. Free it with udp_done. */
HOT_PATH struct frame *udp_take(struct udp_socket *socket, struct flow *flow)
{
    struct buffer *buffer = socket->first;

    if (!buffer)
        return NULL;
    socket->first = buffer->next;
    socket->queued -= udp_cost(frame_of(buffer));
    if (!socket->first)
        socket->end = &socket->first;

    const struct udp_envelope *envelope = (const struct udp_envelope *)buffer->data - 1;

    *flow = (struct flow){envelope->local_ip, envelope->remote_ip, envelope->local_port,
                          envelope->remote_port};
    return frame_of(buffer);
}

static inline void udp_done(struct stack *stack, struct frame *frame)
{
    stack->datagram_frames -= udp_cost(frame);
    frame_free(&stack->frames, frame);
}
