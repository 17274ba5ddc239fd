/* The runtime's threads that are not reactors. They keep off the reactors' CPUs if they can. */
#pragma once

#include <pthread.h>
#include <sched.h>

/* Called once by the main thread, before the first start: its CPUs, less those that are `taken`. */
void thread_set_aside_cpus(const cpu_set_t *taken);

/* How many CPUs those threads have. */
unsigned thread_aside_cpu_count(void);

/* Any thread may call it. `name` is cut at 15 bytes. Returns 0 or a negative errno. */
int thread_start_aside(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
