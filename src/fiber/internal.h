/* What the files of src/fiber need of each other. */
#pragma once

#include "fiber/slice.h"

/* A detached fiber that is in no queue, or NULL. */
struct weft_fiber *fiber_create_runner(struct scheduler *scheduler, int (*function)(void *));
void fiber_free(struct weft_fiber *fiber);

/* What a record holds until it is freed. Whatever takes its place is unlikely to. */
static inline uintptr_t fiber_seal(const struct weft_fiber *fiber)
{
    return ~(uintptr_t)fiber;
}

static inline void fiber_check_owner(const struct weft_fiber *fiber, const char *call)
{
    if (unlikely(fiber->seal != fiber_seal(fiber)))
        log_misuse(call, "was given a fiber that is gone: it was joined, or ended detached");
    if (unlikely(fiber->scheduler != current_scheduler))
        log_misuse(call, "was given a fiber of another reactor");
}

/* This reactor's queue for the group, or NULL if there are too many. */
struct run_queue *group_queue(struct scheduler *scheduler, const weft_group *group);

/*
 * Of the urgent groups, or the others, the one with work that is furthest behind its share. Or
 * NULL.
 */
struct run_queue *group_pick(struct scheduler *scheduler, bool urgent);
void group_charge(struct run_queue *queue, weft_time used);

void continuations_discard_scheduled(struct scheduler *scheduler);
void continuations_init(struct scheduler *scheduler);

HOT_PATH struct weft_fiber *take_turn(struct scheduler *scheduler)
{
    struct list *turns = scheduler->turns;
    struct list *first = turns->next;

    if (first == turns)
        return &scheduler->loop;
    /* Spelled out, so that no store has to wait for its address in the usual case. */
    if (first->next == turns) {
        list_init(turns);
    } else {
        turns->next = first->next;
        first->next->prev = turns;
    }
    return container_of(first, struct weft_fiber, turn);
}

/*
 * Returns the caller's `wake_result`. Nothing is left to do after the switch, so it can be a tail
 * call, which then goes straight back to the program.
 */
HOT_PATH int switch_to(struct scheduler *scheduler, struct weft_fiber *next, bool for_good)
{
    struct weft_fiber *self = scheduler->running;
    int *const thread_errno = scheduler->thread_errno;

    self->saved_errno = *thread_errno;
    *thread_errno = next->saved_errno;
    scheduler->running = next;
    return context_switch(&self->context, &next->context, next->wake_result, for_good);
}

/* switch_away, after a slice_check. */
int switch_away_slowly(struct scheduler *scheduler, bool for_good);

/* Runs other fibers until the caller is made ready, or for good. Precondition: it is not next. */
HOT_PATH int switch_away(struct scheduler *scheduler, bool for_good)
{
    if (slice_count_call(scheduler))
        return switch_away_slowly(scheduler, for_good);
    return switch_to(scheduler, take_turn(scheduler), for_good);
}
