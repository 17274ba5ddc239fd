/* Opening a device: what its ports have in common is settled here, once. */
#include <rte_errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dpdk/dpdk.h"

enum { SPARE_FRAMES = 8192, POOL_CACHE = 256, CONTROL_RING_SIZE = 256 };

#define LINK_WAIT (10 * WEFT_SECOND)

static struct dpdk_device *device_new(const struct dpdk_request *request,
                                      const struct dpdk_devices *devices, const uint16_t *ids)
{
    struct dpdk_device *device =
        calloc(1, sizeof *device + request->reactor_count * sizeof *device->reactors);

    if (!device)
        return NULL;
    device->packet = (struct packet_device){
        .mtu = request->mtu ? request->mtu : RTE_ETHER_MTU,
        .frame_capacity = (uint32_t)dpdk_frame_capacity(request),
        .queue_count = request->queue_count ? request->queue_count : MAX_QUEUES,
        .on_hugepages = request->hugepages,
        .spare_frames = SPARE_FRAMES,
        .open_queue = dpdk_open_queue,
        .admit_groups = dpdk_admit_groups,
        .read_state = dpdk_read_state,
    };
    device->request = *request;
    device->doorbell = -1;
    device->port_count = devices->count;
    pthread_mutex_init(&device->lock, NULL);
    arc4random_buf(device->rss_key, sizeof device->rss_key);
    for (unsigned reactor = 0; reactor < request->reactor_count; reactor++)
        device->reactors[reactor].epoll_fd = -1;
    for (unsigned member = 0; member < devices->count; member++) {
        struct dpdk_port *port = &device->ports[member];
        const char *name = devices->names[member];

        port->device = device;
        port->member = member;
        port->id = ids[member];
        port->event_fd = port->host_socket = -1;
        snprintf(port->name, sizeof port->name, "%.*s", (int)strcspn(name, ","), name);
        pthread_mutex_init(&port->lock, NULL);
    }
    return device;
}

