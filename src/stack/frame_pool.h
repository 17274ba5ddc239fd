/* The frames that a stack has to hand. One just received is the next sent, while it is hot. */
#pragma once

#include "stack/packet.h"

enum { FRAME_POOL_BATCH = 64 };

struct frame_pool {
    struct buffer_pool lender; /* for frames whose payload a reader holds */
    struct packet_queue *queue;
    size_t count;
    struct frame *spare[2 * FRAME_POOL_BATCH];
};

void frame_pool_init(struct frame_pool *pool, struct packet_queue *queue, unsigned lendable);

/* Gives the `count` coldest back to the device. */
void frame_pool_shed(struct frame_pool *pool, size_t count);

static inline struct frame *frame_of(struct buffer *buffer)
{
    return container_of(buffer, struct frame, buffer);
}

/* NULL if the device has none. */
static inline struct frame *frame_alloc(struct frame_pool *pool)
{
    if (pool->count == 0) {
        pool->count = pool->queue->ops->allocate(pool->queue, pool->spare, FRAME_POOL_BATCH);
        if (unlikely(pool->count == 0))
            return NULL;
    }

    struct frame *frame = pool->spare[--pool->count];

    frame->buffer.data = frame->start;
    frame->flags = 0;
    return frame;
}

/* For a packet that is too large for the device's frames. NULL without memory. */
struct frame *frame_alloc_on_heap(size_t capacity);

static inline void frame_free(struct frame_pool *pool, struct frame *frame)
{
    if (unlikely(frame->flags & FRAME_ON_HEAP)) {
        free(frame);
        return;
    }
    if (pool->count == COUNT_OF(pool->spare))
        frame_pool_shed(pool, FRAME_POOL_BATCH);
    pool->spare[pool->count++] = frame;
}

/* Frees a frame that was to be sent, with the rest of its chain. */
void frame_free_unsent(struct frame_pool *pool, struct frame *frame);

/* Makes a frame a buffer that a queue can adopt. */
static inline struct buffer *frame_lend(struct frame_pool *pool, struct frame *frame)
{
    frame->buffer.pool = &pool->lender;
    frame->buffer.room = 0;
    frame->buffer.next = NULL;
    return &frame->buffer;
}
