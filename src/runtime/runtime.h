/* The process's one runtime. The main thread owns it, and other threads touch only its atomics. */
#pragma once

#include "runtime/worker.h"

struct runtime {
    struct settings settings;
    struct placement placement;
    struct drivers drivers;
    struct worker_group shared;
    struct worker *workers;
    unsigned made;
    unsigned started;
    int hook_error;
    _Atomic bool announced; /* a reactor has taken on the ready line */
    _Atomic bool ready_printed;
    _Atomic bool handed_over;
};

/* Sets the phase. Returns the first worker that has not settled by the deadline, or NULL. */
struct worker *runtime_lead(struct runtime *runtime, enum phase phase, weft_time deadline);

/*
 * Begins shutdown as weft_stop does, but with no delay or notice, since a successor serves. Any
 * thread may call it.
 */
void runtime_hand_over(void);

/* From the request to stop until only the threads are left. It exits if one is stuck. */
void shutdown_drain(struct runtime *runtime);

/* Ends those that were started. */
void shutdown_end_threads(struct runtime *runtime);
