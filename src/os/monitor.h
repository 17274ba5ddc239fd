/*
 * The monitor: one thread that looks in on the others. It runs while the runtime does, and never in
 * a simulation. Any thread may make these calls, but a patrol may only wake it.
 */
#pragma once

#include <weft/time.h>

#include "base/list.h"

/* The caller owns the record. */
struct patrol {
    struct list link;
    /* Returns when it wants to be called next, or WEFT_FOREVER. It may be called sooner. */
    weft_time (*check)(struct patrol *patrol, weft_time now);
};

/* Returns 0 or a negative errno. */
int monitor_start(void);
void monitor_stop(void);

void monitor_add(struct patrol *patrol);

/* When this returns, its `check` is not running. */
void monitor_remove(struct patrol *patrol);

/* Has every patrol called soon. It never blocks. */
void monitor_wake(void);
