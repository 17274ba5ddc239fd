/* Segments that arrived beyond a gap. None has been acknowledged, so any may be dropped again. */
#include "stack/tcp_internal.h"

enum { FRAMES_PER_CONNECTION = 256 };

/* A peer that never fills its gap must not keep frames from the others. */
#define HOLD_LIMIT (10 * WEFT_SECOND)

static uint32_t end_of(const struct frame *frame)
{
    return frame->sequence + frame->buffer.size;
}

static struct frame *unlink_at(struct tcp *tcp, struct buffer **link)
{
    struct buffer *buffer = *link;

    *link = buffer->next;
    tcp->out_of_order_count--;
    tcp->stack->reassembly_frames--;
    return frame_of(buffer);
}

/* Drops the frame's bytes before `sequence`, which is inside it or ahead of it. */
static void start_at(struct frame *frame, uint32_t sequence)
{
    if (after(sequence, frame->sequence)) {
        buffer_skip(&frame->buffer, sequence - frame->sequence);
        frame->sequence = sequence;
    }
}

void tcp_hold(struct tcp *tcp, struct segment *segment)
{
    struct stack *stack = tcp->stack;
    struct frame *frame = segment->frame;
    struct buffer **link = &tcp->out_of_order;

    COUNT(stack, tcp_out_of_order);
    if (tcp->out_of_order_count == FRAMES_PER_CONNECTION ||
        stack->reassembly_frames >= stack->config.spare_frames / 4) {
        COUNT(stack, tcp_reassembly_overflows);
        return;
    }
    frame->sequence = segment->sequence;
    for (; *link && !after(frame_of(*link)->sequence, frame->sequence); link = &(*link)->next) {
        if (!before(end_of(frame_of(*link)), end_of(frame)))
            return;
        start_at(frame, end_of(frame_of(*link)));
    }
    while (*link && !after(end_of(frame_of(*link)), end_of(frame)))
        frame_free(&stack->frames, unlink_at(tcp, link));
    if (*link)
        start_at(frame_of(*link), end_of(frame));

    frame->buffer.next = *link;
    *link = &frame->buffer;
    segment->frame = NULL;
    stack->reassembly_frames++;
    if (tcp->out_of_order_count++ == 0)
        timer_set(&stack->wheel, &tcp->reassembly, stack->now + HOLD_LIMIT);
}

struct frame *tcp_take_held(struct tcp *tcp)
{
    while (tcp->out_of_order && !after(frame_of(tcp->out_of_order)->sequence, tcp->rcv_nxt)) {
        struct frame *frame = unlink_at(tcp, &tcp->out_of_order);

        timer_set(&tcp->stack->wheel, &tcp->reassembly, tcp->stack->now + HOLD_LIMIT);
        if (after(end_of(frame), tcp->rcv_nxt)) {
            start_at(frame, tcp->rcv_nxt);
            return frame;
        }
        frame_free(&tcp->stack->frames, frame);
    }
    return NULL;
}

void tcp_drop_held(struct tcp *tcp)
{
    while (tcp->out_of_order)
        frame_free(&tcp->stack->frames, unlink_at(tcp, &tcp->out_of_order));
    timer_cancel(&tcp->reassembly);
}

void tcp_on_reassembly_timer(struct timer *timer)
{
    tcp_drop_held(container_of(timer, struct tcp, reassembly));
}
