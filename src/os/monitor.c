/* The monitor's loop. */
#include "os/monitor.h"

#include "os/clock.h"
#include "os/thread.h"

static pthread_t thread;
static sem_t wakes;
static _Atomic bool stopping;
static pthread_mutex_t watchdogs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list watchdogs = {&watchdogs, &watchdogs};

static weft_time make_rounds(void)
{
    weft_time due = WEFT_FOREVER;

    pthread_mutex_lock(&watchdogs_lock);
    list_for_each (node, &watchdogs) {
        struct watchdog *watchdog = container_of(node, struct watchdog, link);
        const weft_time own = watchdog->check(watchdog, clock_read(CLOCK_MONOTONIC));

        due = MIN(due, own);
    }
    pthread_mutex_unlock(&watchdogs_lock);
    return due;
}

static void *run(void *argument)
{
    while (!stopping)
        thread_await(&wakes, make_rounds());
    return NULL;
}

int monitor_start(void)
{
    stopping = false;
    sem_init(&wakes, 0, 0);
    return thread_start_aside(&thread, "monitor", run, NULL);
}

void monitor_stop(void)
{
    stopping = true;
    monitor_wake();
    pthread_join(thread, NULL);
}

void monitor_add(struct watchdog *watchdog)
{
    pthread_mutex_lock(&watchdogs_lock);
    list_append(&watchdogs, &watchdog->link);
    pthread_mutex_unlock(&watchdogs_lock);
    monitor_wake();
}

void monitor_remove(struct watchdog *watchdog)
{
    pthread_mutex_lock(&watchdogs_lock);
    list_remove(&watchdog->link);
    pthread_mutex_unlock(&watchdogs_lock);
}

void monitor_wake(void)
{
    sem_post(&wakes);
}
