/* Per-reactor state. Each reactor allocates, sets up, tears down and frees its own copy. */
#include <stdlib.h>
#include <string.h>

#include "reactor/reactor.h"

static int set_up(void *argument)
{
    const struct weft_local *local = argument;
    void **slot = &reactor_for(__func__)->local_states[local->index];
    const size_t size = roundup(local->size + 1, CACHE_LINE);

    *slot = aligned_alloc(CACHE_LINE, size);
    if (!*slot)
        return -ENOMEM;
    memset(*slot, 0, size);

    const int result = local->setup ? local->setup(*slot, local->arg) : 0;

    if (result >= 0)
        return 0;
    free(*slot);
    *slot = NULL;
    return result;
}

static int tear_down(void *argument)
{
    const struct weft_local *local = argument;
    void **slot = &reactor_for(__func__)->local_states[local->index];

    if (*slot && local->teardown)
        local->teardown(*slot, local->arg);
    free(*slot);
    *slot = NULL;
    return 0;
}

int weft_local_new(weft_local **out, size_t size, int (*setup)(void *state, void *arg),
                   void (*teardown)(void *state, void *arg), void *arg)
{
    struct reactor_group *group = reactor_for(__func__)->group;
    const unsigned index = group->local_count++;

    if (index >= MAX_LOCALS)
        return -ENOSPC;

    struct weft_local *local = &group->locals[index];

    *local = (struct weft_local){index, size, setup, teardown, arg};
    *out = local;

    const int error = call_on_all_shielded(set_up, local);

    if (error)
        call_on_all_shielded(tear_down, local);
    return error;
}

void *weft_local_get(const weft_local *local)
{
    return reactor_for(__func__)->local_states[local->index];
}

void locals_tear_down(struct reactor *reactor)
{
    for (unsigned index = MAX_LOCALS; index-- > 0;) {
        const struct weft_local *local = &reactor->group->locals[index];

        /* The memory stays until the reactor is freed, since another's teardown may call here. */
        if (reactor->local_states[index] && local->teardown)
            local->teardown(reactor->local_states[index], local->arg);
    }
}
