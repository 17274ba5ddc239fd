/* The packet seam, over the simulated network. */
#include "simulated/device.h"

#include <assert.h>

#include "simulated/headers.h"

enum {
    RING_FRAMES = 2048,
    RECEIVE_RESERVE = 256, /* frames that only a receive can have, as in a real ring */
    RSS_TABLE = 256,
    LEAST_FRAME = 60, /* Ethernet pads to this */
};

static struct sim_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct sim_queue, packet);
}

static struct frame *new_frame(struct sim_queue *queue)
{
    struct frame *frame =
        malloc(sizeof *frame + FRAME_HEADROOM + queue->device->packet.frame_capacity);

    if (frame) {
        frame->start = (uint8_t *)(frame + 1) + FRAME_HEADROOM;
        queue->frames_out++;
    }
    return frame;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct sim_queue *queue = queue_of(packet);
    size_t made = 0;

    while (made < count && queue->frames_out < queue->device->packet.spare_frames &&
           (frames[made] = new_frame(queue)))
        made++;
    return made;
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(frames[i]);
    queue_of(packet)->frames_out -= (long)count;
}

static bool has_input(const struct sim_queue *queue)
{
    return queue->ring_count > 0 &&
           queue->frames_out < queue->device->packet.spare_frames + RECEIVE_RESERVE;
}

bool sim_device_has_input(const struct sim_device *device, unsigned reactor)
{
    return has_input(&device->queues[reactor]);
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct sim_queue *queue = queue_of(packet);
    size_t made = 0;

    for (; made < count && has_input(queue) && (frames[made] = new_frame(queue)); made++) {
        struct transit *transit = list_pop(&queue->ring, struct transit, link);
        struct frame *frame = frames[made];
        struct layout layout;
        const bool good = queue->device->packet.finishes_checksums &&
                          layout_read(&layout, transit->bytes, transit->size) &&
                          layout_checksum_good(&layout, transit->bytes);

        frame->buffer.data = memcpy(frame->start, transit->bytes, transit->size);
        frame->buffer.size = (uint32_t)transit->size;
        frame->flags = good ? FRAME_CHECKSUM_GOOD : 0;
        frame_stamp(frame, transit->arrived, WEFT_TIMESTAMP_NIC);
        queue->ring_count--;
        free(transit);
    }
    return made;
}

/* `bytes` has room for the padding. */
static void send_one(struct sim_device *device, uint8_t *bytes, size_t size, bool finish)
{
    struct layout layout;

    assert(size <= link_header_size(bytes) + device->packet.mtu);
    assert(!finish || device->packet.finishes_checksums);
    if (size < LEAST_FRAME) {
        memset(bytes + size, 0, LEAST_FRAME - size);
        size = LEAST_FRAME;
    }
    if (finish && layout_read(&layout, bytes, size))
        layout_finish_checksum(&layout, bytes);
    if (device->switch_port->device == device)
        network_send(device->switch_port, bytes, size);
}

/* Frees the parts after the first. */
SLOW_PATH static void send_segments(struct sim_queue *queue, const struct frame *frame)
{
    uint8_t whole[FRAME_OVERHEAD + sizeof(struct ipv6_header) + UINT16_MAX];
    uint8_t segment[FRAME_OVERHEAD + MAX_MTU];
    struct layout layout;
    size_t size = frame->buffer.size;
    unsigned parts = 1;

    memcpy(whole, frame->buffer.data, size);
    for (struct buffer *rest = frame->buffer.next; rest; parts++) {
        struct frame *part = container_of(rest, struct frame, buffer);

        assert(parts < MAX_FRAME_PARTS && size + rest->size <= sizeof whole);
        memcpy(whole + size, rest->data, rest->size);
        size += rest->size;
        rest = rest->next;
        free_frames(&queue->packet, &part, 1);
    }

    const bool valid = layout_read(&layout, whole, size) && layout.end == size &&
                       queue->device->packet.segments_tcp && frame->flags & FRAME_FINISH_TCP &&
                       layout_text(&layout, whole) + frame->segment_size <= sizeof segment;

    assert(valid);
    for (size_t offset = 0; valid && layout_text(&layout, whole) + offset < size;
         offset += frame->segment_size)
        send_one(queue->device, segment,
                 layout_cut_segment(&layout, whole, offset, frame->segment_size, segment), true);
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct sim_queue *queue = queue_of(packet);
    /* A device with few frames has a short ring too, and so leaves some with the stack. */
    const size_t taken = MIN(count, queue->device->packet.spare_frames / 16);

    for (size_t i = 0; i < taken; i++) {
        if (frames[i]->flags & FRAME_SEGMENT)
            send_segments(queue, frames[i]);
        else
            send_one(queue->device, frames[i]->buffer.data, frames[i]->buffer.size,
                     frames[i]->flags & (FRAME_FINISH_TCP | FRAME_FINISH_UDP));
    }
    free_frames(packet, frames, taken);
    return taken;
}

