/* Whose turn it is to take a step of a handshake. */
#include "tls/handshake_queue.h"

#include "fiber/wait.h"

enum { OTHERS_SHARE = 3, MOST_SLICES = 10 };

static struct weft_fiber *wake_next(struct handshake_queue *queue)
{
    struct weft_fiber *next = wake_one(&queue->begun) ?: wake_one(&queue->fresh);

    queue->turn_taken = next != NULL;
    return next;
}

static void look_next_turn(struct handshake_queue *queue)
{
    struct scheduler *scheduler = &queue->reactor->scheduler;

    timer_set(&scheduler->wheel, &queue->timer, scheduler->now + 1);
}

static void resume_if_due(struct timer *timer)
{
    struct handshake_queue *queue = container_of(timer, struct handshake_queue, timer);
    const struct reactor *reactor = queue->reactor;

    if (reactor->was_busy && reactor->scheduler.now < queue->resume_by) {
        look_next_turn(queue);
        return;
    }
    queue->spent = 0;
    queue->resumed_at = wake_next(queue) ? reactor->scheduler.now : 0;
}

void handshake_queue_init(struct handshake_queue *queue, struct reactor *reactor)
{
    *queue = (struct handshake_queue){.reactor = reactor};
    list_init(&queue->begun);
    list_init(&queue->fresh);
    timer_init(&queue->timer, resume_if_due);
}

int handshake_await_turn(struct handshake_queue *queue, bool begun, weft_time deadline)
{
    struct scheduler *scheduler = &queue->reactor->scheduler;
    const weft_time slice = scheduler->slice.length;

    if (!queue->turn_taken && !timer_running(&queue->timer)) {
        /* Steps that are far apart hold nothing up. */
        if (queue->last_turn != scheduler->slice.turn_began)
            queue->spent = 0;
        queue->allowance = slice;
        queue->turn_taken = true;
        return 0;
    }
    scheduler->counters.tls_handshake_waits++;

    const int error =
        wait_on(scheduler, "a handshake's turn", begun ? &queue->begun : &queue->fresh, deadline);

    /* Behind a long run queue the turns are longer too, or handshakes would starve. */
    if (!error && queue->resumed_at) {
        queue->allowance = MIN(MAX(scheduler->now - queue->resumed_at, slice), MOST_SLICES * slice);
        queue->resumed_at = 0;
    }
    return error;
}

void handshake_end_turn(struct handshake_queue *queue, weft_time took)
{
    struct scheduler *scheduler = &queue->reactor->scheduler;

    queue->spent += took;
    queue->last_turn = scheduler->slice.turn_began;
    if (queue->spent >= queue->allowance) {
        queue->turn_taken = false;
        queue->resume_by = scheduler->now + OTHERS_SHARE * queue->spent;
        look_next_turn(queue);
        return;
    }

    struct weft_fiber *next = wake_next(queue);

    /* It goes on with this turn, so it does not queue again behind the other work. */
    if (next) {
        list_remove(&next->turn);
        list_prepend(&next->queue->fibers, &next->turn);
        next->since = scheduler->slice.began;
    }
}
