/*
 * A queue of tasks that any thread may use. Each task knows which queue it is in, so it can be
 * taken back from anywhere. That lets it live on the stack of whoever waits for it.
 */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "base/list.h"

/* Following a list that another CPU wrote is one cache miss after another, unless they overlap. */
enum { LOOK_AHEAD = 6 };

struct task {
    struct list link;
    _Atomic(struct task_queue *) queue; /* NULL once it is taken; changed under that queue's lock */
    _Atomic size_t *tally;              /* if not NULL, it counts this task until it is taken */
    void (*run)(struct task *task);
    const void *ahead; /* a hint, which may be stale: a task that is LOOK_AHEAD further on */
};

struct task_queue {
    alignas(CACHE_LINE) pthread_mutex_t lock;
    struct list tasks;
    _Atomic size_t count; /* may be read without the lock */
};

/* A lock that is held so briefly that spinning for it beats sleeping. */
#define BRIEF_LOCK ((pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP)

void queue_init(struct task_queue *queue);

/* These two need the lock. The first returns how many were there before. */
size_t queue_push_locked(struct task_queue *queue, struct task *task);
struct task *queue_pop_locked(struct task_queue *queue);

/* The oldest, or NULL. */
struct task *queue_pop(struct task_queue *queue);

/* Moves the oldest of `from`, one in `share` and at most `most`. Returns whether any moved. */
bool queue_move(struct task_queue *to, struct task_queue *from, size_t share, size_t most);

/* Returns false if a thread has already taken it. */
bool task_withdraw(struct task *task);
