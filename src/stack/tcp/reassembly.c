/*
 * Bytes that arrived beyond a gap. They are copied, so that a window's worth holds none of the
 * device's frames, and are charged to the budget.
 */
#include "stack/tcp/ack.h"
#include "stack/tcp/window.h"

enum {
    FREE_RANGES = 32, /* and one more for each BYTES_PER_RANGE that is held */
    BYTES_PER_RANGE = 1024,
    MAX_RANGES = 1024,
    RANGE_COST = 4096,     /* about what a range's last chunk may waste */
    WORTH_SPLICING = 8192, /* less is copied, or scraps would each keep a chunk */
    ACKS_FOR_EACH_GAP = 3,
};

/* A peer that never fills its gap must not keep the budget from the others. */
#define HOLD_LIMIT (30 * WEFT_SECOND)

struct range {
    struct list by_sequence;
    struct list by_age;
    uint32_t start;
    struct queue bytes;
};

/* No two ranges touch. */
struct tcp_held {
    struct list link; /* in the stack's `tcp_holding` */
    struct tcp *owner;
    struct list by_sequence;
    struct list by_age; /* the latest to have grown comes first */
    unsigned count;
    unsigned acks_sent; /* since a range last began or was taken */
    size_t cost;
    weft_time expires_at;
};

static struct range *range_of(struct list *node)
{
    return container_of(node, struct range, by_sequence);
}

static uint32_t end_of(const struct range *range)
{
    return range->start + (uint32_t)range->bytes.bytes;
}

static void charge(struct tcp *tcp, ssize_t cost)
{
    tcp->held->cost += (size_t)cost;
    tcp->stack->held.spent += (size_t)cost;
}

/* The caller takes over its bytes. */
static struct queue remove_range_after(struct tcp *tcp, struct list *previous)
{
    struct range *range = range_of(list_shift(previous));
    const struct queue bytes = range->bytes;

    charge(tcp, -(ssize_t)(RANGE_COST + bytes.bytes));

    list_remove(&range->by_age);
    tcp->held->count--;
    free(range);
    return bytes;
}

void tcp_drop_held(struct tcp *tcp)
{
    if (!tcp->held)
        return;
    while (tcp->held->count > 0) {
        struct queue bytes = remove_range_after(tcp, &tcp->held->by_sequence);

        queue_clear(&bytes);
    }
    list_remove(&tcp->held->link);
    free(tcp->held);
    tcp->held = NULL;
}

static bool begin_holding(struct tcp *tcp)
{
    struct tcp_held *held = tcp->held = malloc(sizeof *held);

    if (!held)
        return false;
    *held = (struct tcp_held){.owner = tcp, .expires_at = tcp->stack->now + HOLD_LIMIT};
    list_append(&tcp->stack->tcp_holding, &held->link);
    list_init(&held->by_sequence);
    list_init(&held->by_age);
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, held->expires_at);
    return true;
}

/* The range that `sequence` is in or just after, or a new one that starts there, or NULL. */
static struct range *range_for(struct tcp *tcp, uint32_t sequence)
{
    struct tcp_held *held = tcp->held;
    struct list *below = held->by_sequence.prev;

    while (below != &held->by_sequence && after(range_of(below)->start, sequence))
        below = below->prev;
    if (below != &held->by_sequence && !after(sequence, end_of(range_of(below))))
        return range_of(below);

    const size_t bytes = held->cost - (size_t)held->count * RANGE_COST;
    struct range *range = held->count < MIN(FREE_RANGES + bytes / BYTES_PER_RANGE, MAX_RANGES)
                              ? malloc(sizeof *range)
                              : NULL;

    if (!range)
        return NULL;
    *range = (struct range){.start = sequence};
    list_prepend(below, &range->by_sequence);
    list_init(&range->by_age);
    held->count++;
    held->acks_sent = 0;
    charge(tcp, RANGE_COST);
    return range;
}

/* Without memory some is left out, which is as if it had not arrived. */
static bool append(struct tcp *tcp, struct range *range, const uint8_t *data, size_t size)
{
    const size_t before = range->bytes.bytes;
    const bool whole = queue_append(&range->bytes, tcp->stack->config.heap, data, size);

    charge(tcp, (ssize_t)(range->bytes.bytes - before));
    return whole;
}

/* Of several duplicate parts of a segment, only the first is reported (RFC 2883, section 4.2). */
static void note_overlap(struct tcp *tcp, uint32_t start, uint32_t size)
{
    if (size > 0 && !tcp_has_duplicate(tcp))
        tcp->duplicate = (struct sack_block){start, start + size};
}

