/* Each descriptor's record. Any thread may look, and those that hold the lock may change it. */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

enum { TABLE_SIZE = 1 << 20 }; /* Linux's default for fs.nr_open */

extern struct file *_Atomic table[TABLE_SIZE];

/* NULL for a descriptor that is wholly the kernel's. */
static inline struct file *table_find(int fd)
{
    return (unsigned)fd < TABLE_SIZE ? atomic_load_explicit(&table[fd], memory_order_relaxed)
                                     : NULL;
}

/* Precondition: fd < TABLE_SIZE. */
void table_set(int fd, struct file *file);

/* No descriptor from this one on has a record, or is Weft's own. */
int table_end(void);

/* Weft's own descriptors, which the program may not close. These need no lock. */
void table_mark_own(int fd);
void table_unmark_own(int fd);
bool table_is_own(int fd);
void table_close_own(int fd);

/* Whether the table is this process's. The child of a vfork shares its parent's memory. */
bool table_is_mine(void);
void table_make_mine(void);
