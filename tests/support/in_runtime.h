/*
 * For tests that run as the runtime's first fiber, on whichever driver the options name. A failed
 * assertion aborts, since cmocka's usual jump would leave a fiber's stack behind.
 */
#pragma once

#include <weft/weft.h>

#include "support.h"

/* Long enough that only a fault reaches it. */
#define SOON weft_after(10 * WEFT_SECOND)
#define BRIEFLY weft_after(2 * WEFT_MILLISECOND)

struct pair {
    weft_conn *client;
    weft_conn *server;
};

/* --host, with port 0. */
extern const char *any_port;

int run_in_runtime(int argc, char **argv, const struct CMUnitTest *tests, size_t count);

weft_fiber *spawn(int (*function)(void *), void *argument);
int join(weft_fiber *fiber);
weft_conn *connect_to(const weft_address *address);
struct pair pair_through(weft_listener *listener);
struct pair pair_open(void);
void pair_abort(struct pair pair);

/* Writes a string, or reads exactly that. */
void say(weft_conn *conn, const char *text);
void hear(weft_conn *conn, const char *text);

/* Sleeps until the counter has the value. */
void await_value(const _Atomic int *counter, int value);
