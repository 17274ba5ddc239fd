/* What a process's reactors and its takeover thread share of a device takeover. */
#include "bypass/takeover/device_takeover.h"

void device_takeover_set(struct device_takeover *device_takeover, enum side side,
                         struct shared_rings *shared_rings)
{
    pthread_mutex_lock(&device_takeover->lock);
    shared_rings_unref(device_takeover->as[side]);
    device_takeover->as[side] = shared_rings;
    pthread_mutex_unlock(&device_takeover->lock);
}

struct shared_rings *device_takeover_get(struct device_takeover *device_takeover, enum side side)
{
    pthread_mutex_lock(&device_takeover->lock);

    struct shared_rings *shared_rings = device_takeover->as[side];

    if (shared_rings)
        shared_rings->references++;
    pthread_mutex_unlock(&device_takeover->lock);
    return shared_rings;
}
