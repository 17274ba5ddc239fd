/* Continuations on their own reactor, and the adaptors between them and fibers. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <weft/continuation.h>

#include "fiber/internal.h"
#include "fiber/wait.h"

enum { DEEPEST_NESTING = 32 };

struct pending {
    struct scheduled record;
    weft_time due;
    weft_time interval; /* 0 unless it repeats */
    /* For weft_await. */
    weft_pin pin;
    struct list waiter;
};

void weft_pin_init(weft_pin *pin, void (*release)(weft_pin *pin))
{
    *pin = (weft_pin){.release = release, .owner = scheduler_for(__func__), .count = 1};
}

static void check_pin(const weft_pin *pin, const char *call)
{
    if (unlikely(pin->owner != current_scheduler))
        log_misuse(call, "was given a pin of another reactor");
    if (unlikely(pin->count == 0))
        log_misuse(call, "was given a pin that has been released");
}

void weft_pin_hold(weft_pin *pin)
{
    check_pin(pin, __func__);
    pin->count++;
}

void weft_pin_drop(weft_pin *pin)
{
    check_pin(pin, __func__);
    if (--pin->count > 0)
        return;

    struct weft_fiber *self = current_scheduler->running;

    pin->generation++;
    self->callback_depth++;
    pin->release(pin);
    self->callback_depth--;
}

weft_continuation weft_then(void (*fn)(void *arg, int result), void *arg, weft_pin *pin)
{
    if (pin)
        weft_pin_hold(pin);
    return (weft_continuation){fn, arg, pin, pin ? pin->generation : 0};
}

static void check_unused(const weft_continuation *then, const char *call)
{
    if (!then->pin)
        return;
    if (unlikely(then->pin->owner != current_scheduler))
        log_misuse(call, "was given a continuation of another reactor");
    if (unlikely(then->pin->generation != then->generation))
        log_misuse(call, "was given a continuation that has been continued or discarded already");
}

void weft_discard(weft_continuation then)
{
    check_unused(&then, __func__);
    if (then.pin)
        weft_pin_drop(then.pin);
}

static void call(struct weft_fiber *self, weft_continuation then, int result)
{
    self->callback_depth++;
    if (then.fn)
        then.fn(then.arg, result);
    self->callback_depth--;
    weft_discard(then);
}

static struct pending *pending_of(struct scheduled *record)
{
    return container_of(record, struct pending, record);
}

static struct scheduler *scheduler_of(const struct scheduled *record)
{
    return container_of(record->schedule, struct scheduler, continuations);
}

static void run_pending(struct job *job)
{
    struct scheduled *record = container_of(job, struct scheduled, job);
    struct pending *pending = pending_of(record);
    struct scheduler *scheduler = scheduler_of(record);
    const weft_continuation then = record->then;
    const int result = record->result;

    if (pending->interval == 0) {
        scheduled_claim(record);
        scheduled_free(record);
    } else {
        const weft_time late = MAX(scheduler->now - pending->due, 0);

        pending->due = time_add(pending->due + late - late % pending->interval, pending->interval);
        scheduled_start(record, pending->due);
        if (then.pin)
            weft_pin_hold(then.pin);
    }
    call(scheduler->running, then, result);
}

static void wake_awaiter(weft_pin *pin)
{
    wake_one(&container_of(pin, struct pending, pin)->waiter);
}

static void init_pending(struct scheduled *record)
{
    struct pending *pending = pending_of(record);

    record->job.run = run_pending;
    pending->pin = (weft_pin){wake_awaiter, scheduler_of(record)};
    list_init(&pending->waiter);
}

void continuations_init(struct scheduler *scheduler)
{
    scheduler->continuations = (struct schedule){.wheel = &scheduler->wheel,
                                                 .now = &scheduler->now,
                                                 .record_size = sizeof(struct pending),
                                                 .init_record = init_pending};
    schedule_init(&scheduler->continuations);
}

/* NULL without memory. */
static inline struct pending *take_pending(struct scheduler *scheduler, weft_continuation then,
                                           int result, weft_time interval)
{
    struct scheduled *record = schedule_take(&scheduler->continuations, then, result);

    if (unlikely(!record))
        return NULL;
    pending_of(record)->interval = interval;
    return pending_of(record);
}

