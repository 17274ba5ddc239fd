/*
 * Restarts that drop nothing. A new process borrows the old one's offers as it starts, and uses
 * none until it is ready, so its failure costs nothing. Then it tells the old one to retire. Each
 * learns of the other's end, however that comes, when the connection between them closes.
 */
#pragma once

#include "reactor/reactor.h"
#include "takeover/offer.h"

struct takeover_config {
    bool wanted;                        /* --takeover */
    char arrangement[ARRANGEMENT_SIZE]; /* the kind of driver, which both must have */
    weft_time drain;
    /*
     * Runs on each reactor after a change, for its drivers to act on the offers' states. Returns
     * whether those have no more to do for what they have given away.
     */
    bool (*follow)(struct reactor *reactor);
    void (*shut_down)(void);
};

/* The main thread makes these four calls, in this order. */

/* Before the drivers open. */
void takeover_begin(const struct takeover_config *config);

/* Once the reactors run. Starts the thread that deals with the other processes. */
int takeover_start(const struct reactor_group *group, struct problem *problem);

/* Before the reactors are freed. It may follow a start that failed or never was. */
void takeover_stop(void);

/* Once no driver is in use. A successor takes this for the end of the process. */
void takeover_end(void);

/* From any thread, just before the ready line: serves what was borrowed, and begins to lend. */
void takeover_ready(void);

/* After that, once nothing can fail and a supervisor follows this process: the old one retires. */
void takeover_complete(void);
