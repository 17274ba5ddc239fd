/* A free is not told the size, so each allocation has that in front of it. */
#include "http/http2/allocator.h"

#include <stdalign.h>
#include <string.h>

enum { SMALLEST = 128, LARGEST = SMALLEST << (HTTP2_SIZE_CLASSES - 1) };

struct header {
    alignas(max_align_t) struct slab *slab; /* NULL if it is from malloc */
    size_t size;
};

void http2_allocator_init(struct http2_allocator *allocator)
{
    for (size_t i = 0; i < HTTP2_SIZE_CLASSES; i++)
        slab_init(&allocator->classes[i], (size_t)SMALLEST << i);
}

bool http2_allocator_trim(struct http2_allocator *allocator, bool all)
{
    bool again = false;

    for (size_t i = 0; i < HTTP2_SIZE_CLASSES; i++)
        again |= slab_trim(&allocator->classes[i], all);
    return again;
}

void http2_allocator_destroy(struct http2_allocator *allocator)
{
    for (size_t i = 0; i < HTTP2_SIZE_CLASSES; i++)
        slab_destroy(&allocator->classes[i]);
}

void *http2_malloc(size_t size, void *allocator)
{
    struct slab *slab = NULL;
    size_t whole;

    if (unlikely(__builtin_add_overflow(size, sizeof(struct header), &whole)))
        return NULL;
    if (likely(whole <= LARGEST))
        slab = &((struct http2_allocator *)allocator)
                    ->classes[(whole > SMALLEST) + (whole > 2L * SMALLEST)];

    struct header *header = slab ? slab_alloc(slab) : malloc(whole);

    if (unlikely(!header))
        return NULL;
    *header = (struct header){slab, size};
    return header + 1;
}

void *http2_calloc(size_t count, size_t size, void *allocator)
{
    size_t whole;
    void *memory =
        __builtin_mul_overflow(count, size, &whole) ? NULL : http2_malloc(whole, allocator);

    return memory ? memset(memory, 0, whole) : NULL;
}

void *http2_realloc(void *memory, size_t size, void *allocator)
{
    void *moved = http2_malloc(size, allocator);

    if (moved && memory) {
        memcpy(moved, memory, MIN(size, ((struct header *)memory - 1)->size));
        http2_free(memory, allocator);
    }
    return moved;
}

void http2_free(void *memory, void *allocator)
{
    if (!memory)
        return;

    struct header *header = (struct header *)memory - 1;

    if (likely(header->slab))
        slab_free(header->slab, header);
    else
        free(header);
}
