/* A burst in. */
#include "dpdk/queue.h"

#define NOT_ITS_OWN (RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT)

/*
 * Brings a frame into its first mbuf's own buffer, where the stack may keep it or build another.
 * gve chains frames over 4 KiB, and mlx5 and netvsc can be set to lend buffers of their own. A
 * frame that does not fit is over the MTU. Cut short, it is counted as malformed.
 */
SLOW_PATH static void gather(struct dpdk_queue *queue, struct rte_mbuf *mbuf)
{
    const uint64_t flags = mbuf->ol_flags & ~NOT_ITS_OWN;
    const uint16_t tag = mbuf->vlan_tci;
    const uint32_t size = MIN(mbuf->pkt_len, queue->device->packet.frame_capacity);
    uint8_t *start = frame_in(mbuf)->start;
    uint32_t done = 0;

    if (size < mbuf->pkt_len)
        supervisor_tell(queue->device->ports, EVENT_FRAME_CUT);
    for (const struct rte_mbuf *part = mbuf; part && done < size; part = part->next) {
        const uint32_t length = MIN(part->data_len, size - done);

        memmove(start + done, rte_pktmbuf_mtod(part, const void *), length);
        done += length;
    }
    rte_pktmbuf_free(mbuf->next);
    if (mbuf->ol_flags & NOT_ITS_OWN)
        rte_pktmbuf_detach(mbuf);
    rte_pktmbuf_reset(mbuf);
    mbuf->data_len = (uint16_t)done;
    mbuf->ol_flags = flags;
    mbuf->vlan_tci = tag;
}

/* igb's physical function has the tag stripped for a virtual one that asks for a VLAN. */
SLOW_PATH static void restore_tag(const struct dpdk_queue *queue, struct rte_mbuf *mbuf)
{
    const struct ip_config *ip = queue->device->request.ip;
    const struct ether_header *ether = rte_pktmbuf_mtod(mbuf, const struct ether_header *);

    if (ip && ip->vlan && ether->type != htons(ETHER_TYPE_VLAN))
        rte_vlan_insert(&mbuf);
}

SLOW_PATH static void make_plain(struct dpdk_queue *queue, struct rte_mbuf *mbuf)
{
    if (mbuf->nb_segs > 1 || mbuf->ol_flags & NOT_ITS_OWN)
        gather(queue, mbuf);
    if (mbuf->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED)
        restore_tag(queue, mbuf);
    if (mbuf->ol_flags & queue->timestamp_flag)
        frame_in(mbuf)->flags |= FRAME_TIMESTAMPED;
}

/* Out of line, the loop has registers enough. */
__attribute__((noinline)) void queue_make_frames(struct dpdk_queue *queue, struct rte_mbuf **mbufs,
                                                 struct frame **frames, size_t count)
{
    const uint64_t unusual = NOT_ITS_OWN | RTE_MBUF_F_RX_VLAN_STRIPPED | queue->timestamp_flag;

    for (size_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        struct frame *frame = frames[i] = frame_in(mbuf);
        const uint64_t flags = mbuf->ol_flags;

        /* GOOD and NONE have this bit. NONE is a virtual device's word that it is intact. */
        frame->flags = flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD ? FRAME_CHECKSUM_GOOD : 0;
        if (unlikely(mbuf->nb_segs > 1 || flags & unusual))
            make_plain(queue, mbuf);
        frame->buffer.data = rte_pktmbuf_mtod(mbuf, uint8_t *);
        frame->buffer.size = mbuf->data_len;
    }
}

static inline uint16_t poll_sources(struct dpdk_queue *queue, struct rte_mbuf **mbufs,
                                    uint16_t count)
{
    uint16_t received = 0;

    for (unsigned tried = 0; tried < queue->source_count && received == 0; tried++) {
        const struct source *source = &queue->sources[queue->next_source];

        received = unlikely(source->has_timestamps)
                       ? timestamps_receive(&queue->device->ports[source->member], source->index,
                                            mbufs, count)
                       : rte_eth_rx_burst(source->port, source->index, mbufs, count);
        if (unlikely(source->needs_sifting))
            received = bond_sift(&queue->device->ports[source->member], source->collecting, mbufs,
                                 received);
        if (++queue->next_source == queue->source_count)
            queue->next_source = 0;
    }
    return received;
}

static size_t receive_burst(struct dpdk_queue *queue, struct frame **frames, size_t count)
{
    struct rte_mbuf *mbufs[BURST];

    queue_enter_gate(queue);

    const uint16_t received =
        poll_sources(queue, mbufs, (uint16_t)MIN(count - count % BURST_UNIT, BURST));

    if (unlikely(queue->must_prod)) {
        /* While bursts follow one another, each sends what the last has left. */
        if (received == 0 || !queue->has_just_sent)
            queue_prod(queue);
        queue->has_just_sent = false;
    }
    if (unlikely(queue->interrupts_on) && received > 0) {
        queue_set_interrupts(queue, false);
        queue->about_to_sleep = false;
    }
    if (received > 0)
        queue_make_frames(queue, mbufs, frames, received);
    gate_leave(queue->slot);
    return received;
}

SLOW_PATH static size_t receive_held(struct dpdk_queue *queue, struct frame **frames, size_t count)
{
    if (queue->held_count == 0) {
        struct frame *burst[BURST_UNIT];
        const size_t received = receive_burst(queue, burst, BURST_UNIT);

        for (size_t i = 0; i < received; i++)
            queue->held[queue->held_count++] = burst[i];
    }
    count = MIN(count, queue->held_count);
    queue->held_count -= (unsigned)count;
    memcpy(frames, queue->held, count * sizeof(struct frame *));
    memmove(queue->held, queue->held + count, queue->held_count * sizeof(struct frame *));
    return count;
}

size_t queue_receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct dpdk_queue *queue = queue_of(packet);

    if (unlikely(count < BURST_UNIT || queue->held_count > 0))
        return receive_held(queue, frames, count);
    return receive_burst(queue, frames, count);
}
