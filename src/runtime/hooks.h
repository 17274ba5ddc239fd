/* The program's hooks. The main thread runs them. */
#pragma once

#include <weft/phase.h>
#include <weft/time.h>

/*
 * Returns 0 or the first error, which it has logged. One that is still running at the deadline ends
 * the process.
 */
int hooks_run(weft_phase phase, weft_time deadline);

/* For the next run of the runtime. */
void hooks_clear(void);
