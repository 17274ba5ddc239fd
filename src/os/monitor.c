/* The monitor's loop. */
#include "os/monitor.h"

#include "os/clock.h"
#include "os/thread.h"

static pthread_t thread;
static sem_t wakes;
static _Atomic bool stopping;
static pthread_mutex_t patrols_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list patrols = {&patrols, &patrols};

static weft_time make_rounds(void)
{
    weft_time due = WEFT_FOREVER;

    pthread_mutex_lock(&patrols_lock);
    list_for_each (node, &patrols) {
        struct patrol *patrol = container_of(node, struct patrol, link);
        const weft_time own = patrol->check(patrol, clock_read(CLOCK_MONOTONIC));

        due = MIN(due, own);
    }
    pthread_mutex_unlock(&patrols_lock);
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

void monitor_add(struct patrol *patrol)
{
    pthread_mutex_lock(&patrols_lock);
    list_append(&patrols, &patrol->link);
    pthread_mutex_unlock(&patrols_lock);
    monitor_wake();
}

void monitor_remove(struct patrol *patrol)
{
    pthread_mutex_lock(&patrols_lock);
    list_remove(&patrol->link);
    pthread_mutex_unlock(&patrols_lock);
}

void monitor_wake(void)
{
    sem_post(&wakes);
}
