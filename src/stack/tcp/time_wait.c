/* TIME-WAIT (RFC 9293, section 3.6.1), as a small record in place of the connection's block. */
#include "stack/tcp/window.h"

#define LENGTH (60 * WEFT_SECOND)

/* By then this host's timestamps have moved on, however coarse the peer's test of them. */
#define REUSE_DELAY WEFT_SECOND

struct time_wait {
    struct flow_entry entry;
    struct list link;
    weft_time began_at;
    uint32_t snd_nxt;
    uint32_t rcv_nxt;
    uint32_t stamp_offset;
    uint32_t stamp_to_echo;
    uint32_t answered_tick;
    uint16_t window;
    bool timestamps;
};

static struct time_wait *find(const struct stack *stack, const struct flow *flow)
{
    _Static_assert(offsetof(struct time_wait, entry) == 0, "no entry is no record");
    return stack->time_waits.count > 0 ? (struct time_wait *)flow_find(&stack->time_waits, flow)
                                       : NULL;
}

static struct time_wait *oldest(const struct stack *stack)
{
    return list_first(&stack->time_wait_queue, struct time_wait, link);
}

static void discard(struct stack *stack, struct time_wait *record)
{
    flow_table_remove(&stack->time_waits, &record->entry);
    list_remove(&record->link);
    slab_free(&stack->time_wait_slab, record);
}

static void expire(struct timer *timer)
{
    struct stack *stack = container_of(timer, struct stack, time_wait_timer);

    while (stack->time_waits.count > 0 && oldest(stack)->began_at + LENGTH <= stack->now)
        discard(stack, oldest(stack));
    /* In batches: nothing is lost by a record that stays a little longer. */
    if (stack->time_waits.count > 0)
        timer_set(&stack->wheel, timer, oldest(stack)->began_at + LENGTH + 10 * WEFT_MILLISECOND);
}

int time_wait_init(struct stack *stack)
{
    list_init(&stack->time_wait_queue);
    timer_init(&stack->time_wait_timer, expire);
    slab_init(&stack->time_wait_slab, sizeof(struct time_wait));
    return flow_table_init(&stack->time_waits, &stack->table_key);
}

void time_wait_destroy(struct stack *stack)
{
    while (stack->time_waits.count > 0)
        discard(stack, oldest(stack));
    flow_table_destroy(&stack->time_waits);
    slab_destroy(&stack->time_wait_slab);
}

/* At a full table's rate the next three go in a moment. Each gets one step nearer to the cache. */
static void prefetch_next_discards(const struct stack *stack)
{
    const struct time_wait *first = oldest(stack);
    const struct time_wait *second = container_of(first->link.next, struct time_wait, link);

    __builtin_prefetch(&(*flow_bucket(&stack->time_waits, &first->entry.flow))->next);
    __builtin_prefetch(flow_bucket(&stack->time_waits, &second->entry.flow));
    prefetch_range(container_of(second->link.next, struct time_wait, link), sizeof *second);
}

static void remember(const struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    if (stack->time_waits.count == TCP_MAX_TIME_WAIT) {
        COUNT(stack, tcp_time_wait_overflows);
        discard(stack, oldest(stack));
        prefetch_next_discards(stack);
    }

    struct time_wait *record = slab_alloc(&stack->time_wait_slab);

    if (!record) {
        COUNT(stack, out_of_memory);
        return;
    }
    *record = (struct time_wait){
        .entry.flow = tcp->entry.flow,
        .began_at = stack->now,
        .snd_nxt = tcp->snd_nxt,
        .rcv_nxt = tcp->rcv_nxt,
        .stamp_offset = tcp->stamp_offset,
        .stamp_to_echo = tcp->stamp_to_echo,
        .answered_tick = tcp->challenged_tick,
        .window = tcp_window_field(tcp),
        .timestamps = tcp->timestamps,
    };
    flow_table_add(&stack->time_waits, &record->entry);
    list_append(&stack->time_wait_queue, &record->link);
    if (!timer_running(&stack->time_wait_timer))
        timer_set(&stack->wheel, &stack->time_wait_timer, stack->now + LENGTH);
}

