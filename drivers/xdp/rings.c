/* Moving frames through the four rings. `jumbo` is always a constant, and costs nothing. */
#include <poll.h>

#include "claim_timestamp.h"
#include "os/raw_call.h"
#include "stack/wire.h"
#include "xdp/queue.h"

/* A driver's poll hands over so many frames before the receive ring shows any of them. */
enum { REFILL_BATCH = 32, NAPI_BUDGET = 64 };

static struct xdp_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct xdp_queue, packet);
}

static inline size_t index_at(const struct xdp_queue *queue, uint64_t address, bool jumbo)
{
    return jumbo ? address / queue->frame_size : address >> queue->chunk_shift;
}

static inline void reclaim(struct xdp_queue *queue, struct xdp_socket *socket, bool jumbo)
{
    struct xsk_ring_cons *ring = &socket->completions;
    uint32_t first = 0;
    const uint32_t count = xsk_ring_cons__peek(ring, queue->transmit_ring, &first);

    for (uint32_t i = 0; i < count; i++) {
        const size_t index = index_at(queue, *xsk_ring_cons__comp_addr(ring, first + i), jumbo);

        if (--queue->with_kernel[index] == 0)
            queue->free[queue->free_count++] = &queue->frames[index];
    }
    if (count > 0)
        xsk_ring_cons__release(ring, count);
}

static uint32_t unsent(struct xdp_socket *socket)
{
    return socket->transmit.size - xsk_prod_nb_free(&socket->transmit, socket->transmit.size);
}

/*
 * With busy polling, a send only runs the driver's poll for the receive queue. Where sending has an
 * interrupt vector of its own, as on igb, poll() is the one call that still wakes that.
 */
SLOW_PATH static void wake_sending(const struct xdp_socket *socket)
{
    poll(&(struct pollfd){socket->fd, POLLOUT}, 1, 0);
}

/* In copy mode the call itself sends, but only a few dozen frames, and says EAGAIN if more wait. */
static inline void kick(struct xdp_queue *queue, struct xdp_socket *socket, bool jumbo)
{
    uint32_t left;

    for (uint32_t before = UINT32_MAX; (left = unsent(socket)) > 0 && left < before;
         before = left) {
        if (!xsk_ring_prod__needs_wakeup(&socket->transmit) && !queue->busy_poll)
            return;
        raw_send(socket->fd, NULL, 0, MSG_DONTWAIT);
        reclaim(queue, socket, jumbo);
    }
    if (unlikely(left > 0 && queue->busy_poll))
        wake_sending(socket);
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct xdp_queue *queue = queue_of(packet);

    if (unlikely(!queue->sender))
        return xdp_send_without_socket(queue, frames, count);

    struct xsk_ring_prod *ring = &queue->sender->transmit;
    const uint32_t room = xsk_prod_nb_free(ring, (uint32_t)count);
    uint32_t first = 0;
    const uint32_t taken = xsk_ring_prod__reserve(ring, (uint32_t)MIN(count, room), &first);

    for (uint32_t i = 0; i < taken; i++) {
        const uint64_t address = (uint64_t)(frames[i]->buffer.data - queue->memory.base);

        *xsk_ring_prod__tx_desc(ring, first + i) =
            (struct xdp_desc){.addr = address, .len = frames[i]->buffer.size};
        queue->with_kernel[index_at(queue, address, false)] = 1;
    }
    xsk_ring_prod__submit(ring, taken);
    kick(queue, queue->sender, false);
    return taken;
}

/* Gives the ring a descriptor for each chunk of the frame, or none if they do not all fit. */
static bool describe_parts(struct xdp_queue *queue, const struct frame *frame)
{
    struct xsk_ring_prod *ring = &queue->sender->transmit;
    uint64_t at = (uint64_t)(frame->buffer.data - queue->memory.base);
    const uint64_t end = at + frame->buffer.size;
    const uint32_t parts = (uint32_t)(howmany(end, LARGE_CHUNK_SIZE) - at / LARGE_CHUNK_SIZE);
    uint32_t slot = 0;

    if (xsk_ring_prod__reserve(ring, parts, &slot) == 0)
        return false;
    queue->with_kernel[frame - queue->frames] = (uint8_t)parts;
    while (at < end) {
        const uint64_t next = MIN(roundup(at + 1, LARGE_CHUNK_SIZE), end);

        *xsk_ring_prod__tx_desc(ring, slot++) =
            (struct xdp_desc){at, (uint32_t)(next - at), next < end ? XDP_PKT_CONTD : 0};
        at = next;
    }
    xsk_ring_prod__submit(ring, parts);
    return true;
}

