/*
 * A reactor's thread. The main thread leads every worker through the phases together: it sets the
 * next one, and each worker reports when it has nothing left to do in it.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "fiber/overflow.h"
#include "runtime/drivers.h"

enum phase {
    PHASE_NONE,
    PHASE_OPENING,      /* drivers start */
    PHASE_RUNNING,      /* reactor 0 runs the program */
    PHASE_DRAINING,     /* listeners and idle connections close; requests finish */
    PHASE_CANCELLING,   /* fibers are cancelled, but for those that were waiting on a server */
    PHASE_FINISHING,    /* those are too */
    PHASE_TEARING_DOWN, /* per-reactor state */
    PHASE_SWEEPING,     /* fibers that a teardown started are cancelled */
    PHASE_FLUSHING,     /* what is still open closes, and written data is delivered */
    PHASE_ABORTING,     /* the rest is reset, while a reactor with no queue can still send */
    PHASE_EXITING,
};

/* What the main thread and the workers share. */
struct crew {
    _Atomic enum phase phase;
    sem_t *progress; /* posted when a worker settles */
    struct reactor_group group;
    struct drivers *drivers;
    weft_time spin;
    const weft_program *program;
    void (*announce_ready)(const weft_address *listening);

    /* Read after the workers are joined. */
    int program_result;
    bool program_interrupted; /* shutdown began before it returned */
};

struct worker {
    struct crew *crew;
    struct reactor *reactor; /* freed by the main thread, since other workers send to it */
    pthread_t thread;
    _Atomic enum phase settled;
    bool tearing_down;
    int error; /* with `problem`, if it could not open */
    struct problem problem;
    struct net net;
    struct signal_stack signal_stack;
};

/* Makes its reactor. `cpu` is -1 for none. */
int worker_init(struct worker *worker, struct crew *crew, unsigned id, int cpu,
                struct problem *problem);

/*
 * Starts the thread, in PHASE_OPENING. Precondition: every reactor exists, since it may send to
 * any.
 */
int worker_start(struct worker *worker, struct problem *problem);
