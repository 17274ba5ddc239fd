/*
 * The one wait primitive. A fiber adds a clause to each wait queue that may wake it, and parks; the
 * first to fire wins. A wait queue is a plain list. Clauses live on the waiter's stack, so waiting
 * allocates nothing.
 */
#pragma once

#include "fiber/scheduler.h"

struct clause {
    struct list link;       /* in a wait queue */
    struct clause *sibling; /* the same fiber's next clause */
    struct weft_fiber *fiber;
    int result; /* what wait_park returns if this clause wins; not negative */
};

/*
 * Waits in a queue without a fiber. It is for queues that only wake_all wakes, which takes it out
 * and calls `notify`. That must not add it again.
 */
struct observer {
    struct clause clause; /* with no fiber */
    void (*notify)(struct observer *observer);
};

static inline void observer_init(struct observer *observer, void (*notify)(struct observer *))
{
    *observer = (struct observer){.notify = notify};
    list_init(&observer->clause.link);
}

static inline void observer_add(struct observer *observer, struct list *queue)
{
    if (!list_linked(&observer->clause.link))
        list_append(queue, &observer->clause.link);
}

static inline void observer_remove(struct observer *observer)
{
    list_remove(&observer->clause.link);
}

static inline void wait_add(struct scheduler *scheduler, struct clause *clause, struct list *queue,
                            int result)
{
    struct weft_fiber *self = scheduler->running;

    clause->sibling = self->clauses;
    clause->fiber = self;
    clause->result = result;
    self->clauses = clause;
    list_append(queue, &clause->link);
}

/*
 * Returns the winning clause's result, -ETIMEDOUT or -ECANCELED. No clause is left in its queue.
 * `what` is for a dump, where it follows the words "waits for".
 */
int wait_park(struct scheduler *scheduler, const char *what, weft_time deadline);

static inline void withdraw_clauses(struct weft_fiber *fiber)
{
    for (struct clause *clause = fiber->clauses; clause; clause = clause->sibling)
        list_remove(&clause->link);
    fiber->clauses = NULL;
}

/* Ends a parked fiber's wait. */
HOT_PATH void wait_end(struct weft_fiber *fiber, int result)
{
    withdraw_clauses(fiber);
    timer_pause(&fiber->timeout);
    fiber->wake_result = result;
    fiber->state = FIBER_RUNNABLE;
    scheduler_make_ready(fiber->scheduler, fiber);
}

/* The same, out of line. */
void wait_finish(struct weft_fiber *fiber, int result);

void wait_time_out(struct timer *timeout);

/*
 * For a timeout that is firing. If input that arrived in time may still be waiting in a driver, has
 * the timer fire again later, and returns true.
 */
bool wait_postpone_timeout(struct scheduler *scheduler, struct timer *timer);

/* For a timer that is firing at a deadline of the program's: warns if that was a duration. */
void wait_check_fired_deadline(struct scheduler *scheduler, const char *what);

/* Waits on one queue. Returns 0, -ETIMEDOUT or -ECANCELED. */
static inline int wait_on(struct scheduler *scheduler, const char *what, struct list *queue,
                          weft_time deadline)
{
    struct clause clause;

    wait_add(scheduler, &clause, queue, 0);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): waking takes it out of the queue */
    return wait_park(scheduler, what, deadline);
}

/* Waits on one queue for as long as it takes, even in a cancelled fiber. */
void wait_shielded(struct scheduler *scheduler, const char *what, struct list *queue);

/* Returns the fiber that it woke, or NULL. */
static inline struct weft_fiber *wake_one(struct list *queue)
{
    if (list_empty(queue))
        return NULL;

    const struct clause *clause = list_first(queue, struct clause, link);

    wait_finish(clause->fiber, clause->result);
    return clause->fiber;
}

static inline void wake_all(struct list *queue)
{
    while (!list_empty(queue)) {
        struct clause *clause = list_first(queue, struct clause, link);

        if (likely(clause->fiber)) {
            wait_finish(clause->fiber, clause->result);
        } else {
            struct observer *observer = container_of(clause, struct observer, clause);

            observer_remove(observer);
            observer->notify(observer);
        }
    }
}

/* For a queue about to be woken: the stack around its first clause, and later the record. */
static inline void wait_prefetch_frames(const struct list *queue)
{
    enum { BELOW = 2 * CACHE_LINE, ABOVE = 5 * CACHE_LINE };

    if (!list_empty(queue))
        prefetch_range((const char *)queue->next - BELOW, BELOW + ABOVE);
}

static inline void wait_prefetch_fiber(const struct list *queue)
{
    if (!list_empty(queue))
        prefetch_range(list_first(queue, struct clause, link)->fiber,
                       offsetof(struct weft_fiber, function));
}

static inline bool fiber_must_stop(const struct weft_fiber *fiber)
{
    return fiber->cancelled && !fiber->shielded;
}

/* What a call that only lets others run returns. */
static inline int fiber_status(const struct weft_fiber *fiber)
{
    return unlikely(fiber_must_stop(fiber)) ? -ECANCELED : 0;
}
