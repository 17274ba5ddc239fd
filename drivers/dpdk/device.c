/* Configuring the port: a queue pair and a pool of frames for each reactor, RSS and offloads. */
#include <rte_errno.h>

#include "dpdk/dpdk.h"

enum { RING_SIZE = 1024, SPARE_FRAMES = 8192, POOL_CACHE = 256 };

#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)
#define RSS_FLOWS (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV4_UDP)

static void init_frame(struct rte_mempool *pool, void *argument, void *object, unsigned index)
{
    struct rte_mbuf *mbuf = object;

    frame_in(mbuf)->start = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;
}

static int configure(struct dpdk_device *device, const struct rte_eth_dev_info *info)
{
    const uint16_t queues = (uint16_t)device->packet.queue_count;
    struct rte_eth_conf config = {.rxmode.offloads = info->rx_offload_capa & RX_CHECKSUMS};

    device->packet.finishes_checksums = (info->tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS;
    if (device->packet.finishes_checksums)
        config.txmode.offloads = TX_CHECKSUMS;
    if (queues > 1 && info->flow_type_rss_offloads & RSS_FLOWS) {
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        config.rx_adv_conf.rss_conf.rss_hf = info->flow_type_rss_offloads & RSS_FLOWS;
    }
    return rte_eth_dev_configure(device->port, queues, queues, &config);
}

static int set_up_queue(struct dpdk_device *device, uint16_t queue)
{
    const int node = rte_eth_dev_socket_id(device->port);
    uint16_t receive_size = RING_SIZE;
    uint16_t transmit_size = RING_SIZE;
    char name[RTE_MEMPOOL_NAMESIZE];
    int error = rte_eth_dev_adjust_nb_rx_tx_desc(device->port, &receive_size, &transmit_size);

    if (error)
        return error;
    snprintf(name, sizeof name, "weft-%u", queue);
    device->pools[queue] = rte_pktmbuf_pool_create(
        name, SPARE_FRAMES + receive_size + transmit_size, POOL_CACHE,
        RTE_CACHE_LINE_ROUNDUP(sizeof(struct frame)), RTE_MBUF_DEFAULT_BUF_SIZE, node);
    if (!device->pools[queue])
        return -rte_errno;
    rte_mempool_obj_iter(device->pools[queue], init_frame, NULL);
    error = rte_eth_rx_queue_setup(device->port, queue, receive_size, (unsigned)node, NULL,
                                   device->pools[queue]);
    return error ? error
                 : rte_eth_tx_queue_setup(device->port, queue, transmit_size, (unsigned)node, NULL);
}

static int start(struct dpdk_device *device, unsigned queues_wanted)
{
    struct rte_eth_dev_info info;
    struct rte_ether_addr mac;
    int error = rte_eth_dev_info_get(device->port, &info);

    if (error)
        return error;
    device->packet.queue_count = MIN(queues_wanted, MIN(info.max_rx_queues, info.max_tx_queues));
    error = configure(device, &info);
    for (uint16_t queue = 0; queue < device->packet.queue_count && !error; queue++)
        error = set_up_queue(device, queue);
    if (!error)
        error = rte_eth_dev_start(device->port);
    if (!error)
        error = rte_eth_macaddr_get(device->port, &mac);
    if (!error)
        memcpy(device->packet.mac, mac.addr_bytes, MAC_SIZE);
    return error;
}

static void close_device(struct packet_device *packet)
{
    struct dpdk_device *device = container_of(packet, struct dpdk_device, packet);

    rte_eth_dev_stop(device->port);
    rte_eth_dev_close(device->port);
    for (unsigned queue = 0; queue < packet->queue_count; queue++)
        rte_mempool_free(device->pools[queue]);
    rte_eal_cleanup();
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
        calloc(1, sizeof *device + request->queue_count * sizeof(struct rte_mempool *));

    if (!device)
        return problem_no_memory(problem);
    device->port = port;
    device->packet = (struct packet_device){
        .mtu = RTE_ETHER_MTU,
        .on_hugepages = request->hugepages,
        .spare_frames = SPARE_FRAMES,
        .open_queue = dpdk_open_queue,
        .close = close_device,
    };
    error = start(device, request->queue_count);
    if (error) {
        eal_problem(problem, error,
                    "check the device's arguments, that its peer is there, and that its NUMA node "
                    "has free hugepages",
                    "DPDK cannot start", request->device);
        close_device(&device->packet);
        return error;
    }
    eal_stop_capturing();
    *out = &device->packet;
    return 0;
}
