/* The frame pool's rare paths. */
#include "stack/frame_pool.h"

static void take_back(struct buffer_pool *lender, struct buffer *buffer)
{
    lender->lendable++;
    frame_free(container_of(lender, struct frame_pool, lender), frame_of(buffer));
}

void frame_pool_init(struct frame_pool *pool, struct packet_queue *queue, unsigned lendable)
{
    *pool = (struct frame_pool){.lender = {take_back, (int32_t)lendable}, .queue = queue};
}

void frame_pool_shed(struct frame_pool *pool, size_t count)
{
    pool->queue->ops->free(pool->queue, pool->spare, count);
    pool->count -= count;
    memmove(pool->spare, pool->spare + count, pool->count * sizeof(struct frame *));
}

struct frame *frame_alloc_on_heap(size_t capacity)
{
    struct frame *frame = malloc(sizeof *frame + capacity);

    if (frame) {
        uint8_t *start = (uint8_t *)(frame + 1);

        *frame = (struct frame){.buffer.data = start, .start = start, .flags = FRAME_ON_HEAP};
    }
    return frame;
}

void frame_free_unsent(struct frame_pool *pool, struct frame *frame)
{
    struct buffer *rest = frame->flags & FRAME_SEGMENT ? frame->buffer.next : NULL;

    frame_free(pool, frame);
    while (rest) {
        frame = frame_of(rest);
        rest = rest->next;
        if (frame->flags & FRAME_EXTERNAL)
            pool->queue->ops->free(pool->queue, &frame, 1);
        else
            frame_free(pool, frame);
    }
}