/* As rte_eth_dev_configure judges it. */
static unsigned largest_mtu(const struct rte_eth_dev_info *info)
{
    if (info->max_mtu != UINT16_MAX && info->max_rx_pktlen > info->max_mtu)
        return info->max_mtu;
    return MIN(info->max_mtu, info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

static int cannot_start(const struct dpdk_port *port, int error, struct problem *problem)
{
    return eal_problem(problem, error,
                       port->first_fix ? port->first_fix
                                       : "check the device's arguments, that its peer is there, "
                                         "and that its NUMA node has free hugepages",
                       "DPDK cannot start", port->name);
}

/* Lowers the device's MTU and its number of queues to what the port can take. */
static int examine_port(struct dpdk_port *port, struct problem *problem)
{
    const struct dpdk_request *request = &port->device->request;
    struct packet_device *packet = &port->device->packet;
    struct rte_eth_dev_info info;

    port->receive_ring_size = port->transmit_ring_size = request->ring_size;

    int error = rte_eth_dev_info_get(port->id, &info);

    if (!error)
        error = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &port->receive_ring_size,
                                                 &port->transmit_ring_size);
    if (error)
        return cannot_start(port, error, problem);
    port->quirks = quirks_of(info.driver_name);
    port->offloads = offloads_claimed(port, &info);
    timestamps_choose(port, &info);
    port->wants_interrupts = request->interrupts && !port->quirks->interrupts_delay_frames;
    if (!request->queue_count)
        packet->queue_count = MIN(packet->queue_count, rss_choose_queue_count(port, &info));
    if (request->mtu > largest_mtu(&info))
        return problem_set(problem, -EMSGSIZE, "lower --mtu",
                           "%s cannot take an MTU of %u: its limit is %u", info.driver_name,
                           request->mtu, largest_mtu(&info));
    packet->mtu = (uint16_t)MIN(packet->mtu, largest_mtu(&info));
    return isolation_choose(port, &info, problem);
}

static void init_frame(struct rte_mempool *pool, void *argument, void *object, unsigned index)
{
    struct rte_mbuf *mbuf = object;

    frame_in(mbuf)->start = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;
}

static struct rte_mempool *make_pool(struct dpdk_device *device, unsigned reactor)
{
    const unsigned queues = howmany(device->packet.queue_count, device->request.reactor_count);
    const uint16_t first = device->ports[0].id;
    char name[RTE_MEMPOOL_NAMESIZE];
    unsigned count = SPARE_FRAMES;

    for_each_port (port, device)
        count += queues * (port->receive_ring_size + port->transmit_ring_size);
    snprintf(name, sizeof name, "weft-%u-%u", first, reactor);

    struct rte_mempool *pool = rte_pktmbuf_pool_create(
        name, count, POOL_CACHE, RTE_CACHE_LINE_ROUNDUP(sizeof(struct frame)),
        (uint16_t)(RTE_PKTMBUF_HEADROOM + device->packet.frame_capacity),
        rte_eth_dev_socket_id(first));

    if (pool)
        rte_mempool_obj_iter(pool, init_frame, NULL);
    return pool;
}

static int prepare_reactor(struct dpdk_device *device, unsigned reactor)
{
    if (!(device->reactors[reactor].pool = make_pool(device, reactor)))
        return -rte_errno;

    const int fd = device->reactors[reactor].epoll_fd = epoll_create1(EPOLL_CLOEXEC);

    return fd < 0 || epoll_ctl(fd, EPOLL_CTL_ADD, device->doorbell,
                               &(struct epoll_event){EPOLLIN | EPOLLET}) < 0
               ? -errno
               : 0;
}

static struct rte_ring *make_ring(const struct dpdk_device *device, const char *purpose)
{
    char name[RTE_RING_NAMESIZE];

    snprintf(name, sizeof name, "weft-%u-%s", device->ports[0].id, purpose);
    return rte_ring_create(name, CONTROL_RING_SIZE, SOCKET_ID_ANY, 0);
}

static int allocate(struct dpdk_device *device)
{
    const unsigned reactor_count = device->request.reactor_count;
    int error = 0;

    if (!(device->gate = gate_new(reactor_count)) ||
        (device->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -errno;
    if (!(device->to_send = make_ring(device, "send")) ||
        !(device->to_receive = make_ring(device, "receive")) ||
        !(device->lacp_arrivals = make_ring(device, "lacp")))
        return -rte_errno;
    for (unsigned queue = 0; queue < device->packet.queue_count && !error; queue++) {
        device->packet.reactor_of_queue[queue] = (uint16_t)(queue % reactor_count);
        if (queue < reactor_count)
            error = prepare_reactor(device, queue);
    }
    return error;
}

static int start_port(struct dpdk_port *port, const char *arguments)
{
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);

    if (!error)
        error = supervisor_begin(port);
    if (!error && is_af_packet(&info)) {
        pthread_mutex_lock(&port->lock);
        error = af_packet_find_sockets(port, info.if_index, arguments);
        pthread_mutex_unlock(&port->lock);
    }
    if (!error && strcmp(info.driver_name, "net_memif") == 0)
        error = memif_guard(port);
    return error;
}

/* A frame may go by any port, so the device does only what all of them do. */
static void describe_device(struct dpdk_device *device)
{
    struct packet_device *packet = &device->packet;
    struct rss *rss = &packet->rss;
    bool interrupts = true;

    packet->finishes_checksums = true;
    packet->max_frame_parts = MAX_FRAME_PARTS;
    *rss = device->ports[0].rss;
    for_each_port (port, device) {
        packet->finishes_checksums &= port->offloads.finishes_checksums;
        packet->segments_only_ipv4 |= port->offloads.segments_only_ipv4;
        packet->max_frame_parts = MIN(packet->max_frame_parts, port->offloads.max_frame_parts);
        interrupts &= port->has_interrupts;
        rss->spreads_flows &= port->rss.spreads_flows;
        if (port->rss.table_size != rss->table_size ||
            memcmp(port->rss.key, rss->key, sizeof rss->key) != 0 ||
            memcmp(port->rss.table, rss->table, sizeof rss->table) != 0)
            rss->table_size = 0;
    }
    packet->segments_tcp = packet->max_frame_parts > 0;
    packet->mode = interrupts ? "interrupts" : "polling";
    device->has_interrupts = interrupts;
}

static int start(struct dpdk_device *device, const struct dpdk_devices *devices,
                 struct problem *problem)
{
    int error;

    for_each_port (port, device)
        if ((error = examine_port(port, problem)))
            return error;
    if ((error = allocate(device)))
        return cannot_start(device->ports, error, problem);
    for_each_port (port, device) {
        eal_capture();
        if ((error = start_port(port, devices->names[port->member])))
            return cannot_start(port, error, problem);
    }
    describe_device(device);
    return 0;
}

/*
 * There is no rte_eal_cleanup, which unmaps memory under the running interrupt thread. Weft's EAL
 * has no hugepage files or sockets to remove, and the rest goes with the process.
 */
static void close_device(struct packet_device *packet)
{
    struct dpdk_device *device = device_of(packet);

    /* Nothing can be done now about a complaint, and net_virtio makes one at every close. */
    eal_capture();
    service_end(device);
    memif_park(device->gate);
    for_each_port (port, device)
        supervisor_end(port);
    memif_release(device->gate);
    for (unsigned reactor = 0; reactor < device->request.reactor_count; reactor++) {
        rte_mempool_free(device->reactors[reactor].pool);
        if (device->reactors[reactor].epoll_fd >= 0)
            close(device->reactors[reactor].epoll_fd);
    }
    rte_ring_free(device->to_send);
    rte_ring_free(device->to_receive);
    rte_ring_free(device->lacp_arrivals);
    if (device->doorbell >= 0)
        close(device->doorbell);
    free(device->gate);
    free(device);
}

/* The two devices may be cabled together, so neither's link is awaited until both have started. */
static void await_links(struct dpdk_device *device)
{
    const weft_time deadline = dpdk_now() + LINK_WAIT;

    if (device->request.first)
        service_await(device_of(device->request.first), deadline);
    if (device->request.first || device->request.device_count == 1)
        service_await(device, deadline);
}

__attribute__((visibility("default"))) dpdk_open_function weft_dpdk_open;

int weft_dpdk_open(const struct dpdk_request *request, struct packet_device **out,
                   struct problem *problem)
{
    struct dpdk_devices devices;
    uint16_t ids[MAX_BOND_MEMBERS];
    int error = dpdk_check_devices(request, &devices, problem);

    if (!error)
        error = eal_start(request, &devices, ids, problem);
    if (error)
        return error;

    struct dpdk_device *device = device_new(request, &devices, ids);

    if (!device)
        return problem_no_memory(problem);
    device->packet.close = close_device;
    if ((error = start(device, &devices, problem))) {
        close_device(&device->packet);
        return error;
    }
    eal_stop_capturing();
    await_links(device);
    *out = &device->packet;
    return 0;
}
