/* --busy-poll on kernel sockets: a reactor's wait first runs the NAPI polls that feed its sockets.
 */
#pragma once

#include <string.h>

#include "base/problem.h"

/* For one wait. epoll polls for all of this time, even past its timeout. */
enum { BUSY_POLL_US = 64 };

static inline int busy_poll_refused(const char *driver, int error, struct problem *problem)
{
    return problem_set(
        problem, -ENOTSUP,
        "use Linux 6.9 or later with CONFIG_NET_RX_BUSY_POLL, or leave --busy-poll out",
        "%s cannot busy poll here: %s", driver, strerror(-error));
}
