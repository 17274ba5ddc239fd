/* A slab's blocks. With freelists off there are none. */
#include "memory/slab.h"

#include <stdalign.h>
#include <sys/mman.h>

#include "os/pages.h"

#define BLOCK_SIZE HUGEPAGE_SIZE

/* A slab's only block is kept if no more of it has been touched. */
#define LIGHTLY_USED (256 * KIB)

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
        .room = slab_freelists ? (uint32_t)MIN(RECENT_OBJECTS, BLOCK_SIZE / object_size) : 0,
        .object_size = (uint32_t)roundup(object_size, CACHE_LINE),
        .uses_malloc = !slab_freelists,
    };
    list_init(&slab->blocks);
}

static bool is_full(const struct slab *slab, const struct block *block)
{
    return sizeof *block + (block->used + (size_t)1) * slab->object_size > BLOCK_SIZE;
}

bool slab_has_room(const struct slab *slab)
{
    return slab->recent || (!list_empty(&slab->blocks) &&
                            !is_full(slab, list_first(&slab->blocks, struct block, link)));
}

static bool add_block(struct slab *slab)
{
    /* A small program never fills its first block, and pays only for what it touches. */
    const bool is_small = list_empty(&slab->blocks) || (slab->budget && slab->budget->is_small);
    struct block *block = pages_map_block(BLOCK_SIZE, !is_small);

    if (!block)
        return false;
    list_prepend(&slab->blocks, &block->link);
    slab->empty_blocks++;
    return true;
}

static void remove_block(struct slab *slab, struct block *block)
{
    slab->empty_blocks--;
    list_remove(&block->link);
    munmap(block, BLOCK_SIZE);
}

static void charge(const struct slab *slab, ssize_t objects)
{
    if (slab->budget)
        budget_charge(slab->budget, objects * slab->object_size);
}

static void *take_from_block(struct slab *slab)
{
    if (!slab_has_room(slab) && !add_block(slab))
        return NULL;

    struct block *block = list_first(&slab->blocks, struct block, link);
    void **object = block->free;

    if (object)
        block->free = *object;
    else
        object = (void **)((char *)(block + 1) + (size_t)block->cut++ * slab->object_size);
    slab->empty_blocks -= block->used++ == 0;
    slab->fewest_empty = MIN(slab->fewest_empty, slab->empty_blocks);
    if (is_full(slab, block))
        list_append(&slab->blocks, list_shift(&slab->blocks));
    return object;
}

void *slab_alloc_slowly(struct slab *slab)
{
    void *object = slab->uses_malloc ? malloc(slab->object_size) : take_from_block(slab);

    if (object)
        charge(slab, 1);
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
    if (--block->used == 0 && ++slab->empty_blocks > SPARE_BLOCKS)
        remove_block(slab, block);
}

static void return_recent(struct slab *slab)
{
    ssize_t count = 0;

    for (; slab->recent; count++)
        return_to_block(slab, slab_alloc(slab));
    charge(slab, -count);
}

/* All of the recent ones go back, or the first few hundred of a million would each pin a block. */
void slab_free_slowly(struct slab *slab, void *object)
{
    charge(slab, -1);
    if (slab->uses_malloc) {
        free(object);
        return;
    }
    return_recent(slab);
    return_to_block(slab, object);
}

static bool is_worth_keeping(const struct slab *slab, const struct block *block)
{
    return block->link.next == block->link.prev &&
           (size_t)block->cut * slab->object_size <= LIGHTLY_USED;
}

bool slab_trim(struct slab *slab, bool all)
{
    bool again = false;

    return_recent(slab);

    unsigned unused = all ? slab->empty_blocks : slab->fewest_empty;

    list_for_each (node, &slab->blocks) {
        struct block *block = container_of(node, struct block, link);

        if (block->used > 0 || is_worth_keeping(slab, block))
            continue;
        if (unused > 0) {
            unused--;
            remove_block(slab, block);
        } else {
            again = true;
        }
    }
    slab->fewest_empty = slab->empty_blocks;
    return again;
}

void slab_destroy(struct slab *slab)
{
    while (!list_empty(&slab->blocks))
        munmap(list_pop(&slab->blocks, struct block, link), BLOCK_SIZE);
}
