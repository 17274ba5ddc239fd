/* Starting threads beside the reactors. */
#include "base/thread.h"

#include <weft/log.h>

static cpu_set_t aside;

void thread_set_aside_cpus(const cpu_set_t *taken)
{
    cpu_set_t allowed;

    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_XOR(&aside, &allowed, taken);
    CPU_AND(&aside, &aside, &allowed);
    if (CPU_COUNT(&aside) == 0)
        aside = allowed;
}

unsigned thread_aside_cpu_count(void)
{
    return (unsigned)CPU_COUNT(&aside);
}

int thread_start_aside(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    /* A new thread would otherwise inherit the one CPU of the reactor that starts it. */
    pthread_attr_setaffinity_np(&attributes, sizeof aside, &aside);

    const int error = pthread_create(thread, &attributes, run, argument);

    pthread_attr_destroy(&attributes);
    if (!error)
        pthread_setname_np(*thread, WEFT_TEXT("%.15s", name));
    return -error;
}