/* Removes the next range, and returns its bytes from `end` on. Those before have now come twice. */
static struct queue take_range_after(struct tcp *tcp, struct list *previous, uint32_t end)
{
    const uint32_t start = range_of(previous->next)->start;
    struct queue bytes = remove_range_after(tcp, previous);
    const uint32_t overlap = (uint32_t)MIN(end - start, bytes.bytes);

    note_overlap(tcp, start, overlap);
    queue_drop(&bytes, overlap);
    return bytes;
}

/* Takes in the ranges that it has come to touch. */
static void absorb_following(struct tcp *tcp, struct range *range)
{
    for (struct list *node; (node = range->by_sequence.next) != &tcp->held->by_sequence &&
                            !after(range_of(node)->start, end_of(range));) {
        struct queue bytes = take_range_after(tcp, &range->by_sequence, end_of(range));

        if (bytes.bytes >= WORTH_SPLICING) {
            charge(tcp, (ssize_t)bytes.bytes);
            queue_splice(&range->bytes, &bytes);
        }
        for (const struct buffer *piece = bytes.head;
             piece && append(tcp, range, piece->data, piece->size);)
            piece = piece->next;
        queue_clear(&bytes);
    }
}

/* An honest gap is filled in a round trip or two, so those that have stood longest make way. */
static bool make_room(const struct tcp *tcp, size_t size)
{
    struct stack *stack = tcp->stack;

    while (stack->held.spent + size + RANGE_COST > stack->held.limit) {
        if (list_empty(&stack->tcp_holding) ||
            list_first(&stack->tcp_holding, struct tcp_held, link) == tcp->held)
            return false;
        COUNT(stack, tcp_reassembly_overflows);
        tcp_drop_held(list_first(&stack->tcp_holding, struct tcp_held, link)->owner);
    }
    return true;
}

void tcp_hold(struct tcp *tcp, const struct segment *segment)
{
    const uint32_t end = segment->sequence + segment->size;
    const bool has_room = make_room(tcp, segment->size) && (tcp->held || begin_holding(tcp));
    struct range *range = has_room ? range_for(tcp, segment->sequence) : NULL;

    COUNT(tcp->stack, tcp_out_of_order);
    if (!range) {
        COUNT(tcp->stack, tcp_reassembly_overflows);
        return;
    }

    const uint32_t known = MIN(end_of(range) - segment->sequence, segment->size);

    note_overlap(tcp, segment->sequence, known);
    if (after(end, end_of(range)))
        append(tcp, range, segment->frame->buffer.data + known, segment->size - known);
    if (range->bytes.bytes == 0) {
        remove_range_after(tcp, range->by_sequence.prev);
        return;
    }
    absorb_following(tcp, range);
    list_remove(&range->by_age);
    list_prepend(&tcp->held->by_age, &range->by_age);
}

struct queue tcp_take_held(struct tcp *tcp)
{
    struct tcp_held *held = tcp->held;
    struct queue bytes = {0};

    while (bytes.bytes == 0 && held->count > 0 &&
           !after(range_of(held->by_sequence.next)->start, tcp->rcv_nxt)) {
        bytes = take_range_after(tcp, &held->by_sequence, tcp->rcv_nxt);
        held->expires_at = tcp->stack->now + HOLD_LIMIT;
    }
    held->acks_sent = 0;
    if (held->count == 0)
        tcp_drop_held(tcp);
    return bytes;
}

size_t tcp_describe_held(const struct tcp *tcp, struct sack_block *blocks, size_t room)
{
    size_t count = 0;

    list_for_each (node, &tcp->held->by_age) {
        const struct range *range = container_of(node, struct range, by_age);

        if (count == room)
            break;
        blocks[count++] = (struct sack_block){
            htonl(range->start),
            htonl(end_of(range) + (tcp->fin_seen && end_of(range) == tcp->fin_sequence))};
    }
    return count;
}

/*
 * A sender without SACK counts them (RFC 5681, section 4.2). With it, a few guard against lost
 * ACKs, and then one in each turn says as much.
 */
bool tcp_gap_needs_ack(struct tcp *tcp)
{
    return !tcp->sack || !tcp->held || tcp->held->acks_sent++ < ACKS_FOR_EACH_GAP;
}

/* The sender still has it all (RFC 2018, section 8). */
weft_time tcp_expire_held(struct tcp *tcp)
{
    if (tcp->held && tcp->held->expires_at <= tcp->stack->now) {
        COUNT(tcp->stack, tcp_reassembly_overflows);
        tcp_drop_held(tcp);
    }
    return tcp->held ? tcp->held->expires_at : WEFT_FOREVER;
}
