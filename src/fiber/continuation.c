/*
 * Continuations, and the adaptors. What is pending is in a slot. Slots are never given back while
 * the reactor lives, so a stale ticket or continuation can always be told from a live one.
 */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <weft/continuation.h>

#include "fiber/internal.h"
#include "fiber/wait.h"

enum { DEEPEST_NESTING = 32, SLOTS_IN_A_BLOCK = 256 };

struct slot {
    struct job job; /* in `continuations`, in `free_slots`, or in neither */
    struct scheduler *scheduler;
    uint64_t serial; /* changes when it is freed */
    bool scheduled;
    int result;
    weft_continuation then;
    weft_time due;
    weft_time interval;
    struct timer timer;
    /* For weft_await. */
    weft_pin pin;
    struct list waiter;
};

struct slot_block {
    struct slot_block *older;
    struct slot slots[SLOTS_IN_A_BLOCK];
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

static void post(struct slot *slot)
{
    slot->job.posted_at = slot->scheduler->now;
    list_append(&slot->scheduler->continuations, &slot->job.link);
}

static void on_due(struct timer *timer)
{
    post(container_of(timer, struct slot, timer));
}

static void slot_free(struct slot *slot)
{
    timer_cancel(&slot->timer);
    slot->serial++;
    slot->scheduled = false;
    list_remove(&slot->job.link);
    list_prepend(&slot->scheduler->free_slots, &slot->job.link);
}

static void run_slot(struct job *job)
{
    struct slot *slot = container_of(job, struct slot, job);
    struct scheduler *scheduler = slot->scheduler;
    const weft_continuation then = slot->then;
    const int result = slot->result;

    if (slot->interval == 0) {
        slot_free(slot);
    } else {
        const weft_time late = MAX(scheduler->now - slot->due, 0);

        slot->due = time_add(slot->due + late - late % slot->interval, slot->interval);
        timer_set(&scheduler->wheel, &slot->timer, slot->due);
        if (then.pin)
            weft_pin_hold(then.pin);
    }
    call(scheduler->running, then, result);
}

static void wake_awaiter(weft_pin *pin)
{
    wake_one(&container_of(pin, struct slot, pin)->waiter);
}

SLOW_PATH static bool add_slots(struct scheduler *scheduler)
{
    struct slot_block *block = malloc(sizeof *block);

    if (!block)
        return false;
    block->older = scheduler->slot_blocks;
    scheduler->slot_blocks = block;
    for (struct slot *slot = block->slots; slot < block->slots + SLOTS_IN_A_BLOCK; slot++) {
        *slot = (struct slot){
            .job.run = run_slot, .scheduler = scheduler, .pin = {wake_awaiter, scheduler}};
        timer_init(&slot->timer, on_due);
        list_init(&slot->waiter);
        list_append(&scheduler->free_slots, &slot->job.link);
    }
    return true;
}

static struct slot *slot_take(struct scheduler *scheduler, weft_continuation then, int result)
{
    if (unlikely(list_empty(&scheduler->free_slots)) && !add_slots(scheduler))
        return NULL;

    struct slot *slot = list_pop(&scheduler->free_slots, struct slot, job.link);

    slot->then = then;
    slot->result = result;
    slot->interval = 0;
    return slot;
}

void weft_continue(weft_continuation then, int result)
{
    struct scheduler *scheduler = scheduler_for(__func__);
    struct weft_fiber *self = scheduler->running;

    check_unused(&then, __func__);

    struct slot *slot = unlikely(self->callback_depth > DEEPEST_NESTING)
                            ? slot_take(scheduler, then, result)
                            : NULL;

    if (slot)
        post(slot);
    else
        call(self, then, result);
}

static int schedule(weft_ticket *out, weft_continuation then, weft_time delay, weft_time interval,
                    const char *name)
{
    struct scheduler *scheduler = scheduler_for(name);

    check_unused(&then, name);

    struct slot *slot = scheduler->cancelling ? NULL : slot_take(scheduler, then, 0);

    if (out)
        *out = (weft_ticket){slot, slot ? slot->serial : 0};
    if (unlikely(!slot)) {
        weft_discard(then);
        return scheduler->cancelling ? -ECANCELED : -ENOMEM;
    }
    slot->scheduled = true;
    slot->interval = interval;
    if (delay <= 0) {
        post(slot);
    } else {
        slot->due = time_add(scheduler_read_clock(scheduler), delay);
        timer_set(&scheduler->wheel, &slot->timer, slot->due);
    }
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

static void discard_slot(struct slot *slot)
{
    const weft_continuation then = slot->then;

    slot_free(slot);
    weft_discard(then);
}

bool weft_unschedule(weft_ticket ticket)
{
    struct slot *slot = ticket.slot;

    if (slot && unlikely(slot->scheduler != current_scheduler))
        log_misuse(__func__, "was given a ticket of another reactor");
    if (!slot || slot->serial != ticket.serial)
        return false;
    discard_slot(slot);
    return true;
}

void continuations_discard_scheduled(struct scheduler *scheduler)
{
    for (struct slot_block *block = scheduler->slot_blocks; block; block = block->older)
        for (struct slot *slot = block->slots; slot < block->slots + SLOTS_IN_A_BLOCK; slot++)
            if (slot->scheduled)
                discard_slot(slot);
}

void continuations_free(struct scheduler *scheduler)
{
    for (struct slot_block *block = scheduler->slot_blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
}

static void keep_result(void *slot, int result)
{
    ((struct slot *)slot)->result = result;
}

int weft_await(void (*start)(void *arg, weft_continuation done), void *arg)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct slot *slot = slot_take(self->scheduler, (weft_continuation){0}, -ECANCELED);

    if (!slot)
        return -ENOMEM;
    slot->pin.count = 1;
    self->callback_depth++;
    start(arg, (weft_continuation){keep_result, slot, &slot->pin, slot->pin.generation});
    self->callback_depth--;
    if (slot->pin.count > 0)
        wait_shielded(self->scheduler, "a callback", &slot->waiter);
    else
        slice_checkpoint(self->scheduler);

    const int result = slot->result;

    slot_free(slot);
    return result;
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
