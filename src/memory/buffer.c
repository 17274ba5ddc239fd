/* Heap chunks, and the byte queue's copying operations. */
#include "memory/buffer.h"

#include <assert.h>

#include "memory/shared.h"

/* It holds a copy of a kernel driver's buffer, or a TLS record. Either is a little over 16 KiB. */
#define MEDIUM_CHUNK (16 * KIB + 128)

static const size_t class_sizes[HEAP_CLASSES] = {512, 4 * KIB, MEDIUM_CHUNK, 64 * KIB, 256 * KIB};

/* Streams are cut into chunks of this room. The class above it is for gathering. */
#define STREAM_ROOM (64 * KIB - sizeof(struct buffer))

void buffer_release_all(struct buffer *first)
{
    while (first) {
        struct buffer *next = first->next;

        buffer_release(first);
        first = next;
    }
}

static void release_chunk(struct buffer_pool *pool, struct buffer *chunk)
{
    slab_free(&container_of(pool, struct heap_class, pool)->slab, chunk);
}

void heap_init(struct heap *heap)
{
    for (size_t i = 0; i < HEAP_CLASSES; i++) {
        heap->classes[i].pool = (struct buffer_pool){.release = release_chunk};
        slab_init(&heap->classes[i].slab, class_sizes[i]);
    }
    slab_init(&heap->records, HEAP_RECORD_SIZE);
}

void heap_destroy(struct heap *heap)
{
    for (size_t i = 0; i < HEAP_CLASSES; i++)
        slab_destroy(&heap->classes[i].slab);
    slab_destroy(&heap->records);
}

void heap_charge_to(struct heap *heap, struct budget_share *budget)
{
    for (size_t i = 0; i < HEAP_CLASSES; i++)
        heap->classes[i].slab.budget = budget;
    heap->records.budget = budget;
}

bool heap_trim(struct heap *heap, bool all)
{
    bool again = slab_trim(&heap->records, all);

    for (size_t i = 0; i < HEAP_CLASSES; i++)
        again |= slab_trim(&heap->classes[i].slab, all);
    return again;
}

/*
 * Free chunks of one size are of no use to another, so as the mix of sizes shifts, the blocks would
 * outgrow the budget. Once half of that is used, another size stands in before a block is added.
 */
SLOW_PATH static struct heap_class *class_with_room(struct heap *heap, struct heap_class *best,
                                                    size_t least_room)
{
    const struct budget_share *share = best->slab.budget;

    if (!share || !budget_is_half_used(share) || best == heap->classes ||
        slab_has_room(&best->slab))
        return best;
    for (struct heap_class *other = heap->classes + 1; other < heap->classes + HEAP_CLASSES;
         other++)
        if (other->slab.object_size >= least_room + sizeof(struct buffer) &&
            slab_has_room(&other->slab))
            return other;
    return best;
}

static inline struct buffer *alloc_chunk(struct heap *heap, size_t least_room, size_t wanted_room)
{
    struct heap_class *class = heap->classes;

    assert(wanted_room < 255 * KIB);
    while (class->slab.object_size < wanted_room + sizeof(struct buffer))
        class ++;
    if (unlikely(!class->slab.recent))
        class = class_with_room(heap, class, least_room);

    struct buffer *chunk = slab_alloc(&class->slab);

    if (likely(chunk)) {
        *chunk = (struct buffer){
            .data = (uint8_t *)(chunk + 1),
            .room = class->slab.object_size - (uint32_t)sizeof *chunk,
            .pool = &class->pool,
        };
    }
    return chunk;
}

struct buffer *heap_alloc(struct heap *heap, size_t room)
{
    return alloc_chunk(heap, room, room);
}

/*
 * Chunks grow with the queue, so that a long one has few, and a short one little slack. Between
 * slices there may be no more than a header, so after a slice they start small again.
 */
static inline size_t likely_need(const struct queue *queue)
{
    if (!queue->head || buffer_is_slice(queue->tail))
        return 0;
    return MIN(queue->bytes < 32 * KIB ? MIN(queue->bytes * 2, 16 * KIB) : STREAM_ROOM,
               (size_t)queue->tail->size * 8);
}

static inline bool grow(struct queue *queue, struct heap *heap, size_t least_room, size_t room)
{
    struct buffer *chunk = alloc_chunk(heap, least_room, MAX(room, likely_need(queue)));

    if (unlikely(!chunk))
        return false;
    queue_push(queue, chunk);
    return true;
}

bool queue_grow(struct queue *queue, struct heap *heap, size_t room)
{
    return grow(queue, heap, room, room);
}

bool queue_append(struct queue *queue, struct heap *heap, const void *data, size_t size)
{
    const uint8_t *from = data;

    while (size > 0) {
        const bool full = !queue->head || queue->tail->room == 0;

        if (full && !grow(queue, heap, 1, MIN(size, STREAM_ROOM)))
            return false;

        struct buffer *tail = queue->tail;
        const size_t part = MIN(size, tail->room);

        memcpy(tail->data + tail->size, from, part);
        queue_commit(queue, part);
        from += part;
        size -= part;
    }
    return true;
}

bool queue_prepend(struct queue *queue, struct heap *heap, const void *data, size_t size)
{
    struct queue front = {0};

    if (!queue_append(&front, heap, data, size)) {
        queue_clear(&front);
        return false;
    }
    if (!front.head)
        return true;
    front.tail->next = queue->head;
    if (!queue->head)
        queue->tail = front.tail;
    queue->head = front.head;
    queue->bytes += size;
    return true;
}

bool queue_gather(struct queue *queue, struct heap *heap, size_t size, struct buffer **retired)
{
    struct buffer *head = queue->head;
    struct queue rest = {head->next, queue->tail, queue->bytes - head->size};

    assert(head->size < size && size <= queue->bytes);
    if (head->size + head->room < size) {
        struct buffer *larger = heap_alloc(heap, size + size / 2);

        if (!larger)
            return false;
        memcpy(larger->data, head->data, head->size);
        larger->size = head->size;
        larger->room -= head->size;
        head->next = *retired;
        *retired = head;
        head = larger;
    }

    /* Taking all that fits spares a parser that asks for one more byte a call for each. */
    const size_t moved = MIN(rest.bytes, head->room);

    cursor_read(&(struct cursor){.buffer = rest.head}, head->data + head->size, moved);
    queue_drop(&rest, moved);
    head->size += (uint32_t)moved;
    head->room -= (uint32_t)moved;
    head->next = rest.head;
    queue->head = head;
    if (!rest.head)
        queue->tail = head;
    return true;
}

size_t queue_to_iovec(const struct queue *queue, struct iovec *parts, size_t count)
{
    size_t used = 0;

    for (const struct buffer *buffer = queue->head; buffer && used < count; buffer = buffer->next)
        parts[used++] = (struct iovec){.iov_base = buffer->data, .iov_len = buffer->size};
    return used;
}
