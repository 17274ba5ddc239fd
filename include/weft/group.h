/* Scheduling groups: how a reactor's time is divided when there is not enough for all. */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/*
 * A group is known by its address, so define it as a static constant. Each reactor has its own run
 * queue for it. NULL is the default group, where handlers, calls and continuations begin.
 */
typedef struct weft_group {
    const char *name;
    unsigned shares; /* busy groups get time in this proportion; 0 is 100, as the default has */
    bool urgent;     /* runs ahead of the others, for up to every other time slice */
    WEFT_RESERVED(4);
} weft_group;

/*
 * Moves the calling fiber, and those that it spawns from now on, and waits for that group's turn.
 * Returns 0, -ECANCELED, or -ENOSPC past 15 groups on a reactor.
 */
int weft_group_enter(const weft_group *group);

/* How long the group has run on this reactor, counted from the first use of any but the default. */
weft_time weft_group_time(const weft_group *group);

WEFT_END_API
