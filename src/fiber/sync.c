/* Semaphores, mutexes, conditions and wait groups. What is let go passes straight to a waiter. */
#include <weft/sync.h>

#include "fiber/slice.h"
#include "fiber/wait.h"

/* What a weft_waiters holds. */
struct __attribute__((may_alias)) waiters {
    struct scheduler *scheduler;
    struct list queue;
};

_Static_assert(sizeof(struct waiters) <= sizeof(weft_waiters), "the public type must hold it");

/* It belongs to the reactor that uses it first. */
static struct list *queue_of(weft_waiters *opaque, const char *call)
{
    struct waiters *waiters = (struct waiters *)opaque;

    if (unlikely(!waiters->scheduler)) {
        waiters->scheduler = scheduler_for(call);
        list_init(&waiters->queue);
    }
    if (unlikely(waiters->scheduler != current_scheduler))
        log_misuse(call, "was given an object that belongs to another reactor");
    return &waiters->queue;
}

int weft_semaphore_acquire(weft_semaphore *semaphore, weft_time deadline)
{
    struct list *queue = queue_of(&semaphore->waiters, __func__);

    if (semaphore->count == 0)
        return wait_on(current_scheduler, "a semaphore", queue, deadline);
    semaphore->count--;
    slice_checkpoint(current_scheduler);
    return 0;
}

void weft_semaphore_release(weft_semaphore *semaphore)
{
    if (!wake_one(queue_of(&semaphore->waiters, __func__)))
        semaphore->count++;
}

int weft_mutex_lock(weft_mutex *mutex, weft_time deadline)
{
    struct list *queue = queue_of(&mutex->waiters, __func__);

    if (mutex->holder == current_scheduler->running)
        return -EDEADLK;
    if (mutex->holder)
        return wait_on(current_scheduler, "a mutex", queue, deadline);
    mutex->holder = current_scheduler->running;
    slice_checkpoint(current_scheduler);
    return 0;
}

void weft_mutex_unlock(weft_mutex *mutex)
{
    struct list *queue = queue_of(&mutex->waiters, __func__);

    if (unlikely(mutex->holder != current_scheduler->running))
        log_misuse(__func__, "was called by a fiber that does not hold the mutex");
    mutex->holder = wake_one(queue);
}

int weft_cond_wait(weft_cond *cond, weft_mutex *mutex, weft_time deadline)
{
    struct list *queue = queue_of(&cond->waiters, __func__);

    if (!mutex)
        return wait_on(current_scheduler, "a condition", queue, deadline);
    weft_mutex_unlock(mutex);

    const int error = wait_on(current_scheduler, "a condition", queue, deadline);

    if (mutex->holder)
        wait_shielded(current_scheduler, "a mutex", queue_of(&mutex->waiters, __func__));
    mutex->holder = current_scheduler->running;
    return error;
}

void weft_cond_signal(weft_cond *cond)
{
    wake_one(queue_of(&cond->waiters, __func__));
}

void weft_cond_broadcast(weft_cond *cond)
{
    wake_all(queue_of(&cond->waiters, __func__));
}

void weft_wait_group_add(weft_wait_group *group, size_t count)
{
    queue_of(&group->waiters, __func__);
    group->count += count;
}

void weft_wait_group_done(weft_wait_group *group)
{
    struct list *queue = queue_of(&group->waiters, __func__);

    if (unlikely(group->count == 0))
        log_misuse(__func__, "was called more often than was added");
    if (--group->count == 0)
        wake_all(queue);
}

int weft_wait_group_wait(weft_wait_group *group, weft_time deadline)
{
    struct list *queue = queue_of(&group->waiters, __func__);

    return group->count == 0 ? 0 : wait_on(current_scheduler, "a wait group", queue, deadline);
}
