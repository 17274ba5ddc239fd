/* Preloaded, it shows a process TEST_CPUS CPUs, and lets its threads share the real ones. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    const char *count = getenv("TEST_CPUS");

    CPU_ZERO_S(size, set);
    for (size_t cpu = 0; count && cpu < strtoul(count, NULL, 10); cpu++)
        CPU_SET_S(cpu, size, set);
    return 0;
}

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *set)
{
    return 0;
}

int pthread_attr_setaffinity_np(pthread_attr_t *attributes, size_t size, const cpu_set_t *set)
{
    return 0;
}
