/* Large blocks for drivers' buffers, on hugepages where those are wanted and can be had. */
#pragma once

#include "base/compiler.h"
#include "base/problem.h"

enum hugepages { HUGEPAGES_AUTO, HUGEPAGES_ON, HUGEPAGES_OFF };

#define HUGEPAGES_FIX                                                                              \
    "reserve more with sysctl vm.nr_hugepages, raise the container's hugepage limit, or pass "     \
    "--hugepages off"

struct pages {
    uint8_t *base;
    size_t size;
    bool huge;
    bool has_file;
    int file;
};

/* Zeroed memory. Hugepages are faulted in at once, so that a limit is an error and not a SIGBUS. */
int pages_map(struct pages *pages, size_t size, enum hugepages wanted, struct problem *problem);

/* The same in a memfd, which can be passed to another process. */
int pages_map_file(struct pages *pages, size_t size, enum hugepages wanted,
                   struct problem *problem);

/* Does nothing to a zeroed struct. */
void pages_unmap(struct pages *pages);
