/*
 * The registers and the top of a stack, copied so that another thread can unwind them at leisure.
 * All of these are safe in a signal handler, and on memory that is changing or gone.
 */
#pragma once

#include <ucontext.h>

#include "fiber/scheduler.h"

#define SNAPSHOT_MOST_STACK (64 * KIB)

enum { SNAPSHOT_REGISTERS = 32, NAME_SIZE = 64 };

struct snapshot {
    uint64_t registers[SNAPSHOT_REGISTERS]; /* by their DWARF numbers */
    uint32_t known;                         /* a bit for each; 0 if there is no snapshot */
    uint64_t pc;
    uint64_t sp;
    size_t size;
    char *stack; /* the caller's buffer */
};

/* Each sets the registers alone. */
void snapshot_of_switch(struct snapshot *snapshot, const struct context *context);
void snapshot_of_ucontext(struct snapshot *snapshot, const ucontext_t *context);
void snapshot_at(struct snapshot *snapshot, uint64_t sp, uint64_t pc);

/* `size` is at most SNAPSHOT_MOST_STACK. */
void snapshot_copy_stack(struct snapshot *snapshot, char *buffer, size_t size);

/* Copies up to the first byte that cannot be read, and returns the count. The same limit holds. */
size_t memory_peek(void *to, const void *from, size_t size);

/* As much as fits, with each character that could break a line or a quotation replaced. */
void name_copy(char to[NAME_SIZE], const char *name);
