/*
 * What the runtime changes in the process, and keeps from the threads and children that the program
 * starts. Only the main thread makes these calls.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Opens /dev/null on each standard descriptor that is closed. */
void process_fill_standard_descriptors(void);

/*
 * Raises the limit on open files, and has new threads and forked children start with the CPUs,
 * limit and signals of the program and not those of a reactor. Call it before any thread starts.
 */
void process_begin(void);
void process_end(void);

/* The descriptors that a child would inherit. */
struct inheritable {
    int *fds;
    size_t count;
    bool complete;
};

/*
 * Libraries open descriptors without O_CLOEXEC. The second call sets it on those that were opened
 * since the first, and frees the list.
 */
struct inheritable process_list_inheritable(void);
void process_close_new_on_exec(struct inheritable *before);

/* Calls `visit` for each open descriptor. It is safe in a signal handler. */
void process_for_each_descriptor(void (*visit)(int fd, void *arg), void *arg);
