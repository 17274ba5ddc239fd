/*
 * Items of one size, with no holes among them: whoever frees one moves the top one into its place.
 * So memory is never lost to fragments, and emptying a pile is one store. It is for one thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PILE_BLOCK = 2 << 20 };

/* Zeroed memory with an item_size is empty. */
struct pile {
    size_t item_size;
    size_t count;   /* the owner lowers it to free items */
    size_t touched; /* items that have memory behind them */
    char **blocks;
    uint32_t block_count;
    uint32_t huge_blocks;   /* the first ones, for which a huge page has been asked */
    _Atomic(char *) pinned; /* a block that another thread is at, or NULL */
};

static inline void *pile_top(const struct pile *pile)
{
    const size_t per_block = PILE_BLOCK / pile->item_size;
    const size_t index = pile->count - 1;

    return pile->blocks[index / per_block] + index % per_block * pile->item_size;
}

/* A new top item, or NULL without memory. */
void *pile_push(struct pile *pile);

/* Returns one block's spare memory to the system, and how many bytes that was. */
size_t pile_trim(struct pile *pile);

/* A block that has filled up since the last call, or NULL. */
void *pile_next_full_block(struct pile *pile);

/* Makes such a block a huge page. It may take milliseconds, on any thread while it is pinned. */
int pile_make_huge(void *block);

/* After setting pile->pinned. It unmaps the block if the pile has given that up meanwhile. */
void pile_unpin(struct pile *pile, void *block);

void pile_free(struct pile *pile);
