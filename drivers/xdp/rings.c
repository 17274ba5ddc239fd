/* Moving frames through the four rings. */
#include "xdp/queue.h"

enum { REFILL_BATCH = 32 };

static struct xdp_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct xdp_queue, packet);
}

static struct frame *frame_at(const struct xdp_queue *queue, uint64_t address)
{
    return &queue->frames[address / CHUNK_SIZE];
}

static void reclaim(struct xdp_queue *queue)
{
    struct xsk_ring_cons *ring = &queue->sockets[0].completions;
    uint32_t first = 0;
    const uint32_t count = xsk_ring_cons__peek(ring, TRANSMIT_RING, &first);

    for (uint32_t i = 0; i < count; i++)
        queue->free[queue->free_count++] =
            frame_at(queue, *xsk_ring_cons__comp_addr(ring, first + i));
    if (count > 0)
        xsk_ring_cons__release(ring, count);
}

static uint32_t unsent(struct xdp_queue *queue)
{
    return TRANSMIT_RING - xsk_prod_nb_free(&queue->sockets[0].transmit, TRANSMIT_RING);
}

/* In copy mode the call itself sends, but only a few dozen frames, and says EAGAIN if more wait. */
static void kick(struct xdp_queue *queue)
{
    const struct xdp_socket *socket = &queue->sockets[0];

    for (uint32_t before = UINT32_MAX, left; (left = unsent(queue)) > 0 && left < before;
         before = left) {
        if (!xsk_ring_prod__needs_wakeup(&socket->transmit) && !queue->busy_poll)
            break;
        sendto(socket->fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
        reclaim(queue);
    }
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct xdp_queue *queue = queue_of(packet);
    struct xsk_ring_prod *ring = &queue->sockets[0].transmit;
    const uint32_t room = xsk_prod_nb_free(ring, (uint32_t)count);
    uint32_t first = 0;
    const uint32_t taken = xsk_ring_prod__reserve(ring, (uint32_t)MIN(count, room), &first);

    for (uint32_t i = 0; i < taken; i++)
        *xsk_ring_prod__tx_desc(ring, first + i) = (struct xdp_desc){
            .addr = (uint64_t)(frames[i]->buffer.data - queue->memory.base),
            .len = frames[i]->buffer.size,
        };
    xsk_ring_prod__submit(ring, taken);
    kick(queue);
    return taken;
}

void xdp_refill(struct xdp_queue *queue, struct xdp_socket *socket)
{
    const uint32_t room = xsk_prod_nb_free(&socket->fill, REFILL_BATCH);
    /* Full receive rings hold frames too, and must not leave none to answer with. */
    const uint32_t count =
        (uint32_t)MIN(room, queue->free_count - MIN(queue->free_count, TRANSMIT_RING));
    uint32_t first = 0;

    if (room < REFILL_BATCH || xsk_ring_prod__reserve(&socket->fill, count, &first) == 0)
        return;
    for (uint32_t i = 0; i < count; i++)
        *xsk_ring_prod__fill_addr(&socket->fill, first + i) =
            (uint64_t)(queue->free[--queue->free_count] - queue->frames) * CHUNK_SIZE;
    xsk_ring_prod__submit(&socket->fill, count);
}

static uint32_t receive_from(struct xdp_queue *queue, struct xdp_socket *socket,
                             struct frame **frames, size_t count)
{
    uint32_t first = 0;
    const uint32_t received = xsk_ring_cons__peek(&socket->receive, (uint32_t)count, &first);

    for (uint32_t i = 0; i < received; i++) {
        const struct xdp_desc *descriptor = xsk_ring_cons__rx_desc(&socket->receive, first + i);
        struct frame *frame = frames[i] = frame_at(queue, descriptor->addr);

        frame->buffer.data = queue->memory.base + descriptor->addr;
        frame->buffer.size = descriptor->len;
        frame->flags = 0;
    }
    if (received > 0)
        xsk_ring_cons__release(&socket->receive, received);
    xdp_refill(queue, socket);
    /* Runs the driver's poll on this core, or restarts one that stopped for want of frames. */
    if (received == 0 && (queue->busy_poll || xsk_ring_prod__needs_wakeup(&socket->fill)))
        recvfrom(socket->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
    return received;
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct xdp_queue *queue = queue_of(packet);
    size_t received = 0;

    kick(queue);
    reclaim(queue);
    for (unsigned tried = 0; tried < queue->count && received < count; tried++)
        received += receive_from(queue, &queue->sockets[(queue->next + tried) % queue->count],
                                 frames + received, count - received);
    queue->next++;
    return received;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct xdp_queue *queue = queue_of(packet);

    count = MIN(count, queue->free_count);
    queue->free_count -= count;
    memcpy(frames, queue->free + queue->free_count, count * sizeof(struct frame *));
    return count;
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct xdp_queue *queue = queue_of(packet);

    memcpy(queue->free + queue->free_count, frames, count * sizeof(struct frame *));
    queue->free_count += count;
}

static enum doze doze(struct packet_queue *packet)
{
    struct xdp_queue *queue = queue_of(packet);

    /* A socket that stays readable makes no new event, and what is unsent may need another kick. */
    for (unsigned i = 0; i < queue->count; i++)
        if (xsk_cons_nb_avail(&queue->sockets[i].receive, 1) > 0)
            return DOZE_NOT_YET;
    return unsent(queue) > 0 ? DOZE_BLIND : DOZE_UNTIL_WOKEN;
}

const struct packet_ops xdp_queue_ops = {receive,     transmit, allocate,
                                         free_frames, doze,     xdp_close_queue};
