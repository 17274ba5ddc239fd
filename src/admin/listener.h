/* The listening socket of --admin. In a takeover it changes hands with the program's own. */
#pragma once

#include "takeover/offer.h"

struct admin_listener {
    int fd;               /* non-blocking */
    int wake;             /* an eventfd, which is written when `is_open` changes */
    _Atomic bool is_open; /* this process, and no other, is to accept from it */
    struct offer offer;
};

/* The caller keeps `wake`. Returns 0 or a negative errno. */
int admin_listener_open(struct admin_listener *listener, const char *address, int wake,
                        struct problem *problem);

/* Returns a non-blocking connection, or a negative errno. */
int admin_listener_accept(const struct admin_listener *listener);

/* Whether a successor that is ready has it. */
static inline bool admin_listener_is_given(const struct admin_listener *listener)
{
    return listener->offer.state == OFFER_GIVEN;
}

/* Removes a Unix socket's file too, unless a successor has the socket. */
void admin_listener_close(struct admin_listener *listener);
