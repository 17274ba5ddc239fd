/* A slab's blocks. With freelists off there are none. */
#include "base/slab.h"

#include <stdalign.h>
#include <sys/mman.h>

#include "base/pages.h"

#define BLOCK_SIZE HUGEPAGE_SIZE

enum { RECENT_OBJECTS = 256, SPARE_BLOCKS = 8 };

/* It starts at a multiple of its size, and its objects follow. */
struct block {
    alignas(CACHE_LINE) struct list link;
    void *free;
    uint32_t used;
    uint32_t cut; /* the rest have never been touched */
};

bool slab_freelists = !WITH_ASAN;

void slab_init(struct slab *slab, size_t object_size)
{
    *slab = (struct slab){
        .room = slab_freelists ? RECENT_OBJECTS : 0,
        .object_size = (uint32_t)roundup(object_size, CACHE_LINE),
        .uses_malloc = !slab_freelists,
    };
    list_init(&slab->blocks);
}

static bool is_full(const struct slab *slab, const struct block *block)
{
    return sizeof *block + (block->used + (size_t)1) * slab->object_size > BLOCK_SIZE;
}

static bool add_block(struct slab *slab)
{
    /* A small program never fills its first block, and pays only for what it touches. */
    struct block *block = pages_map_block(BLOCK_SIZE, !list_empty(&slab->blocks));

    if (!block)
        return false;
    list_prepend(&slab->blocks, &block->link);
    slab->empty_blocks++;
    return true;
}

void *slab_alloc_slowly(struct slab *slab)
{
    if (slab->uses_malloc)
        return malloc(slab->object_size);
    if ((list_empty(&slab->blocks) ||
         is_full(slab, list_first(&slab->blocks, struct block, link))) &&
        !add_block(slab))
        return NULL;

    struct block *block = list_first(&slab->blocks, struct block, link);
    void **object = block->free;

    if (object)
        block->free = *object;
    else
        object = (void **)((char *)(block + 1) + (size_t)block->cut++ * slab->object_size);
    slab->empty_blocks -= block->used++ == 0;
    if (is_full(slab, block))
        list_append(&slab->blocks, list_shift(&slab->blocks));
    return object;
}

static void return_to_block(struct slab *slab, void *object)
{
    struct block *block = (struct block *)((char *)object - (uintptr_t)object % BLOCK_SIZE);

    if (is_full(slab, block)) {
        list_remove(&block->link);
        list_prepend(&slab->blocks, &block->link);
    }
    *(void **)object = block->free;
    block->free = object;
    if (--block->used == 0 && ++slab->empty_blocks > SPARE_BLOCKS) {
        slab->empty_blocks--;
        list_remove(&block->link);
        munmap(block, BLOCK_SIZE);
    }
}

/* All of the recent ones go back, or the first few hundred of a million would each pin a block. */
void slab_free_slowly(struct slab *slab, void *object)
{
    if (slab->uses_malloc) {
        free(object);
        return;
    }
    while (slab->recent)
        return_to_block(slab, slab_alloc(slab));
    return_to_block(slab, object);
}

void slab_destroy(struct slab *slab)
{
    while (!list_empty(&slab->blocks))
        munmap(list_pop(&slab->blocks, struct block, link), BLOCK_SIZE);
}
