/* Filling the destination cache, and choosing between the device and the host's kernel for output.
 */
#include "stack/ip/path.h"

#include "stack/link/neighbor.h"

/* Asking about NAT costs as much as a datagram, so a flow of only one is never asked about. */
enum { FIRST_ASKED = 2, ASKED_EVERY = 16 };

void path_route(struct stack *stack, struct destination_path *path, const struct flow *flow,
                uint8_t protocol)
{
    const union ip_address *ip = &flow->remote_ip;
    const bool is_own = ip_is_local(&stack->ip, ip);

    if (stack->config.hooks->route && ip_is_unicast(ip) && !is_own) {
        path->way = stack->config.hooks->route(stack, flow, protocol);
        if (path->way.preferred && !ip_equal(&path->way.next_hop, ip))
            route_note_gateway(&stack->ip, &path->way.next_hop);
    } else {
        path->way = route_find(&stack->ip, ip);
    }
    path->generation = stack->path_generation;
    path->mac_until = path->translated_until = 0;
    path->direct_until =
        path->way.foreign || (stack->policy.filters && protocol == IPPROTO_UDP && !is_own)
            ? 0
            : WEFT_FOREVER;
}

static void lower_mtu(struct stack *stack, const struct flow *flow, uint16_t mtu)
{
    struct destination_path *path = path_for(stack, flow, IPPROTO_UDP);

    if (mtu >= path_mtu(stack, path))
        return;
    path->reported_mtu = mtu;
    path->reported_until = stack->now + PATH_MTU_LIFETIME;
}

void path_lower_mtu(struct stack *stack, const struct flow *flow, uint16_t mtu)
{
    struct flow from_any = *flow;

    from_any.local_ip = ip_from_halves(0, 0);
    lower_mtu(stack, flow, mtu);
    lower_mtu(stack, &from_any, mtu);
}

bool path_output_off_device(struct stack *stack, const struct destination_path *path,
                            struct frame *frame)
{
    if (!stack->config.hooks->send_by_host || ip_is_local(&stack->ip, &path->ip)) {
        ether_output(stack, frame, stack->ip.mac, ether_type_of(&path->ip));
        return true;
    }
    stack->host_error = stack->config.hooks->send_by_host(stack, frame, &path->ip, &path->way);
    frame_free(&stack->frames, frame);
    return !stack->host_error;
}

void path_give_to_host(struct stack *stack, const struct flow *flow, uint8_t protocol,
                       const void *payload, size_t size)
{
    const struct flow inwards = {flow->remote_ip, flow->local_ip};
    struct frame *frame =
        size <= stack->ip.mtu - ip_header_size(flow) ? stack_new_frame(stack) : NULL;

    if (!frame)
        return;
    memcpy(ip_payload(frame, flow), payload, size);
    ip_wrap(frame, &inwards, (struct ip_fields){protocol, IP_HOP_LIMIT}, size);
    stack->config.hooks->send_by_host(stack, frame, &flow->local_ip, NULL);
    frame_free(&stack->frames, frame);
}

static void output_by_host(struct stack *stack, struct destination_path *path, struct frame *frame,
                           const struct flow *whole)
{
    const bool accepted = path_output_off_device(stack, path, frame);

    stack->config.counters->udp_send_errors += whole && !accepted;
    if (!accepted || !whole || path->way.foreign ||
        ++path->sent_by_host % ASKED_EVERY != FIRST_ASKED ||
        stack->config.hooks->host_translates(stack, whole, IPPROTO_UDP))
        return;
    path->direct_until = stack->now + VERDICT_LIFETIME;
    path->sent_by_host = FIRST_ASKED - 1;
}

void path_output_slowly(struct stack *stack, struct destination_path *path, struct frame *frame,
                        const struct flow *whole)
{
    if (stack->now >= path->direct_until)
        output_by_host(stack, path, frame, whole);
    else if (path->way.sources)
        neighbor_output_slowly(stack, path, frame);
    else
        group_output(stack, &path->ip, frame);
    path->mac_until = MIN(path->mac_until, path->direct_until);
}
