/* Mapping memory for buffers, slabs and tables. */
#include "os/pages.h"

#include <linux/mman.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A smaller table takes few TLB entries as it is. */
#define LARGE_TABLE (256 * KIB)

enum { ORDINARY = 0, NO_FILE = -1 };

_Atomic size_t pages_demand;
void (*_Atomic pages_on_shortage)(void);

/* `huge` is ORDINARY, MAP_HUGE_2MB or MAP_HUGE_1GB. */
static void *map(size_t size, int huge, int file)
{
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | (huge ? MAP_HUGETLB | huge : 0);
    void *base =
        mmap(NULL, size, PROT_READ | PROT_WRITE, file == NO_FILE ? anonymous : MAP_SHARED, file, 0);

    if (base == MAP_FAILED)
        return NULL;
    /* A cgroup charges at the fault. This call reports a refusal; a touch would die of it. */
    if (!huge || madvise(base, size, MADV_POPULATE_WRITE) == 0)
        return base;
    munmap(base, size);
    return NULL;
}

bool pages_available(size_t size, size_t page_size)
{
    const size_t whole = roundup(size, page_size);
    void *trial = map(whole, page_size == HUGEPAGE_SIZE ? MAP_HUGE_2MB : MAP_HUGE_1GB, NO_FILE);

    return trial && munmap(trial, whole) == 0;
}

static bool map_buffers(struct pages *pages, size_t size, bool huge, bool in_file)
{
    /* The two calls encode a page size alike. */
    const unsigned file_flags = MFD_CLOEXEC | (huge ? MFD_HUGETLB | MAP_HUGE_2MB : 0);
    const int file = in_file ? memfd_create("weft", file_flags) : NO_FILE;

    *pages = (struct pages){.size = size, .huge = huge, .has_file = file >= 0, .file = file};
    if (!in_file || (file >= 0 && ftruncate(file, (off_t)size) == 0))
        pages->base = map(size, huge ? MAP_HUGE_2MB : ORDINARY, file);
    if (!pages->base)
        pages_unmap(pages);
    return pages->base != NULL;
}

static int map_best(struct pages *pages, size_t size, enum hugepages wanted, bool in_file,
                    struct problem *problem)
{
    if (wanted != HUGEPAGES_OFF) {
        const size_t whole = roundup(size, HUGEPAGE_SIZE);

        pages_demand += whole;
        if (map_buffers(pages, whole, true, in_file))
            return 0;
    }
    if (map_buffers(pages, size, false, in_file))
        return 0;
    return problem_set(problem, -errno, "raise the memory limit", "cannot map %zu MiB: %s",
                       size / MIB, strerror(errno));
}

int pages_map(struct pages *pages, size_t size, enum hugepages wanted, struct problem *problem)
{
    return map_best(pages, size, wanted, false, problem);
}

int pages_map_file(struct pages *pages, size_t size, enum hugepages wanted, struct problem *problem)
{
    return map_best(pages, size, wanted, true, problem);
}

void pages_unmap(struct pages *pages)
{
    if (pages->base)
        munmap(pages->base, pages->size);
    if (pages->has_file)
        close(pages->file);
    *pages = (struct pages){0};
}

static void *map_aligned(size_t size)
{
    char *area = map(size + HUGEPAGE_SIZE, ORDINARY, NO_FILE);

    if (!area)
        return NULL;

    /* The highest that fits, since the kernel then places the next beside it, and joins the two. */
    const size_t lead = HUGEPAGE_SIZE - (uintptr_t)area % HUGEPAGE_SIZE;

    munmap(area, lead);
    munmap(area + lead + size, HUGEPAGE_SIZE - lead);
    return area + lead;
}

void *pages_map_block(size_t size, bool filled)
{
    void (*const on_shortage)(void) = pages_on_shortage;
    void *block = on_shortage ? map(size, MAP_HUGE_2MB, NO_FILE) : NULL;

    if (block)
        return block;
    block = map_aligned(size);
    if (!block) /* then what has run out is memory, and not hugepages */
        return NULL;
    if (on_shortage)
        on_shortage();
    if (filled)
        madvise(block, size, MADV_HUGEPAGE);
    return block;
}

void *pages_new_table(size_t size)
{
    if (size < LARGE_TABLE)
        return calloc(1, size);
    return pages_map_block(roundup(size, HUGEPAGE_SIZE), size >= HUGEPAGE_SIZE);
}

void pages_free_table(void *table, size_t size)
{
    if (size < LARGE_TABLE)
        free(table);
    else
        munmap(table, roundup(size, HUGEPAGE_SIZE));
}
