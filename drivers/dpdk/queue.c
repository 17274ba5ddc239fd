/* A reactor's queues: opening them, following the gate, and sleeping. */
#include "dpdk/queue.h"

#include <rte_errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "dpdk/external.h"

void queues_notify(struct dpdk_device *device)
{
    device->gate->state += GATE_NOTICE;
    eventfd_write(device->doorbell, 1);
}

void queue_post(const struct dpdk_port *port, struct rte_ring *ring, const void *frame, size_t size)
{
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(port->device->reactors[0].pool);

    if (!mbuf)
        return;
    memcpy(rte_pktmbuf_append(mbuf, (uint16_t)size), frame, size);
    mbuf->port = (uint16_t)port->member;
    if (rte_ring_enqueue(ring, mbuf) < 0)
        rte_pktmbuf_free(mbuf);
    queues_notify(port->device);
}

static void take_posted_frames(struct dpdk_queue *queue)
{
    const struct dpdk_device *device = queue->device;
    struct rte_mbuf *mbuf;

    while (rte_ring_dequeue(device->to_send, (void **)&mbuf) == 0)
        if (!(queue->roles.running >> mbuf->port & 1) ||
            rte_eth_tx_burst(device->ports[mbuf->port].id, queue->first_index, &mbuf, 1) == 0)
            rte_pktmbuf_free(mbuf);
    /* The burst that may be under way needs room too. */
    while (queue->held_count < BURST - BURST_UNIT &&
           rte_ring_dequeue(device->to_receive, (void **)&mbuf) == 0)
        queue_make_frames(queue, &mbuf, &queue->held[queue->held_count++], 1);
    if (!rte_ring_empty(device->to_receive))
        queue->state -= GATE_NOTICE;
}

SLOW_PATH void queue_follow_gate(struct dpdk_queue *queue, uint64_t state)
{
    struct dpdk_device *device = queue->device;
    const struct port_roles roles = gate_roles(state);

    queue->state = state;
    queue->roles = roles;
    queue->source_count = queue->sender_count = 0;
    for (unsigned member = 0; member < device->port_count; member++) {
        struct dpdk_port *port = &device->ports[member];
        const bool collecting = roles.collecting >> member & 1;

        if (roles.sending >> member & 1)
            queue->senders[queue->sender_count++] = port;
        for (unsigned index = queue->first_index;
             roles.running >> member & 1 && index < device->packet.queue_count;
             index += device->request.reactor_count)
            queue->sources[queue->source_count++] =
                (struct source){port->id,
                                (uint16_t)index,
                                (uint8_t)member,
                                collecting,
                                !collecting || device->request.bond == BOND_LACP,
                                port->timestamps.mbuf_flag != 0};
    }
    if (queue->next_source >= queue->source_count)
        queue->next_source = 0;
    if (state & GATE_PAUSED)
        return;
    /* A port that comes back from a reset has its interrupts off, and has yet to prove them. */
    queue->have_interrupted &= roles.running;
    queue->about_to_sleep = false;
    if (queue->first_index == 0)
        take_posted_frames(queue);
}

bool queue_set_interrupts(struct dpdk_queue *queue, bool on)
{
    /* Some drivers change one mask for all queues, unguarded. Only an idle reactor comes here. */
    static rte_spinlock_t lock = RTE_SPINLOCK_INITIALIZER;
    struct epoll_event events[16];
    bool done = true;

    for (int count = COUNT_OF(events); count == COUNT_OF(events);) {
        count = epoll_wait(*queue->packet.wake_fds, events, COUNT_OF(events), 0);
        for (int i = 0; i < count; i++)
            queue->have_interrupted |= (uint8_t)events[i].data.u32;
    }
    rte_spinlock_lock(&lock);
    for (const struct source *source = queue->sources;
         source < queue->sources + queue->source_count; source++) {
        /* This is also what takes mlx5's last event. Until then it ignores a request for more. */
        rte_eth_dev_rx_intr_disable(source->port, source->index);
        done &= !on || rte_eth_dev_rx_intr_enable(source->port, source->index) == 0;
    }
    rte_spinlock_unlock(&lock);
    queue->interrupts_on = on;
    return done;
}

