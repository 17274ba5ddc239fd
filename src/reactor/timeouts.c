/*
 * A timeout never beats input that had already arrived. Each poll delivers a bounded batch, so
 * after a pause or under overload a deadline can pass while its input still waits in a driver. Such
 * a timeout is held back until the drivers are empty, or have been polled often enough to deliver
 * all that they had. Sleeps and other timers are not held.
 */
#include "reactor/reactor.h"

/*
 * No driver can tell what is still on its way through another reactor. A timer as late as
 * PAUSE_SIGN suggests that the whole process was paused, so the others get time to catch up too.
 */
#define PAUSE_SIGN (10 * WEFT_MILLISECOND)
#define LONGEST_RELAY_WAIT (250 * WEFT_MILLISECOND)
enum { RELAY_WAIT_PER_LATENESS = 4 };

size_t reactor_backlog(struct reactor *reactor)
{
    size_t most = 0;

    for (unsigned i = 0; i < reactor->poller_count; i++) {
        struct poller *poller = reactor->pollers[i];
        const size_t polls = poller->backlog ? poller->backlog(poller) : 0;

        most = MAX(most, polls);
    }
    return most;
}

static weft_time relay_wait(const struct reactor *reactor, weft_time now)
{
    /* The wheel may say that a timer was due before the turn that set it. */
    const weft_time lateness =
        now - MAX(reactor->scheduler.wheel.next_due, reactor->last_busy_began);

    for (unsigned i = 0; i < reactor->poller_count && lateness >= PAUSE_SIGN; i++)
        if (reactor->pollers[i]->relayed)
            return MIN(RELAY_WAIT_PER_LATENESS * lateness, LONGEST_RELAY_WAIT);
    return 0;
}

/* Returns the time before which all input has been delivered. */
static weft_time catch_up(struct reactor *reactor, weft_time now)
{
    struct catch_up *wait = &reactor->catch_up;
    const size_t polls = reactor_backlog(reactor);

    if (wait->began)
        wait->polls_left -= wait->polls_left > 0;
    else
        *wait = (struct catch_up){now, polls, now + relay_wait(reactor, now)};
    if (now < wait->not_before || (polls > 0 && wait->polls_left > 0))
        return reactor->scheduler.input_seen_until;

    const weft_time seen_until = polls == 0 ? now : wait->began;

    *wait = (struct catch_up){0};
    return seen_until;
}

void reactor_fire_timers(struct reactor *reactor, weft_time now)
{
    struct scheduler *scheduler = &reactor->scheduler;

    /* A wait that nothing needed is not taken for that of a later timeout. */
    if (!scheduler->wheel.held && now >= reactor->catch_up.not_before)
        reactor->catch_up = (struct catch_up){0};
    scheduler->input_seen_until = catch_up(reactor, now);
    if (!reactor->catch_up.began)
        wheel_release(&scheduler->wheel);
    wheel_advance(&scheduler->wheel, now);
}
