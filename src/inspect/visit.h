/* A look into a reactor from another thread. It takes no fiber, so it works under overload. */
#pragma once

#include "reactor/reactor.h"

#define ANSWER_TIME WEFT_SECOND

/*
 * Blocks while the reactor's loop calls `look`, which must not wait. Returns what that returned,
 * -ETIMEDOUT if it had not begun within ANSWER_TIME, -ESHUTDOWN, -ENOBUFS or -ENOMEM.
 */
int visit_reactor(unsigned id, int (*look)(struct reactor *reactor, void *argument),
                  void *argument);

/* One of those errors, for an operator. */
const char *visit_explain(int error);
