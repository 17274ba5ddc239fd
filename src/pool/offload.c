/*
 * From a fiber to a pool and back. The record is on the fiber's stack, so waiting for room is
 * simply keeping a place in line, and a full queue costs no memory beyond the fibers that it holds
 * back.
 */
#include "fiber/slice.h"
#include "fiber/wait.h"
#include "pool/pools.h"

struct offload {
    alignas(CACHE_LINE) struct task task;
    int (*function)(void *);
    void *argument;
    weft_time deadline;

    struct message reply;
    struct mailbox *home;
    int result;
    int error;

    /* The reactor's. */
    struct list waiter;
    bool answered;
    bool found_full;
};

static void run_offload(struct task *task)
{
    struct offload *offload = container_of(task, struct offload, task);

    /* The fiber's own timeout comes late if its reactor is busy. */
    if (offload->deadline != WEFT_FOREVER && offload->deadline <= clock_read(CLOCK_MONOTONIC))
        offload->error = -ETIMEDOUT;
    else
        offload->result = offload->function(offload->argument);

    struct pool_thread *self = current_pool_thread;
    struct list **earlier = &self->replies[self->replies_sent++ % LOOK_AHEAD];

    offload->reply.link.prev = *earlier;
    *earlier = &offload->reply.link;
    mailbox_post(offload->home, &offload->reply);
}

static void on_reply(struct message *reply, struct reactor *home)
{
    struct offload *offload = container_of(reply, struct offload, reply);

    offload->answered = true;
    wake_one(&offload->waiter);
}

static void send_batch(struct reactor_thread *side)
{
    weft_pool *pool = side->batch_pool;
    const size_t size = side->batch_size;
    size_t admitted = 0;

    if (size == 0)
        return;
    side->batch_size = 0;
    pool_lock(pool);

    const int error = pool_get_ready(pool);
    const size_t waiting = pool->waiting;

    for (size_t i = 0; i < size; i++) {
        struct offload *offload = side->batch[i];

        offload->task.ahead = i + LOOK_AHEAD < size ? side->batch[i + LOOK_AHEAD] : NULL;
        offload->found_full = waiting + admitted >= pool->config.queue_limit;
        pool->overflows += offload->found_full;
        if (error || (offload->found_full && pool->config.refuse_when_full)) {
            offload->error = error ? error : -ENOBUFS;
            on_reply(&offload->reply, side->reactor);
        } else {
            queue_push_locked(&pool->queue, &offload->task);
            admitted++;
        }
    }
    if (admitted > 0) {
        pool->waiting += admitted;
        pool->dispatch->announce(pool);
    }
    pool_unlock(pool);
}

static void on_batch_due(struct message *batch_due, struct reactor *reactor)
{
    struct reactor_thread *side = container_of(batch_due, struct reactor_thread, batch_due);

    side->batch_due_posted = false;
    send_batch(side);
}

/* It goes at once if no other fiber is about to run, and at the latest as the next turn begins. */
static void add_to_batch(struct reactor_thread *side, weft_pool *pool, struct offload *offload)
{
    if (side->batch_pool != pool)
        send_batch(side);
    side->batch_pool = pool;
    side->batch[side->batch_size++] = offload;
    if (side->batch_size == BATCH || !scheduler_has_work(&side->reactor->scheduler)) {
        send_batch(side);
    } else if (!side->batch_due_posted) {
        side->batch_due_posted = true;
        side->batch_due.deliver = on_batch_due;
        mailbox_post(&side->reactor->mailbox, &side->batch_due);
    }
}

static bool leave_batch(struct reactor_thread *side, const struct offload *offload)
{
    size_t kept = 0;

    for (size_t i = 0; i < side->batch_size; i++)
        if (side->batch[i] != offload)
            side->batch[kept++] = side->batch[i];

    const bool was_there = kept < side->batch_size;

    side->batch_size = kept;
    return was_there;
}

static int await_reply(struct reactor_thread *side, struct offload *offload)
{
    struct scheduler *scheduler = &side->reactor->scheduler;

    /* Refused on the spot. A caller that tries again and again must not keep the reactor. */
    if (offload->answered) {
        slice_checkpoint(scheduler);
        return offload->error;
    }

    const int error = wait_on(scheduler, "a pool", &offload->waiter, offload->deadline);

    if (!error)
        return offload->error;
    if (leave_batch(side, offload) || task_withdraw(&offload->task))
        return error;
    if (!offload->answered)
        wait_shielded(scheduler, "a pool", &offload->waiter);
    return offload->error;
}

/* With no thread, so that a seed repeats. Other fibers run first, as they would for real. */
static int simulate(int (*function)(void *), void *argument, int *result)
{
    const int error = weft_yield();

    if (error)
        return error;

    const int own_result = function(argument);

    if (result)
        *result = own_result;
    return 0;
}

int weft_offload_to(weft_pool *pool, int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    struct reactor *reactor = reactor_for(__func__);
    struct scheduler *scheduler = &reactor->scheduler;
    const struct weft_fiber *self = scheduler->running;
    struct reactor_thread *side = pools_side_of(reactor);

    if (self->callback_depth || fiber_must_stop(self) || deadline <= scheduler->now)
        return wait_park(scheduler, "a pool", deadline);
    if (!side)
        return simulate(fn, arg, result);
    if (!pool || !pool->dispatch)
        return -EINVAL;

    struct offload offload = {
        .task = {.tally = &pool->waiting, .run = run_offload},
        .function = fn,
        .argument = arg,
        .deadline = deadline,
        .reply.deliver = on_reply,
        .home = &reactor->mailbox,
    };

    list_init(&offload.waiter);
    add_to_batch(side, pool, &offload);

    const int error = await_reply(side, &offload);

    if (!error && result)
        *result = offload.result;
    return error == -ETIMEDOUT && offload.found_full ? -ENOBUFS : error;
}

int weft_offload(int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    return weft_offload_to(pools.standard, fn, arg, result, deadline);
}
