/*
 * Scheduling groups, by stride scheduling: each has a pass, which grows by its running time over
 * its shares, and the lowest goes next.
 */
#include "fiber/internal.h"
#include "fiber/wait.h"

enum { DEFAULT_SHARES = 100, PASS_SCALE = 1024 };

static struct run_queue *find(struct scheduler *scheduler, const weft_group *group)
{
    for (unsigned i = 0; i < scheduler->queue_count; i++)
        if (scheduler->queues[i].group == group)
            return &scheduler->queues[i];
    return NULL;
}

struct run_queue *group_queue(struct scheduler *scheduler, const weft_group *group)
{
    struct run_queue *queue = find(scheduler, group);

    if (queue || scheduler->queue_count == MAX_GROUPS)
        return queue;
    queue = &scheduler->queues[scheduler->queue_count++];
    *queue = (struct run_queue){.group = group, .urgent = group && group->urgent};
    list_init(&queue->fibers);
    return queue;
}

struct run_queue *group_pick(struct scheduler *scheduler, bool urgent)
{
    struct run_queue *const end = scheduler->queues + scheduler->queue_count;
    struct run_queue *lowest = NULL;

    for (struct run_queue *queue = scheduler->queues; queue < end; queue++)
        if (queue->urgent == urgent && queue_has_work(scheduler, queue) &&
            (!lowest || queue->pass < lowest->pass))
            lowest = queue;
    if (!lowest)
        return NULL;

    /* Passes count from the lowest, so they never overflow, and idle groups save nothing up. */
    const uint64_t reached = lowest->pass;

    for (struct run_queue *queue = scheduler->queues; queue < end; queue++)
        if (queue->urgent == urgent)
            queue->pass -= MIN(queue->pass, reached);
    return lowest;
}

void group_charge(struct run_queue *queue, weft_time used)
{
    const unsigned shares =
        queue->group && queue->group->shares ? queue->group->shares : DEFAULT_SHARES;

    queue->used += used;
    queue->pass += (uint64_t)used * PASS_SCALE / shares + 1;
}

int weft_group_enter(const weft_group *group)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct scheduler *scheduler = self->scheduler;
    struct run_queue *queue = group_queue(scheduler, group);

    if (!queue)
        return -ENOSPC;
    if (queue != self->queue) {
        if (queue->urgent)
            scheduler_make_way(scheduler);
        self->queue = queue;
        scheduler_make_ready(scheduler, self);
        switch_to(scheduler, &scheduler->loop, false);
    }
    return fiber_status(self);
}

weft_time weft_group_time(const weft_group *group)
{
    const struct run_queue *queue = find(scheduler_for(__func__), group);

    return queue ? queue->used : 0;
}
