/*
 * Blocks that grow, and large ones that one reactor keeps for reuse. Once freed those go back to
 * the kernel, and faulting one in again costs as much as filling it from a socket.
 */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/compiler.h"

enum { SMALLEST_SPARE = 64 * 1024, MAX_SPARES = 32, MAX_SPARE_BYTES = 16 * 1024 * 1024 };

/* From here on a block is a mapping. malloc would learn to keep tens of MiB for good. */
#define SMALLEST_MAPPED MIB

struct spare {
    char *data;
    size_t size;
};

static inline void spare_free(struct spare block)
{
    if (block.size < SMALLEST_MAPPED)
        free(block.data);
    else
        munmap(block.data, block.size);
}

/* As realloc, to a `size` that is larger. */
static inline char *spare_grow(struct spare block, size_t size)
{
    if (size < SMALLEST_MAPPED)
        return realloc(block.data, size);

    const bool is_mapped = block.size >= SMALLEST_MAPPED;
    char *larger =
        is_mapped ? mremap(block.data, block.size, size, MREMAP_MAYMOVE)
                  : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (larger == MAP_FAILED)
        return NULL;
    if (!is_mapped) {
        memcpy(larger, block.data ?: "", block.size);
        free(block.data);
    }
    return larger;
}

/* Zeroed, it is empty. */
struct spares {
    size_t count;
    size_t bytes;
    bool recently_given; /* for the owner to clear, and so learn whether they are still of use */
    struct spare kept[MAX_SPARES];
};

/* The one that was given last, which may still be in the cache. Its `data` is NULL if none. */
static inline struct spare spares_take(struct spares *spares)
{
    if (spares->count == 0)
        return (struct spare){0};
    spares->bytes -= spares->kept[--spares->count].size;
    return spares->kept[spares->count];
}

/* Keeps the block, or frees it. */
static inline void spares_give(struct spares *spares, struct spare block)
{
    if (likely(block.size < SMALLEST_SPARE) || spares->count == MAX_SPARES ||
        block.size > MAX_SPARE_BYTES - spares->bytes) {
        spare_free(block);
        return;
    }
    spares->recently_given = true;
    spares->bytes += block.size;
    spares->kept[spares->count++] = block;
}

static inline void spares_free(struct spares *spares)
{
    while (spares->count > 0)
        spare_free(spares_take(spares));
}
