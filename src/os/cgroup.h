/* The limits that this process's cgroups set, in version 1 or 2. Any thread may call these. */
#pragma once

#include <stdint.h>

/*
 * The least that limit_in returns for the directory of any of the process's cgroups, or of their
 * parents. 0 stands for no limit. `root` is "", or a test's copy of /proc and /sys.
 */
uint64_t cgroup_least(const char *root, uint64_t (*limit_in)(const char *directory));

/* In bytes, or 0 if there is none. */
uint64_t cgroup_memory_limit(const char *root);
