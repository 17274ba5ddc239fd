/* A group's life on its reactor. It opens on that thread, so that its memory is on that node. */
#include "xdp/queue.h"

#include <linux/if_packet.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* For the kernel to free a queue: at start, when it may be another's, and when it was this one's.
 */
#define PATIENCE_AT_START (2 * WEFT_SECOND)
#define PATIENCE_LATER (10 * WEFT_SECOND)

static struct xdp_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct xdp_queue, packet);
}

/* A reactor keeps to one member, so that its flows stay in order. The reactors share them out. */
static void choose_sender(struct xdp_queue *queue)
{
    const struct xdp_layout *layout = &queue->device->layout;
    struct xdp_socket *able[CLAIM_MAX_MEMBERS];
    unsigned count = 0;

    for (unsigned i = 0; i < queue->sender_count; i++)
        if (!layout->has_members || layout->members[queue->senders[i]->member].sends)
            able[count++] = queue->senders[i];
    queue->sender = count > 0 ? able[queue->group % count] : NULL;
}

static void list_wake_fds(struct xdp_queue *queue)
{
    queue->fds[0] = queue->wakeup;
    for (unsigned i = 0; i < queue->count; i++)
        queue->fds[1 + i] = queue->sockets[i].fd;
    queue->packet.wake_fd_count = 1 + queue->count;
    queue->packet.wake_fds_changed = true;
}

/* Only the bind can tell before Linux 6.3. The groups that are bound already keep their mode. */
static int bind_at_start(struct xdp_queue *queue, struct problem *problem)
{
    struct xdp_device *device = queue->device;
    const int error = sockets_bind(queue, PATIENCE_AT_START, problem);

    if (error != -EOPNOTSUPP || device->layout.mode != XDP_MODE_ZERO_COPY)
        return error;
    if (device->request.mode != XDP_MODE_AUTO)
        return xdp_refuse_named_mode(problem);
    xdp_note_mode(device, XDP_MODE_COPY, problem);
    return sockets_bind(queue, PATIENCE_AT_START, problem);
}

/* The supervisor sees a failure, and goes on from there. */
static void bind_again(struct xdp_queue *queue)
{
    struct xdp_device *device = queue->device;
    struct problem problem;

    if (sockets_bind(queue, PATIENCE_LATER, &problem)) {
        device->bind_failure = problem;
        device->bind_failed = true;
    }
}

static void unbind(struct xdp_queue *queue)
{
    sockets_close(queue);
    umem_orphan_frames(queue);
}

static void join_device(struct xdp_queue *queue)
{
    struct xdp_device *device = queue->device;

    queue->in_charge = queue->bound = true;
    queue->version = device->version;
    choose_sender(queue);
    list_wake_fds(queue);
    list_append(&device->groups, &queue->link);
    for (unsigned number = 0; number < device->layout.queue_count; number++)
        device->awaited_queues -= device->device_takeover.group_of_queue[number] == queue->group;
}

static void free_group(struct xdp_queue *queue)
{
    sockets_close(queue);
    umem_unmap(queue);
    if (queue->wakeup >= 0)
        close(queue->wakeup);
    if (queue->packet_socket >= 0)
        close(queue->packet_socket);
    free(queue);
}

int xdp_open_group(struct xdp_device *device, unsigned group, bool inherited,
                   struct packet_queue **out, struct problem *problem)
{
    struct xdp_queue *queue = calloc(1, sizeof *queue);

    if (!queue)
        return problem_no_memory(problem);
    queue->packet = (struct packet_queue){
        xdp_is_jumbo(device) ? &xdp_jumbo_queue_ops : &xdp_queue_ops, queue->fds};
    queue->device = device;
    queue->group = group;
    queue->in_charge = !inherited;
    queue->busy_poll = device->request.busy_poll;
    queue->transmit_ring = umem_transmit_ring(device);
    queue->packet_socket = -1;
    queue->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    int error = queue->wakeup >= 0 ? umem_map(queue, problem)
                                   : problem_set(problem, -errno, "raise the open-file limit",
                                                 "cannot make an eventfd: %s", strerror(errno));

    pthread_mutex_lock(&device->lock);
    if (!error)
        error = inherited ? sockets_inherit(queue, problem) : bind_at_start(queue, problem);
    if (!error && !inherited)
        join_device(queue);
    pthread_mutex_unlock(&device->lock);
    if (error)
        free_group(queue);
    else
        *out = &queue->packet;
    return error;
}

/* In the first process, each reactor's queues are one group. */
int xdp_open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                   struct problem *problem)
{
    return xdp_open_group(container_of(packet, struct xdp_device, packet), reactor, false, out,
                          problem);
}

void xdp_take_charge(struct packet_queue *packet)
{
    struct xdp_queue *queue = queue_of(packet);
    struct xdp_device *device = queue->device;

    pthread_mutex_lock(&device->lock);
    umem_free_unused(queue);
    if (sockets_resume(queue)) {
        weft_log(WEFT_DEBUG, "went on with the old process's AF_XDP rings", "frames_in_use",
                 WEFT_TEXT("%zu", queue->frame_count - queue->free_count));
    } else {
        unbind(queue);
        bind_again(queue);
        weft_log(WEFT_INFO,
                 "could not go on with the old process's AF_XDP rings, and made new ones");
    }
    join_device(queue);
    pthread_mutex_unlock(&device->lock);
}

void xdp_follow_device(struct xdp_queue *queue)
{
    struct xdp_device *device = queue->device;

    pthread_mutex_lock(&device->lock);
    queue->version = device->version;
    eventfd_read(queue->wakeup, &(eventfd_t){0});
    if (queue->bound != device->sockets_wanted) {
        (queue->bound ? unbind : bind_again)(queue);
        queue->bound = device->sockets_wanted;
    }
    sockets_set_limits(queue);
    choose_sender(queue);
    list_wake_fds(queue);
    pthread_mutex_unlock(&device->lock);
}

/* It is slow, but the kernel knows a way whenever there is one. A refusal is a lost frame. */
size_t xdp_send_without_socket(struct xdp_queue *queue, struct frame *const *frames, size_t count)
{
    const struct sockaddr_ll carrier = {.sll_family = AF_PACKET,
                                        .sll_ifindex = queue->device->carrier.ifindex};

    if (queue->packet_socket < 0)
        queue->packet_socket = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    for (size_t i = 0; i < count; i++) {
        if (sendto(queue->packet_socket, frames[i]->buffer.data, frames[i]->buffer.size, 0,
                   (const struct sockaddr *)&carrier, sizeof carrier) < 0)
            queue->device->unsent_frames++;
        queue->free[queue->free_count++] = frames[i];
    }
    return count;
}

void xdp_close_queue(struct packet_queue *packet)
{
    struct xdp_queue *queue = queue_of(packet);
    struct xdp_device *device = queue->device;

    /* Or its descriptors could be lent after they have closed. */
    offer_withdraw(&device->device_takeover.offer);
    pthread_mutex_lock(&device->lock);
    device->closing = true;
    if (queue->in_charge) {
        list_remove(&queue->link);
        /* This program runs on for a successor, which does not raise its limits. */
        device->claims->queues.limits_redirects = false;
        device->claims->queues.timestamp_mark = 0; /* and may be too old to know of these */
        queue->state->left_in_order = true;
    }
    pthread_mutex_unlock(&device->lock);
    free_group(queue);
}