void weft_continue(weft_continuation then, int result)
{
    struct scheduler *scheduler = scheduler_for(__func__);
    struct weft_fiber *self = scheduler->running;

    check_unused(&then, __func__);

    struct pending *pending = unlikely(self->callback_depth > DEEPEST_NESTING)
                                  ? take_pending(scheduler, then, result, 0)
                                  : NULL;

    if (pending)
        scheduled_make_due(&pending->record);
    else
        call(self, then, result);
}

static int schedule(weft_ticket *out, weft_continuation then, weft_time delay, weft_time interval,
                    const char *name)
{
    struct scheduler *scheduler = scheduler_for(name);

    check_unused(&then, name);

    struct pending *pending =
        scheduler->cancelling ? NULL : take_pending(scheduler, then, 0, interval);

    if (unlikely(!pending)) {
        if (out)
            *out = (weft_ticket){0};
        weft_discard(then);
        return scheduler->cancelling ? -ECANCELED : -ENOMEM;
    }
    pending->due = delay <= 0 ? 0 : time_add(scheduler_read_clock(scheduler), delay);

    const weft_ticket ticket = scheduled_start(&pending->record, pending->due);

    if (out)
        *out = ticket;
    return 0;
}

int weft_schedule(weft_ticket *out, weft_continuation then, weft_time delay)
{
    return schedule(out, then, delay, 0, __func__);
}

int weft_repeat(weft_ticket *out, weft_continuation then, weft_time interval)
{
    if (interval > 0)
        return schedule(out, then, interval, interval, __func__);
    if (out)
        *out = (weft_ticket){0};
    weft_discard(then);
    return -EINVAL;
}

static void discard_claimed(struct scheduled *record)
{
    const weft_continuation then = record->then;

    scheduled_free(record);
    weft_discard(then);
}

bool continuation_unschedule(weft_ticket ticket)
{
    if (ticket.record && unlikely(scheduler_of(ticket.record) != current_scheduler))
        log_misuse("weft_unschedule", "was given a ticket of another reactor");
    if (!ticket.record || !scheduled_claim_ticket(ticket))
        return false;
    discard_claimed(ticket.record);
    return true;
}

static void claim_and_discard(struct scheduled *record)
{
    scheduled_claim(record);
    discard_claimed(record);
}

void continuations_discard_scheduled(struct scheduler *scheduler)
{
    schedule_for_each_cancellable(&scheduler->continuations, claim_and_discard);
}

static void keep_result(void *record, int result)
{
    ((struct scheduled *)record)->result = result;
}

int weft_await(void (*start)(void *arg, weft_continuation done), void *arg)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct pending *pending = take_pending(self->scheduler, (weft_continuation){0}, -ECANCELED, 0);

    if (!pending)
        return -ENOMEM;
    pending->pin.count = 1;
    self->callback_depth++;
    start(arg, (weft_continuation){keep_result, &pending->record, &pending->pin,
                                   pending->pin.generation});
    self->callback_depth--;
    if (pending->pin.count > 0)
        wait_shielded(self->scheduler, "a callback", &pending->waiter);
    else
        slice_checkpoint(self->scheduler);
    scheduled_free(&pending->record);
    return pending->record.result;
}

/* Its fiber frees it. */
struct started {
    int (*function)(void *);
    void *argument;
    weft_continuation then;
    alignas(max_align_t) char copy[];
};

static int run_started(void *argument)
{
    struct started *started = argument;
    const int result = started->function(started->argument);

    fiber_end_values(current_scheduler->running);
    weft_continue(started->then, result);
    free(started);
    return 0;
}

/* With a size, the function is given a copy of that much. */
static void start(int (*function)(void *), void *argument, size_t size, weft_continuation then,
                  const void *spawned_at)
{
    struct started *started = malloc(sizeof *started + size);
    int error = -ENOMEM;

    check_unused(&then, "weft_start");
    if (started) {
        *started = (struct started){function, argument, then};
        if (size > 0)
            started->argument = memcpy(started->copy, argument, size);
        error = fiber_spawn(NULL, run_started, started, &(weft_spawn_options){0}, spawned_at);
    }
    if (error) {
        free(started);
        weft_continue(then, error);
    }
}

void weft_start(int (*fn)(void *), void *arg, weft_continuation then)
{
    start(fn, arg, 0, then, __builtin_return_address(0));
}

void weft_start_with_copy(int (*fn)(void *), const void *arg, size_t size, weft_continuation then)
{
    start(fn, (void *)arg, size, then, __builtin_return_address(0));
}
