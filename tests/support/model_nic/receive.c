/* Receive queues: rings of mbufs that the hardware fills, and their interrupts. */
#include <linux/sockios.h>
#include <rte_ip.h>
#include <rte_mbuf_dyn.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "model.h"

enum {
    MIN_WIRE_FRAME = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN,
    WRITE_BACK_GROUP = 4,
    MAX_COPIED_SIZE = 128, /* mlx5's MLX5_MPRQ_MEMCPY_DEFAULT_LEN */
    MAX_CHAIN = MAX_WIRE_FRAME / 1024,
};

/* The counts are of descriptors, and only rise: taken <= shown <= filled <= taken + size. */
struct rx_queue {
    struct rte_mbuf **ring; /* NULL until it is set up */
    struct rte_mempool *pool;
    uint16_t size;
    uint16_t buffer_size;
    int interrupt_fd;
    uint64_t filled;
    _Atomic uint64_t shown;
    _Atomic uint64_t taken;
    bool has_interrupt;
    bool armed;
    bool disabled;
    bool event_outstanding; /* the driver has not taken the last one */
};

static struct rx_queue queues[MAX_MODEL_QUEUES];

static bool uses_channel(void)
{
    return nic.profile->interrupts == INTERRUPTS_CHANNEL ||
           nic.profile->interrupts == INTERRUPTS_CHANNEL_ACK;
}

static struct rte_mbuf **slot(const struct rx_queue *queue, uint64_t count)
{
    return &queue->ring[count % queue->size];
}

int receive_set_up(uint16_t index, uint16_t size, struct rte_mempool *pool)
{
    const struct receive_rules *rules = &nic.profile->receive;
    uint16_t room = rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM;

    if (rules->buffer_multiple)
        room -= room % rules->buffer_multiple;
    if (rules->max_buffer_size)
        room = RTE_MIN(room, rules->max_buffer_size);
    if (room < MAX_WIRE_FRAME / MAX_CHAIN)
        return -EINVAL;
    if (rules->chains_only_if_asked && room < nic.mtu + nic.profile->frame_overhead &&
        !(nic.config.rxmode.offloads & RTE_ETH_RX_OFFLOAD_SCATTER))
        return -ENOSPC;
    free(queues[index].ring);
    queues[index] = (struct rx_queue){calloc(size, sizeof(struct rte_mbuf *)), pool, size, room};
    return queues[index].ring ? 0 : -ENOMEM;
}

int receive_start(void)
{
    for (struct rx_queue *queue = queues; queue < queues + nic.rx_queue_count; queue++) {
        if (!queue->ring)
            return -EINVAL;
        for (uint16_t i = 0; i < queue->size; i++)
            if (!(queue->ring[i] = rte_pktmbuf_alloc(queue->pool)))
                return -ENOMEM;
        if (!nic.config.intr_conf.rxq || nic.profile->interrupts == INTERRUPTS_NONE)
            continue;
        queue->interrupt_fd =
            eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC | (uses_channel() ? EFD_SEMAPHORE : 0));
        if (queue->interrupt_fd < 0)
            return -errno;
        queue->has_interrupt = true;
    }
    return 0;
}

/* As in the real drivers, the interrupts' descriptors do not outlast a stop. */
void receive_stop(void)
{
    for (struct rx_queue *queue = queues; queue < queues + MAX_MODEL_QUEUES; queue++) {
        for (uint16_t i = 0; i < queue->size; i++) {
            rte_pktmbuf_free(queue->ring[i]);
            queue->ring[i] = NULL;
        }
        if (queue->has_interrupt)
            close(queue->interrupt_fd);
        *queue = (struct rx_queue){queue->ring, queue->pool, queue->size, queue->buffer_size};
    }
}

void receive_release(void)
{
    for (struct rx_queue *queue = queues; queue < queues + MAX_MODEL_QUEUES; queue++) {
        free(queue->ring);
        *queue = (struct rx_queue){0};
    }
}

static void interrupt(struct rx_queue *queue)
{
    if (!queue->armed)
        return;
    queue->armed = false;
    queue->event_outstanding = true;
    nic.counters.interrupts++;
    eventfd_write(queue->interrupt_fd, 1);
}

