/* UDP input and output. */
#include "stack/udp/udp.h"

#include "stack/multicast/subscriptions.h"
#include "stack/udp/output.h"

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
    return stack->datagram_frames + socket->queued < stack->config.spare_frames / 4 &&
           (!socket->max_queued || socket->queued < socket->max_queued);
}

static inline void enqueue(struct stack *stack, struct udp_socket *socket,
                           const struct packet *packet)
{
    struct frame *frame = packet->frame;

    frame_narrow(frame, packet->payload + sizeof(struct udp_header),
                 packet->size - sizeof(struct udp_header));
    ((struct udp_envelope *)frame->buffer.data)[-1] =
        (struct udp_envelope){packet->flow.local_ip, packet->flow.remote_ip,
                              packet->flow.local_port, packet->flow.remote_port};
    frame->buffer.next = NULL;
    *socket->end = &frame->buffer;
    socket->end = &frame->buffer.next;
    stack->datagram_frames += udp_cost(frame);
    socket->queued += udp_cost(frame);
    if (socket->first == &frame->buffer)
        stack->config.hooks->udp_readable(socket);
}

static inline void deliver(struct stack *stack, struct udp_socket *socket,
                           const struct packet *packet)
{
    if (has_room(stack, socket)) {
        enqueue(stack, socket, packet);
        return;
    }
    socket->drops++;
    DROP(stack, packet->frame, udp_overflows);
}

/* No error answers it (RFC 1122, section 3.2.2). */
SLOW_PATH static void input_for_group(struct stack *stack, const struct packet *packet)
{
    const struct subscription *subscription = multicast_find(stack, &packet->flow);

    if (subscription && subscription->socket)
        deliver(stack, subscription->socket, packet);
    else if (subscription && stack_divert(stack, packet->frame, &packet->flow, IPPROTO_UDP, false))
        frame_free(&stack->frames, packet->frame);
    else
        DROP(stack, packet->frame, udp_no_port);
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
    /* Only IPv4 may go without one (RFC 8200, section 8.1). */
    if (header->checksum == 0 ? !flow_is_v4(&packet->flow)
                              : !transport_checksum_good(packet, IPPROTO_UDP)) {
        DROP(stack, packet->frame, frames_bad_checksum);
        return;
    }
    frame_stamp_as_polled(packet->frame, stack->now);
    if (is_to_group(stack, &packet->flow)) {
        input_for_group(stack, packet);
        return;
    }
    if (stack_divert(stack, packet->frame, &packet->flow, IPPROTO_UDP, false)) {
        frame_free(&stack->frames, packet->frame);
        return;
    }

    if (unlikely(stack->policy.checks_sources) && flow_is_v4(&packet->flow) &&
        path_for(stack, &packet->flow, IPPROTO_UDP)->way.refuses_input) {
        DROP(stack, packet->frame, frames_not_ours);
        return;
    }

    struct port_entry *entry = port_find(&stack->udp_sockets, &packet->flow);

    if (entry) {
        deliver(stack, container_of(entry, struct udp_socket, entry), packet);
        return;
    }
    icmp_refuse(stack, packet);
    DROP(stack, packet->frame, udp_no_port);
}

int udp_send_slowly(struct stack *stack, struct destination_path *path, struct flow *flow,
                    uint8_t hop_limit, uint8_t traffic_class, const void *data, size_t size)
{
    struct ip_message message = {
        .fields = {IPPROTO_UDP, hop_limit, traffic_class},
        .udp = {flow->local_port, flow->remote_port, htons((uint16_t)(sizeof message.udp + size))},
        .data = data,
        .size = size,
    };

    if (ip_is_wildcard(&flow->local_ip)) {
        const struct address_range *sources = path->way.sources;

        if (!sources && ip_is_multicast(&flow->remote_ip))
            sources = route_sources(&stack->ip, &flow->remote_ip);
        if (!sources)
            return -ENETUNREACH;
        flow->local_ip = sources->first;
    }

    const int error = ip_send_on(stack, path, flow, &message);

    stack->config.counters->udp_sent += !error;
    return error;
}
