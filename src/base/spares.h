/*
 * Large blocks from malloc, kept by one reactor for reuse. Once freed they would go back to the
 * kernel, and faulting one in again costs as much as filling it from a socket.
 */
#pragma once

#include <stdlib.h>

#include "base/compiler.h"

enum { SMALLEST_SPARE = 64 * 1024, MAX_SPARES = 32, MAX_SPARE_BYTES = 16 * 1024 * 1024 };

struct spare {
    char *data;
    size_t size;
};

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
        free(block.data);
        return;
    }
    spares->recently_given = true;
    spares->bytes += block.size;
    spares->kept[spares->count++] = block;
}

static inline void spares_free(struct spares *spares)
{
    while (spares->count > 0)
        free(spares_take(spares).data);
}
