/* Finding the AF_XDP socket for a frame that is Weft's, and sending the frame there. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "claim_queues.h"

#define QUEUE_UNKNOWN CLAIM_MAX_QUEUES
#define QUEUE_ON_STANDBY (CLAIM_MAX_QUEUES + 1)

struct {
    __uint(type, BPF_MAP_TYPE_XSKMAP);
    __uint(max_entries, CLAIM_MAX_QUEUES);
    __type(key, __u32);
    __type(value, __u32);
} sockets SEC(".maps");

/*
 * Not static, so that it is verified only once. Each member is read whole before it is tested, or
 * the compiler would index them by a variable, which Linux 6.1 refuses without CAP_PERFMON.
 */
__noinline __u32 queue_number_on_member(const struct claim_queues *queues, __u32 ifindex,
                                        __u32 own_number)
{
    if (!queues)
        return QUEUE_UNKNOWN;
#pragma unroll
    for (int i = 0; i < CLAIM_MAX_MEMBERS; i++) {
        const volatile struct claim_member *shared = &queues->members[i];
        const struct claim_member member = {shared->ifindex, shared->first_queue,
                                            shared->queue_count, shared->standby};

        if (member.ifindex != ifindex)
            continue;
        if (member.standby)
            return QUEUE_ON_STANDBY;
        return own_number < member.queue_count ? member.first_queue + own_number : QUEUE_UNKNOWN;
    }
    return QUEUE_UNKNOWN;
}

/* The number in the device's series of an interface's queue, or one of the two values above. */
static __always_inline __u32 queue_number(const struct claim_queues *queues, __u32 ifindex,
                                          __u32 own_number)
{
    return queues->members[0].ifindex ? queue_number_on_member(queues, ifindex, own_number)
                                      : own_number;
}

/* Returns XDP_REDIRECT, XDP_DROP, or XDP_ABORTED if the queue has no socket. */
static __always_inline int redirect_to_socket(struct claim_queues *queues, __u32 number,
                                              int is_feed)
{
    __u64 index = number;

    if (number >= CLAIM_MAX_QUEUES)
        return number == QUEUE_ON_STANDBY ? XDP_DROP : XDP_ABORTED;
    /* Without CAP_PERFMON, Linux 6.1 wants the bound to hold even if that test is mispredicted. */
    barrier_var(index);

    struct claim_queue *queue = &queues->each[index % CLAIM_MAX_QUEUES];
    const __u32 reserve = queue->feed_reserve;
    const __s32 room = (__s32)(queue->redirect_limit - queue->redirected - (is_feed ? 0 : reserve));

    /*
     * In zero-copy mode a driver stops a queue whose socket is full, and with it the host's own
     * traffic. So a reactor that is stuck or overloaded loses its frames here instead. In any mode
     * TCP's are lost first, since they will be sent again.
     */
    if ((queues->limits_redirects || reserve) && room <= 0) {
        queue->over_limit++;
        queue->feeds_over_limit += is_feed;
        return XDP_DROP;
    }
    if (bpf_redirect_map(&sockets, number, XDP_DROP) != XDP_REDIRECT)
        return XDP_ABORTED;
    queue->redirected++;
    return XDP_REDIRECT;
}