static size_t transmit_jumbo(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct xdp_queue *queue = queue_of(packet);
    size_t taken = 0;

    if (unlikely(!queue->sender))
        return xdp_send_without_socket(queue, frames, count);
    while (taken < count && describe_parts(queue, frames[taken]))
        taken++;
    kick(queue, queue->sender, true);
    return taken;
}

void xdp_refill(struct xdp_queue *queue, struct xdp_socket *socket)
{
    const uint32_t room = xsk_prod_nb_free(&socket->fill, REFILL_BATCH);
    /* Full receive rings hold frames too, and must not leave none to answer with. */
    const uint32_t count =
        (uint32_t)MIN(room, queue->free_count - MIN(queue->free_count, queue->transmit_ring));
    uint32_t first = 0;

    if (room < REFILL_BATCH || xsk_ring_prod__reserve(&socket->fill, count, &first) == 0)
        return;
    for (uint32_t i = 0; i < count; i++) {
        const size_t index = (size_t)(queue->free[--queue->free_count] - queue->frames);

        *xsk_ring_prod__fill_addr(&socket->fill, first + i) = index * queue->frame_size;
        queue->with_kernel[index] = 1;
    }
    xsk_ring_prod__submit(&socket->fill, count);
}

void xdp_publish_room(const struct xdp_queue *queue, struct xdp_socket *socket)
{
    const struct xsk_ring_cons *ring = &socket->receive;
    /* Acquire: read first, so that a frame which arrives in between is counted against the room. */
    const uint32_t redirected = __atomic_load_n(&socket->limit->redirected, __ATOMIC_ACQUIRE);
    const uint32_t waiting = __atomic_load_n(ring->producer, __ATOMIC_RELAXED) - *ring->consumer;
    const uint32_t unseen = MIN(NAPI_BUDGET, ring->size / 2);
    const uint32_t dropped = __atomic_load_n(&socket->limit->feeds_over_limit, __ATOMIC_RELAXED);

    __atomic_store_n(&socket->limit->redirect_limit, redirected + ring->size - unseen - waiting,
                     __ATOMIC_RELAXED);
    if (unlikely(dropped != socket->feeds_over_limit)) {
        queue->device->packet.feed_drops += dropped - socket->feeds_over_limit;
        socket->feeds_over_limit = dropped;
    }
}

/*
 * A NIC whose buffers are too small ends a frame at a whole KiB. Routers drop what is shorter than
 * its IP header says, so no distant host can make it seem so.
 */
SLOW_PATH static void check_for_cut(struct xdp_queue *queue, const struct buffer *buffer)
{
    const bool tagged = queue->device->carrier.vlan != 0;
    const size_t offset = sizeof(struct ether_header) + (tagged ? sizeof(struct vlan_tag) : 0);
    const struct ipv4_header *v4 = (const struct ipv4_header *)(buffer->data + offset);
    const struct ipv6_header *v6 = (const struct ipv6_header *)v4;
    const uint16_t type = ((const uint16_t *)v4)[-1];
    const size_t size = type == htons(ETHER_TYPE_IPV4)   ? ntohs(v4->total_size)
                        : type == htons(ETHER_TYPE_IPV6) ? sizeof *v6 + ntohs(v6->payload_size)
                                                         : 0;

    if (offset + size > buffer->size && offset + size <= queue->frame_capacity)
        queue->cut_frames++;
}

/*
 * The kernel puts each part at the start of a frame of its own, so the later ones are copied behind
 * the first. Returns the whole frame, or NULL if more is to come.
 */
static struct frame *join_part(struct xdp_queue *queue, struct xdp_socket *socket,
                               struct frame *part, bool more)
{
    struct frame *whole = socket->unfinished ? socket->unfinished : part;

    if (whole != part) {
        struct buffer *buffer = &whole->buffer;
        uint8_t *end = buffer->data + buffer->size;
        /* A frame over the MTU is cut short, and then counted as malformed. */
        const ptrdiff_t room = whole->start + queue->frame_capacity - end;
        const uint32_t size = MIN(part->buffer.size, (uint32_t)MAX(room, 0));

        memcpy(end, part->buffer.data, size);
        buffer->size += size;
        if (size < part->buffer.size)
            queue->overlong_frames++;
        queue->free[queue->free_count++] = part;
    }
    socket->unfinished = more ? whole : NULL;
    return more ? NULL : whole;
}

