/*
 * A dump of all fibers, to find out why one is not running. docs/guide/debugging.md shows a dump,
 * and how to get one from a core file.
 */
#pragma once

#include <stdio.h>
#include <weft/api.h>

WEFT_BEGIN_API

/*
 * Writes each reactor's run queues, and each fiber with its state and backtrace. Waits up to 1 s
 * for the other reactors, and then while the task pool writes and flushes `out`. Returns 0,
 * weft_offload's error, or the stream's.
 */
int weft_dump_fibers(FILE *out);

WEFT_END_API
