/* Objects of one size for one thread: a bounded, last-in-first-out free list in front of malloc. */
#pragma once

#include <stdlib.h>

#include "base/compiler.h"

struct slab {
    void *free;
    uint32_t room; /* how many more objects the free list takes */
    uint32_t object_size;
};

static inline void slab_init(struct slab *slab, size_t object_size)
{
    const size_t rounded = roundup(object_size, CACHE_LINE);

    /* Under ASan nothing is kept, so that it sees every free. */
    *slab = (struct slab){
        .room = WITH_ASAN ? 0 : (uint32_t)(8 * MIB / rounded),
        .object_size = (uint32_t)rounded,
    };
}

/* Returns uninitialised memory that starts a cache line, or NULL. */
static inline void *slab_alloc(struct slab *slab)
{
    void **object = slab->free;

    if (unlikely(!object))
        return aligned_alloc(CACHE_LINE, slab->object_size);
    slab->free = *object;
    slab->room++;
    return object;
}

static inline void slab_free(struct slab *slab, void *object)
{
    if (unlikely(slab->room == 0)) {
        free(object);
        return;
    }
    *(void **)object = slab->free;
    slab->free = object;
    slab->room--;
}

static inline void slab_destroy(struct slab *slab)
{
    while (slab->free)
        free(slab_alloc(slab));
}
