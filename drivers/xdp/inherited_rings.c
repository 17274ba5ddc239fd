/* Leaving a group's rings to another process, and going on with them there, as libxdp cannot. */
#include <sys/mman.h>

#include "xdp/queue.h"

/* libxdp's two kinds of ring have the same fields. */
#define POINT_INTO(view, base, offsets, count)                                                     \
    ((view) = (typeof(view)){.mask = (count)-1,                                                    \
                             .size = (count),                                                      \
                             .producer = (void *)((base) + (offsets).producer),                    \
                             .consumer = (void *)((base) + (offsets).consumer),                    \
                             .ring = (base) + (offsets).desc,                                      \
                             .flags = (void *)((base) + (offsets).flags)})

int xdp_map_rings(const struct xdp_queue *queue, struct xdp_socket *socket)
{
    static const off_t places[RING_KINDS] = {XDP_PGOFF_RX_RING, XDP_PGOFF_TX_RING,
                                             XDP_UMEM_PGOFF_FILL_RING,
                                             XDP_UMEM_PGOFF_COMPLETION_RING};
    const uint32_t in = queue->receive_ring;
    const uint32_t out = queue->transmit_ring;
    struct xdp_mmap_offsets at;

    if (getsockopt(socket->fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){sizeof at}) < 0)
        return -errno;

    const size_t sizes[RING_KINDS] = {
        at.rx.desc + in * sizeof(struct xdp_desc), at.tx.desc + out * sizeof(struct xdp_desc),
        at.fr.desc + in * sizeof(uint64_t), at.cr.desc + out * sizeof(uint64_t)};

    for (unsigned i = 0; i < RING_KINDS; i++) {
        void *base =
            mmap(NULL, sizes[i], PROT_READ | PROT_WRITE, MAP_SHARED, socket->fd, places[i]);

        if (base == MAP_FAILED)
            return errno == EBUSY ? 0 : -errno;
        socket->mappings[i] = (struct pages){.base = base, .size = sizes[i]};
    }
    POINT_INTO(socket->receive, socket->mappings[0].base, at.rx, in);
    POINT_INTO(socket->transmit, socket->mappings[1].base, at.tx, out);
    POINT_INTO(socket->fill, socket->mappings[2].base, at.fr, in);
    POINT_INTO(socket->completions, socket->mappings[3].base, at.cr, out);
    return 0;
}

void xdp_unmap_rings(struct xdp_socket *socket)
{
    for (unsigned i = 0; i < RING_KINDS; i++)
        pages_unmap(&socket->mappings[i]);
}

/* Each is told that it knows of no entry and no room, so that its next call reads the kernel's. */
static void resume_rings(struct xdp_socket *socket)
{
    socket->receive.cached_prod = socket->receive.cached_cons = *socket->receive.consumer;
    socket->completions.cached_prod = socket->completions.cached_cons =
        *socket->completions.consumer;
    socket->transmit.cached_prod = socket->transmit.cached_cons = *socket->transmit.producer;
    socket->fill.cached_prod = socket->fill.cached_cons = *socket->fill.producer;
}

void xdp_bequeath(struct xdp_queue *queue)
{
    uint8_t *frames = memcpy(queue->bequest->frames, queue->parts_sending, queue->frame_count);

    for (size_t i = 0; i < queue->free_count; i++)
        frames[queue->free[i] - queue->frames] = FRAME_IS_FREE;
    for (unsigned i = 0; i < queue->count; i++)
        if (queue->sockets[i].unfinished)
            frames[queue->sockets[i].unfinished - queue->frames] = FRAME_IS_FREE;
    queue->bequest->complete = true;
}

bool xdp_resume(struct xdp_queue *queue)
{
    for (unsigned i = 0; i < queue->count; i++)
        if (!queue->sockets[i].receive.ring)
            return false;
    if (!atomic_exchange(&queue->bequest->complete, false))
        return false;
    for (unsigned i = 0; i < queue->count; i++)
        resume_rings(&queue->sockets[i]);
    for (size_t i = 0; i < queue->frame_count; i++) {
        if (queue->bequest->frames[i] == FRAME_IS_FREE)
            queue->free[queue->free_count++] = &queue->frames[i];
        else
            queue->parts_sending[i] = queue->bequest->frames[i];
    }
    queue->in_charge = true;
    return true;
}
