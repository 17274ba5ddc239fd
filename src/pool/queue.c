/* Adding, taking, moving and withdrawing tasks. */
#include "pool/queue.h"

void queue_init(struct task_queue *queue)
{
    queue->lock = BRIEF_LOCK;
    list_init(&queue->tasks);
    queue->count = 0;
}

size_t queue_push_locked(struct task_queue *queue, struct task *task)
{
    const size_t before = atomic_load_explicit(&queue->count, memory_order_relaxed);

    list_append(&queue->tasks, &task->link);
    atomic_store_explicit(&task->queue, queue, memory_order_relaxed);
    /* The first is sequentially consistent: a thread that goes idle sees it, or is seen idle. */
    if (before == 0)
        queue->count = 1;
    else
        atomic_store_explicit(&queue->count, before + 1, memory_order_relaxed);
    return before;
}

static void unlink_task(struct task_queue *queue, struct task *task)
{
    const size_t before = atomic_load_explicit(&queue->count, memory_order_relaxed);

    list_remove(&task->link);
    atomic_store_explicit(&queue->count, before - 1, memory_order_relaxed);
}

static struct task *take(struct task_queue *queue, struct task *task)
{
    unlink_task(queue, task);
    atomic_store_explicit(&task->queue, NULL, memory_order_relaxed);
    if (task->tally)
        --*task->tally;
    return task;
}

struct task *queue_pop_locked(struct task_queue *queue)
{
    return list_empty(&queue->tasks) ? NULL
                                     : take(queue, list_first(&queue->tasks, struct task, link));
}

struct task *queue_pop(struct task_queue *queue)
{
    if (queue->count == 0)
        return NULL;
    pthread_mutex_lock(&queue->lock);

    struct task *task = queue_pop_locked(queue);

    pthread_mutex_unlock(&queue->lock);
    return task;
}

bool queue_move(struct task_queue *to, struct task_queue *from, size_t share, size_t most)
{
    if (from == to || from->count == 0)
        return false;
    /* In order of address, so that two thieves who rob each other cannot deadlock. */
    pthread_mutex_lock(&MIN(to, from)->lock);
    pthread_mutex_lock(&MAX(to, from)->lock);

    const size_t count = MIN(howmany(from->count, share), most);

    for (size_t i = 0; i < count; i++) {
        struct task *task = list_first(&from->tasks, struct task, link);

        __builtin_prefetch(task->ahead, 1);
        __builtin_prefetch((const char *)task + CACHE_LINE, 1);
        unlink_task(from, task);
        queue_push_locked(to, task);
    }
    pthread_mutex_unlock(&from->lock);
    pthread_mutex_unlock(&to->lock);
    return count > 0;
}

bool task_withdraw(struct task *task)
{
    for (struct task_queue *queue; (queue = task->queue);) {
        pthread_mutex_lock(&queue->lock);

        const bool still_there = task->queue == queue;

        if (still_there)
            take(queue, task);
        pthread_mutex_unlock(&queue->lock);
        if (still_there)
            return true;
    }
    return false;
}
