/*
 * Wraps the groups of queues that a reactor inherits from a predecessor. Until the predecessor has
 * left them, its frames are on the heap, and the stack may hold those for long afterwards. It then
 * sends on the first group, and copies what any other receives into the first one's frames. With
 * only one group, it takes itself out of the chain.
 */
#include "bypass/heap_frames.h"
#include "bypass/takeover/relay.h"

struct successor_queue {
    struct packet_queue packet;
    struct bypass_driver *driver;
    struct slab heap;
    size_t heap_count;
    struct packet_queue *first; /* NULL until it takes charge */
    unsigned next;              /* group to receive from */
    unsigned count;
    struct packet_queue *groups[MAX_QUEUES];
    int wake_fds[2 * MAX_QUEUES]; /* a group has one more than it has queues */
};

static struct successor_queue *successor_of(struct packet_queue *packet)
{
    return container_of(packet, struct successor_queue, packet);
}

/* One of the first group's frames, or NULL. */
static struct frame *copy_of(const struct successor_queue *successor, const struct frame *frame)
{
    struct frame *copy;

    if (successor->first->ops->allocate(successor->first, &copy, 1) == 0)
        return NULL;
    copy->buffer.size = MIN(frame->buffer.size, successor->driver->stack.config.frame_capacity);
    copy->buffer.data = memcpy(copy->start, frame->buffer.data, copy->buffer.size);
    copy->flags = frame->flags;
    frame_copy_timestamp(copy, frame);
    return copy;
}

static size_t receive_from(struct successor_queue *successor, struct packet_queue *group,
                           struct frame **frames, size_t count)
{
    const size_t received = group->ops->receive(group, frames, count);
    size_t kept = 0;

    if (group == successor->first)
        return received;
    for (size_t i = 0; i < received; i++) {
        struct frame *copy = copy_of(successor, frames[i]);

        group->ops->free(group, &frames[i], 1);
        if (copy)
            frames[kept++] = copy;
        else
            COUNT(&successor->driver->stack, frame_shortages);
    }
    return kept;
}

/* Frees the successor, and returns the group that takes its place. */
SLOW_PATH static struct packet_queue *step_aside(struct successor_queue *successor)
{
    struct bypass_driver *driver = successor->driver;

    successor->first->wake_fds_changed = true;
    bypass_set_device_queue(driver, successor->first);
    slab_destroy(&successor->heap);
    free(successor);
    return driver->device_queue;
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct successor_queue *successor = successor_of(packet);
    size_t received = 0;

    if (successor->first && successor->count == 1 && successor->heap_count == 0) {
        packet = step_aside(successor);
        return packet->ops->receive(packet, frames, count);
    }
    for (unsigned tried = 0; successor->first && tried < successor->count && received < count;
         tried++) {
        successor->next = successor->next + 1 < successor->count ? successor->next + 1 : 0;
        received += receive_from(successor, successor->groups[successor->next], frames + received,
                                 count - received);
    }
    return received;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct successor_queue *successor = successor_of(packet);

    if (successor->first)
        return successor->first->ops->allocate(successor->first, frames, count);
    count = heap_frames_allocate(&successor->heap, frames, count);
    successor->heap_count += count;
    return count;
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct successor_queue *successor = successor_of(packet);

    if (successor->first && successor->heap_count == 0) {
        successor->first->ops->free(successor->first, frames, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (successor->first && !frame_is_on_heap(frames[i])) {
            successor->first->ops->free(successor->first, &frames[i], 1);
        } else {
            slab_free(&successor->heap, frames[i]);
            successor->heap_count--;
        }
    }
}

/* Returns how many, from the front, are now the device's own. */
static size_t replace_heap_frames(struct successor_queue *successor, struct frame **frames,
                                  size_t count)
{
    for (size_t i = 0; i < count && successor->heap_count > 0; i++) {
        if (!frame_is_on_heap(frames[i]))
            continue;

        struct frame *copy = copy_of(successor, frames[i]);

        if (!copy)
            return i;
        free_frames(&successor->packet, &frames[i], 1);
        frames[i] = copy;
    }
    return count;
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct successor_queue *successor = successor_of(packet);
    struct relay *relay = successor->driver->relay;
    size_t taken = 0;

    if (successor->first)
        return successor->first->ops->transmit(successor->first, frames,
                                               replace_heap_frames(successor, frames, count));
    /* It has no relay if its start failed. */
    while (taken < count && (!relay || relay_send(relay, frames[taken])))
        taken++;
    free_frames(packet, frames, taken);
    return taken;
}

static enum sleep_mode prepare_sleep(struct packet_queue *packet)
{
    struct successor_queue *successor = successor_of(packet);
    enum sleep_mode lightest = SLEEP_UNTIL_WOKEN;

    packet->wake_fd_count = 0;
    for (unsigned i = 0; successor->first && i < successor->count; i++) {
        struct packet_queue *group = successor->groups[i];
        const enum sleep_mode own = group->ops->prepare_sleep(group);

        lightest = MAX(lightest, own);
        for (unsigned fd = 0; fd < group->wake_fd_count; fd++)
            successor->wake_fds[packet->wake_fd_count++] = group->wake_fds[fd];
        packet->wake_fds_changed |= group->wake_fds_changed;
        group->wake_fds_changed = false;
    }
    return lightest;
}

static void close_queue(struct packet_queue *packet)
{
    struct successor_queue *successor = successor_of(packet);

    for (unsigned i = 0; i < successor->count; i++)
        successor->groups[i]->ops->close(successor->groups[i]);
    slab_destroy(&successor->heap);
    free(successor);
}

bool has_group(const struct bypass_config *config, unsigned group)
{
    for (unsigned queue = 0; queue < config->device->queue_count; queue++)
        if (config->device_takeover->group_of_queue[queue] == group)
            return true;
    return false;
}

int successor_queue_open(struct bypass_driver *driver, struct packet_queue **out,
                         struct problem *problem)
{
    static const struct packet_ops ops = {receive,     transmit,      allocate,
                                          free_frames, prepare_sleep, close_queue};
    const struct reactor *reactor = driver->stream.net->reactor;
    struct device_takeover *device_takeover = driver->config->device_takeover;
    struct successor_queue *successor = malloc(sizeof *successor);

    if (!successor)
        return problem_no_memory(problem);
    *successor = (struct successor_queue){.packet = {&ops, successor->wake_fds}, .driver = driver};
    heap_frames_init(&successor->heap, driver->config->device->frame_capacity);
    for (unsigned group = reactor->id; group < CPU_SETSIZE; group += reactor->group->count) {
        if (!has_group(driver->config, group))
            continue;

        const int error = device_takeover->open_group(
            device_takeover, group, &successor->groups[successor->count], problem);

        if (error) {
            close_queue(&successor->packet);
            return error;
        }
        successor->count++;
    }
    *out = &successor->packet;
    return 0;
}

void successor_queue_take_charge(struct packet_queue *queue)
{
    struct successor_queue *successor = successor_of(queue);
    struct frame_pool *pool = &successor->driver->stack.frames;

    frame_pool_shed(pool, pool->count);
    for (unsigned i = 0; i < successor->count; i++)
        successor->driver->config->device_takeover->take_charge(successor->groups[i]);
    successor->first = successor->groups[0];
}
