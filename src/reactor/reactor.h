/*
 * A reactor: one core's loop. Only its own thread touches it, but for the head of its mailbox. It
 * owns no thread, so a caller can step any number of reactors in turn.
 */
#pragma once

#include <weft/reactor.h>

#include "fiber/scheduler.h"
#include "memory/budget.h"
#include "reactor/mailbox.h"

enum { MAX_POLLERS = 4, MAX_LOCALS = 64, COLOUR_BUCKETS = 4096 };

/* The loop's view of a driver. */
struct poller {
    /* Delivers a bounded batch of events without blocking, and returns whether there were any. */
    bool (*poll)(struct poller *poller);
    /* Sends what this turn queued. */
    void (*flush)(struct poller *poller);
    /*
     * Called before sleeping. Returns when the next poll is due, if no event asks for one sooner.
     */
    weft_time (*prepare_sleep)(struct poller *poller);
    /* Sleeps until an event, the doorbell or the timeout. Only the first poller is asked. */
    void (*wait)(struct poller *poller, weft_time timeout);
    /*
     * At most how many more polls it takes to deliver the input that is waiting now, or 0 if the
     * last poll left none. May be NULL.
     */
    size_t (*backlog)(struct poller *poller);
    bool relayed;        /* its input may pass through another reactor or process first */
    weft_time busy_poll; /* how long `wait` polls the NIC before it sleeps, or 0 */
};

/* A wait for the drivers to deliver what had arrived at `began`. */
struct catch_up {
    weft_time began; /* 0 if there is no such wait */
    size_t polls_left;
    weft_time not_before;
};

struct weft_local {
    unsigned index;
    size_t size;
    int (*setup)(void *state, void *arg);
    void (*teardown)(void *state, void *arg);
    void *arg;
};

/* What the reactors of one runtime know of each other. */
struct reactor_group {
    unsigned count;
    struct reactor **reactors;
    _Atomic unsigned local_count;
    struct weft_local locals[MAX_LOCALS];
    struct budget memory;
};

/* The upper layers that keep state for each reactor. The runtime sets it up and tears it down. */
enum state_slot { FILE_STATE, TLS_STATE, HTTP_STATE, STATE_SLOTS };

enum { STATUS_CLASSES = 5 };

/*
 * A reply leaves at the end of its turn, so that is when it is timed. Most of a turn's requests
 * became ready at one time, and share one reading of the clock.
 */
struct replies {
    uint64_t untimed;
    weft_time untimed_since;
    uint64_t by_class[STATUS_CLASSES]; /* from 1xx */
    struct durations times;
};

struct reactor {
    struct scheduler scheduler;
    struct reactor_group *group;
    unsigned id;
    int cpu;         /* or -1 if it is not pinned */
    pid_t thread_id; /* and its CPU time; both 0 in a simulation */
    clockid_t cpu_clock;
    struct net *net;
    void *states[STATE_SLOTS];
    struct list before_flush; /* jobs that never wait, for the end of this turn */

    weft_time spin;            /* the longest that it polls for nothing before it sleeps */
    weft_time last_busy;       /* when a turn last found work */
    weft_time last_busy_began; /* the start of that turn */
    bool worth_spinning;       /* the last pause was shorter than `spin` */
    bool was_busy;             /* the last turn found work, and is not yet in `busy_turns` */
    bool stopping;
    bool handed_over; /* a successor serves the listeners */
    unsigned poller_count;
    struct poller *pollers[MAX_POLLERS];
    struct replies replies;
    struct durations busy_turns;
    struct catch_up catch_up;

    size_t calls_out; /* sent and not yet answered */
    void *local_states[MAX_LOCALS];
    struct mailbox mailbox;
    struct call *colours[COLOUR_BUCKETS]; /* see colour.c */
};

static inline struct reactor *reactor_for(const char *call)
{
    return container_of(scheduler_for(call), struct reactor, scheduler);
}

static inline void reactor_time_replies(struct reactor *reactor, weft_time now)
{
    struct replies *replies = &reactor->replies;

    durations_add_many(&replies->times, MAX(now - replies->untimed_since, 0), replies->untimed);
    replies->untimed = 0;
}

/* For a reply with a status from 100 to 599, to a request that was ready at `since`. */
static inline void reactor_count_reply(struct reactor *reactor, int status, weft_time since)
{
    struct replies *replies = &reactor->replies;

    if (unlikely(replies->untimed_since != since) && replies->untimed > 0)
        reactor_time_replies(reactor, scheduler_read_clock(&reactor->scheduler));
    replies->untimed_since = since;
    replies->untimed++;
    replies->by_class[(unsigned)status / 100 - 1]++;
}

/* Makes it the calling thread's reactor; NULL for none. */
static inline void reactor_enter(struct reactor *reactor)
{
    current_scheduler = reactor ? &reactor->scheduler : NULL;
}

/* Adds reactor `id` to the group, whose count is set. NULL, with errno, on failure. */
struct reactor *reactor_new(struct reactor_group *group, unsigned id, const struct clock *clock);

/* Precondition: none of the group is running. */
void reactor_free(struct reactor *reactor);

/* Precondition: there are fewer than MAX_POLLERS. The first that is added does the sleeping. */
void reactor_add_poller(struct reactor *reactor, struct poller *poller);

/* A poller may remove itself while it is being polled. The next one then misses that turn. */
void reactor_remove_poller(struct reactor *reactor, const struct poller *poller);

/* One turn of the current reactor. It does not block. */
void reactor_turn(struct reactor *reactor);

/* The most polls that any driver needs to deliver the input that is waiting now. */
size_t reactor_backlog(struct reactor *reactor);

/* After a turn's polls: fires the timers that are due, but no timeout ahead of its input. */
void reactor_fire_timers(struct reactor *reactor, weft_time now);

/* Between turns: sleeps until something happens, unless work is waiting or likely. */
void reactor_rest(struct reactor *reactor);

/*
 * Its two halves, for a caller that does the sleeping. The first returns how long to sleep. Unless
 * that is 0, the second must follow.
 */
weft_time reactor_begin_rest(struct reactor *reactor);
void reactor_end_rest(struct reactor *reactor);

/* After a turn: what the thread does until the next one is neither Weft's work nor a stall. */
void reactor_step_away(struct reactor *reactor);

/* Has the drivers prepare for a sleep, and returns when it must end if no event comes. */
weft_time reactor_next_turn_due(struct reactor *reactor);

/* In a fiber: runs the teardown of each of this reactor's states. */
void locals_tear_down(struct reactor *reactor);

/* weft_call_on_all for cleaning up: a cancel does not withdraw it. Returns its error or result. */
int call_on_all_shielded(int (*fn)(void *), void *arg);
