/*
 * Objects of one size for one thread. They are cut from blocks of one huge page, so that thousands
 * of connections take a few TLB entries. Those freed last are used first, while they are cached.
 */
#pragma once

#include <stdlib.h>

#include "base/list.h"
#include "memory/budget.h"

/* It must not be moved. */
struct slab {
    void *recent;
    uint32_t room; /* how many more objects `recent` takes */
    uint32_t object_size;
    bool uses_malloc;
    struct list blocks; /* those with room come first */
    unsigned empty_blocks;
    unsigned fewest_empty;       /* the lowest `empty_blocks` since the last trim */
    struct budget_share *budget; /* if not NULL, it pays for objects in use and in `recent` */
};

/*
 * Slabs that are made while freelists are off pass each object to malloc and free, where a
 * sanitizer or a heap profiler sees it. They start on, except under ASan. Set before any reactor
 * starts.
 */
extern bool slab_freelists;

/* `object_size` is at most 256 KiB. */
void slab_init(struct slab *slab, size_t object_size);

/* Precondition: every object is free. */
void slab_destroy(struct slab *slab);

/*
 * Unmaps the blocks that have been empty since the last call, or `all` that are empty. Returns
 * whether to call again.
 */
bool slab_trim(struct slab *slab, bool all);

/* Whether it can give an object without mapping another block. */
bool slab_has_room(const struct slab *slab);

void *slab_alloc_slowly(struct slab *slab);
void slab_free_slowly(struct slab *slab, void *object);

/* Returns uninitialised memory, or NULL. From a freelist, it starts a cache line. */
static inline void *slab_alloc(struct slab *slab)
{
    void **object = slab->recent;

    if (unlikely(!object))
        return slab_alloc_slowly(slab);
    slab->recent = *object;
    slab->room++;
    return object;
}

static inline void slab_free(struct slab *slab, void *object)
{
    if (unlikely(slab->room == 0)) {
        slab_free_slowly(slab, object);
        return;
    }
    *(void **)object = slab->recent;
    slab->recent = object;
    slab->room--;
}
