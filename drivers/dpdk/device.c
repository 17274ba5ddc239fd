/* Configuring the port: its queues, a pool of frames for each reactor, RSS and offloads. */
#include <rte_errno.h>

#include "dpdk/dpdk.h"

enum { SPARE_FRAMES = 8192, POOL_CACHE = 256, FEW_QUEUES = 64 };

enum { PARTS_PER_SEGMENT = 3 }; /* the headers, and a payload that spans two frames */

#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)
#define TX_SEGMENTS (RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS)
#define RSS_TCP (RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV6_TCP)
#define RSS_UDP (RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP)
#define RSS_FLOWS (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_IPV6 | RSS_TCP | RSS_UDP)

static void init_frame(struct rte_mempool *pool, void *argument, void *object, unsigned index)
{
    struct rte_mbuf *mbuf = object;

    frame_in(mbuf)->start = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;
}

static unsigned choose_queue_count(const struct dpdk_request *request,
                                   const struct rte_eth_dev_info *info)
{
    const unsigned most = MIN(MIN(info->max_rx_queues, info->max_tx_queues), MAX_QUEUES);

    if (request->queue_count > 0)
        return request->queue_count;
    if (info->flow_type_rss_offloads & RSS_FLOWS)
        return MIN(request->reactor_count, most);
    /*
     * Without RSS the other end decides. A device with few queues was made with that many, and
     * frames come on all. One with no real limit, as memif, has only as many as its peer.
     */
    return most <= FEW_QUEUES ? most : 1;
}

/* net_tap cuts segments in software, only for IPv4, and for ever refuses those of full size. */
static bool can_segment(const struct rte_eth_dev_info *info)
{
    return (info->tx_offload_capa & TX_SEGMENTS) == TX_SEGMENTS &&
           info->tx_desc_lim.nb_seg_max >= MAX_FRAME_PARTS &&
           info->tx_desc_lim.nb_mtu_seg_max >= PARTS_PER_SEGMENT &&
           strcmp(info->driver_name, "net_tap") != 0;
}

