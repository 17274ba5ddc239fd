/*
 * Whether the process runs on hugepages: one verdict, and at most one message, at start. The
 * drivers take theirs first, and connections and heap buffers follow if there is room for them too.
 */
#pragma once

#include "os/pages.h"

/* What each reactor must have left at start: for connections, their table, and small buffers. */
#define HUGEPAGE_ROOM (4 * HUGEPAGE_SIZE)

struct hugepage_plan {
    enum hugepages wanted;
    size_t room;
    _Atomic unsigned reactors_to_come;
    _Atomic bool driver_is_short;
    const char *outcome; /* on, off, or partly: for the driver alone */
};

/* On the main thread, before any driver opens. */
void hugepages_begin(struct hugepage_plan *plan, enum hugepages wanted, unsigned reactor_count);

/* For DPDK, which maps its own `size` bytes, and starts only once, so that it cannot fall back. */
int hugepages_foresee(const struct hugepage_plan *plan, size_t size, bool *granted,
                      struct problem *problem);

/* On each reactor, with whether its driver got them. The last one gives the verdict. */
int hugepages_report(struct hugepage_plan *plan, bool driver_has_them, struct problem *problem);
