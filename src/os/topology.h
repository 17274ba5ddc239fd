/* Where a network device sits in the machine. `root` is "" but in tests. */
#pragma once

#include <stdbool.h>

struct queue_interrupt {
    int number;
    int cpu;
};

/* Each queue's interrupt. Both are -1 where they cannot be told. */
void topology_queue_interrupts(const char *root, const char *interface,
                               struct queue_interrupt *interrupts, unsigned count);

/* The CPU that takes each receive queue's interrupts, or -1 where that cannot be told. */
void topology_queue_cpus(const char *root, const char *interface, int *cpus, unsigned count);

/*
 * The list of CPUs on the NUMA node of an interface or a PCI address. Returns whether it has one.
 */
bool topology_local_cpus(const char *root, const char *device, char *list, int size);
