/*
 * What the parts of `weft doctor` share. Each driver is examined in a child process, which a
 * seccomp filter may kill and whose exit frees whatever it tried. The exam is in shared memory:
 * the child fills it in, and then the parent prints it.
 */
#pragma once

#include <linux/capability.h>

#include "runtime/worker.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

enum { MAX_FINDINGS = 32 };

/* Only a problem keeps a driver from starting. */
enum severity { NOTE, WARNING, PROBLEM };

/* Where a fix is applied. All but advice can be pasted there. */
enum place { ADVICE, AS_ROOT, OPTION, DOCKER, SYSTEMD };

struct finding {
    enum severity severity;
    char cause[1024];
    char fixes[32 * KIB]; /* whole lines, with room for one for each queue */
};

struct exam {
    const struct settings *settings;
    const struct placement *placement;
    unsigned count;
    struct finding findings[MAX_FINDINGS];
};

/* report.c */

PRINTF_LIKE(3) void report(struct exam *exam, enum severity severity, const char *format, ...);
void report_problem(struct exam *exam, enum severity severity, const struct problem *problem);

/* Adds to the latest finding. */
PRINTF_LIKE(3) void suggest(struct exam *exam, enum place place, const char *format, ...);

bool exam_passed(const struct exam *exam);

/* Leaves out the fixes of what one of the `earlier` exams found too. */
void exam_print(const struct exam *exam, const struct exam *earlier, size_t earlier_count);

/* As one word for a shell. */
#define QUOTED(text) shell_quote((char[256]){0}, 256, text)
const char *shell_quote(char *word, size_t size, const char *text);

/* privileges.c. A check returns whether it found nothing to report. */

#define CAPABILITY(name) (UINT64_C(1) << CAP_##name)

/* Whether it counts beyond this process's user namespace. */
bool has_host_capabilities(uint64_t capabilities);

/* `user` is what needs them, here and in the next. */
bool check_capabilities(struct exam *exam, enum severity severity, const char *user,
                        uint64_t needed);

/* Whether seccomp lets a system call through. `name` is for a profile, and may list several. */
bool check_call(struct exam *exam, enum severity severity, long number, const char *name);

/* Whether this process may open a file in /dev, which that kernel module makes. */
bool check_device_file(struct exam *exam, const char *path, const char *module);

/* limits.c */

/* In a file of /proc or /sys. */
long number_in(const char *path, long otherwise);

/* Raises the soft limit, as a server does. */
void check_file_limit(struct exam *exam);

/* SIZE_MAX if there is no limit. */
size_t lockable_bytes(void);
void report_locked_memory(struct exam *exam, const char *user, size_t bytes);

/* Whether a driver that maps so much would be on them. */
bool gets_hugepages(const struct exam *exam, size_t bytes, size_t page_size);

/* Before a trial takes any. A shortage is a problem if they are `required`, or asked for. */
void check_hugepages(struct exam *exam, size_t driver_bytes, bool required);

/* `node` is -1 if it is not known. */
void check_node_hugepages(struct exam *exam, long node, size_t bytes);

/* trial.c */

struct trial {
    struct settings settings;
    struct drivers drivers;
    struct worker_group shared;
    struct problem problem;
};

/* The user's settings for that driver, less those that would reach outside this process. */
void trial_init(struct trial *trial, const struct exam *exam, enum driver driver);

/* Opens the driver for each reactor as a server does, and runs none. Nothing is ever closed. */
int trial_start(struct trial *trial, const struct exam *exam);

/* kernel.c, xdp.c, dpdk.c */

/* A little over what the kernel counts as locked for all the rings of io_uring. */
size_t ring_memory(const struct exam *exam);

void examine_uring(struct exam *exam);
void examine_epoll(struct exam *exam);
void examine_xdp(struct exam *exam);
void examine_dpdk(struct exam *exam);

/* xdp_queues.c */

struct xdp_device;

/* With a program on the device, its queues are expected to have sockets. */
void check_queues(struct exam *exam, const struct xdp_device *device, bool has_program);

/* pci.c */

enum { PCI_ADDRESS_SIZE = 32 };

/* Each gives the address as sysfs spells it, and returns whether there is one. */
bool pci_parse(const char *device, char address[PCI_ADDRESS_SIZE]);
bool pci_of_interface(const char *interface, char address[PCI_ADDRESS_SIZE]);

/* Or -1. */
long pci_numa_node(const char *address);

/* `memory` is what DPDK would map for the device. Returns whether that must be hugepages. */
bool examine_pci(struct exam *exam, const char *address, size_t memory);

enum { VMBUS_NAME_SIZE = 37 };

/* Returns whether the interface is one of Hyper-V's, or a virtual function under one. */
bool vmbus_of_interface(const char *interface, char uuid[VMBUS_NAME_SIZE]);
void examine_vmbus(struct exam *exam, const char *device);