static inline void take_timestamp(struct frame *frame, uint64_t mark, bool jumbo)
{
    struct buffer *buffer = &frame->buffer;
    struct claim_timestamp timestamp;

    memcpy(&timestamp, buffer->data, sizeof timestamp);
    if (buffer->size < sizeof timestamp || timestamp.mark != mark)
        return;
    frame_stamp(frame, (weft_time)timestamp.monotonic_ns, WEFT_TIMESTAMP_KERNEL);
    buffer_skip(buffer, sizeof timestamp);
    /* The parts that follow may need all of the frame's room. */
    if (jumbo && buffer->data > frame->start)
        buffer->data = memmove(frame->start, buffer->data, buffer->size);
}

static inline size_t receive_from(struct xdp_queue *queue, struct xdp_socket *socket,
                                  struct frame **frames, size_t count, bool jumbo)
{
    uint32_t first = 0;
    const uint32_t parts = xsk_ring_cons__peek(&socket->receive, (uint32_t)count, &first);
    const uint64_t mark = queue->device->timestamp_mark;
    size_t received = 0;

    /* Each frame's first line is about to be read, so their misses had better overlap. */
    for (uint32_t i = 0; mark && i < parts; i++)
        __builtin_prefetch(queue->memory.base +
                           xsk_ring_cons__rx_desc(&socket->receive, first + i)->addr);
    for (uint32_t i = 0; i < parts; i++) {
        const struct xdp_desc *descriptor = xsk_ring_cons__rx_desc(&socket->receive, first + i);
        const size_t index = index_at(queue, descriptor->addr, jumbo);
        struct frame *frame = &queue->frames[index];

        queue->with_kernel[index] = 0;
        frame->buffer.data = queue->memory.base + descriptor->addr;
        frame->buffer.size = descriptor->len;
        frame->flags = 0;
        /* Another core or a NIC has written it, so each line would miss. */
        prefetch_range(frame->buffer.data, (size_t)3 * CACHE_LINE);
        if (mark && !(jumbo && socket->unfinished))
            take_timestamp(frame, mark, jumbo);
        if (jumbo &&
            !(frame = join_part(queue, socket, frame, descriptor->options & XDP_PKT_CONTD)))
            continue;
        if (unlikely(frame->buffer.size % KIB == 0))
            check_for_cut(queue, &frame->buffer);
        frames[received++] = frame;
    }
    if (parts > 0)
        xsk_ring_cons__release(&socket->receive, parts);
    xdp_refill(queue, socket);
    if (parts > 0 && socket->limit)
        xdp_publish_room(queue, socket);
    /* Runs the driver's poll on this core, or restarts one that stopped for want of frames. */
    if (parts == 0 && (queue->busy_poll || xsk_ring_prod__needs_wakeup(&socket->fill)))
        raw_recv(socket->fd, NULL, 0, MSG_DONTWAIT);
    return received;
}

static inline size_t receive_from_all(struct xdp_queue *queue, struct frame **frames, size_t count,
                                      bool jumbo)
{
    size_t received = 0;

    if (unlikely(queue->version != queue->device->version))
        xdp_follow_device(queue);
    if (unlikely(queue->has_feeds != (queue->device->packet.feed_count > 0))) {
        queue->has_feeds = !queue->has_feeds;
        sockets_set_limits(queue);
    }
    if (likely(queue->sender))
        kick(queue, queue->sender, jumbo);
    for (unsigned i = 0; i < queue->sender_count; i++)
        reclaim(queue, queue->senders[i], jumbo);
    for (unsigned tried = 0; tried < queue->count && received < count; tried++)
        received += receive_from(queue, &queue->sockets[(queue->next + tried) % queue->count],
                                 frames + received, count - received, jumbo);
    queue->next++;
    return received;
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    return receive_from_all(queue_of(packet), frames, count, false);
}

static size_t receive_jumbo(struct packet_queue *packet, struct frame **frames, size_t count)
{
    return receive_from_all(queue_of(packet), frames, count, true);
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

static enum sleep_mode prepare_sleep(struct packet_queue *packet)
{
    struct xdp_queue *queue = queue_of(packet);

    /* A socket that stays readable makes no new event, and what is unsent may need another kick. */
    for (unsigned i = 0; i < queue->count; i++)
        if (xsk_cons_nb_avail(&queue->sockets[i].receive, 1) > 0)
            return SLEEP_NOT_YET;
    return queue->sender && unsent(queue->sender) > 0 ? SLEEP_BLIND : SLEEP_UNTIL_WOKEN;
}

const struct packet_ops xdp_queue_ops = {receive,     transmit,      allocate,
                                         free_frames, prepare_sleep, xdp_close_queue};
const struct packet_ops xdp_jumbo_queue_ops = {receive_jumbo, transmit_jumbo, allocate,
                                               free_frames,   prepare_sleep,  xdp_close_queue};
