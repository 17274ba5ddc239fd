/*
 * The monitor's watchdog of the reactors. It has one that is past its time slice read the clock,
 * and reports one that has stalled.
 */
#pragma once

#include "inspect/snapshot.h"
#include "reactor/reactor.h"

/* What a reactor was doing. */
struct stall {
    weft_time began;
    bool blocked; /* in the kernel; or else it was computing */
    uint64_t fiber_id;
    char fiber_name[NAME_SIZE];
    struct snapshot snapshot;
    char stack[SNAPSHOT_MOST_STACK];
};

/*
 * Once each reactor has its thread. A `limit` of 0 reports nothing. Without a signal, a reactor
 * that is computing is reported with no backtrace. Returns 0 or -errno.
 */
int stalls_watch(const struct reactor_group *group, weft_time limit, bool may_signal);

/* Precondition: the reactors' threads have ended, or it never began. */
void stalls_unwatch(void);

/* Whether the reactor is in a stall that has been noticed. It may block, so not on a reactor. */
bool stall_find(unsigned reactor, struct stall *out);

/* Any thread may make these calls while the reactors are watched, and they do not block. */

/* How long the reactor that polled least lately has gone without, or 0 if all sleep. */
weft_time stalls_longest(weft_time now);

/* Whether one has gone without for the limit. */
bool stalls_any(void);

uint64_t stalls_count(unsigned reactor);
