/* One reactor's queues: a burst in, a burst out. It sends on the first. */
#include <poll.h>
#include <rte_errno.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <sys/eventfd.h>

#include "base/raw_call.h"
#include "dpdk/dpdk.h"
#include "stack/wire.h"

enum { BURST = 64 };

struct dpdk_queue {
    struct packet_queue packet;
    struct rte_mempool *pool;
    struct gate *gate;
    unsigned reactor;
    uint16_t port;
    uint16_t count;
    uint16_t next; /* to receive from */
    bool interrupts_on;
    bool has_interrupted;
    bool about_to_sleep;
    bool has_just_sent;
    bool may_hold_frames; /* in the ring of `socket` */
    int socket;           /* see af_packet.c; else -1 */
    uint16_t indexes[MAX_QUEUES];
    int interrupt_fds[MAX_QUEUES];
    _Atomic uint64_t *refusals; /* the device's */
};

static struct dpdk_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct dpdk_queue, packet);
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0;
}

static bool set_interrupts(struct dpdk_queue *queue, bool on)
{
    /* Some drivers change one mask for all queues, unguarded. Only an idle reactor comes here. */
    static rte_spinlock_t lock = RTE_SPINLOCK_INITIALIZER;
    bool done = true;

    rte_spinlock_lock(&lock);
    for (unsigned i = 0; i < queue->count; i++) {
        queue->has_interrupted = queue->has_interrupted || is_readable(queue->interrupt_fds[i]);
        if (on)
            eventfd_read(queue->interrupt_fds[i], &(eventfd_t){0});
        done &= (on ? rte_eth_dev_rx_intr_enable
                    : rte_eth_dev_rx_intr_disable)(queue->port, queue->indexes[i]) == 0;
    }
    rte_spinlock_unlock(&lock);
    queue->interrupts_on = on;
    return done;
}

/* A frame that came just before the interrupt was on raises none, so one more poll is due. */
static enum doze doze(struct packet_queue *packet)
{
    struct dpdk_queue *queue = queue_of(packet);

    if (packet->wake_fd_count == 0)
        return DOZE_BLIND;
    /* Most devices mask an interrupt once it has fired, so each sleep turns it on again. */
    if (queue->about_to_sleep) {
        queue->about_to_sleep = false;
        /* Some drivers, as net_e1000_em under MSI-X, turn on interrupts that never come. */
        return queue->has_interrupted ? DOZE_UNTIL_WOKEN : DOZE_BLIND;
    }
    if (queue->interrupts_on) /* for mlx5, this is what takes the last event */
        set_interrupts(queue, false);
    queue->about_to_sleep = set_interrupts(queue, true);
    return queue->about_to_sleep ? DOZE_NOT_YET : DOZE_BLIND;
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct dpdk_queue *queue = queue_of(packet);
    struct rte_mbuf *mbufs[BURST];
    const bool open = gate_enter(queue->gate, queue->reactor);
    uint16_t received = 0;

    for (unsigned tried = 0; open && tried < queue->count && received == 0; tried++) {
        received = rte_eth_rx_burst(queue->port, queue->indexes[queue->next], mbufs,
                                    (uint16_t)MIN(count, BURST));
        queue->next = queue->next + 1 < queue->count ? queue->next + 1 : 0;
    }
    gate_leave(queue->gate, queue->reactor);
    if (unlikely(queue->may_hold_frames)) {
        /* While bursts follow one another, each sends what the last has left. */
        if (received == 0 || !queue->has_just_sent)
            queue->may_hold_frames = raw_send(queue->socket, NULL, 0, MSG_DONTWAIT) != 0;
        queue->has_just_sent = false;
    }
    if (unlikely(queue->interrupts_on) && received > 0) {
        set_interrupts(queue, false);
        queue->about_to_sleep = false;
    }

    for (uint16_t i = 0; i < received; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        struct frame *frame = frames[i] = frame_in(mbuf);

        /* Only a frame over the MTU has more parts. Cut short, it is counted as malformed. */
        if (unlikely(mbuf->nb_segs > 1)) {
            rte_pktmbuf_free(mbuf->next);
            mbuf->next = NULL;
            mbuf->nb_segs = 1;
        }
        frame->buffer.data = rte_pktmbuf_mtod(mbuf, uint8_t *);
        frame->buffer.size = mbuf->data_len;
        /* GOOD and NONE have this bit. NONE is a virtual device's word that it is intact. */
        frame->flags = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD ? FRAME_CHECKSUM_GOOD : 0;
    }
    return received;
}

static inline struct rte_mbuf *describe_bytes(struct frame *frame)
{
    struct rte_mbuf *mbuf = mbuf_of(frame);

    mbuf->data_off = (uint16_t)(frame->buffer.data - (uint8_t *)mbuf->buf_addr);
    mbuf->data_len = (uint16_t)frame->buffer.size;
    mbuf->pkt_len = frame->buffer.size;
    mbuf->ol_flags = 0;
    return mbuf;
}

static inline struct rte_mbuf *describe(struct frame *frame)
{
    struct rte_mbuf *mbuf = describe_bytes(frame);

    if (frame->flags & (FRAME_FINISH_TCP | FRAME_FINISH_UDP)) {
        const struct ether_header *ether = (const struct ether_header *)frame->buffer.data;
        const size_t link_size =
            sizeof *ether + (ether->type == htons(ETHER_TYPE_VLAN) ? sizeof(struct vlan_tag) : 0);
        const bool v4 = frame->buffer.data[link_size] == IPV4_PLAIN;

        mbuf->ol_flags =
            (v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6) |
            (frame->flags & FRAME_FINISH_TCP ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM);
        mbuf->l2_len = link_size;
        mbuf->l3_len = v4 ? sizeof(struct ipv4_header) : sizeof(struct ipv6_header);
    }
    return mbuf;
}

