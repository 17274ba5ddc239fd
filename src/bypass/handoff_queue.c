/* The queue of a reactor that the device has none for. Its frames leave by another reactor. */
#include "bypass/driver.h"
#include "bypass/heap_frames.h"

struct handoff_queue {
    struct packet_queue packet;
    struct handoff *handoff;
    unsigned via;
    struct slab frames;
};

static struct handoff_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct handoff_queue, packet);
}

/* All of its input is handed to it. */
static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    return 0;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    return heap_frames_allocate(&queue_of(packet)->frames, frames, count);
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    for (size_t i = 0; i < count; i++)
        slab_free(&queue_of(packet)->frames, frames[i]);
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    const struct handoff_queue *queue = queue_of(packet);
    size_t taken = 0;

    while (taken < count &&
           handoff_send(queue->handoff, queue->via, ACTION_TRANSMIT, frames[taken], 0))
        taken++;
    free_frames(packet, frames, taken);
    return taken;
}

/* The doorbell does the waking. */
static enum sleep_mode prepare_sleep(struct packet_queue *packet)
{
    return SLEEP_UNTIL_WOKEN;
}

static void close_queue(struct packet_queue *packet)
{
    slab_destroy(&queue_of(packet)->frames);
    free(queue_of(packet));
}

struct packet_queue *handoff_queue_new(struct handoff *handoff, unsigned via, size_t frame_capacity)
{
    static const struct packet_ops ops = {receive,     transmit,      allocate,
                                          free_frames, prepare_sleep, close_queue};
    struct handoff_queue *queue = malloc(sizeof *queue);

    if (!queue)
        return NULL;
    *queue = (struct handoff_queue){.packet.ops = &ops, .handoff = handoff, .via = via};
    heap_frames_init(&queue->frames, frame_capacity);
    return &queue->packet;
}
