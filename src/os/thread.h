/* The runtime's threads that are not reactors. They keep off the reactors' CPUs if they can. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <weft/time.h>

/* pthread_create gives EAGAIN for a lack of either. */
#define THREAD_FIX "raise the limits on threads and memory"

/* Called once by the main thread, before the first start: its CPUs, less those that are `taken`. */
void thread_set_aside_cpus(const cpu_set_t *taken);

/* The CPUs that those threads have. */
const cpu_set_t *thread_aside_cpus(void);
unsigned thread_aside_cpu_count(void);

/* Any thread may call it. `name` is cut at 15 bytes. Returns 0 or a negative errno. */
int thread_start_aside(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Whether a thread of this process waits in the kernel, as against running or waiting for a CPU. */
bool thread_is_blocked(pid_t id);

/* Takes one from the semaphore, whatever signals come. Returns false at the deadline. */
bool thread_await(sem_t *semaphore, weft_time deadline);