/* The device adds each segment's length to the pseudo-header's sum, and makes IPv4 checksums. */
static void clear_lengths_from_sums(struct rte_mbuf *mbuf)
{
    void *ip = rte_pktmbuf_mtod_offset(mbuf, void *, mbuf->l2_len);
    struct rte_tcp_hdr *tcp = RTE_PTR_ADD(ip, mbuf->l3_len);

    if (mbuf->ol_flags & RTE_MBUF_F_TX_IPV6) {
        tcp->cksum = rte_ipv6_phdr_cksum(ip, mbuf->ol_flags);
        return;
    }
    mbuf->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
    ((struct rte_ipv4_hdr *)ip)->hdr_checksum = 0;
    tcp->cksum = rte_ipv4_phdr_cksum(ip, mbuf->ol_flags);
}

/*
 * Returns whether the device can send it. All is worked out afresh, since a frame that the device
 * had no room for comes again.
 */
SLOW_PATH static bool prepare_to_segment(const struct dpdk_queue *queue, struct frame *frame)
{
    struct rte_mbuf *first = mbuf_of(frame);
    struct rte_mbuf *last = first;

    first->nb_segs = 1;
    for (struct buffer *part = frame->buffer.next; part; part = part->next) {
        last = last->next = describe_bytes(container_of(part, struct frame, buffer));
        first->pkt_len += part->size;
        first->nb_segs++;
    }
    first->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
    first->l4_len = frame->buffer.size - first->l2_len - first->l3_len;
    first->tso_segsz = frame->segment_size;
    clear_lengths_from_sums(first);
    return rte_eth_tx_prepare(queue->port, queue->indexes[0], &first, 1) == 1;
}

/* Returns how many it described, which is all of those before one that the device refuses. */
static inline uint16_t describe_burst(const struct dpdk_queue *queue, struct frame **frames,
                                      struct rte_mbuf **mbufs, uint16_t count)
{
    for (uint16_t i = 0; i < count; i++) {
        mbufs[i] = describe(frames[i]);
        if (unlikely(frames[i]->flags & FRAME_SEGMENT) && !prepare_to_segment(queue, frames[i]))
            return i;
    }
    return count;
}

static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct dpdk_queue *queue = queue_of(packet);
    struct rte_mbuf *mbufs[BURST];
    const bool open = gate_enter(queue->gate, queue->reactor);
    size_t taken = 0;

    while (open && taken < count) {
        const uint16_t burst =
            describe_burst(queue, frames + taken, mbufs, (uint16_t)MIN(count - taken, BURST));

        /* It would block all behind it. To TCP it is a loss, repaired in plain segments. */
        if (unlikely(burst == 0)) {
            rte_pktmbuf_free(mbuf_of(frames[taken++]));
            ++*queue->refusals;
            continue;
        }

        const uint16_t sent = rte_eth_tx_burst(queue->port, queue->indexes[0], mbufs, burst);

        taken += sent;
        if (sent < burst)
            break;
    }
    gate_leave(queue->gate, queue->reactor);
    queue->may_hold_frames = queue->has_just_sent = queue->socket >= 0;
    return taken;
}

static size_t allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct rte_mbuf *mbufs[BURST];

    count = MIN(count, BURST);
    if (rte_pktmbuf_alloc_bulk(queue_of(packet)->pool, mbufs, (unsigned)count) < 0)
        return 0;
    for (size_t i = 0; i < count; i++)
        frames[i] = frame_in(mbufs[i]);
    return count;
}

static void free_frames(struct packet_queue *packet, struct frame **frames, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rte_pktmbuf_free_seg(mbuf_of(frames[i]));
}

static void close_queue(struct packet_queue *packet)
{
    rte_thread_unregister();
    free(queue_of(packet));
}

static const struct packet_ops ops = {
    .receive = receive,
    .transmit = transmit,
    .allocate = allocate,
    .free = free_frames,
    .doze = doze,
    .close = close_queue,
};

int dpdk_open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                    struct problem *problem)
{
    struct dpdk_device *device = container_of(packet, struct dpdk_device, packet);

    /* Only a thread that DPDK knows gets a cache in the pool, and so takes no atomics. */
    if (rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() < 0)
        return problem_set(problem, -rte_errno, "run fewer reactors with --cpus",
                           "DPDK takes no more threads: %s", rte_strerror(rte_errno));

    struct dpdk_queue *queue = malloc(sizeof *queue);

    if (!queue)
        return problem_no_memory(problem);
    *queue = (struct dpdk_queue){
        {&ops, queue->interrupt_fds}, device->pools[reactor], device->gate, reactor, device->port};
    queue->refusals = &device->refusals;
    for (unsigned index = 0; index < packet->queue_count; index++) {
        if (packet->reactor_of_queue[index] != reactor)
            continue;
        queue->interrupt_fds[queue->count] = device->interrupt_fds[index];
        queue->indexes[queue->count++] = (uint16_t)index;
    }
    queue->socket =
        queue->indexes[0] < device->socket_count ? device->sockets[queue->indexes[0]] : -1;
    queue->packet.wake_fd_count = device->interrupts ? queue->count : 0;
    *out = &queue->packet;
    return 0;
}
