/* How much this process may have: files, locked memory and hugepages. */
#include <stdlib.h>
#include <sys/resource.h>

#include "doctor.h"
#include "os/file.h"

#define HUGEPAGE_POOL "/sys/kernel/mm/hugepages/hugepages-2048kB"

enum { OWN_FILES = 20, OWN_FILES_PER_REACTOR = 4, FEW_FILES = 16384, MANY_FILES = 524288 };

void check_file_limit(struct exam *exam)
{
    const rlim_t own = OWN_FILES + OWN_FILES_PER_REACTOR * (rlim_t)exam->placement->count;
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max >= FEW_FILES)
        return;
    report(exam, limit.rlim_max > own ? WARNING : PROBLEM,
           "the hard limit of %ju open files leaves room for about %ju kernel connections",
           (uintmax_t)limit.rlim_max, (uintmax_t)(MAX(limit.rlim_max, own) - own));
    suggest(exam, AS_ROOT, "prlimit --nofile=%d COMMAND", MANY_FILES);
    suggest(exam, DOCKER, "--ulimit nofile=%d", MANY_FILES);
    suggest(exam, SYSTEMD, "LimitNOFILE=%d", MANY_FILES);
}

size_t lockable_bytes(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    return has_host_capabilities(CAPABILITY(IPC_LOCK)) ? SIZE_MAX : limit.rlim_cur;
}

void report_locked_memory(struct exam *exam, const char *user, size_t bytes)
{
    const size_t limit = lockable_bytes();
    const bool taken = bytes <= limit;
    const size_t wanted = roundup(bytes + (taken ? limit : 0), MIB);

    report(exam, PROBLEM, "%s needs %zu KiB of locked memory, and the limit is %zu KiB%s", user,
           bytes / KIB, limit / KIB, taken ? ", which this user's other processes share" : "");
    suggest(exam, AS_ROOT, "prlimit --memlock=%zu COMMAND", wanted);
    suggest(exam, DOCKER, "--ulimit memlock=%zu", wanted);
    suggest(exam, SYSTEMD, "LimitMEMLOCK=%zu", wanted);
    suggest(exam, ADVICE, "or run with CAP_IPC_LOCK, which lifts the limit");
}

long number_in(const char *path, long otherwise)
{
    char text[32];

    return file_read(path, text, sizeof text) ? strtol(text, NULL, 10) : otherwise;
}

static size_t hugepage_count(const char *name)
{
    return (size_t)number_in(WEFT_TEXT(HUGEPAGE_POOL "/%s", name), 0);
}

static void report_shortage(struct exam *exam, enum severity severity, size_t needed)
{
    const size_t unused = hugepage_count("free_hugepages");
    const size_t available = unused - MIN(hugepage_count("resv_hugepages"), unused);
    const char *effect = severity == PROBLEM ? "" : ", so ordinary pages are used";

    if (available < needed) {
        report(exam, severity, "%zu hugepages of 2 MiB are needed and %zu are free%s", needed,
               available, effect);
        /* vm.nr_hugepages counts pages of the default size, which may be another. */
        suggest(exam, AS_ROOT, "echo %zu >" HUGEPAGE_POOL "/nr_hugepages",
                hugepage_count("nr_hugepages") + needed - available);
        return;
    }
    report(exam, severity, "%zu hugepages of 2 MiB are free, but this process cannot get %zu%s",
           available, needed, effect);
    suggest(exam, ADVICE,
            "raise the cgroup's hugetlb limit (hugepages-2Mi: %zuMi in a pod's limits), or "
            "reserve them on a NUMA node that it may use",
            needed * HUGEPAGE_SIZE / MIB);
}

bool gets_hugepages(const struct exam *exam, size_t bytes, size_t page_size)
{
    return exam->settings->hugepages != HUGEPAGES_OFF && pages_available(bytes, page_size);
}

void check_hugepages(struct exam *exam, size_t driver_bytes, bool required)
{
    const enum hugepages wanted = exam->settings->hugepages;
    const size_t bytes = driver_bytes + exam->placement->count * HUGEPAGE_ROOM;

    if (wanted == HUGEPAGES_OFF && required) {
        report(exam, PROBLEM, "this device needs hugepages, and --hugepages is off");
        suggest(exam, OPTION, "--hugepages on");
    } else if (wanted != HUGEPAGES_OFF && !pages_available(bytes, HUGEPAGE_SIZE)) {
        report_shortage(exam, required || wanted == HUGEPAGES_ON ? PROBLEM : WARNING,
                        howmany(bytes, HUGEPAGE_SIZE));
    }
}

void check_node_hugepages(struct exam *exam, long node, size_t bytes)
{
    const long needed = (long)howmany(bytes, HUGEPAGE_SIZE);
    const char *pool =
        WEFT_TEXT("/sys/devices/system/node/node%ld/hugepages/hugepages-2048kB", node);
    const long unused = number_in(WEFT_TEXT("%s/free_hugepages", pool), needed);

    if (unused >= needed)
        return;
    report(exam, PROBLEM, "%ld hugepages are needed on the device's NUMA node, and %ld are free",
           needed, unused);
    suggest(exam, AS_ROOT, "echo %ld >%s/nr_hugepages",
            number_in(WEFT_TEXT("%s/nr_hugepages", pool), 0) + needed - unused, pool);
}
