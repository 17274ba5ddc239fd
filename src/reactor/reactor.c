/* The loop. */
#include "reactor/reactor.h"

#include <stdlib.h>
#include <string.h>
#include <weft/program.h>

#include "fiber/slice.h"

/* Nobody says when a full ring has room again, so its sender looks this often. */
#define FULL_RING_RETRY (50 * WEFT_MICROSECOND)

/* A turn is timed by the next reading of the clock, so that timing takes no reading of its own. */
static inline void time_last_turn(struct reactor *reactor, weft_time now)
{
    const _Atomic weft_time *began = &reactor->scheduler.slice.turn_began;

    if (reactor->replies.untimed > 0)
        reactor_time_replies(reactor, now);
    if (reactor->was_busy)
        durations_add(&reactor->busy_turns,
                      now - atomic_load_explicit(began, memory_order_relaxed));
}

void reactor_turn(struct reactor *reactor)
{
    struct scheduler *scheduler = &reactor->scheduler;
    const weft_time now = scheduler_read_clock(scheduler);
    bool busy = false;

    time_last_turn(reactor, now);
    slice_note_turn(scheduler);
    for (unsigned i = 0; i < reactor->poller_count; i++)
        busy |= reactor->pollers[i]->poll(reactor->pollers[i]);
    if (atomic_load_explicit(&reactor->mailbox.has_mail, memory_order_relaxed)) {
        mailbox_deliver(reactor);
        busy = true;
    }
    if (now >= scheduler->wheel.next_due || unlikely(scheduler->wheel.held))
        reactor_fire_timers(reactor, now);

    if (scheduler_has_work(scheduler)) {
        scheduler_run(scheduler);
        busy = true;
    }

    while (unlikely(!list_empty(&reactor->before_flush))) {
        struct job *job = list_pop(&reactor->before_flush, struct job, link);

        job->run(job);
    }
    for (unsigned i = 0; i < reactor->poller_count; i++)
        reactor->pollers[i]->flush(reactor->pollers[i]);
    if (!list_empty(&reactor->mailbox.unflushed))
        mailbox_flush(reactor);
    reactor->was_busy = busy;
    if (busy) {
        reactor->last_busy = scheduler->now;
        reactor->last_busy_began = now;
    }
}

static inline void end_last_turn(struct reactor *reactor)
{
    time_last_turn(reactor, reactor->scheduler.now);
    reactor->was_busy = false;
    slice_note_sleep(&reactor->scheduler);
}

void reactor_step_away(struct reactor *reactor)
{
    if (reactor->was_busy)
        scheduler_read_clock(&reactor->scheduler);
    end_last_turn(reactor);
}

weft_time reactor_next_turn_due(struct reactor *reactor)
{
    weft_time due = reactor->scheduler.wheel.next_due;

    if (unlikely(reactor->scheduler.wheel.held))
        due = MIN(due, reactor->catch_up.not_before);
    if (!list_empty(&reactor->mailbox.unflushed))
        due = MIN(due, reactor->scheduler.now + FULL_RING_RETRY);
    for (unsigned i = 0; i < reactor->poller_count; i++) {
        const weft_time poll_due = reactor->pollers[i]->prepare_sleep(reactor->pollers[i]);

        due = MIN(due, poll_due);
    }
    return due;
}

inline __attribute__((always_inline)) weft_time reactor_begin_rest(struct reactor *reactor)
{
    struct scheduler *scheduler = &reactor->scheduler;

    if (scheduler_has_work(scheduler) || !list_empty(&reactor->before_flush))
        return 0;

    const weft_time busy_poll = reactor->pollers[0]->busy_poll;
    const bool spins =
        reactor->worth_spinning && scheduler->now - reactor->last_busy < reactor->spin;

    /* The kernel polls a NIC only for a thread that waits, so that is where such a reactor spins.
     */
    if (spins && !busy_poll)
        return 0;

    const weft_time due = reactor_next_turn_due(reactor);

    if (due <= scheduler->now || due <= scheduler_read_clock(scheduler))
        return 0;
    if (!mailbox_prepare_sleep(&reactor->mailbox)) {
        mailbox_awake(&reactor->mailbox);
        return 0;
    }
    scheduler->counters.sleeps++;
    end_last_turn(reactor);
    return MIN(due - scheduler->now, spins ? busy_poll : WEFT_FOREVER);
}

void reactor_end_rest(struct reactor *reactor)
{
    reactor->worth_spinning =
        scheduler_read_clock(&reactor->scheduler) - reactor->last_busy < reactor->spin;
    mailbox_awake(&reactor->mailbox);
}

void reactor_rest(struct reactor *reactor)
{
    const weft_time timeout = reactor_begin_rest(reactor);

    if (timeout == 0)
        return;
    reactor->pollers[0]->wait(reactor->pollers[0], timeout);
    reactor_end_rest(reactor);
}

struct reactor *reactor_new(struct reactor_group *group, unsigned id, const struct clock *clock)
{
    struct reactor *reactor = aligned_alloc(CACHE_LINE, sizeof *reactor);

    if (!reactor)
        return NULL;
    memset(reactor, 0, sizeof *reactor);
    reactor->group = group;
    reactor->id = id;
    reactor->cpu = -1;
    reactor->worth_spinning = true;
    list_init(&reactor->before_flush);
    scheduler_init(&reactor->scheduler, clock);

    const int error = mailbox_init(&reactor->mailbox, group->count);

    if (error) {
        reactor_free(reactor);
        errno = -error;
        return NULL;
    }
    return group->reactors[id] = reactor;
}

void reactor_free(struct reactor *reactor)
{
    for (unsigned index = 0; index < MAX_LOCALS; index++)
        free(reactor->local_states[index]);
    mailbox_destroy(&reactor->mailbox);
    scheduler_destroy(&reactor->scheduler);
    free(reactor);
}

unsigned weft_reactor_id(void)
{
    return reactor_for(__func__)->id;
}

unsigned weft_reactor_count(void)
{
    return reactor_for(__func__)->group->count;
}

int64_t weft_counter(const char *name)
{
    return counters_find(&scheduler_for(__func__)->counters, name);
}

void reactor_add_poller(struct reactor *reactor, struct poller *poller)
{
    reactor->pollers[reactor->poller_count++] = poller;
}

void reactor_remove_poller(struct reactor *reactor, const struct poller *poller)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < reactor->poller_count; i++)
        if (reactor->pollers[i] != poller)
            reactor->pollers[kept++] = reactor->pollers[i];
    reactor->poller_count = kept;
}

bool weft_stopping(void)
{
    return reactor_for(__func__)->stopping;
}
