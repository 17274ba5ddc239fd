/* What the files of src/fiber need of each other. */
#pragma once

#include "fiber/slice.h"

/* A detached fiber that is in no queue, or NULL. */
struct weft_fiber *fiber_create_runner(struct scheduler *scheduler, int (*function)(void *));
void fiber_free(struct weft_fiber *fiber);

static inline void fiber_check_owner(const struct weft_fiber *fiber, const char *call)
{
    if (unlikely(fiber->scheduler != current_scheduler))
        log_misuse(call, "was given a fiber of another reactor");
}

/* In the fiber itself. */
void keys_destroy_values(struct weft_fiber *self);

/* This reactor's queue for the group, or NULL if there are too many. */
struct run_queue *group_queue(struct scheduler *scheduler, const weft_group *group);

/* Of the urgent groups, or the others, the one with work that is furthest behind its share. Or
 * NULL. */
struct run_queue *group_pick(struct scheduler *scheduler, bool urgent);
void group_charge(struct run_queue *queue, weft_time used);

void continuations_discard_scheduled(struct scheduler *scheduler);
void continuations_free(struct scheduler *scheduler);

HOT_PATH struct weft_fiber *take_turn(struct scheduler *scheduler)
{
    struct list *turns = scheduler->turns;
    struct list *first = turns->next;

    if (first == turns)
        return &scheduler->loop;
    turns->next = first->next;
    first->next->prev = turns;
    return container_of(first, struct weft_fiber, turn);
}

HOT_PATH void switch_to(struct scheduler *scheduler, struct weft_fiber *next, bool for_good)
{
    struct weft_fiber *self = scheduler->running;
    int *const thread_errno = scheduler->thread_errno;
    const int own_errno = *thread_errno;

    if (unlikely(next == self))
        return;
    scheduler->running = next;
    context_switch(&self->context, &next->context, for_good);
    *thread_errno = own_errno;
}

/* Runs other fibers until the caller is made ready, or for good. */
HOT_PATH void switch_away(struct scheduler *scheduler, bool for_good)
{
    if (slice_count_call(scheduler))
        slice_check(scheduler);
    switch_to(scheduler, take_turn(scheduler), for_good);
}
