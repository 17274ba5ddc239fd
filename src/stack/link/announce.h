/* Telling neighbours and switches where this host's addresses are. One of its stacks does so. */
#pragma once

#include "stack/stack.h"

/* Zeroed at first. It needs no freeing, and must last as long as its stack. */
struct announcer {
    struct stack *stack;
    struct timer timer;
    unsigned rounds_left;
    unsigned range; /* and the offset in it of the next address */
    uint32_t offset;
};

/* Starts at the next stack_advance, in place of any announcement that is under way. */
void announce_addresses(struct announcer *announcer, struct stack *stack);