static uint64_t check_checksum(const uint8_t *frame, const struct headers *headers)
{
    const uint64_t offloads = nic.config.rxmode.offloads;

    if (!(headers->protocol == IPPROTO_TCP && offloads & RTE_ETH_RX_OFFLOAD_TCP_CKSUM) &&
        !(headers->protocol == IPPROTO_UDP && offloads & RTE_ETH_RX_OFFLOAD_UDP_CKSUM))
        return RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN;

    const uint16_t sum = rte_raw_cksum(frame + headers->l4_offset, headers->l4_size);

    return add_sums(sum, pseudo_header_sum(headers)) == UINT16_MAX ? RTE_MBUF_F_RX_L4_CKSUM_GOOD
                                                                   : RTE_MBUF_F_RX_L4_CKSUM_BAD;
}

static void free_external_buffer(void *address, void *unused)
{
    free(address);
    nic.counters.external_buffers--;
}

/* mlx5_rx.h: mprq_buf_to_pkt. The buffer has room for this frame and no more. */
static void attach_external_buffer(struct rte_mbuf *mbuf, size_t frame_size)
{
    uint16_t size = RTE_CACHE_LINE_ROUNDUP(RTE_PKTMBUF_HEADROOM + frame_size +
                                           sizeof(struct rte_mbuf_ext_shared_info));
    void *buffer = malloc(size);

    if (!buffer)
        abort();

    struct rte_mbuf_ext_shared_info *shared =
        rte_pktmbuf_ext_shinfo_init_helper(buffer, &size, free_external_buffer, NULL);

    rte_pktmbuf_attach_extbuf(mbuf, buffer, RTE_BAD_IOVA, size, shared);
    mbuf->data_off = RTE_PKTMBUF_HEADROOM;
    nic.counters.external_buffers++;
}

/* Returns the first of the frame's mbufs, or NULL if the ring has too few. */
static struct rte_mbuf *fill(struct rx_queue *queue, const uint8_t *frame, size_t size)
{
    const size_t count = (size + queue->buffer_size - 1) / queue->buffer_size;
    struct rte_mbuf *first = *slot(queue, queue->filled);

    if (queue->filled + count > queue->taken + queue->size) {
        nic.counters.missed++;
        return NULL;
    }
    for (size_t at = 0; at < size; at += queue->buffer_size) {
        struct rte_mbuf *mbuf = *slot(queue, queue->filled++);
        const uint16_t part_size = RTE_MIN(size - at, queue->buffer_size);

        if (nic.external_buffers && size > MAX_COPIED_SIZE)
            attach_external_buffer(mbuf, part_size);
        mbuf->pkt_len = mbuf->data_len = part_size;
        memcpy(rte_pktmbuf_mtod(mbuf, void *), frame + at, mbuf->data_len);
    }
    first->port = PORT;
    first->pkt_len = size;
    nic.counters.received++;
    nic.counters.chained += count > 1;
    return first;
}

static void show_frames(struct rx_queue *queue)
{
    const bool holds = nic.profile->interrupts == INTERRUPTS_MSIX_HOLDS && queue->disabled;

    if (!holds || queue->filled / WRITE_BACK_GROUP > queue->shown / WRITE_BACK_GROUP)
        queue->shown = queue->filled;
    interrupt(queue);
}

/* A clock of 156.25 MHz, which has nothing to do with the time of day. */
static uint64_t ticks_at(struct timespec time)
{
    return ((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec) / 32 * 5 + 123456789;
}

int rte_eth_read_clock(uint16_t port_id, uint64_t *clock)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    *clock = ticks_at(now);
    return nic.profile->rx_offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP ? 0 : -ENOTSUP;
}

/* This thread may run late, as no hardware does, so the time is that of the wire's last frame. */
static void add_timestamp(struct rte_mbuf *mbuf)
{
    struct timespec arrived;
    uint64_t flag;
    int field;

    if (ioctl(nic.wire, SIOCGSTAMPNS, &arrived) < 0 ||
        rte_mbuf_dyn_rx_timestamp_register(&field, &flag) < 0)
        return;
    *RTE_MBUF_DYNFIELD(mbuf, field, uint64_t *) = ticks_at(arrived);
    mbuf->ol_flags |= flag;
}

static bool steer(const uint8_t *frame, const struct headers *headers, struct steering *out)
{
    if (flow_steer(frame, headers, out))
        return true;
    *out = rss_steer(frame, headers);
    return !nic.isolated && filter_admits((const struct rte_ether_addr *)frame);
}