static int configure(struct dpdk_device *device, const struct rte_eth_dev_info *info)
{
    const uint16_t queues = (uint16_t)device->packet.queue_count;
    struct rte_eth_conf config = {
        .rxmode = {.mtu = device->packet.mtu, .offloads = info->rx_offload_capa & RX_CHECKSUMS},
        .intr_conf.rxq = device->interrupts,
    };

    device->packet.finishes_checksums = (info->tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS;
    if (device->packet.finishes_checksums)
        config.txmode.offloads = TX_CHECKSUMS;
    device->packet.segments_tcp = device->packet.finishes_checksums && can_segment(info);
    if (device->packet.segments_tcp)
        config.txmode.offloads |=
            TX_SEGMENTS | (info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
    if (queues > 1 && info->flow_type_rss_offloads & RSS_FLOWS) {
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        config.rx_adv_conf.rss_conf.rss_hf = info->flow_type_rss_offloads & RSS_FLOWS;
    }

    int error = rte_eth_dev_configure(device->port, queues, queues, &config);

    if (error || device->packet.mtu == RTE_ETHER_MTU)
        return error;
    /* A driver with a kernel interface behind it passes the MTU on only when told this way. */
    error = rte_eth_dev_set_mtu(device->port, device->packet.mtu);
    return error == -ENOTSUP ? 0 : error;
}

static struct rte_mempool *make_pool(const struct dpdk_device *device, unsigned reactor,
                                     unsigned ring_frames)
{
    const unsigned queues = howmany(device->packet.queue_count, device->pool_count);
    char name[RTE_MEMPOOL_NAMESIZE];

    snprintf(name, sizeof name, "weft-%u-%u", device->port, reactor);

    struct rte_mempool *pool =
        rte_pktmbuf_pool_create(name, SPARE_FRAMES + queues * ring_frames, POOL_CACHE,
                                RTE_CACHE_LINE_ROUNDUP(sizeof(struct frame)),
                                (uint16_t)(RTE_PKTMBUF_HEADROOM + device->packet.frame_capacity),
                                rte_eth_dev_socket_id(device->port));

    if (pool)
        rte_mempool_obj_iter(pool, init_frame, NULL);
    return pool;
}

static int set_up_queue(struct dpdk_device *device, uint16_t queue)
{
    const unsigned node = (unsigned)rte_eth_dev_socket_id(device->port);
    const unsigned reactor = queue % device->pool_count;
    uint16_t receive_size = device->ring_size;
    uint16_t transmit_size = device->ring_size;
    int error = rte_eth_dev_adjust_nb_rx_tx_desc(device->port, &receive_size, &transmit_size);

    if (error)
        return error;
    device->packet.reactor_of_queue[queue] = (uint16_t)reactor;
    if (!device->pools[reactor] &&
        !(device->pools[reactor] = make_pool(device, reactor, receive_size + transmit_size)))
        return -rte_errno;
    error = rte_eth_rx_queue_setup(device->port, queue, receive_size, node, NULL,
                                   device->pools[reactor]);
    return error ? error : rte_eth_tx_queue_setup(device->port, queue, transmit_size, node, NULL);
}

static int configure_and_start(struct dpdk_device *device, const struct rte_eth_dev_info *info)
{
    int error = configure(device, info);

    for (uint16_t queue = 0; queue < device->packet.queue_count && !error; queue++)
        error = set_up_queue(device, queue);
    return error ? error : rte_eth_dev_start(device->port);
}

/* Spreads the table evenly if it may, and reads back what the device really has. */
static void learn_rss(struct dpdk_device *device, const struct rte_eth_dev_info *info)
{
    struct rte_eth_rss_reta_entry64 groups[RSS_MAX_TABLE / RTE_ETH_RETA_GROUP_SIZE];
    uint8_t key[UINT8_MAX];
    struct rte_eth_rss_conf hash = {.rss_key = key, .rss_key_len = info->hash_key_size};
    struct rss *rss = &device->packet.rss;

    if (info->reta_size == 0 || info->reta_size > RSS_MAX_TABLE ||
        info->hash_key_size < RSS_KEY_USED)
        return;
    for (unsigned i = 0; i < RSS_MAX_TABLE; i++) {
        groups[i / RTE_ETH_RETA_GROUP_SIZE].mask = UINT64_MAX;
        groups[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE] =
            (uint16_t)(i % device->packet.queue_count);
    }
    rte_eth_dev_rss_reta_update(device->port, groups, info->reta_size);
    if (rte_eth_dev_rss_reta_query(device->port, groups, info->reta_size) != 0 ||
        rte_eth_dev_rss_hash_conf_get(device->port, &hash) != 0 ||
        (hash.rss_hf & RSS_TCP) != RSS_TCP)
        return;
    memcpy(rss->key, key, sizeof rss->key);
    rss->table_size = info->reta_size;
    for (unsigned i = 0; i < rss->table_size; i++)
        rss->table[i] = groups[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE];
}

/* There is one interrupt thread to hold, so two memif devices share a gate. */
static int add_gate(struct dpdk_device *device, const struct dpdk_request *request)
{
    if (request->first)
        device->gate = container_of(request->first, struct dpdk_device, packet)->gate;
    device->borrows_gate = device->gate != NULL;
    if (!device->gate)
        device->gate = gate_new(device->port, device->pool_count);
    return device->gate ? 0 : -errno;
}

static int start(struct dpdk_device *device, const struct dpdk_request *request)
{
    struct rte_eth_dev_info info;
    struct rte_ether_addr mac;
    int error = rte_eth_dev_info_get(device->port, &info);

    if (error)
        return error;
    device->packet.queue_count = choose_queue_count(request, &info);
    device->interrupts = request->interrupts;
    device->ring_size = request->ring_size;
    error = configure_and_start(device, &info);
    /* No capability says whether a device has receive interrupts. One without them may refuse. */
    if (error && device->interrupts) {
        device->interrupts = false;
        error = configure_and_start(device, &info);
    }
    if (!error)
        error = rte_eth_macaddr_get(device->port, &mac);
    if (error)
        return error;
    memcpy(device->packet.mac, mac.addr_bytes, MAC_SIZE);

    /* A virtual device that has no such mode has no filter either. */
    if (request->promiscuous && (error = rte_eth_promiscuous_enable(device->port)) &&
        error != -ENOTSUP)
        return error;

    for (uint16_t queue = 0; queue < device->packet.queue_count && device->interrupts; queue++) {
        device->interrupt_fds[queue] = rte_eth_dev_rx_intr_ctl_q_get_fd(device->port, queue);
        device->interrupts = device->interrupt_fds[queue] >= 0 &&
                             rte_eth_dev_rx_intr_disable(device->port, queue) != -ENOTSUP;
    }
    device->packet.mode = device->interrupts ? "interrupts" : "polling";
    if (device->packet.queue_count > 1)
        learn_rss(device, &info);
    if (strcmp(info.driver_name, "net_af_packet") == 0)
        return af_packet_find_sockets(device, info.if_index);
    return strcmp(info.driver_name, "net_memif") == 0 ? add_gate(device, request) : 0;
}

static int check_mtu(uint16_t port, const struct dpdk_request *request, struct problem *problem)
{
    struct rte_eth_dev_info info;

    /* Starting it will say why. */
    if (rte_eth_dev_info_get(port, &info) != 0)
        return 0;

    const unsigned limit =
        MIN(info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);

    if (request->mtu <= limit)
        return 0;
    return problem_set(problem, -EMSGSIZE, "lower --mtu",
                       "%s cannot take an MTU of %u: its limit is %u", info.driver_name,
                       request->mtu, limit);
}

/*
 * There is no rte_eal_cleanup, which unmaps memory under the running interrupt thread. Weft's EAL
 * has no hugepage files or sockets to remove, and the rest goes with the process.
 */
static void close_device(struct packet_device *packet)
{
    struct dpdk_device *device = container_of(packet, struct dpdk_device, packet);

    /* Nothing can be done now about a complaint, and net_virtio makes one at every close. */
    eal_capture();
    gate_park(device->gate);
    rte_eth_dev_stop(device->port);
    rte_eth_dev_close(device->port);
    if (!device->borrows_gate)
        gate_free(device->gate);
    for (unsigned i = 0; i < device->pool_count; i++)
        rte_mempool_free(device->pools[i]);
    free(device);
}

__attribute__((visibility("default"))) dpdk_open_function weft_dpdk_open;

int weft_dpdk_open(const struct dpdk_request *request, struct packet_device **out,
                   struct problem *problem)
{
    uint16_t port;
    int error = eal_start(request, &port, problem);

    if (error)
        return error;

    struct dpdk_device *device =
        calloc(1, sizeof *device + request->reactor_count * sizeof(struct rte_mempool *));

    if (!device)
        return problem_no_memory(problem);
    device->port = port;
    device->pool_count = request->reactor_count;
    device->packet = (struct packet_device){
        .mtu = request->mtu,
        .frame_capacity = (uint32_t)dpdk_frame_capacity(request),
        .on_hugepages = request->hugepages,
        .spare_frames = SPARE_FRAMES,
        .open_queue = dpdk_open_queue,
        .admit_groups = dpdk_admit_groups,
        .read_state = dpdk_read_state,
        .close = close_device,
    };
    error = check_mtu(port, request, problem);
    if (!error && (error = start(device, request)))
        eal_problem(problem, error,
                    "check the device's arguments, that its peer is there, and that its NUMA node "
                    "has free hugepages",
                    "DPDK cannot start", request->device);
    if (error) {
        close_device(&device->packet);
        return error;
    }
    eal_stop_capturing();
    *out = &device->packet;
    return 0;
}
