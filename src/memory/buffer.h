/*
 * Buffers, and byte queues made of them, for one thread. A buffer is lent by a driver, or is a
 * chunk of the reactor's heap, or a slice of shared bytes. Its last holder releases it to its pool.
 */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "memory/slab.h"

/* A frame's buffer is also the head of the public weft_frame, so its layout is part of the ABI. */
struct buffer {
    struct buffer_pool *pool;
    struct buffer *next;
    uint8_t *data;
    uint32_t size;
    uint32_t room; /* bytes that may be added after `size`; 0 in a driver's buffer */
};

struct buffer_pool {
    void (*release)(struct buffer_pool *pool, struct buffer *buffer);
    /* For a driver: how many more buffers queues may hold. Its release adds one back. */
    int32_t lendable;
};

static inline void buffer_release(struct buffer *buffer)
{
    buffer->pool->release(buffer->pool, buffer);
}

/* Releases a driver's buffer that no queue has adopted. */
static inline void buffer_discard(struct buffer *buffer)
{
    buffer->pool->lendable--;
    buffer_release(buffer);
}

static inline void buffer_skip(struct buffer *buffer, size_t size)
{
    buffer->data += size;
    buffer->size -= (uint32_t)size;
}

/* Releases a chain linked by `next`. */
void buffer_release_all(struct buffer *first);

enum { HEAP_CLASSES = 5, HEAP_RECORD_SIZE = 64 };

struct heap {
    struct heap_class {
        struct buffer_pool pool;
        struct slab slab;
    } classes[HEAP_CLASSES];
    struct slab records; /* holds and slices: see shared.h */
};

void heap_init(struct heap *heap);
void heap_destroy(struct heap *heap);
void heap_charge_to(struct heap *heap, struct budget_share *budget);

/* As slab_trim. */
bool heap_trim(struct heap *heap, bool all);

/* An empty chunk with at least `room`, which is under 255 KiB, or NULL. */
struct buffer *heap_alloc(struct heap *heap, size_t room);

/* Lets queue_adopt take a chain of chunks as they are, since a heap never runs low. Returns it. */
static inline struct buffer *heap_lend(struct buffer *first)
{
    for (struct buffer *chunk = first; chunk; chunk = chunk->next)
        chunk->pool->lendable = INT32_MAX;
    return first;
}

/* Zeroed memory is an empty queue. No buffer stays in one with a size of 0. */
struct queue {
    struct buffer *head;
    struct buffer *tail;
    size_t bytes;
};

static inline void queue_push(struct queue *queue, struct buffer *buffer)
{
    buffer->next = NULL;
    if (queue->head)
        queue->tail->next = buffer;
    else
        queue->head = buffer;
    queue->tail = buffer;
    queue->bytes += buffer->size;
}

/* Precondition: it is not empty. */
static inline struct buffer *queue_shift(struct queue *queue)
{
    struct buffer *head = queue->head;

    queue->head = head->next;
    queue->bytes -= head->size;
    return head;
}

/* Moves all of `from` to the end. Precondition: neither is empty. */
static inline void queue_splice(struct queue *queue, struct queue *from)
{
    queue->tail->next = from->head;
    queue->tail = from->tail;
    queue->bytes += from->bytes;
    *from = (struct queue){0};
}

/* Makes `size` bytes of the tail's room part of the queue. */
static inline void queue_commit(struct queue *queue, size_t size)
{
    queue->tail->size += (uint32_t)size;
    queue->tail->room -= (uint32_t)size;
    queue->bytes += size;
}

/* Adds a chunk with at least `room`. The caller commits some of it before it does anything else. */
bool queue_grow(struct queue *queue, struct heap *heap, size_t room);

/* Room for `size` bytes in one piece, to be followed by queue_commit. NULL without memory. */
static inline uint8_t *queue_reserve(struct queue *queue, struct heap *heap, size_t size)
{
    if ((!queue->head || queue->tail->room < size) && !queue_grow(queue, heap, size))
        return NULL;
    return queue->tail->data + queue->tail->size;
}

/* Copies bytes to the end. Returns false, having added only some, when memory runs out. */
bool queue_append(struct queue *queue, struct heap *heap, const void *data, size_t size);

/* Copies bytes to the front. Returns false, having added none, when memory runs out. */
bool queue_prepend(struct queue *queue, struct heap *heap, const void *data, size_t size);

/*
 * Takes over a driver's buffer. It is copied and released if its pool is running low, or if it is a
 * scrap behind other input, so that neither a slow reader nor a trickling sender can drain the
 * pool.
 */
static inline bool queue_adopt(struct queue *queue, struct heap *heap, struct buffer *buffer)
{
    enum { SCRAP = 256 };

    if (likely(--buffer->pool->lendable >= 0 && (!queue->head || buffer->size > SCRAP))) {
        queue_push(queue, buffer);
        return true;
    }
    const bool copied = queue_append(queue, heap, buffer->data, buffer->size);

    buffer_release(buffer);
    return copied;
}

/* Precondition: size <= queue->bytes. */
static inline void queue_drop(struct queue *queue, size_t size)
{
    queue->bytes -= size;
    while (size > 0) {
        struct buffer *head = queue->head;

        if (size < head->size) {
            buffer_skip(head, size);
            return;
        }
        size -= head->size;
        queue->head = head->next;
        buffer_release(head);
    }
}

static inline void queue_clear(struct queue *queue)
{
    queue_drop(queue, queue->bytes);
}

/*
 * Makes the first `size` bytes one piece. If that replaces the head buffer, the old one is not
 * released but chained onto *retired, because a reader may still be looking at it.
 */
bool queue_gather(struct queue *queue, struct heap *heap, size_t size, struct buffer **retired);

/* Describes the first buffers, and returns how many. */
size_t queue_to_iovec(const struct queue *queue, struct iovec *parts, size_t count);

/* A position in a queue, valid until bytes are dropped. */
struct cursor {
    const struct buffer *buffer;
    size_t offset; /* may reach past `buffer`, into those after it */
};

/* Passes the next piece, of *size bytes and at most `most`. Precondition: the queue has more. */
HOT_PATH const uint8_t *cursor_take(struct cursor *cursor, size_t most, size_t *size)
{
    while (cursor->offset >= cursor->buffer->size) {
        cursor->offset -= cursor->buffer->size;
        cursor->buffer = cursor->buffer->next;
    }
    *size = MIN(most, cursor->buffer->size - cursor->offset);
    cursor->offset += *size;
    return cursor->buffer->data + cursor->offset - *size;
}

/* Copies the next `size` bytes, which the queue must hold. */
static inline void cursor_read(struct cursor *cursor, void *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        const uint8_t *from = cursor_take(cursor, size - done, &part);

        memcpy((uint8_t *)out + done, from, part);
    }
}