bool receive_from_wire(uint8_t *frame, size_t size)
{
    struct headers parsed;
    struct steering steering;

    while (size < MIN_WIRE_FRAME)
        frame[size++] = 0;

    const struct headers *headers = parse_headers(frame, size, &parsed) ? &parsed : NULL;

    if (!is_passing_frames() || !steer(frame, headers, &steering))
        return false;
    if (size > (size_t)nic.mtu + RTE_ETHER_HDR_LEN) {
        nic.counters.oversized++;
        return true;
    }

    struct rte_mbuf *mbuf = fill(&queues[steering.queue], frame, size);

    if (!mbuf)
        return true;
    mbuf->hash.rss = steering.hash;
    if (steering.hashed && nic.profile->rx_offloads & RTE_ETH_RX_OFFLOAD_RSS_HASH)
        mbuf->ol_flags |= RTE_MBUF_F_RX_RSS_HASH;
    if (headers)
        mbuf->ol_flags |= check_checksum(frame, headers);
    if (nic.config.rxmode.offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP)
        add_timestamp(mbuf);
    show_frames(&queues[steering.queue]);
    return true;
}

/* A driver hands a frame over only if it can put new mbufs in its place. Returns NULL if not. */
static struct rte_mbuf *take_frame(struct rx_queue *queue)
{
    struct rte_mbuf *first = *slot(queue, queue->taken);
    struct rte_mbuf *fresh[MAX_CHAIN];
    const unsigned count = (first->pkt_len + queue->buffer_size - 1) / queue->buffer_size;

    if (rte_pktmbuf_alloc_bulk(queue->pool, fresh, count) != 0) {
        nic.counters.no_mbuf++;
        return NULL;
    }
    first->nb_segs = count;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf **at = slot(queue, queue->taken++);

        (*at)->next = i + 1 < count ? *slot(queue, queue->taken) : NULL;
        *at = fresh[i];
    }
    return first;
}

static uint16_t receive_burst(void *argument, struct rte_mbuf **mbufs, uint16_t count)
{
    struct rx_queue *queue = argument;
    uint16_t received = 0;

    if (queue->taken == queue->shown || nic.failed)
        return 0;
    if (nic.profile->receive.burst_multiple)
        count -= count % nic.profile->receive.burst_multiple;
    LOCK_NIC();
    while (received < count && queue->taken < queue->shown && (mbufs[received] = take_frame(queue)))
        received++;
    return received;
}

void receive_attach(struct rte_eth_fp_ops *ops)
{
    static void *pointers[MAX_MODEL_QUEUES];

    for (size_t i = 0; i < MAX_MODEL_QUEUES; i++)
        pointers[i] = &queues[i];
    ops->rxq.data = pointers;
    ops->rx_pkt_burst = receive_burst;
}

int rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t port_id, uint16_t queue_id)
{
    return queues[queue_id].has_interrupt ? queues[queue_id].interrupt_fd : -1;
}

int rte_eth_dev_rx_intr_enable(uint16_t port_id, uint16_t queue_id)
{
    struct rx_queue *queue = &queues[queue_id];

    LOCK_NIC();
    if (!queue->has_interrupt)
        return -ENOTSUP;
    if (nic.profile->interrupts == INTERRUPTS_CHANNEL_ACK && queue->event_outstanding)
        return 0;
    queue->armed = true;
    queue->disabled = false;
    /* A completion queue is armed with the consumer's position, and fires if that is behind. */
    if (queue->shown < queue->filled || (uses_channel() && queue->taken < queue->filled))
        show_frames(queue);
    return 0;
}

/* Some neighbour's broadcast, at the worst moment: just after the driver has found no event. */
static void race_with_driver(struct rx_queue *queue)
{
    uint8_t frame[MIN_WIRE_FRAME] = {0};

    memset(frame, UINT8_MAX, RTE_ETHER_ADDR_LEN);
    nic.races_next_disable = false;
    if (fill(queue, frame, sizeof frame))
        show_frames(queue);
}

int rte_eth_dev_rx_intr_disable(uint16_t port_id, uint16_t queue_id)
{
    struct rx_queue *queue = &queues[queue_id];

    LOCK_NIC();
    if (!queue->has_interrupt)
        return -ENOTSUP;
    if (!uses_channel()) {
        queue->armed = false;
        queue->disabled = true;
        return 0;
    }
    if (eventfd_read(queue->interrupt_fd, &(eventfd_t){0}) == 0) {
        queue->event_outstanding = false;
        return 0;
    }
    if (nic.races_next_disable && queue->armed)
        race_with_driver(queue);
    return -EAGAIN;
}
