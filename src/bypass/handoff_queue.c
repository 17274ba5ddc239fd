/* The queue of a reactor that the device has none for. Its frames leave by another reactor. */
#include "bypass/driver.h"
#include "bypass/heap_frames.h"

struct relay_queue {
    struct packet_queue packet;
    struct courier *courier;
    unsigned via;
    struct slab frames;
};

static struct relay_queue *relay_of(struct packet_queue *packet)
{
    return container_of(packet, struct relay_queue, packet);
}

/* All of its input is handed to it. */
static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    return 0;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    return loose_frames_allocate(&relay_of(packet)->frames, frames, count);
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    for (size_t i = 0; i < count; i++)
        slab_free(&relay_of(packet)->frames, frames[i]);
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    const struct relay_queue *relay = relay_of(packet);
    size_t taken = 0;

    while (taken < count &&
           courier_send(relay->courier, relay->via, ERRAND_TRANSMIT, frames[taken], 0))
        taken++;
    free_frames(packet, frames, taken);
    return taken;
}

/* The doorbell does the waking. */
static enum doze doze(struct packet_queue *packet)
{
    return DOZE_UNTIL_WOKEN;
}

static void close_queue(struct packet_queue *packet)
{
    slab_destroy(&relay_of(packet)->frames);
    free(relay_of(packet));
}

struct packet_queue *relay_queue_new(struct courier *courier, unsigned via, size_t frame_capacity)
{
    static const struct packet_ops ops = {receive,     transmit, allocate,
                                          free_frames, doze,     close_queue};
    struct relay_queue *relay = malloc(sizeof *relay);

    if (!relay)
        return NULL;
    *relay = (struct relay_queue){.packet.ops = &ops, .courier = courier, .via = via};
    loose_frames_init(&relay->frames, frame_capacity);
    return &relay->packet;
}
