/*
 * Fork and join. A thread that waits runs only the subtask that it waits for, never another, so a
 * lock that it holds is safe and its stack is no deeper than the recursion.
 */
#include <assert.h>

#include "os/thread.h"
#include "pool/stealing.h"

enum { MAX_SUBTASKS = 1024 };

/* About what it costs to hand the queue over, sleep and be woken. */
#define JOIN_SPIN (20 * WEFT_MICROSECOND)

struct __attribute__((may_alias)) subtask {
    struct task task;
    int (*function)(void *);
    void *argument;
    int result;
    bool offered;
    sem_t ended;
};

static_assert(sizeof(struct subtask) <= sizeof(weft_subtask), "the public type must hold it");

static void run_stolen(struct task *task)
{
    struct subtask *subtask = container_of(task, struct subtask, task);

    subtask->result = subtask->function(subtask->argument);
    sem_post(&subtask->ended);
}

void weft_subtask_spawn(weft_subtask *subtask, int (*fn)(void *), void *arg)
{
    struct subtask *record = (struct subtask *)subtask;
    struct pool_thread *self = current_pool_thread;
    struct task_queue *queue =
        self && self->thread.pool->dispatch == &work_stealing ? stealing_queue_for(self) : NULL;

    record->offered = queue && queue->count < MAX_SUBTASKS;
    if (!record->offered) {
        record->result = fn(arg);
        return;
    }
    record->task.tally = NULL;
    record->task.ahead = NULL;
    record->task.run = run_stolen;
    record->function = fn;
    record->argument = arg;
    sem_init(&record->ended, 0, 0);
    pthread_mutex_lock(&queue->lock);

    const size_t before = queue_push_locked(queue, &record->task);

    pthread_mutex_unlock(&queue->lock);
    if (before == 0)
        stealing_wake_thief(self->thread.pool->mode);
}

SLOW_PATH static void await_thief(struct subtask *subtask)
{
    for (const weft_time until = weft_after(JOIN_SPIN); weft_now() < until;)
        if (sem_trywait(&subtask->ended) == 0)
            return;
    stealing_step_aside(current_pool_thread);
    thread_await(&subtask->ended, WEFT_FOREVER);
}

int weft_subtask_wait(weft_subtask *subtask)
{
    struct subtask *record = (struct subtask *)subtask;

    if (!record->offered)
        return record->result;
    if (task_withdraw(&record->task))
        return record->function(record->argument);
    await_thief(record);
    return record->result;
}
