/* Where a simulation's seed comes from, and saying it when the run fails or the process dies. */
#pragma once

#include "base/compiler.h"
#include "base/problem.h"

/* Replaces *seed with WEFT_SIM_SEED, if that is set. Returns 0 or -EINVAL. */
int seed_read_override(uint64_t *seed, struct problem *problem);

/* Until seed_unwatch, a fatal signal, a sanitizer's report or an exit logs it. One at a time. */
void seed_watch(uint64_t seed);
void seed_unwatch(void);
bool seed_is_watched(void);

/* Logs a failure with the watched seed. `host` and `fibers` may be NULL. */
void seed_log(const char *message, const char *host, const char *fibers);