static void acknowledge(struct stack *stack, const struct time_wait *record)
{
    segment_send(stack, &record->entry.flow,
                 (struct outgoing){
                     .sequence = record->snd_nxt,
                     .ack = record->rcv_nxt,
                     .stamp = tcp_tick(stack->now) + record->stamp_offset,
                     .echo = record->stamp_to_echo,
                     .window = record->window,
                     .flags = TCP_ACK,
                     .stamped = record->timestamps,
                 },
                 NULL);
}

void time_wait_enter(struct tcp *tcp)
{
    if (tcp->owed & TCP_OWES_ACK && unlikely(stack_room(tcp->stack) == 0)) {
        tcp_owe(tcp, TCP_OWES_LAST_ACK);
        return;
    }
    if (tcp->owed & TCP_OWES_ACK)
        tcp_ack_now(tcp);
    remember(tcp);
    /* Its neighbour must be looked up first, which the record's way of sending does. */
    if (tcp->owed & TCP_OWES_ACK && find(tcp->stack, &tcp->entry.flow))
        acknowledge(tcp->stack, find(tcp->stack, &tcp->entry.flow));
    tcp_finish(tcp, 0);
}

/* RFC 6191, section 2: nothing of the old connection could pass for part of the new one. */
static bool may_take_over(const struct time_wait *record, const struct segment *syn)
{
    if (!syn->stamped || (record->timestamps && syn->stamp == record->stamp_to_echo))
        return !before(syn->sequence, record->rcv_nxt);
    return !record->timestamps || after(syn->stamp, record->stamp_to_echo);
}

bool time_wait_input(struct stack *stack, const struct segment *segment)
{
    struct time_wait *record = find(stack, segment->flow);

    if (!record || ((segment->flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN &&
                    may_take_over(record, segment)))
        return false;
    if (segment->flags & TCP_RST) {
        /* RFC 1337 would ignore it, but by it a peer whose new SYN was not taken gets through. */
        if (segment->sequence == record->rcv_nxt)
            discard(stack, record);
        else
            COUNT(stack, tcp_unacceptable);
    } else if (segment->flags & TCP_FIN &&
               segment->sequence + segment_length(segment) == record->rcv_nxt) {
        /* The peer has not heard the ACK of its FIN. */
        record->began_at = stack->now;
        list_remove(&record->link);
        list_append(&stack->time_wait_queue, &record->link);
        acknowledge(stack, record);
    } else {
        COUNT(stack, tcp_unacceptable);
        if ((segment_length(segment) > 0 || segment->sequence != record->rcv_nxt) &&
            tcp_may_challenge(stack, &record->answered_tick))
            acknowledge(stack, record);
    }
    return true;
}

bool time_wait_has(const struct stack *stack, const struct flow *flow)
{
    return find(stack, flow);
}

bool time_wait_expects(const struct stack *stack, const struct segment *segment)
{
    const struct time_wait *record = find(stack, segment->flow);

    return record && record->rcv_nxt - segment->sequence <= UINT16_MAX;
}

void time_wait_forget(struct stack *stack, const struct flow *flow)
{
    struct time_wait *record = find(stack, flow);

    if (record)
        discard(stack, record);
}

bool time_wait_allows(const struct stack *stack, const struct flow *flow)
{
    const struct time_wait *record = find(stack, flow);

    return !record || (record->timestamps && stack->now - record->began_at >= REUSE_DELAY);
}

/* RFC 1122, section 4.2.2.13. The margin is for an old window that was not scaled. */
uint32_t time_wait_take_over(struct stack *stack, const struct flow *flow, uint32_t initial)
{
    struct time_wait *record = find(stack, flow);

    if (!record)
        return initial;

    const uint32_t least = record->snd_nxt + UINT16_MAX;

    COUNT(stack, tcp_time_wait_reuses);
    discard(stack, record);
    return after(initial, least) ? initial : least + (initial & UINT16_MAX);
}
