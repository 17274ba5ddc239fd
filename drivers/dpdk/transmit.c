/* A burst out, and what to do when a port will not take it. */
#include "dpdk/describe.h"
#include "dpdk/queue.h"
#include "os/raw_call.h"

/* After this many, the device is not asked to segment again. */
enum { MAX_SEGMENT_REFUSALS = 4 };

/* A full ring has room again within microseconds. The second is as Linux's watchdog. */
#define REFUSED_AFTER (100 * WEFT_MILLISECOND)
#define STUCK_AFTER (5 * WEFT_SECOND)

void queue_prod(struct dpdk_queue *queue)
{
    queue->must_prod = queue->sender_count == 0;
    for (unsigned i = 0; i < queue->sender_count; i++) {
        const struct dpdk_port *port = queue->senders[i];

        if (port->quirks->needs_empty_bursts) {
            rte_eth_tx_burst(port->id, queue->first_index, (struct rte_mbuf *[1]){0}, 0);
            queue->must_prod = true;
        } else if (queue->first_index < port->socket_count) {
            queue->must_prod |=
                raw_send(port->sockets[queue->first_index], NULL, 0, MSG_DONTWAIT) != 0;
        }
    }
}

/* It would block all behind it. To TCP it is a loss, which is repaired in plain segments. */
static void drop(struct dpdk_queue *queue, struct frame *frame)
{
    rte_pktmbuf_free(mbuf_of(frame));
    queue->device->unsent_frames++;
}

static void note_segment_refusal(struct dpdk_port *port)
{
    if (port->device->packet.segments_tcp &&
        ++port->device->segment_refusals >= MAX_SEGMENT_REFUSALS)
        supervisor_tell(port, EVENT_REFUSES_SEGMENTS);
}

/*
 * DPDK reports a frame that a port will never take just as it does a full ring. Returns whether
 * this one has waited long enough to be dropped, which shows which it is.
 */
SLOW_PATH static bool has_waited_too_long(struct dpdk_queue *queue, struct dpdk_port *port,
                                          const struct frame *front)
{
    if (port->quirks->peer_is_process)
        return false;

    const weft_time now = dpdk_now();

    /* Only time in which the port was being asked counts. */
    if (!queue->blocked_since || now - queue->blocked_until > STUCK_AFTER)
        queue->blocked_since = queue->front_since = now;
    queue->blocked_until = now;
    queue->dropped_segments = false;
    if (now - queue->blocked_since >= STUCK_AFTER) {
        supervisor_tell(port, EVENT_STUCK);
        queue->blocked_since = now;
    }
    if (now - queue->front_since < REFUSED_AFTER)
        return false;
    queue->front_since = now;
    queue->dropped_segments = front->flags & FRAME_SEGMENT;
    return true;
}

/* If the port took a frame just after a drop, it was refusing the one that was dropped. */
SLOW_PATH static void note_unblocked(struct dpdk_queue *queue, struct dpdk_port *port)
{
    if (queue->dropped_segments)
        note_segment_refusal(port);
    queue->blocked_since = 0;
}

SLOW_PATH static bool can_segment(const struct dpdk_queue *queue, const struct dpdk_port *port,
                                  struct frame *frame)
{
    /* The mbufs are chained in any case, so that `drop` frees them all. */
    return prepare_to_segment(port->id, queue->first_index, frame) &&
           queue->device->packet.segments_tcp;
}

/* Returns how many it described, which is all of those before one that the port refuses. */
static inline uint16_t describe_burst(const struct dpdk_queue *queue, const struct dpdk_port *port,
                                      struct frame **frames, struct rte_mbuf **mbufs,
                                      uint16_t count)
{
    for (uint16_t i = 0; i < count; i++) {
        mbufs[i] = describe(frames[i]);
        if (unlikely(frames[i]->flags & FRAME_SEGMENT) && !can_segment(queue, port, frames[i]))
            return i;
    }
    return count;
}

/* Only a raw frame can be so short, and its buffer has the room. */
static void pad_short_frames(struct rte_mbuf **mbufs, uint16_t count, uint8_t shortest)
{
    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];

        if (likely(mbuf->data_len >= shortest))
            continue;
        memset(rte_pktmbuf_mtod_offset(mbuf, void *, mbuf->data_len), 0, shortest - mbuf->data_len);
        mbuf->pkt_len = mbuf->data_len = shortest;
    }
}

static inline void count_burst(struct dpdk_queue *queue, const struct dpdk_port *port)
{
    _Atomic uint32_t *count = &queue->slot->bursts_offered[port->member];

    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* Returns how many it took from the front, to send or to drop. */
static size_t send_on(struct dpdk_queue *queue, struct dpdk_port *port, struct frame **frames,
                      size_t count)
{
    struct rte_mbuf *mbufs[BURST];
    size_t taken = 0;

    while (taken < count) {
        const uint16_t burst =
            describe_burst(queue, port, frames + taken, mbufs, (uint16_t)MIN(count - taken, BURST));

        if (unlikely(burst == 0)) {
            note_segment_refusal(port);
            drop(queue, frames[taken++]);
            continue;
        }

        if (port->quirks->shortest_frame)
            pad_short_frames(mbufs, burst, port->quirks->shortest_frame);
        count_burst(queue, port);

        const uint16_t sent = rte_eth_tx_burst(port->id, queue->first_index, mbufs, burst);

        if (unlikely(sent == 0)) {
            if (!has_waited_too_long(queue, port, frames[taken]))
                break;
            drop(queue, frames[taken++]);
            continue;
        }
        if (unlikely(queue->blocked_since))
            note_unblocked(queue, port);
        /* net_bonding moves those that it has not sent to the end. */
        for (uint16_t i = sent; unlikely(i < burst); i++)
            frames[taken + i] = frame_in(mbufs[i]);
        taken += sent;
        if (sent < burst)
            break;
    }
    return taken;
}

/* A flow keeps to one member, so that it stays in order. */
static size_t spread(struct dpdk_queue *queue, struct frame **frames, size_t count)
{
    size_t taken = 0;

    while (taken < count) {
        const unsigned sender = bond_hash(&frames[taken]->buffer) % queue->sender_count;
        size_t end = taken + 1;

        while (end < count && bond_hash(&frames[end]->buffer) % queue->sender_count == sender)
            end++;
        taken += send_on(queue, queue->senders[sender], frames + taken, end - taken);
        if (taken < end)
            break;
    }
    return taken;
}

size_t queue_transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct dpdk_queue *queue = queue_of(packet);
    size_t taken = 0;

    queue_enter_gate(queue);
    if (likely(queue->sender_count == 1))
        taken = send_on(queue, queue->senders[0], frames, count);
    else if (queue->sender_count > 1)
        taken = spread(queue, frames, count);
    gate_leave(queue->slot);
    queue->must_prod = queue->has_just_sent = queue->needs_prodding;
    return taken;
}
