/* A pile's blocks. Only a full one becomes a huge page, so those cost no extra memory. */
#include "pile.h"

#include <linux/mman.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* A block of larger items has too long an unused end, and few of them to look up. */
enum { MAX_ITEM_IN_HUGE_PAGE = 16 << 10 };

enum { WORTH_RETURNING = 16 << 10 };

static char *map_block(void)
{
    char *const area = mmap(NULL, (size_t)2 * PILE_BLOCK, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (area == MAP_FAILED)
        return NULL;

    /* The upper aligned half, which usually adjoins the last block and so shares its mapping. */
    const size_t excess = (uintptr_t)area % PILE_BLOCK;
    char *const block = area + PILE_BLOCK - excess;

    munmap(area, PILE_BLOCK - excess);
    if (excess > 0)
        munmap(block + PILE_BLOCK, excess);
    madvise(block, PILE_BLOCK, MADV_NOHUGEPAGE);
    return block;
}

static bool add_block(struct pile *pile)
{
    char **blocks = reallocarray(pile->blocks, pile->block_count + 1, sizeof *blocks);

    if (!blocks)
        return false;
    pile->blocks = blocks;
    blocks[pile->block_count] = map_block();
    if (!blocks[pile->block_count])
        return false;
    pile->block_count++;
    return true;
}

void *pile_push(struct pile *pile)
{
    if (pile->count == pile->block_count * (PILE_BLOCK / pile->item_size) && !add_block(pile))
        return NULL;
    pile->count++;
    pile->touched = MAX(pile->touched, pile->count);
    return pile_top(pile);
}

/* A pinned one is left to pile_unpin. */
static void drop_last_block(struct pile *pile)
{
    char *const block = pile->blocks[--pile->block_count];
    char *expected = block;

    if (!atomic_compare_exchange_strong(&pile->pinned, &expected, NULL))
        munmap(block, PILE_BLOCK);
}

void pile_unpin(struct pile *pile, void *block)
{
    if (!atomic_exchange(&pile->pinned, NULL))
        munmap(block, PILE_BLOCK);
}

size_t pile_trim(struct pile *pile)
{
    if (pile->block_count == 0)
        return 0;

    const size_t touched = pile->touched;
    const size_t per_block = PILE_BLOCK / pile->item_size;
    const size_t full_blocks = pile->count / per_block;

    if (pile->block_count > howmany(pile->count, per_block)) {
        drop_last_block(pile);
        pile->touched = MIN(pile->touched, pile->block_count * per_block);
        pile->huge_blocks = MIN(pile->huge_blocks, pile->block_count);
    } else if ((pile->touched - pile->count) * pile->item_size > WORTH_RETURNING &&
               pile->blocks[full_blocks] != pile->pinned) {
        const size_t page_size = (size_t)getpagesize();
        const size_t used = roundup(pile->count % per_block * pile->item_size, page_size);

        madvise(pile->blocks[full_blocks], PILE_BLOCK, MADV_NOHUGEPAGE);
        madvise(pile->blocks[full_blocks] + used, PILE_BLOCK - used, MADV_DONTNEED);
        pile->touched = pile->count;
        pile->huge_blocks = MIN(pile->huge_blocks, (uint32_t)full_blocks);
    }
    return (touched - pile->touched) * pile->item_size;
}

void *pile_next_full_block(struct pile *pile)
{
    if (pile->count == 0 || pile->item_size > MAX_ITEM_IN_HUGE_PAGE ||
        pile->huge_blocks >= pile->count / (PILE_BLOCK / pile->item_size))
        return NULL;
    return pile->blocks[pile->huge_blocks++];
}

int pile_make_huge(void *block)
{
    madvise(block, PILE_BLOCK, MADV_HUGEPAGE);
    return madvise(block, PILE_BLOCK, MADV_COLLAPSE);
}

void pile_free(struct pile *pile)
{
    pile->count = 0;
    while (pile_trim(pile) > 0)
        continue;
    free(pile->blocks);
    *pile = (struct pile){.item_size = pile->item_size};
}
