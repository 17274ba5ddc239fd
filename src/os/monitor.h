/*
 * The monitor: one thread that looks in on the others. It runs while the runtime does, and never in
 * a simulation. Any thread may make these calls, but a watchdog may only wake it.
 */
#pragma once

#include <weft/time.h>

#include "base/list.h"

/* The caller owns the record. */
struct watchdog {
    struct list link;
    /* Returns when it wants to be called next, or WEFT_FOREVER. It may be called sooner. */
    weft_time (*check)(struct watchdog *watchdog, weft_time now);
};

/* Returns 0 or a negative errno. */
int monitor_start(void);
void monitor_stop(void);

void monitor_add(struct watchdog *watchdog);

/* When this returns, its `check` is not running. */
void monitor_remove(struct watchdog *watchdog);

/* Has every watchdog called soon. It never blocks. */
void monitor_wake(void);
