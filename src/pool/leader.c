/*
 * Leader/followers. One thread at a time waits for a task or a descriptor. When it has one it
 * promotes a follower, and handles the event itself. All of this state is under the pool's lock.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/clock.h"
#include "pool/pools.h"

#define DOORBELL UINT64_MAX

/* Freed by the thread that runs it, or by weft_pool_unwatch. */
struct watch {
    struct task task;
    weft_pool *pool;
    void (*function)(void *argument, int ready);
    void *argument;
    int ready;
    uint32_t serial; /* tells its event from one that came for an earlier watch of the descriptor */
};

struct leadership {
    struct pool_thread *leader; /* NULL while every thread is busy */
    bool leader_sleeps;
    bool tasks_turn; /* the queue and the descriptors alternate, so that neither starves */
    int epoll;
    int doorbell;           /* an eventfd, watched for edges and never read */
    struct watch **watches; /* by descriptor */
    size_t capacity;
    size_t armed;
    uint32_t last_serial;
};

static void free_leadership(weft_pool *pool)
{
    struct leadership *mode = pool->mode;

    close(mode->epoll);
    close(mode->doorbell);
    free(mode->watches);
    free(mode);
}

static int open_leadership(weft_pool *pool)
{
    struct leadership *mode = pool->mode = calloc(1, sizeof *mode);
    struct epoll_event ringing = {.events = EPOLLIN | EPOLLET, .data.u64 = DOORBELL};

    if (!mode)
        return -ENOMEM;
    mode->epoll = epoll_create1(EPOLL_CLOEXEC);
    mode->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (mode->epoll >= 0 && mode->doorbell >= 0 &&
        epoll_ctl(mode->epoll, EPOLL_CTL_ADD, mode->doorbell, &ringing) == 0)
        return 0;

    const int error = -errno;

    free_leadership(pool);
    return error;
}

static void interrupt(struct pool_thread *thread)
{
    struct leadership *mode = thread->thread.pool->mode;

    if (mode->leader == thread && mode->leader_sleeps) {
        mode->leader_sleeps = false;
        eventfd_write(mode->doorbell, 1);
    }
}

static void announce(weft_pool *pool)
{
    struct leadership *mode = pool->mode;

    if (mode->leader)
        interrupt(mode->leader);
    else
        mode->leader = pool_call_thread(pool);
}

static struct watch *watch_of(const struct leadership *mode, int fd)
{
    return fd >= 0 && (size_t)fd < mode->capacity ? mode->watches[fd] : NULL;
}

static struct watch *disarm(struct leadership *mode, int fd, int ready)
{
    struct watch *watch = mode->watches[fd];

    mode->watches[fd] = NULL;
    mode->armed--;
    watch->ready = ready;
    return watch;
}

/* Lets the lock go meanwhile. Returns the watch whose descriptor is ready, or NULL. */
static struct task *await_event(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;
    struct leadership *mode = pool->mode;
    const weft_time due =
        pool->queue.count > 0 || pool->stopping ? 0 : self->thread.schedule.next_due;
    const weft_time left = due - weft_now();
    const struct timespec timeout = time_to_timespec(MAX(left, 0));
    struct epoll_event event;

    mode->leader_sleeps = left > 0;
    pool_unlock(pool);

    const int count =
        epoll_pwait2(mode->epoll, &event, 1, due == WEFT_FOREVER ? NULL : &timeout, NULL);

    pool_lock(pool);
    mode->leader_sleeps = false;
    if (count < 1 || event.data.u64 == DOORBELL)
        return NULL;

    const int fd = (int)(uint32_t)event.data.u64;
    const struct watch *watch = watch_of(mode, fd);

    return watch && watch->serial == event.data.u64 >> 32
               ? &disarm(mode, fd, (int)event.events)->task
               : NULL;
}

static struct task *lead(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;
    struct leadership *mode = pool->mode;
    struct task *task;

    do {
        mode->tasks_turn = pool->queue.count > 0 && (!mode->tasks_turn || mode->armed == 0);
        task = mode->tasks_turn ? queue_pop_locked(&pool->queue) : await_event(self);
    } while (!task && !shared_schedule_is_due(&self->thread.schedule) && !pool_is_done(pool));
    mode->leader = pool_call_thread(pool);
    return task;
}

