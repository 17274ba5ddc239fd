/*
 * The queue of a reactor that inherits a predecessor's. Until those are free its frames are loose
 * ones, which the stack may hold for long afterwards. It then sends on the first of its groups, and
 * copies to that one's frames what any other receives. With only one group, it steps aside.
 */
#include "bypass/heap_frames.h"
#include "bypass/raw/frames.h"
#include "bypass/takeover/relay.h"

struct heir_queue {
    struct packet_queue packet;
    struct bypass_driver *driver;
    struct slab loose;
    size_t loose_count;
    struct packet_queue *first; /* NULL until it takes charge */
    unsigned next;              /* group to receive from */
    unsigned count;
    struct packet_queue *groups[MAX_QUEUES];
    int wake_fds[2 * MAX_QUEUES]; /* a group has one more than it has queues */
};

static struct heir_queue *heir_of(struct packet_queue *packet)
{
    return container_of(packet, struct heir_queue, packet);
}

/* One of the first group's frames, or NULL. */
static struct frame *copy_of(const struct heir_queue *heir, const struct frame *frame)
{
    struct frame *copy;

    if (heir->first->ops->allocate(heir->first, &copy, 1) == 0)
        return NULL;
    copy->buffer.size = MIN(frame->buffer.size, heir->driver->stack.config.frame_capacity);
    copy->buffer.data = memcpy(copy->start, frame->buffer.data, copy->buffer.size);
    copy->flags = frame->flags;
    return copy;
}

static size_t receive_from(struct heir_queue *heir, struct packet_queue *group,
                           struct frame **frames, size_t count)
{
    const size_t received = group->ops->receive(group, frames, count);
    size_t kept = 0;

    if (group == heir->first)
        return received;
    for (size_t i = 0; i < received; i++) {
        struct frame *copy = copy_of(heir, frames[i]);

        group->ops->free(group, &frames[i], 1);
        if (copy)
            frames[kept++] = copy;
        else
            COUNT(&heir->driver->stack, frame_shortages);
    }
    return kept;
}

/* Frees the heir, and returns the group that takes its place. */
SLOW_PATH static struct packet_queue *step_aside(struct heir_queue *heir)
{
    struct bypass_driver *driver = heir->driver;

    heir->first->wake_fds_changed = true;
    driver->queue = driver->stack.config.queue = driver->stack.frames.queue = heir->first;
    if (driver->raw[WEFT_MAIN_DEVICE])
        driver->raw[WEFT_MAIN_DEVICE]->queue = driver->queue;
    slab_destroy(&heir->loose);
    free(heir);
    return driver->queue;
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct heir_queue *heir = heir_of(packet);
    size_t received = 0;

    /* A capture puts its own operations on the queue. */
    if (heir->first && heir->count == 1 && heir->loose_count == 0 &&
        packet->ops->receive == receive) {
        packet = step_aside(heir);
        return packet->ops->receive(packet, frames, count);
    }
    for (unsigned tried = 0; heir->first && tried < heir->count && received < count; tried++) {
        heir->next = heir->next + 1 < heir->count ? heir->next + 1 : 0;
        received +=
            receive_from(heir, heir->groups[heir->next], frames + received, count - received);
    }
    return received;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct heir_queue *heir = heir_of(packet);

    if (heir->first)
        return heir->first->ops->allocate(heir->first, frames, count);
    count = loose_frames_allocate(&heir->loose, frames, count);
    heir->loose_count += count;
    return count;
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct heir_queue *heir = heir_of(packet);

    if (heir->first && heir->loose_count == 0) {
        heir->first->ops->free(heir->first, frames, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (heir->first && !frame_is_loose(frames[i])) {
            heir->first->ops->free(heir->first, &frames[i], 1);
        } else {
            slab_free(&heir->loose, frames[i]);
            heir->loose_count--;
        }
    }
}

/* Returns how many, from the front, are now the device's own. */
static size_t replace_loose(struct heir_queue *heir, struct frame **frames, size_t count)
{
    for (size_t i = 0; i < count && heir->loose_count > 0; i++) {
        if (!frame_is_loose(frames[i]))
            continue;

        struct frame *copy = copy_of(heir, frames[i]);

        if (!copy)
            return i;
        free_frames(&heir->packet, &frames[i], 1);
        frames[i] = copy;
    }
    return count;
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct heir_queue *heir = heir_of(packet);
    struct ferry *ferry = heir->driver->ferry;
    size_t taken = 0;

    if (heir->first)
        return heir->first->ops->transmit(heir->first, frames, replace_loose(heir, frames, count));
    /* It has no ferry if its start failed. */
    while (taken < count && (!ferry || ferry_send(ferry, frames[taken])))
        taken++;
    free_frames(packet, frames, taken);
    return taken;
}

static enum doze doze(struct packet_queue *packet)
{
    struct heir_queue *heir = heir_of(packet);
    enum doze lightest = DOZE_UNTIL_WOKEN;

    packet->wake_fd_count = 0;
    for (unsigned i = 0; heir->first && i < heir->count; i++) {
        struct packet_queue *group = heir->groups[i];
        const enum doze own = group->ops->doze(group);

        lightest = MAX(lightest, own);
        for (unsigned fd = 0; fd < group->wake_fd_count; fd++)
            heir->wake_fds[packet->wake_fd_count++] = group->wake_fds[fd];
        packet->wake_fds_changed |= group->wake_fds_changed;
        group->wake_fds_changed = false;
    }
    return lightest;
}

static void close_queue(struct packet_queue *packet)
{
    struct heir_queue *heir = heir_of(packet);

    for (unsigned i = 0; i < heir->count; i++)
        heir->groups[i]->ops->close(heir->groups[i]);
    slab_destroy(&heir->loose);
    free(heir);
}

bool has_group(const struct bypass_config *config, unsigned group)
{
    for (unsigned queue = 0; queue < config->device->queue_count; queue++)
        if (config->succession->group_of_queue[queue] == group)
            return true;
    return false;
}

int heir_queue_open(struct bypass_driver *driver, struct problem *problem)
{
    static const struct packet_ops ops = {receive,     transmit, allocate,
                                          free_frames, doze,     close_queue};
    const struct reactor *reactor = driver->stream.net->reactor;
    struct succession *succession = driver->config->succession;
    struct heir_queue *heir = malloc(sizeof *heir);

    if (!heir)
        return problem_no_memory(problem);
    *heir = (struct heir_queue){.packet = {&ops, heir->wake_fds}, .driver = driver};
    loose_frames_init(&heir->loose, driver->config->device->frame_capacity);
    for (unsigned group = reactor->id; group < CPU_SETSIZE; group += reactor->group->count) {
        if (!has_group(driver->config, group))
            continue;

        const int error =
            succession->open_group(succession, group, &heir->groups[heir->count], problem);

        if (error) {
            close_queue(&heir->packet);
            return error;
        }
        heir->count++;
    }
    driver->queue = &heir->packet;
    return 0;
}

void heir_queue_take_charge(struct packet_queue *queue)
{
    struct heir_queue *heir = heir_of(queue);
    struct frame_pool *pool = &heir->driver->stack.frames;

    frame_pool_shed(pool, pool->count);
    for (unsigned i = 0; i < heir->count; i++)
        heir->driver->config->succession->take_charge(heir->groups[i]);
    heir->first = heir->groups[0];
}
