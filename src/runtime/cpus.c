/* CPU lists, the affinity mask and cgroup quotas. */
#include "runtime/cpus.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "base/compiler.h"
#include "os/cgroup.h"
#include "os/file.h"
#include "os/topology.h"

static bool take_cpu(const char **text, unsigned long *cpu)
{
    char *end;

    *text += strspn(*text, " ");
    if (!isdigit((unsigned char)**text))
        return false;
    *cpu = strtoul(*text, &end, 10);
    *text = end + strspn(end, " ");
    return *cpu < CPU_SETSIZE;
}

const char *cpus_parse(const char *text, void *target)
{
    static const char *const expected = "CPU numbers under 1024, such as 0 or 2-5,8";
    cpu_set_t *set = target;

    CPU_ZERO(set);
    do {
        unsigned long first;
        unsigned long last;

        if (!take_cpu(&text, &first))
            return expected;
        last = first;
        if (*text == '-' && (text++, !take_cpu(&text, &last) || last < first))
            return expected;
        while (first <= last)
            CPU_SET(first++, set);
    } while (*text++ == ',');
    return text[-1] == '\0' ? NULL : expected;
}

/*
 * Version 2 has both numbers in one file, and version 1 a file for each. No limit reads as 0 or -1.
 */
static uint64_t quota_in(const char *directory)
{
    char path[PATH_MAX];
    char quota[64];
    char period[64];
    char *rest;

    if (!file_read(weft_format(path, sizeof path, "%s/cpu.max", directory), quota, sizeof quota) &&
        !file_read(weft_format(path, sizeof path, "%s/cpu.cfs_quota_us", directory), quota,
                   sizeof quota))
        return 0;

    const long quota_us = strtol(quota, &rest, 10);
    const bool apart = file_read(weft_format(path, sizeof path, "%s/cpu.cfs_period_us", directory),
                                 period, sizeof period);
    const long period_us = strtol(apart ? period : rest, NULL, 10);

    return quota_us > 0 && period_us > 0 ? (uint64_t)howmany(quota_us, period_us) : 0;
}

unsigned cpus_quota(const char *root)
{
    return (unsigned)cgroup_least(root, quota_in);
}

/* An isolated CPU is outside the mask and still usable, so the only test is to ask for it. */
static int check_usable(const cpu_set_t *wanted, const cpu_set_t *mask, struct problem *problem)
{
    cpu_set_t granted;

    CPU_ZERO(&granted);

    /* EINVAL says that none is usable. */
    if ((sched_setaffinity(0, sizeof *wanted, wanted) < 0 ||
         sched_getaffinity(0, sizeof granted, &granted) < 0 ||
         sched_setaffinity(0, sizeof *mask, mask) < 0) &&
        errno != EINVAL)
        return problem_set(problem, -errno, "allow the sched_setaffinity system call",
                           "cannot try the CPUs of --cpus: %s", strerror(errno));
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, wanted) && !CPU_ISSET(cpu, &granted))
            return problem_set(
                problem, -EINVAL, "choose others with --cpus, or widen the cpuset",
                "CPU %zu does not exist, is offline, or is outside this process's cpuset", cpu);
    return 0;
}

/* From another node, each frame would cross the link between the sockets. */
static void keep_near(cpu_set_t *mask, const char *device)
{
    char list[1024];
    cpu_set_t near;

    if (!topology_local_cpus("", device, list, sizeof list) || cpus_parse(list, &near))
        return;
    CPU_AND(&near, &near, mask);
    if (CPU_COUNT(&near) > 0)
        *mask = near;
}

int cpus_place(struct placement *placement, const cpu_set_t *wanted, const char *device,
               struct problem *problem)
{
    const bool chosen = CPU_COUNT(wanted) > 0;
    cpu_set_t mask;

    if (sched_getaffinity(0, sizeof mask, &mask) < 0)
        return problem_set(problem, -errno, NULL, "cannot read the affinity mask: %s",
                           strerror(errno));
    if (device && !chosen)
        keep_near(&mask, device);
    *placement = (struct placement){.pinned = true};
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, chosen ? wanted : &mask))
            placement->cpus[placement->count++] = (int)cpu;
    if (chosen)
        return check_usable(wanted, &mask, problem);

    const unsigned quota = cpus_quota("");

    if (quota > 0 && quota < placement->count) {
        placement->count = quota;
        placement->pinned = false;
        for (unsigned id = 0; id < quota; id++)
            placement->cpus[id] = -1;
    }
    return 0;
}
