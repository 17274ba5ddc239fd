/* Turns a fault in a stack's guard into a message that names the fiber. The process still dies. */
#pragma once

#include "base/compiler.h"

/* The handler needs a stack of its own on each thread, since the fiber's is full. */
struct signal_stack {
    char bytes[64 * KIB];
};

/* Once for the process. Other faults go to whatever handler was there before. */
void overflow_handler_install(void);
void overflow_handler_remove(void);

/* For the calling thread, until it passes NULL. */
void overflow_use_stack(struct signal_stack *stack);
