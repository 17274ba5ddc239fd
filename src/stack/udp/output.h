/* Sending a datagram. The usual one, which fits a frame, is handled inline. */
#pragma once

#include "stack/link/neighbor.h"

/* For a datagram to a group, one that needs fragments, and one that cannot be sent. */
int udp_send_slowly(struct stack *stack, struct destination_path *path, struct flow *flow,
                    uint8_t hop_limit, uint8_t traffic_class, const void *data, size_t size);

/*
 * `path` is the flow's. The route chooses a wildcard local_ip, and a hop limit of 0 to one host.
 * Returns 0, -EAGAIN, -EMSGSIZE or -ENETUNREACH.
 */
HOT_PATH int udp_send_on(struct stack *stack, struct destination_path *path, struct flow *flow,
                         uint8_t hop_limit, uint8_t traffic_class, const void *data, size_t size)
{
    const size_t total = sizeof(struct udp_header) + size;

    if (unlikely(!path->way.sources ||
                 size > path_mtu(stack, path) - ip_header_size(flow) - sizeof(struct udp_header)))
        return udp_send_slowly(stack, path, flow, hop_limit, traffic_class, data, size);
    if (ip_is_wildcard(&flow->local_ip))
        flow->local_ip = path->way.sources->first;

    struct frame *frame = stack_new_frame(stack);

    if (unlikely(!frame))
        return -EAGAIN;

    struct udp_header *header = (struct udp_header *)ip_payload(frame, flow);
    const uint64_t data_sum = size > 0 ? checksum_copy((uint8_t *)(header + 1), data, size) : 0;
    const bool offload = stack->config.offload_checksums;

    frame->flags = offload ? FRAME_FINISH_UDP : 0;
    *header = (struct udp_header){
        flow->local_port, flow->remote_port, htons((uint16_t)total),
        offload ? checksum_fold(checksum_pseudo_header(flow, IPPROTO_UDP, total))
                : udp_checksum(flow, total, data_sum)};
    ip_wrap(
        frame, flow,
        (struct ip_fields){IPPROTO_UDP, hop_limit ? hop_limit : path->way.hop_limit, traffic_class},
        total);
    path_output(stack, path, frame, flow);
    COUNT(stack, udp_sent);
    return 0;
}

static inline int udp_send(struct stack *stack, struct flow *flow, uint8_t hop_limit,
                           const void *data, size_t size)
{
    return udp_send_on(stack, path_for(stack, flow, IPPROTO_UDP), flow, hop_limit, 0, data, size);
}
