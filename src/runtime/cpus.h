/* How many reactors to run, and where. */
#pragma once

#include <sched.h>
#include <weft/program.h>

#include "base/problem.h"

struct placement {
    unsigned count;
    bool pinned;
    int cpus[CPU_SETSIZE]; /* by reactor; -1 if not pinned */
};

/* Into a cpu_set_t. */
weft_option_parser cpus_parse;

/*
 * `wanted` is empty if the user did not say, and each CPU in it is checked. `device` may be NULL.
 */
int cpus_place(struct placement *placement, const cpu_set_t *wanted, const char *device,
               struct problem *problem);

/*
 * The tightest CPU quota over this process's cgroups, rounded up, or 0. `root` is "" but in tests.
 */
unsigned cpus_quota(const char *root);
