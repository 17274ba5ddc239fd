/* A call between reactors. The caller's reactor allocates the record, and frees it on the reply. */
#pragma once

#include <weft/continuation.h>

#include "reactor/reactor.h"

enum call_state { CALL_PENDING, CALL_STARTED, CALL_WITHDRAWN };

struct call {
    /* Both sides race for this, so that withdrawing works even while the target is stuck. */
    _Atomic enum call_state state;
    int (*function)(void *);
    void *argument;
    weft_time deadline;
    uint64_t colour;
    unsigned origin;
    bool spared;

    /* The target's, until it replies. */
    struct job job;
    struct message reply;
    int result;
    bool expired;
    /* For the first of its colour, which stands for the colour in the target's table. */
    struct call *next_colour;
    struct list behind; /* jobs */
    const struct weft_fiber *fiber;

    /* The origin's. */
    struct message request;
    struct list waiter;
    weft_continuation then;
    bool answered;
};

/* One that is ready to send, by its `request`, or NULL. */
struct call *call_new(struct reactor *origin, int (*function)(void *), void *argument,
                      weft_time deadline);

/* Waits, frees it, and returns as weft_call_on does. */
int call_end(struct reactor *origin, struct call *call, int *result);
void call_free(struct reactor *origin, struct call *call);

/* On the target: runs it, unless it is withdrawn or late, and replies at the end of the turn. */
void call_run(struct job *job);
