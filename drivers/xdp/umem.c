/* A group's frames: how many, their memory, and getting them back from sockets that have closed. */
#include "xdp/queue.h"

enum { RECEIVE_RING = 2048, TRANSMIT_RING = 1024, SPARE_FRAMES = 8192, SPARE_LARGE_FRAMES = 4096 };

_Static_assert(XDP_PACKET_HEADROOM + XDP_PLAIN_MTU + FRAME_OVERHEAD <= CHUNK_SIZE,
               "a frame fits its chunk");

void xdp_size_frames(struct xdp_device *device)
{
    const bool large = xdp_is_jumbo(device) || device->layout.mode == XDP_MODE_ZERO_COPY;

    device->chunk_size = large ? LARGE_CHUNK_SIZE : CHUNK_SIZE;
    device->packet.frame_capacity = device->max_mtu + FRAME_OVERHEAD;
    device->packet.spare_frames = large ? SPARE_LARGE_FRAMES : SPARE_FRAMES;
}

static uint32_t ring_size(const struct xdp_device *device, uint32_t usual)
{
    return device->request.ring_size ? device->request.ring_size : usual;
}

uint32_t umem_transmit_ring(const struct xdp_device *device)
{
    return ring_size(device, TRANSMIT_RING);
}

/* 0 for a group with no queue. The completion ring holds sent frames too, until they are taken. */
static size_t frames_needed(const struct xdp_device *device, unsigned group, uint32_t receive_ring)
{
    size_t count = 0;

    for (unsigned i = 0; i < device->layout.member_count; i++) {
        const struct xdp_member *member = &device->layout.members[i];
        size_t sockets = 0;

        for (unsigned queue = 0; queue < member->queue_count; queue++)
            sockets += device->device_takeover.group_of_queue[member->first_queue + queue] == group;
        if (sockets > 0)
            count += 2 * (size_t)umem_transmit_ring(device) +
                     sockets * (receive_ring + member->nic_ring);
    }
    return count > 0 ? count + device->packet.spare_frames : 0;
}

static size_t frame_size(const struct xdp_device *device)
{
    return roundup(XDP_PACKET_HEADROOM + device->packet.frame_capacity, device->chunk_size);
}

size_t xdp_memory_size(const struct xdp_device *device, unsigned group)
{
    return frames_needed(device, group, ring_size(device, RECEIVE_RING)) * frame_size(device);
}

uint32_t umem_receive_ring(const struct xdp_queue *queue)
{
    uint32_t ring = ring_size(queue->device, RECEIVE_RING);

    while (ring > MIN_RING && frames_needed(queue->device, queue->group, ring) * queue->frame_size >
                                  queue->memory.size)
        ring /= 2;
    return ring;
}

static int map_memory(struct xdp_queue *queue, struct problem *problem)
{
    struct xdp_device *device = queue->device;

    if (!queue->in_charge)
        return handover_map_frames(device, queue->group, &queue->memory, problem);

    const int error = pages_map_file(&queue->memory, xdp_memory_size(device, queue->group),
                                     device->request.hugepages, problem);

    if (!queue->memory.huge)
        device->packet.on_hugepages = false;
    return error;
}

int umem_map(struct xdp_queue *queue, struct problem *problem)
{
    const int error = map_memory(queue, problem);

    if (error)
        return error;
    queue->frame_capacity = queue->device->packet.frame_capacity;
    queue->frame_size = frame_size(queue->device);
    queue->chunk_shift = (unsigned)__builtin_ctz(queue->device->chunk_size);

    const size_t count = queue->memory.size / queue->frame_size;

    queue->frame_count = count - howmany(sizeof *queue->state + count, queue->frame_size);
    queue->state = (void *)(queue->memory.base + queue->frame_count * queue->frame_size);
    queue->with_kernel = queue->state->with_kernel;
    queue->frames = calloc(count, sizeof *queue->frames);
    queue->free = calloc(count, sizeof(struct frame *));
    if (!queue->frames || !queue->free)
        return problem_no_memory(problem);
    for (size_t i = 0; i < queue->frame_count; i++)
        queue->frames[i].start = queue->memory.base + i * queue->frame_size + XDP_PACKET_HEADROOM;
    if (queue->in_charge)
        umem_free_unused(queue);
    return 0;
}

void umem_unmap(struct xdp_queue *queue)
{
    pages_unmap(&queue->memory);
    free(queue->frames);
    free(queue->free);
}

int umem_register(const struct xdp_queue *queue, int fd)
{
    struct xdp_umem_reg umem;

    /* Linux 6.8 made a field of the padding. */
    memset(&umem, 0, sizeof umem);
    umem.addr = (uintptr_t)queue->memory.base;
    umem.len = queue->memory.size;
    umem.chunk_size = queue->device->chunk_size;
    return setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof umem) < 0 ? -errno : 0;
}

static void free_those(struct xdp_queue *queue, uint8_t with_kernel)
{
    for (size_t i = 0; i < queue->frame_count; i++) {
        if (queue->with_kernel[i] == with_kernel) {
            queue->with_kernel[i] = 0;
            queue->free[queue->free_count++] = &queue->frames[i];
        }
    }
}

void umem_orphan_frames(struct xdp_queue *queue)
{
    for (size_t i = 0; i < queue->frame_count; i++)
        if (queue->with_kernel[i] > 0)
            queue->with_kernel[i] = FRAME_ORPHANED;
}

void umem_recover_frames(struct xdp_queue *queue)
{
    free_those(queue, FRAME_ORPHANED);
}

void umem_free_unused(struct xdp_queue *queue)
{
    free_those(queue, 0);
}
