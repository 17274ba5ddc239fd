/* The reactors close and bind their own sockets. In between, the program and the queues change. */
#include "xdp/rebind.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "xdp/queue.h"

enum { GROUP_POLL_US = 2000 };

bool rebind_is_allowed(struct xdp_device *device)
{
    struct shared_rings *successor = device_takeover_get(&device->device_takeover, PREDECESSOR);
    const bool lent = successor != NULL;

    shared_rings_unref(successor);
    return !lent && !device->old_claims && device->awaited_queues == 0 && !device->closing;
}

void rebind_notify_groups(struct xdp_device *device)
{
    device->version++;
    list_for_each (node, &device->groups)
        eventfd_write(container_of(node, struct xdp_queue, link)->wakeup, 1);
}

static bool groups_have_followed(const struct xdp_device *device)
{
    list_for_each (node, &device->groups)
        if (container_of(node, struct xdp_queue, link)->bound != device->sockets_wanted)
            return false;
    return true;
}

/* It waits for a reactor that is stuck. Returns false if the process is stopping. */
static bool want_sockets(struct xdp_device *device, bool wanted)
{
    pthread_mutex_lock(&device->lock);
    device->sockets_wanted = wanted;
    device->bind_failed = false;
    rebind_notify_groups(device);
    while (!device->closing && !groups_have_followed(device)) {
        pthread_mutex_unlock(&device->lock);
        usleep(GROUP_POLL_US);
        pthread_mutex_lock(&device->lock);
    }

    const bool running = !device->closing;

    pthread_mutex_unlock(&device->lock);
    return running;
}

/* Among the groups that there are, since only those have frames. */
static void reassign_queues(struct xdp_device *device)
{
    const struct xdp_request *request = &device->request;
    uint16_t groups[MAX_QUEUES];
    uint16_t choices[MAX_QUEUES];
    int cpus[MAX_QUEUES];
    unsigned count = 0;

    pthread_mutex_lock(&device->lock);
    list_for_each (node, &device->groups) {
        groups[count] = (uint16_t)container_of(node, struct xdp_queue, link)->group;
        cpus[count] = request->reactor_cpus[groups[count] % request->reactor_count];
        count++;
    }
    if (count > 0) {
        layout_assign_queues(&device->layout, cpus, count, choices);
        for (unsigned queue = 0; queue < device->layout.queue_count; queue++) {
            device->device_takeover.group_of_queue[queue] = groups[choices[queue]];
            device->packet.reactor_of_queue[queue] =
                (uint16_t)(groups[choices[queue]] % request->reactor_count);
        }
        device->packet.queue_count = device->layout.queue_count;
        xdp_publish_raw_claims(device);
    }
    pthread_mutex_unlock(&device->lock);
}

static bool begin(struct xdp_device *device)
{
    pthread_mutex_lock(&device->lock);

    const bool allowed = device->rebinding = rebind_is_allowed(device);

    pthread_mutex_unlock(&device->lock);
    return allowed;
}

static int end(struct xdp_device *device, int result)
{
    __atomic_store_n(&device->claims->stray_queue, 0, __ATOMIC_RELAXED);
    pthread_mutex_lock(&device->lock);
    device->rebinding = false;
    pthread_mutex_unlock(&device->lock);
    return result;
}

/* The program goes first, so that the kernel answers at once. */
static void leave_to_kernel(struct xdp_device *device)
{
    device->packet.out_of_service = true;
    program_detach(device);
    device->packet.link_changes++;
    want_sockets(device, false);
}

static int bind_in(struct xdp_device *device, enum xdp_mode mode, struct problem *problem)
{
    if (!want_sockets(device, false))
        return -EAGAIN;

    const int error = xdp_attach(device, mode, problem);

    if (error)
        return error;
    reassign_queues(device);
    if (!want_sockets(device, true))
        return -EAGAIN;
    if (!device->bind_failed)
        return 0;
    *problem = device->bind_failure;
    if (device->request.mode != XDP_MODE_AUTO || device->layout.mode == XDP_MODE_GENERIC)
        return -EIO;
    weft_log(WEFT_WARNING, problem->cause, "effect", "Weft tries a safer mode", "fix",
             problem->fix);
    return bind_in(device, device->layout.mode + 1, problem);
}

int rebind(struct xdp_device *device, enum xdp_mode mode, struct problem *problem)
{
    if (!begin(device))
        return -EAGAIN;

    const int error = bind_in(device, mode, problem);

    if (error && error != -EAGAIN)
        leave_to_kernel(device);
    return end(device, error);
}

int rebind_give_up(struct xdp_device *device)
{
    if (!begin(device))
        return -EAGAIN;
    leave_to_kernel(device);
    return end(device, 0);
}