static void serve(struct pool_thread *self)
{
    weft_pool *pool = self->thread.pool;
    struct leadership *mode = pool->mode;

    pool_lock(pool);
    if (mode->leader && mode->leader != self)
        pool_rest(self);
    if (!mode->leader)
        mode->leader = self;

    struct task *task = mode->leader == self ? lead(self) : NULL;

    pool_unlock(pool);
    pool_run(self, task);
}

static void end_watches(weft_pool *pool)
{
    struct leadership *mode = pool->mode;

    for (int fd = 0; mode->armed > 0; fd++) {
        if (mode->watches[fd])
            pool_enqueue(pool, &disarm(mode, fd, -ESHUTDOWN)->task);
    }
}

const struct dispatch leader_followers = {
    .open = open_leadership,
    .free = free_leadership,
    .announce = announce,
    .serve = serve,
    .interrupt = interrupt,
    .close = end_watches,
};

static void free_watch(struct watch *watch)
{
    watch->pool->watches--;
    free(watch);
}

static void run_watch(struct task *task)
{
    struct watch *watch = container_of(task, struct watch, task);

    watch->function(watch->argument, watch->ready);
    free_watch(watch);
}

static bool make_room(struct leadership *mode, size_t fd)
{
    if (fd < mode->capacity)
        return true;

    const size_t capacity = 2 * fd + 1;
    struct watch **watches = reallocarray(mode->watches, capacity, sizeof(struct watch *));

    if (!watches)
        return false;
    memset(watches + mode->capacity, 0, (capacity - mode->capacity) * sizeof(struct watch *));
    mode->watches = watches;
    mode->capacity = capacity;
    return true;
}

static int arm(struct watch *watch, int fd, int events)
{
    weft_pool *pool = watch->pool;
    struct leadership *mode = pool->mode;

    if (pool->closed)
        return -ESHUTDOWN;
    if (watch_of(mode, fd))
        return -EEXIST;
    if (pool_get_ready(pool) < 0)
        return -EAGAIN;
    watch->serial = ++mode->last_serial;

    struct epoll_event event = {.events = (uint16_t)events | EPOLLONESHOT,
                                .data.u64 = (uint64_t)watch->serial << 32 | (uint32_t)fd};

    /* One that has fired is still in the set, switched off. */
    if (epoll_ctl(mode->epoll, EPOLL_CTL_MOD, fd, &event) < 0 &&
        (errno != ENOENT || epoll_ctl(mode->epoll, EPOLL_CTL_ADD, fd, &event) < 0))
        return -errno;
    if (!make_room(mode, (size_t)fd))
        return -ENOMEM;
    mode->watches[fd] = watch;
    mode->armed++;
    pool->watches++;
    return 0;
}

static int add_watch(weft_pool *pool, int fd, int events, void (*function)(void *, int),
                     void *argument)
{
    if (!pool || pool->dispatch != &leader_followers)
        return -ENOTSUP;

    struct watch *watch = malloc(sizeof *watch);

    if (!watch)
        return -ENOMEM;
    *watch = (struct watch){{.run = run_watch}, pool, function, argument};
    pool_lock(pool);

    const int error = arm(watch, fd, events);

    pool_unlock(pool);
    if (error)
        free(watch);
    return error; /* NOLINT(clang-analyzer-unix.Malloc): a failed epoll_ctl sets errno */
}

int weft_pool_watch(weft_pool *pool, int fd, int events, void (*fn)(void *arg, int ready),
                    void *arg)
{
    WITH_POOLS(running);

    return running ? add_watch(pool, fd, events, fn, arg) : pools_absence();
}

bool weft_pool_unwatch(weft_pool *pool, int fd)
{
    WITH_POOLS(running);

    if (!running || !pool || pool->dispatch != &leader_followers)
        return false;

    struct leadership *mode = pool->mode;

    pool_lock(pool);

    const bool in_time = watch_of(mode, fd);

    if (in_time) {
        epoll_ctl(mode->epoll, EPOLL_CTL_DEL, fd, NULL);
        free_watch(disarm(mode, fd, 0));
    }
    pool_unlock(pool);
    return in_time;
}
