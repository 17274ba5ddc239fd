/*
 * A reactor's life. The main thread, or the simulator, leads every worker through the phases
 * together: it sets the next one, and each worker reports when it has nothing left to do in it.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "fiber/overflow.h"
#include "http/core/state.h"
#include "io/state.h"
#include "runtime/drivers.h"
#include "tls/state.h"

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

/* How long a phase may take once --drain has run out. */
#define GRACE (2 * WEFT_SECOND)

struct worker;

/* What the leader and the workers share. */
struct worker_group {
    _Atomic enum phase phase;
    sem_t *progress; /* posted when a worker settles; may be NULL */
    const struct clock *clock;
    struct reactor_group group;
    struct drivers *drivers;
    weft_time spin;
    weft_time slice;
    weft_limits limits;
    const weft_program *program; /* NULL if it is not to be run */
    _Atomic bool program_ended;
    void (*announce_ready)(const weft_address *listening);
    void (*stop)(
        struct worker_group *shared); /* if not NULL, what weft_stop does on its reactors */
    /* If not NULL, what the one reactor's thread calls in place of worker_step. */
    bool (*step)(struct worker *worker);

    /* Read after the workers are joined. */
    int program_result;
    bool program_interrupted; /* shutdown began before it returned */
};

struct worker {
    struct worker_group *shared;
    struct reactor *reactor; /* freed by the main thread, since other workers send to it */
    pthread_t thread;
    enum phase phase; /* the one that it is in */
    _Atomic enum phase settled;
    bool tearing_down;
    unsigned accepting_turns; /* spent on what had arrived before the drain */
    weft_time accepting_ends;
    int error; /* with `problem`, if it could not open */
    struct problem problem;
    struct net net;
    struct file_state files;
    struct tls_state tls;
    struct http_state http;
    struct signal_stack signal_stack;
};

/* Makes its reactor. `cpu` is -1 for none. */
int worker_init(struct worker *worker, struct worker_group *shared, unsigned id, int cpu,
                struct problem *problem);

/*
 * Starts the thread, in PHASE_OPENING. Precondition: every reactor exists, since it may send to
 * any.
 */
int worker_start(struct worker *worker, struct problem *problem);

/*
 * The parts of that thread, for a leader that steps the worker itself. Drivers open after the
 * first.
 */
void worker_open(struct worker *worker);
void worker_close(struct worker *worker);

/* A turn, and the rest after it. Returns false in PHASE_EXITING. Precondition: it is entered. */
bool worker_step(struct worker *worker);

/* The rules of shutdown, which is each phase from PHASE_DRAINING to PHASE_ABORTING in turn. */

/* When the leader stops waiting for a phase that begins `now`. */
weft_time phase_deadline(enum phase phase, weft_time now, weft_time drained_by);

/* Whether the next phase needs this one to have settled, so that being late is fatal. */
bool phase_must_settle(enum phase phase);

/* Says what it means that the worker has missed the deadline, if that is worth saying. */
void worker_log_late(const struct worker *worker, weft_time drain);

/* What the program returned, or 0 if it only passed on the news of shutdown. */
int worker_group_result(const struct worker_group *shared);
