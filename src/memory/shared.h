/*
 * A weft_buffer in byte queues. Any thread may count a buffer's references, so that is atomic. A
 * reactor therefore takes one reference for any number of queues, in a `hold`. Each queue gets a
 * slice: a struct buffer that points into the shared bytes, and whose pool is the hold. Only the
 * heap's reactor touches a hold and its slices. The last slice frees the hold.
 */
#pragma once

#include <weft/buffer.h>

#include "memory/buffer.h"

/* A driver's copy of a hold's bytes, in memory that its device can read. */
struct device_copy {
    void (*release)(struct device_copy *copy);
};

struct hold {
    struct buffer_pool pool;
    struct slab *slab;
    struct shared *shared;
    uint8_t *data; /* the range that its slices begin with */
    uint32_t size;
    uint32_t users;                  /* slices, and callers of hold_take and slice_keep */
    struct device_copy *device_copy; /* or NULL. It is released with the hold */
    bool device_copy_tried;
    bool counts_alone; /* the buffer is in another budget too, as of another simulated host */
};

static inline struct hold *hold_of(const struct buffer *slice)
{
    return container_of(slice->pool, struct hold, pool);
}

/* Counts the buffer against the heap's budget. The caller must drop it. NULL without memory. */
struct hold *hold_take(struct heap *heap, weft_buffer *buffer, size_t offset, size_t size);
void hold_drop(struct hold *hold);

/* A slice of the whole range, for a queue. NULL without memory. */
struct buffer *hold_slice(struct hold *hold);

/* The hold of a slice, which the caller must drop. It keeps the bytes after the slice is gone. */
struct hold *slice_keep(const struct buffer *slice);

void slice_release(struct buffer_pool *pool, struct buffer *slice);

static inline bool buffer_is_slice(const struct buffer *buffer)
{
    return buffer->pool->release == slice_release;
}

/* Whether some queue has it, so that it is in the budget already. */
bool shared_is_counted(const weft_buffer *buffer);

/*
 * An estimate of the memory that a queue is to blame for. A shared buffer is divided among its
 * slices, and other bytes count in full.
 */
size_t queue_weight(const struct queue *queue);
