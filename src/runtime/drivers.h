/* Choosing the drivers, and what they share across the process. */
#pragma once

#include "bypass/bypass.h"
#include "dpdk/module.h"
#include "kernel/kernel.h"
#include "runtime/cpus.h"
#include "runtime/hugepages.h"
#include "runtime/settings.h"
#include "takeover/takeover.h"

struct drivers {
    bool prepared;
    bool any_thread;    /* may take a reactor's turn, which rules out io_uring */
    enum driver chosen; /* the one that the user asked for, or that auto became */
    bool kernel_is_uring;
    struct kernel_config kernel;
    struct bypass_config bypass; /* its device is NULL without one */
    struct hugepage_plan hugepages;
};

/* On the main thread, before the reactors. `drivers` is zeroed. */
int drivers_prepare(struct drivers *drivers, const struct settings *settings,
                    const struct placement *placement, struct problem *problem);

/* On each reactor's thread. */
int drivers_open(struct drivers *drivers, struct net *net, struct problem *problem);

/* `listening` may be NULL. */
void drivers_log_ready(const struct drivers *drivers, const struct placement *placement,
                       const weft_address *listening);

/* On the main thread, after the reactors. */
void drivers_release(struct drivers *drivers);

/* What DPDK is asked for, but for hugepages. */
struct dpdk_request drivers_dpdk_request(const struct settings *settings,
                                         const struct placement *placement);
