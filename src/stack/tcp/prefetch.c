/*
 * With thousands of connections, each is out of the cache when its turn comes. A batch's are
 * fetched together, in a pass for each pointer on the way, so that the misses overlap.
 */
#include "stack/tcp/internal.h"

enum { MAX_BATCH = 64 };

/* Only a guess, since nothing has been checked yet. Returns whether it looks like a segment. */
static inline bool guess_flow(const struct stack *stack, const struct frame *frame,
                              struct flow *flow)
{
    const size_t link_size = sizeof(struct ether_header) +
                             (stack->ip.vlan && !frame->hops ? sizeof(struct vlan_tag) : 0);
    const uint8_t *start = frame->buffer.data + link_size;
    const struct ipv4_header *v4 = (const struct ipv4_header *)start;
    const struct ipv6_header *v6 = (const struct ipv6_header *)start;
    const struct tcp_header *header = (const struct tcp_header *)(v4 + 1);

    if (frame->buffer.size < link_size + sizeof *v4 + sizeof *header)
        return false;
    if (v4->version_and_words == IPV4_PLAIN && v4->protocol == IPPROTO_TCP) {
        *flow = (struct flow){ip_from_v4(v4->destination), ip_from_v4(v4->source),
                              header->destination, header->source};
        return true;
    }
    if (v6->next_header != IPPROTO_TCP ||
        frame->buffer.size < link_size + sizeof *v6 + sizeof *header)
        return false;
    header = (const struct tcp_header *)(v6 + 1);
    *flow = (struct flow){v6->destination, v6->source, header->destination, header->source};
    return true;
}

void tcp_prefetch_batch(struct stack *stack, struct frame *const *frames, size_t count)
{
    struct flow flows[MAX_BATCH];
    struct flow_entry **buckets[MAX_BATCH];
    struct tcp *found[MAX_BATCH];
    size_t flow_count = 0;
    size_t found_count = 0;
    size_t unknown_count = 0;

    for (size_t i = 0; i < MIN(count, MAX_BATCH); i++) {
        if (!guess_flow(stack, frames[i], &flows[flow_count]))
            continue;
        buckets[flow_count] = flow_bucket(&stack->connections, &flows[flow_count]);
        __builtin_prefetch(buckets[flow_count++]);
    }
    for (size_t i = 0; i < flow_count; i++)
        prefetch_range(*buckets[i], sizeof(struct flow_entry));
    for (size_t i = 0; i < flow_count; i++) {
        struct tcp *tcp = (struct tcp *)flow_find_from(*buckets[i], &flows[i]);

        if (!tcp)
            __builtin_prefetch(buckets[unknown_count++] =
                                   flow_bucket(&stack->time_waits, &flows[i]));
        if (!tcp || (found_count > 0 && tcp == found[found_count - 1]))
            continue;
        tcp_prefetch(tcp);
        found[found_count++] = tcp;
    }
    if (found_count > 0)
        stack->config.hooks->tcp_expect(found, found_count);
    for (size_t i = 0; i < unknown_count; i++)
        __builtin_prefetch(*buckets[i]);
}

void tcp_prefetch_pending(struct stack *stack)
{
    const size_t most = MIN(stack_room(stack), MAX_BATCH);
    struct tcp *found[MAX_BATCH];
    size_t count = 0;

    for (struct list *node = stack->tcp_pending.next; node != &stack->tcp_pending && count < most;
         node = node->next)
        tcp_prefetch(found[count++] = container_of(node, struct tcp, pending_link));
    if (count > 0)
        stack->config.hooks->tcp_expect(found, count);
}
