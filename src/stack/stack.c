/* The stack's life, and Ethernet. */
#include "stack/ip/path.h"
#include "stack/link/neighbor.h"
#include "stack/multicast/subscriptions.h"
#include "stack/tcp/internal.h"

int stack_init(struct stack *stack, const struct stack_config *config, const struct ip_config *ip,
               weft_time now)
{
    *stack = (struct stack){
        .config = *config,
        .now = now,
        .path_generation = 1,
        .send_growth.limit = config->buffer_budget / 2,
        .receive_growth.limit = config->buffer_budget / 4,
        .held.limit = config->buffer_budget / 4,
        .table_key = hash_derive(&config->secret, 0),
        .ip = *ip,
    };
    list_init(&stack->tcp_pending);
    list_init(&stack->tcp_delivering);
    list_init(&stack->tcp_delivered);
    list_init(&stack->tcp_holding);
    wheel_init(&stack->wheel, now);
    frame_pool_init(&stack->frames, config->queue, config->spare_frames / 4);
    reassembly_init(stack);
    stack->neighbors = neighbors_new();
    stack->paths = calloc(PATH_SLOTS, sizeof *stack->paths);
    if (time_wait_init(stack) < 0 || !stack->neighbors || !stack->paths)
        return -ENOMEM;
    return flow_table_init(&stack->connections, &stack->table_key);
}

static void free_batch(struct stack *stack, struct frame_batch *batch)
{
    while (batch->count > 0)
        frame_free_unsent(&stack->frames, batch->frames[--batch->count]);
}

static void forget_connection(struct flow_entry *entry)
{
    tcp_finish(container_of(entry, struct tcp, entry), -ECONNABORTED);
}

void stack_destroy(struct stack *stack)
{
    flow_table_for_each(&stack->connections, forget_connection);
    flow_table_destroy(&stack->connections);
    time_wait_destroy(stack);
    reassembly_destroy(stack);
    neighbors_free(stack);
    igmp_mld_free(stack);
    free(stack->subscriptions);
    free(stack->paths);
    free_batch(stack, &stack->output);
    free_batch(stack, &stack->looped);
    frame_pool_shed(&stack->frames, stack->frames.count);
}

SLOW_PATH static void input_looped(struct stack *stack)
{
    const struct frame_batch batch = stack->looped;

    stack->config.counters->frames_received += batch.count;
    stack->looped.count = 0;
    for (size_t i = 0; i < batch.count; i++) {
        batch.frames[i]->flags = FRAME_CHECKSUM_GOOD | FRAME_LOOPED;
        batch.frames[i]->hops = 0;
    }
    stack_input(stack, batch.frames, batch.count);
}

bool stack_advance(struct stack *stack, weft_time now)
{
    const bool looped = stack->looped.count > 0;

    stack->now = now;
    if (unlikely(looped))
        input_looped(stack);
    wheel_advance(&stack->wheel, now);
    return looped;
}

void ether_add_tag(struct frame *frame, uint16_t vlan)
{
    struct buffer *buffer = &frame->buffer;
    struct ether_header header = *(struct ether_header *)buffer->data;
    const struct vlan_tag tag = {htons(vlan), header.type};

    header.type = htons(ETHER_TYPE_VLAN);
    buffer->data -= sizeof tag;
    buffer->size += sizeof tag;
    memcpy(mempcpy(buffer->data, &header, sizeof header), &tag, sizeof tag);
}

/* Returns whether the frame is on this host's VLAN, and leaves it without a tag. */
SLOW_PATH static bool remove_tag(const struct stack *stack, struct frame *frame)
{
    struct buffer *buffer = &frame->buffer;
    struct ether_header header = *(struct ether_header *)buffer->data;

    /* A sibling has removed it already. */
    if (header.type != htons(ETHER_TYPE_VLAN))
        return frame->hops > 0 || frame->flags & FRAME_LOOPED;
    if (buffer->size < sizeof header + sizeof(struct vlan_tag))
        return false;

    const struct vlan_tag tag = *(struct vlan_tag *)(buffer->data + sizeof header);

    header.type = tag.type;
    buffer_skip(buffer, sizeof tag);
    memcpy(buffer->data, &header, sizeof header);
    return (ntohs(tag.control) & VLAN_ID_BITS) == stack->ip.vlan &&
           tag.type != htons(ETHER_TYPE_VLAN);
}

static inline void ether_input(struct stack *stack, struct frame *frame)
{
    const struct ether_header *header = (const struct ether_header *)frame->buffer.data;

    if (unlikely(frame->buffer.size < sizeof *header)) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    const bool to_us = memcmp(header->destination, stack->ip.mac, MAC_SIZE) == 0;
    const bool to_group = header->destination[0] & 1;
    const bool vlan_matters = stack->ip.vlan || header->type == htons(ETHER_TYPE_VLAN);

    if (unlikely(!to_us && !to_group) || (unlikely(vlan_matters) && !remove_tag(stack, frame))) {
        DROP(stack, frame, frames_not_ours);
        return;
    }
    header = (const struct ether_header *)frame->buffer.data;
    if (likely(header->type == htons(ETHER_TYPE_IPV4)))
        ipv4_input(stack, frame);
    else if (header->type == htons(ETHER_TYPE_IPV6))
        ipv6_input(stack, frame);
    else if (header->type == htons(ETHER_TYPE_ARP))
        arp_input(stack, frame);
    else if (to_us)
        DROP(stack, frame, frames_unsupported);
    else
        DROP(stack, frame, frames_not_ours);
}

void stack_input(struct stack *stack, struct frame *const *frames, size_t count)
{
    if (tcp_is_worth_prefetching(stack) && count > 1)
        tcp_prefetch_batch(stack, frames, count);
    for (size_t i = 0; i < count; i++)
        ether_input(stack, frames[i]);
    if (stack->run.tcp)
        tcp_end_run(stack);
}

void stack_configure(struct stack *stack, const struct ip_config *ip)
{
    stack->ip = *ip;
    neighbors_forget(stack);
}

void stack_follow_host(struct stack *stack, struct host_policy policy)
{
    stack->policy = policy;
    stack->source_mask = UINT64_MAX;
    stack->port_masks[0] = ports_mask(policy.routes_by_port);
    /* A UDP flow's path also holds the firewall's verdict on it. */
    stack->port_masks[1] = ports_mask(policy.routes_by_port || policy.filters);
    stack->path_generation++;
}

void stack_flush(struct stack *stack)
{
    if (unlikely(stack->backlogged) && tcp_is_worth_prefetching(stack))
        tcp_prefetch_pending(stack);
    while (!list_empty(&stack->tcp_pending) && stack_room(stack) > 0) {
        struct tcp *tcp = list_pop(&stack->tcp_pending, struct tcp, pending_link);

        /* Out of frames. It goes to the back, so that a bulk sender cannot starve the rest. */
        if (unlikely(!tcp_output(tcp))) {
            tcp_schedule(tcp);
            break;
        }
    }
    stack->backlogged = !list_empty(&stack->tcp_pending);
    stack->config.counters->frame_shortages += stack->backlogged && stack_room(stack) == 0;
}

bool stack_may_reply(struct stack *stack, struct rate_limit *limit, unsigned per_second)
{
    if (limit->rested_at - stack->now >= WEFT_SECOND) {
        COUNT(stack, replies_limited);
        return false;
    }

    /* The cost varies, or a third party could count replies to others and so scan blind. */
    const weft_time cost = (weft_time)(stack_random(stack) % (2 * WEFT_SECOND / per_second));

    limit->rested_at = MAX(limit->rested_at, stack->now) + cost;
    return true;
}
