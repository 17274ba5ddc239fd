/* The process's one runtime. The main thread owns it, and other threads touch only its atomics. */
#pragma once

#include "runtime/worker.h"

/* How a launched runtime's main thread tells the program's. */
struct launch_hooks {
    void (*ready)(void);
    void (*stuck)(void); /* does not return */
};

struct runtime {
    const struct launch_hooks *launched; /* NULL if the process is the runtime's */
    weft_program program;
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

/*
 * Copies the program and reads its settings. Returns as options_read does, or -EBUSY, and has
 * logged any error. After OPTIONS_READ, the caller must free *out.
 */
int runtime_new(struct runtime **out, const weft_program *program, size_t program_size,
                size_t option_size, struct option_source source);
void runtime_free(struct runtime *runtime);

/* On the thread that is to be the main one. Returns what the program did, or an error. */
int runtime_run(struct runtime *runtime);

/*
 * weft_launch, for a runtime of one reactor whose turns other threads take too. The reactor's own
 * thread calls `step` until that returns false. The caller has the ready line logged, later.
 */
int runtime_launch_shared(const char *const *settings, bool (*step)(struct worker *worker));

/* Asks for shutdown, or for TLS files to be read again. A signal handler may call these. */
void runtime_request_stop(void);
void runtime_request_reload(void);

/* Sets the phase. Returns the first worker that has not settled by the deadline, or NULL. */
struct worker *runtime_lead(struct runtime *runtime, enum phase phase, weft_time deadline);

/*
 * Begins shutdown as weft_stop does, but with no delay or notice, since a successor serves. Any
 * thread may call it.
 */
void runtime_hand_over(void);

/* From the request to stop until only the threads are left. If one is stuck, it does not return. */
void shutdown_drain(struct runtime *runtime);

/* Ends those that were started. */
void shutdown_end_threads(struct runtime *runtime);
