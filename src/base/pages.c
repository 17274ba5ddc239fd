/* Mapping buffer memory. */
#include "base/pages.h"

#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool map(struct pages *pages, size_t size, bool huge, bool in_file)
{
    const int huge_flags = MAP_HUGETLB | MAP_HUGE_2MB;
    /* The two calls encode a page size alike. */
    const unsigned file_flags = MFD_CLOEXEC | (huge ? MFD_HUGETLB | MAP_HUGE_2MB : 0);
    const int flags = in_file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | (huge ? huge_flags : 0);
    const int file = in_file ? memfd_create("weft", file_flags) : -1;

    *pages = (struct pages){.size = size, .huge = huge, .has_file = file >= 0, .file = file};
    if (!in_file || (file >= 0 && ftruncate(file, (off_t)size) == 0)) {
        void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);

        pages->base = base == MAP_FAILED ? NULL : base;
    }
    /* A cgroup charges at the fault. This call reports a refusal; a touch would die of it. */
    if (pages->base && (!huge || madvise(pages->base, size, MADV_POPULATE_WRITE) == 0))
        return true;
    pages_unmap(pages);
    return false;
}

static int map_best(struct pages *pages, size_t size, enum hugepages wanted, bool in_file,
                    struct problem *problem)
{
    const size_t huge_size = roundup(size, 2 * MIB);

    if (wanted != HUGEPAGES_OFF && map(pages, huge_size, true, in_file))
        return 0;
    if (wanted == HUGEPAGES_ON)
        return problem_set(problem, -ENOMEM, HUGEPAGES_FIX, "cannot get %zu hugepages of 2 MiB",
                           huge_size / (2 * MIB));
    if (map(pages, size, false, in_file))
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
