/* Transmit queues, and the limits that a frame must keep to. */
#include <rte_errno.h>
#include <rte_net.h>

#include "model.h"

/* The counts only rise. As in the real drivers, an mbuf is freed only once its place is needed. */
struct tx_queue {
    struct rte_mbuf **ring; /* NULL until it is set up */
    uint16_t size;
    bool stopped;
    unsigned descriptors_used;
    uint64_t queued, freed; /* frames */
};

static struct tx_queue queues[MAX_MODEL_QUEUES];

int transmit_set_up(uint16_t index, uint16_t size)
{
    free(queues[index].ring);
    queues[index] = (struct tx_queue){calloc(size, sizeof(struct rte_mbuf *)), size};
    return queues[index].ring ? 0 : -ENOMEM;
}

bool transmit_is_set_up(void)
{
    for (uint16_t i = 0; i < nic.tx_queue_count; i++)
        if (!queues[i].ring)
            return false;
    return true;
}

static void free_oldest(struct tx_queue *queue)
{
    struct rte_mbuf *mbuf = queue->ring[queue->freed++ % queue->size];

    queue->descriptors_used -= mbuf->nb_segs;
    rte_pktmbuf_free(mbuf);
}

void transmit_stop(void)
{
    for (struct tx_queue *queue = queues; queue < queues + MAX_MODEL_QUEUES; queue++) {
        while (queue->freed < queue->queued)
            free_oldest(queue);
        queue->stopped = false;
    }
}

void transmit_release(void)
{
    for (struct tx_queue *queue = queues; queue < queues + MAX_MODEL_QUEUES; queue++) {
        free(queue->ring);
        *queue = (struct tx_queue){0};
    }
}

static bool exceeds(unsigned value, unsigned limit)
{
    return limit > 0 && value > limit;
}

static bool wants_tso(const struct rte_mbuf *mbuf)
{
    return mbuf->ol_flags & RTE_MBUF_F_TX_TCP_SEG;
}

/* The limits that a driver's tx_prepare checks, if it has one. */
static bool keeps_to_limits(const struct rte_mbuf *mbuf)
{
    const struct transmit_rules *rules = &nic.profile->transmit;

    for (const struct rte_mbuf *part = mbuf; part; part = part->next)
        if (rules->rejects_empty_mbufs && part->data_len == 0)
            return false;
    if (mbuf->pkt_len < rules->min_frame_size)
        return false;
    if (!wants_tso(mbuf))
        return !exceeds(mbuf->nb_segs, rules->max_mbufs);
    return !exceeds(mbuf->nb_segs, rules->max_tso_mbufs) && mbuf->tso_segsz > 0 &&
           mbuf->tso_segsz >= rules->min_mss && !exceeds(mbuf->tso_segsz, rules->max_mss);
}

static bool asks_for_missing_offload(const struct rte_mbuf *mbuf)
{
    const struct transmit_rules *rules = &nic.profile->transmit;

    if (!(mbuf->ol_flags & RTE_MBUF_F_TX_IPV6))
        return false;
    return wants_tso(mbuf) ? rules->no_ipv6_tso
                           : rules->no_ipv6_checksum && mbuf->ol_flags & RTE_MBUF_F_TX_L4_MASK;
}

/* The most mbufs that any one segment takes bytes from, with the header's. */
static unsigned most_mbufs_in_a_segment(const struct rte_mbuf *mbuf)
{
    unsigned most = 0;
    unsigned count = 1;
    unsigned filled = 0;

    for (const struct rte_mbuf *part = mbuf; part; part = part->next) {
        const unsigned headers = part == mbuf ? mbuf->l2_len + mbuf->l3_len + mbuf->l4_len : 0;

        if (part->data_len <= headers)
            continue;
        count++;
        most = RTE_MAX(most, count);
        filled += part->data_len - headers;
        if (filled >= mbuf->tso_segsz) {
            filled %= mbuf->tso_segsz;
            count = 1 + (filled > 0);
        }
    }
    return most;
}

static bool is_bad(const struct rte_mbuf *mbuf)
{
    const char *reason;

    if (rte_mbuf_check(mbuf, true, &reason) != 0 || !keeps_to_limits(mbuf))
        return true;
    return wants_tso(mbuf) &&
           (asks_for_missing_offload(mbuf) ||
            exceeds(most_mbufs_in_a_segment(mbuf), nic.profile->transmit.max_mbufs_per_segment));
}

static int prepare(struct rte_mbuf *mbuf)
{
    if (!keeps_to_limits(mbuf))
        return -EINVAL;
    return asks_for_missing_offload(mbuf) ? -ENOTSUP : rte_net_intel_cksum_prepare(mbuf);
}

static uint16_t prepare_burst(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    for (uint16_t i = 0; i < count && nic.profile->transmit.has_prepare; i++) {
        const int error = prepare(mbufs[i]);

        if (error) {
            /* A program may try samples, addressed to nobody, to learn the limits. */
            nic.counters.unprepared +=
                !rte_is_zero_ether_addr(rte_pktmbuf_mtod(mbufs[i], struct rte_ether_addr *));
            rte_errno = -error;
            return i;
        }
    }
    return count;
}

/* Returns whether the queue took the frame. */
static bool transmit_frame(struct tx_queue *queue, struct rte_mbuf *mbuf)
{
    const enum bad_frame_outcome outcome = nic.profile->transmit.on_bad_frame;
    const bool completes = !queue->stopped && !nic.failed;

    while (completes && queue->freed < queue->queued &&
           queue->descriptors_used + mbuf->nb_segs > queue->size)
        free_oldest(queue);
    if (queue->descriptors_used + mbuf->nb_segs > queue->size)
        return false;
    if (is_bad(mbuf)) {
        nic.counters.bad_frames++;
        if (outcome == BAD_FRAME_REFUSED)
            return false;
        queue->stopped |= outcome == BAD_FRAME_STOPS_QUEUE;
    } else if (!queue->stopped && is_passing_frames()) {
        send_with_offloads(mbuf);
    }
    queue->ring[queue->queued++ % queue->size] = mbuf;
    queue->descriptors_used += mbuf->nb_segs;
    return true;
}

static uint16_t transmit_burst(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    uint16_t taken = 0;

    while (taken < count && transmit_frame(queue, mbufs[taken]))
        taken++;
    return taken;
}

void transmit_attach(struct rte_eth_fp_ops *ops)
{
    static void *pointers[MAX_MODEL_QUEUES];

    for (size_t i = 0; i < MAX_MODEL_QUEUES; i++)
        pointers[i] = &queues[i];
    ops->txq.data = pointers;
    ops->tx_pkt_burst = transmit_burst;
    ops->tx_pkt_prepare = prepare_burst;
}
