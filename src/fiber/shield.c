/* Cleaning up in a fiber that has been cancelled. */
#include "fiber/scheduler.h"

int weft_shielded(int (*fn)(void *), void *arg)
{
    struct weft_fiber *self = scheduler_for(__func__)->running;
    const bool was_shielded = self->shielded;

    self->shielded = true;

    const int result = fn(arg);

    self->shielded = was_shielded;
    return result;
}
