/* Hooks into start-up and shutdown. docs/operations/lifecycle.md has the order and the deadlines.
 */
#pragma once

#include <weft/api.h>

WEFT_BEGIN_API

/* The phases, in the order that they come. A hook runs before the step that its phase names. */
typedef enum weft_phase {
    WEFT_PHASE_STARTING,   /* the options have been read; next, devices and reactors start */
    WEFT_PHASE_STARTED,    /* devices and reactors have started; next, the program's `start` runs */
    WEFT_PHASE_READY,      /* the ready line has been printed; next, systemd is told */
    WEFT_PHASE_NOT_READY,  /* shutdown has been asked for, and reported; next, --shutdown-delay */
    WEFT_PHASE_DRAINING,   /* listeners and idle connections close, and requests finish */
    WEFT_PHASE_CANCELLING, /* fibers that are left are cancelled */
    WEFT_PHASE_FINISHING,  /* started tasks finish, states are torn down, and output is delivered */
    WEFT_PHASE_STOPPING,   /* the pools stop, then the reactors, then the drivers */
    WEFT_PHASE_STOPPED     /* no thread of Weft's runs the program's code: libraries may clean up */
} weft_phase;

/*
 * Registers hook(arg) to be called in that phase of the current or the next weft_run, on the thread
 * that called weft_run. The hook may block, and may use weft_call_in until WEFT_PHASE_FINISHING.
 * Hooks of one phase run oldest first up to WEFT_PHASE_READY, and newest first after it.
 *
 * A negative errno from a hook makes the exit status 1. Up to WEFT_PHASE_READY it also stops the
 * program. After a failure before WEFT_PHASE_STARTED the only later phase is WEFT_PHASE_STOPPED. A
 * simulation has no phases. Any thread may call this. Returns 0, -EINVAL, -EALREADY if the phase
 * has begun, or -ENOSPC past 64 hooks.
 */
int weft_on_phase(weft_phase phase, int (*hook)(void *arg), void *arg);

/*
 * What /readyz says: true from the ready line until shutdown is asked for. Any thread may call it.
 */
bool weft_is_ready(void);

WEFT_END_API