/* Some drivers, as net_e1000_em under MSI-X, turn on interrupts that never come. */
static bool can_trust_interrupts(const struct dpdk_queue *queue)
{
    const unsigned awaited =
        queue->device->request.bond == BOND_LACP ? queue->roles.running : queue->roles.collecting;

    return (queue->have_interrupted & awaited) == awaited;
}

/* A frame that came just before the interrupt was on raises none, so one more poll is due. */
static enum sleep_mode prepare_sleep(struct packet_queue *packet)
{
    struct dpdk_queue *queue = queue_of(packet);

    if (queue->held_count > 0)
        return SLEEP_NOT_YET;
    if (packet->wake_fd_count == 0)
        return SLEEP_BLIND;
    /* Most devices mask an interrupt once it has fired, so each sleep turns it on again. */
    if (queue->about_to_sleep) {
        queue->about_to_sleep = false;
        return can_trust_interrupts(queue) ? SLEEP_UNTIL_WOKEN : SLEEP_BLIND;
    }
    queue_enter_gate(queue);
    queue->about_to_sleep = queue_set_interrupts(queue, true);
    gate_leave(queue->slot);
    return queue->about_to_sleep ? SLEEP_NOT_YET : SLEEP_BLIND;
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

static void queue_free(struct dpdk_queue *queue)
{
    free_frames(&queue->packet, queue->held, queue->held_count);
    free(queue);
}

static void close_queue(struct packet_queue *packet)
{
    queue_free(queue_of(packet));
    rte_thread_unregister();
}

/* The threads never run at once, so they can share one cache in the pool. */
static void add_thread(struct packet_queue *packet)
{
    RTE_PER_LCORE(_lcore_id) = queue_of(packet)->lcore;
}

static struct dpdk_queue *queue_new(struct dpdk_device *device, unsigned reactor)
{
    static const struct packet_ops ops = {
        .receive = queue_receive,
        .transmit = queue_transmit,
        .allocate = allocate,
        .free = free_frames,
        .prepare_sleep = prepare_sleep,
        .close = close_queue,
        .copy_to_device = external_copy,
        .attach = external_attach,
        .add_thread = add_thread,
    };
    const size_t source_count = (size_t)device->port_count *
                                howmany(device->packet.queue_count, device->request.reactor_count);
    struct dpdk_queue *queue = malloc(sizeof *queue + source_count * sizeof *queue->sources);

    if (!queue)
        return NULL;
    *queue = (struct dpdk_queue){
        .packet = {&ops, &device->reactors[reactor].epoll_fd, device->has_interrupts},
        .device = device,
        .pool = device->reactors[reactor].pool,
        .lcore = rte_lcore_id(),
        .gate = device->gate,
        .slot = &device->gate->slots[reactor],
        .first_index = (uint16_t)reactor,
    };
    for (unsigned member = 0; member < device->port_count; member++) {
        const struct dpdk_port *port = &device->ports[member];

        queue->timestamp_flag |= port->timestamps.mbuf_flag;
        queue->needs_prodding |= port->socket_count > 0 || port->quirks->needs_empty_bursts;
    }
    queue->must_prod = queue->needs_prodding;
    return queue;
}

void queues_poll_once(struct dpdk_device *device)
{
    for (unsigned reactor = 0; reactor < device->request.reactor_count; reactor++) {
        struct dpdk_queue *queue =
            device->reactors[reactor].pool ? queue_new(device, reactor) : NULL;
        struct frame *frames[BURST];

        if (!queue)
            continue;
        for (unsigned polls = 0; polls == 0 || polls < queue->source_count; polls++)
            free_frames(&queue->packet, frames, queue_receive(&queue->packet, frames, BURST));
        queue_free(queue);
    }
}

int dpdk_open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                    struct problem *problem)
{
    /* Only a thread that DPDK knows gets a cache in the pool, and so takes no atomics. */
    if (rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() < 0)
        return problem_set(problem, -rte_errno, "run fewer reactors with --cpus",
                           "DPDK takes no more threads: %s", rte_strerror(rte_errno));

    struct dpdk_queue *queue = queue_new(device_of(packet), reactor);

    if (!queue)
        return problem_no_memory(problem);
    *out = &queue->packet;
    return 0;
}
