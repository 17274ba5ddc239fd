/* Scheduling groups: how a reactor's time is divided when there is not enough for all. */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/*
 * A group is identified by its address, so define it as a static constant. Each reactor has its own
 * run queue for each group. NULL is the default group, where handlers, calls and continuations
 * begin.
 */
typedef struct weft_group {
    const char *name;
    /*
     * Busy groups get time in proportion to their shares. Default: 100, which the default group
     * also has.
     */
    unsigned shares;
    /* Runs ahead of other groups, but gets at most every second time slice while they have work. */
    bool urgent;
    WEFT_RESERVED(4);
} weft_group;

/*
 * Moves the calling fiber, and the fibers that it spawns from now on, into the group, and waits
 * until the group is next scheduled. Returns 0, -ECANCELED, or -ENOSPC for more than 15 groups on a
 * reactor.
 */
int weft_group_enter(const weft_group *group);

/*
 * Returns how long the group has run on this reactor. Counting starts when a group other than the
 * default is first used.
 */
weft_time weft_group_time(const weft_group *group);

WEFT_END_API
