/* Mapping buffer memory. */
#include "base/pages.h"

#include <errno.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>

static bool map(struct pages *pages, size_t size, int flags)
{
    void *base =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    if (base == MAP_FAILED)
        return false;
    *pages = (struct pages){.base = base, .size = size, .huge = flags & MAP_HUGETLB};
    return true;
}

static bool map_huge(struct pages *pages, size_t size)
{
    if (!map(pages, size, MAP_HUGETLB | MAP_HUGE_2MB))
        return false;
    /* A cgroup charges at the fault. This call reports a refusal; a touch would die of it. */
    if (madvise(pages->base, size, MADV_POPULATE_WRITE) == 0)
        return true;
    pages_unmap(pages);
    return false;
}

int pages_map(struct pages *pages, size_t size, enum hugepages wanted, struct problem *problem)
{
    const size_t huge_size = roundup(size, 2 * MIB);

    if (wanted != HUGEPAGES_OFF && map_huge(pages, huge_size))
        return 0;
    if (wanted == HUGEPAGES_ON)
        return problem_set(problem, -ENOMEM, HUGEPAGES_FIX, "cannot get %zu hugepages of 2 MiB",
                           huge_size / (2 * MIB));
    if (map(pages, size, 0))
        return 0;
    return problem_set(problem, -errno, "raise the memory limit", "cannot map %zu MiB: %s",
                       size / MIB, strerror(errno));
}

void pages_unmap(struct pages *pages)
{
    if (pages->base)
        munmap(pages->base, pages->size);
    *pages = (struct pages){0};
}
