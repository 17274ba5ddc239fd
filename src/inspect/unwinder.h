/* Backtraces and names for this process's code, by libdw. It reads files, so not on a reactor. */
#pragma once

#include "inspect/snapshot.h"

enum { MOST_FRAMES = 64 };

struct unwinder;

/* NULL without memory. One thread uses it at a time. */
struct unwinder *unwinder_new(void);
void unwinder_free(struct unwinder *unwinder);

/* Stores an address in each frame's current instruction, innermost first. Returns how many. */
size_t unwinder_walk(struct unwinder *unwinder, const struct snapshot *snapshot,
                     uint64_t places[MOST_FRAMES]);

/* "function (file:line)", or as much as is known. It lasts as long as the unwinder. */
const char *unwinder_describe(struct unwinder *unwinder, uint64_t place);
