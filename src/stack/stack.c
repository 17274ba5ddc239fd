/* The stack's life, and Ethernet input. */
#include "stack/ipv4.h"
#include "stack/neighbor.h"
#include "stack/tcp.h"

int stack_init(struct stack *stack, const struct stack_config *config, const struct ip_config *ip,
               weft_time now)
{
    *stack = (struct stack){.config = *config, .now = now, .path_generation = 1, .ip = *ip};
    list_init(&stack->tcp_pending);
    list_init(&stack->tcp_delivering);
    list_init(&stack->tcp_time_wait);
    wheel_init(&stack->wheel, now);
    frame_pool_init(&stack->frames, config->queue, config->spare_frames / 4);
    stack->neighbors = neighbors_new();
    return stack->neighbors ? tcp_table_init(&stack->connections, &config->secret) : -ENOMEM;
}

static void free_batch(struct stack *stack, struct frame_batch *batch)
{
    while (batch->count > 0)
        frame_free(&stack->frames, batch->frames[--batch->count]);
}

void stack_destroy(struct stack *stack)
{
    tcp_table_for_each(&stack->connections, tcp_forget);
    tcp_table_destroy(&stack->connections);
    neighbors_free(stack);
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
        stack_input(stack, batch.frames[i]);
    }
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

void stack_input(struct stack *stack, struct frame *frame)
{
    const struct ether_header *header = (const struct ether_header *)frame->buffer.data;

    if (unlikely(frame->buffer.size < sizeof *header)) {
        DROP(stack, frame, frames_malformed);
        return;
    }

    const bool to_us = memcmp(header->destination, stack->ip.mac, MAC_SIZE) == 0;
    const bool to_group = header->destination[0] & 1;

    if (likely(to_us && header->type == htons(ETHER_TYPE_IPV4)))
        ipv4_input(stack, frame);
    else if ((to_us || to_group) && header->type == htons(ETHER_TYPE_ARP))
        arp_input(stack, frame);
    else if (to_us)
        DROP(stack, frame, frames_unsupported);
    else
        DROP(stack, frame, frames_not_ours);
}

void stack_configure(struct stack *stack, const struct ip_config *ip)
{
    stack->ip = *ip;
    neighbors_forget(stack);
}

void stack_flush(struct stack *stack)
{
    while (!list_empty(&stack->tcp_pending)) {
        struct tcp *tcp = list_pop(&stack->tcp_pending, struct tcp, pending_link);

        /* Out of frames. It goes to the back, so that a bulk sender cannot starve the rest. */
        if (unlikely(!tcp_output(tcp))) {
            tcp_schedule(tcp);
            return;
        }
    }
}
