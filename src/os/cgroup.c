/* Finding the process's cgroups, and reading their limits on memory. */
#include "os/cgroup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "base/compiler.h"
#include "os/file.h"

static uint64_t tighter(uint64_t a, uint64_t b)
{
    return a && b ? MIN(a, b) : MAX(a, b);
}

uint64_t cgroup_least(const char *root, uint64_t (*limit_in)(const char *directory))
{
    char line[PATH_MAX];
    char directory[PATH_MAX];
    FILE *file = fopen(weft_format(line, sizeof line, "%s/proc/self/cgroup", root), "re");
    uint64_t least = 0;

    if (!file)
        return 0;
    /* A line is id:controllers:path. Version 1 mounts a hierarchy under its controllers' names. */
    while (fgets(line, sizeof line, file)) {
        char *path = line;

        strsep(&path, ":");

        const char *controllers = strsep(&path, ":");

        /* A parent's limit binds too, and in a container only the top of the path may exist. */
        for (char *end = path ? path + strcspn(path, "\n") : NULL; end; end = strrchr(path, '/')) {
            *end = '\0';
            weft_format(directory, sizeof directory, "%s/sys/fs/cgroup/%s%s", root, controllers,
                        path);
            least = tighter(least, limit_in(directory));
        }
    }
    fclose(file);
    return least;
}

/* Past memory.high the kernel throttles the process, which is no better than being at the limit. */
static uint64_t memory_limit_in(const char *directory)
{
    static const char *const files[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    char path[PATH_MAX];
    char text[32];
    uint64_t least = 0;

    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (file_read(weft_format(path, sizeof path, "%s/%s", directory, files[i]), text,
                      sizeof text))
            least = tighter(least, strtoull(text, NULL, 10)); /* "max" reads as 0 */
    return least;
}

uint64_t cgroup_memory_limit(const char *root)
{
    return cgroup_least(root, memory_limit_in);
}
