/*
 * Sharing a reactor between handshakes and the rest. One step of a handshake can take milliseconds,
 * so the steps take turns, in order, for about a slice. Then they wait until the other work is
 * done, or has had three times as long.
 */
#pragma once

#include "reactor/reactor.h"

struct handshake_queue {
    struct reactor *reactor;
    /* Fibers. Handshakes that have been begun go first, so that what was paid for is finished. */
    struct list begun;
    struct list fresh;
    bool turn_taken; /* by a fiber that has been woken, or is in its step */
    weft_time spent; /* on steps, since the other work last had its turn */
    weft_time allowance;
    weft_time last_turn;  /* when the loop's turn with the latest step began */
    weft_time resumed_at; /* when the timer woke a fiber that has yet to run, or 0 */
    weft_time resume_by;
    struct timer timer; /* runs while the other work has its turn */
};

void handshake_queue_init(struct handshake_queue *queue, struct reactor *reactor);

/* Returns 0, and then the caller takes its step without waiting. Or -ETIMEDOUT or -ECANCELED. */
int handshake_await_turn(struct handshake_queue *queue, bool begun, weft_time deadline);
void handshake_end_turn(struct handshake_queue *queue, weft_time took);