static enum sleep_mode prepare_sleep(struct packet_queue *packet)
{
    return SLEEP_UNTIL_WOKEN;
}

static void close_queue(struct packet_queue *packet)
{
    struct sim_queue *queue = queue_of(packet);

    list_for_each (node, &queue->ring)
        free(container_of(node, struct transit, link));
    queue->ring_count = 0;
}

static int open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                      struct problem *problem)
{
    static const struct packet_ops ops = {receive,     transmit,      allocate,
                                          free_frames, prepare_sleep, close_queue};
    struct sim_device *device = container_of(packet, struct sim_device, packet);
    struct sim_queue *queue = &device->queues[reactor];

    *queue = (struct sim_queue){.packet.ops = &ops, .device = device};
    list_init(&queue->ring);
    *out = &queue->packet;
    return 0;
}

static void close_device(struct packet_device *packet)
{
}

static bool add_to_ring(struct sim_device *device, struct transit *transit)
{
    const struct packet_device *packet = &device->packet;
    struct layout layout;
    const bool hashed =
        packet->queue_count > 1 && layout_read(&layout, transit->bytes, transit->size);
    const unsigned index =
        hashed ? packet->rss.table[owner_hash(device->hasher, &layout.flow) % RSS_TABLE] : 0;
    struct sim_queue *queue = &device->queues[packet->reactor_of_queue[index]];

    if (transit->size > packet->mtu &&
        transit->size > link_header_size(transit->bytes) + packet->mtu) {
        device->switch_port->device_too_large++;
        return false;
    }
    if (queue->ring_count == RING_FRAMES) {
        device->switch_port->device_overflows++;
        device->packet.feed_drops++;
        return false;
    }
    list_append(&queue->ring, &transit->link);
    queue->ring_count++;
    return true;
}

void sim_device_take(struct sim_device *device, struct transit *transit)
{
    if (!device || !add_to_ring(device, transit))
        free(transit);
}

void sim_device_init(struct sim_device *device, struct switch_port *switch_port,
                     const weft_sim_config *config, const struct owner_map *hasher)
{
    struct packet_device *packet = &device->packet;
    /* One key for all seeds, as a NIC has. With a few, no source port would reach some queue. */
    struct prng key_prng = prng_for(0, 0);

    device->switch_port = switch_port;
    device->hasher = hasher;
    memcpy(packet->mac, switch_port->mac, MAC_SIZE);
    packet->mtu = (uint16_t)config->mtu;
    packet->frame_capacity = config->mtu + FRAME_OVERHEAD;
    packet->finishes_checksums = config->offload_checksums || config->offload_segments;
    packet->segments_tcp = config->offload_segments;
    packet->spare_frames = config->frames;
    packet->queue_count = config->queues;
    packet->open_queue = open_queue;
    packet->close = close_device;
    for (unsigned queue = 0; queue < config->queues; queue++)
        packet->reactor_of_queue[queue] = (uint16_t)(queue % config->reactors);
    for (size_t i = 0; i < RSS_KEY_USED; i++)
        packet->rss.key[i] = (uint8_t)prng_below(&key_prng, 0);
    packet->rss.table_size = RSS_TABLE;
    for (unsigned i = 0; i < RSS_TABLE; i++)
        packet->rss.table[i] = (uint16_t)(i % config->queues);
    switch_port->device = device;
}
