/* Starting threads beside the reactors. */
#include "os/thread.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <weft/log.h>

#include "base/compiler.h"
#include "os/clock.h"

#if WITH_TSAN
#include <sanitizer/tsan_interface.h>
#endif

static cpu_set_t aside;
static unsigned aside_count;

void thread_set_aside_cpus(const cpu_set_t *taken)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        allowed = *taken;
    CPU_XOR(&aside, &allowed, taken);
    CPU_AND(&aside, &aside, &allowed);
    if (CPU_COUNT(&aside) == 0)
        aside = allowed;
    aside_count = (unsigned)CPU_COUNT(&aside);
}

const cpu_set_t *thread_aside_cpus(void)
{
    return &aside;
}

unsigned thread_aside_cpu_count(void)
{
    return aside_count;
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

bool thread_is_blocked(pid_t id)
{
    char text[64] = ""; /* "id (name) state", and then only numbers */
    const int fd = open(WEFT_TEXT("/proc/self/task/%d/stat", id), O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;

    const char *name_end = read(fd, text, sizeof text - 3) > 0 ? strrchr(text, ')') : NULL;

    close(fd);
    return name_end && (name_end[2] == 'S' || name_end[2] == 'D');
}

bool thread_await(sem_t *semaphore, weft_time deadline)
{
    const struct timespec until = time_to_timespec(MAX(deadline, 0));
    int result;

    do
        result = deadline == WEFT_FOREVER ? sem_wait(semaphore)
                                          : sem_clockwait(semaphore, CLOCK_MONOTONIC, &until);
    while (result < 0 && errno == EINTR);
#if WITH_TSAN
    if (result == 0)
        __tsan_acquire(semaphore); /* it does not know sem_clockwait */
#endif
    return result == 0;
}
