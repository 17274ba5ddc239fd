/* weft_dump_fibers for a thread that is not a reactor. */
#pragma once

#include <stdio.h>

/*
 * Pauses each reactor in turn, for as long as copying its oldest `most_fibers` takes. Returns 0,
 * -ENOMEM or the stream's error.
 */
int dump_from_outside(FILE *out, unsigned reactor_count, size_t most_fibers);
