/*
 * Large blocks of memory, on hugepages where those are wanted and can be had. Any thread may call
 * these, and whoever maps a block unmaps it. Hugepages are faulted in as they are mapped, so that
 * a cgroup's limit is a refusal and never a SIGBUS.
 */
#pragma once

#include "base/compiler.h"
#include "base/problem.h"

#define HUGEPAGE_SIZE (2 * MIB)
#define GIGANTIC_PAGE_SIZE (1024 * MIB)

enum hugepages { HUGEPAGES_AUTO, HUGEPAGES_ON, HUGEPAGES_OFF };

#define HUGEPAGES_FIX                                                                              \
    "reserve more with sysctl vm.nr_hugepages, raise the container's hugepage limit, or pass "     \
    "--hugepages off"

/* Whether this process could have so much more now, in pages of one of the two sizes. */
bool pages_available(size_t size, size_t page_size);

/* A driver's buffers, mapped at start. */
struct pages {
    uint8_t *base;
    size_t size;
    bool huge;
    bool has_file;
    int file;
};

/* Zeroed memory. Without hugepages it takes ordinary ones, and the runtime judges that later. */
int pages_map(struct pages *pages, size_t size, enum hugepages wanted, struct problem *problem);

/* The same in a memfd, which can be passed to another process. */
int pages_map_file(struct pages *pages, size_t size, enum hugepages wanted,
                   struct problem *problem);

/* Does nothing to a zeroed struct. */
void pages_unmap(struct pages *pages);

/* The bytes of hugepages that those have asked for, granted or not. */
extern _Atomic size_t pages_demand;

/*
 * While this is set, the blocks and tables below take hugepages, and it is called for each that
 * had to do without.
 */
extern void (*_Atomic pages_on_shortage)(void);

/*
 * Zeroed memory for munmap, or NULL. Its size and address are multiples of HUGEPAGE_SIZE. One that
 * will be `filled` is worth transparent huge pages, where it has no others.
 */
void *pages_map_block(size_t size, bool filled);

/* Zeroed memory that is read at random, or NULL. A small table comes from malloc. */
void *pages_new_table(size_t size);
void pages_free_table(void *table, size_t size);
