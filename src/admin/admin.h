/*
 * The view inside: --admin's HTTP endpoints, and the socket of the `weft` command. A thread of its
 * own serves both, on kernel sockets, so that they answer while a reactor is stuck.
 */
#pragma once

#include "base/problem.h"
#include "bypass/bypass.h"

/* The control socket's name in the runtime directory ends in this. */
#define CONTROL_SUFFIX ".ctl"

struct admin_config {
    const struct reactor_group *group;
    const char *driver;
    const struct bypass_config *bypass; /* NULL on a kernel driver */
    const char *address;                /* --admin, or NULL */
    bool control;
    bool (*is_ready)(void);
    const _Atomic bool *is_server; /* it became ready by serving an address */
    weft_time stall;               /* --stall */
    weft_time started_at;          /* by the wall clock */
};

/* The main thread calls these. Precondition: the pools have started, and stalls are watched. */
int admin_start(const struct admin_config *config, struct problem *problem);

/* Before the reactors close their drivers. It does nothing unless the start succeeded. */
void admin_stop(void);
