/* What files keep for one reactor. Only that reactor touches it, and the runtime owns it. */
#pragma once

#include "reactor/reactor.h"

struct file_state {
    struct list directory_shares;
};

static inline void file_state_init(struct file_state *state, struct reactor *reactor)
{
    list_init(&state->directory_shares);
    reactor->states[FILE_STATE] = state;
}
