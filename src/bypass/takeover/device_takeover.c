/* What a process's reactors and its takeover thread share of a succession. */
#include "bypass/takeover/device_takeover.h"

void succession_set(struct succession *succession, enum side side, struct crossing *crossing)
{
    pthread_mutex_lock(&succession->lock);
    crossing_unref(succession->as[side]);
    succession->as[side] = crossing;
    pthread_mutex_unlock(&succession->lock);
}

struct crossing *succession_get(struct succession *succession, enum side side)
{
    pthread_mutex_lock(&succession->lock);

    struct crossing *crossing = succession->as[side];

    if (crossing)
        crossing->references++;
    pthread_mutex_unlock(&succession->lock);
    return crossing;
}
