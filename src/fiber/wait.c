/* Parking and waking, and the public calls that need nothing more. */
#include "fiber/wait.h"

#include "fiber/internal.h"

static const char a_sleep[] = "a sleep";

/* A callback may try a call with a deadline that has passed, and no other. */
SLOW_PATH static int refuse_to_park(struct weft_fiber *self, const char *what, weft_time deadline)
{
    withdraw_clauses(self);
    if (!self->callback_depth)
        return -ECANCELED;
    if (deadline > scheduler_read_clock(self->scheduler))
        log_misuse(WEFT_TEXT("a wait for %s", what),
                   "was begun outside a fiber, in a continuation or a destructor");
    return -ETIMEDOUT;
}

int wait_park(struct scheduler *scheduler, const char *what, weft_time deadline)
{
    struct weft_fiber *self = scheduler->running;

    if (unlikely(self->callback_depth || fiber_must_stop(self)))
        return refuse_to_park(self, what, deadline);
    /* A deadline that has passed still parks for a turn, so that a polling loop lets input in. */
    timer_set(&scheduler->wheel, &self->timeout, deadline);
    self->state = FIBER_PARKED;
    self->waits_for = what;
    self->since = scheduler->now;
    return switch_away(scheduler, false);
}

void wait_finish(struct weft_fiber *fiber, int result)
{
    wait_end(fiber, result);
}

/* The clock counts from boot, so a duration looks like a time long before the program began. */
void wait_check_fired_deadline(struct scheduler *scheduler, const char *what)
{
    const weft_time deadline = scheduler->wheel.firing;

    if (unlikely(deadline >= WEFT_MICROSECOND && deadline < scheduler->began / 2) &&
        log_is_due(&scheduler->next_deadline_log, scheduler->now))
        weft_log(
            WEFT_WARNING,
            WEFT_TEXT("a wait for %s timed out at once: its deadline looks like a duration", what),
            "fix", "pass weft_after(duration)");
}

bool wait_postpone_timeout(struct scheduler *scheduler, struct timer *timer)
{
    if (likely(scheduler->wheel.firing <= scheduler->input_seen_until))
        return false;
    wheel_hold(&scheduler->wheel, timer);
    return true;
}

void wait_time_out(struct timer *timeout)
{
    struct weft_fiber *fiber = container_of(timeout, struct weft_fiber, timeout);

    if (fiber->waits_for != a_sleep && wait_postpone_timeout(fiber->scheduler, timeout))
        return;
    wait_check_fired_deadline(fiber->scheduler, fiber->waits_for);
    wait_finish(fiber, -ETIMEDOUT);
}

void wait_shielded(struct scheduler *scheduler, const char *what, struct list *queue)
{
    struct weft_fiber *self = scheduler->running;
    const bool was_shielded = self->shielded;

    self->shielded = true;
    wait_on(scheduler, what, queue, WEFT_FOREVER);
    self->shielded = was_shielded;
}

weft_time weft_now(void)
{
    struct scheduler *scheduler = current_scheduler;

    return likely(scheduler) ? scheduler_read_clock(scheduler) : clock_read(CLOCK_MONOTONIC);
}

weft_time weft_now_coarse(void)
{
    return scheduler_for(__func__)->now;
}

weft_time weft_after(weft_time duration)
{
    return time_add(weft_now(), duration);
}

int weft_sleep(weft_time duration)
{
    const int result = wait_park(fiber_for(__func__)->scheduler, a_sleep, weft_after(duration));

    return result == -ETIMEDOUT ? 0 : result;
}
