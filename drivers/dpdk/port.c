/* Configuring and starting one port, at first and after each reset. */
#include <sys/epoll.h>
#include <unistd.h>

#include "dpdk/dpdk.h"

#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)

static struct rte_eth_conf choose_config(const struct dpdk_port *port,
                                         const struct rte_eth_dev_info *info)
{
    const struct dpdk_request *request = &port->device->request;
    struct rte_eth_conf config = {
        .rxmode = {.mtu = port->device->packet.mtu,
                   .offloads = info->rx_offload_capa & RX_CHECKSUMS},
        .intr_conf = {.rxq = port->wants_interrupts,
                      .rmv = (*info->dev_flags & RTE_ETH_DEV_INTR_RMV) != 0},
    };

    if (port->timestamps.from_nic)
        config.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TIMESTAMP;
    if (port->offloads.finishes_checksums)
        config.txmode.offloads = TX_CHECKSUMS;
    if (port->offloads.max_frame_parts)
        config.txmode.offloads |=
            TX_SEGMENTS | (info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
    /* A virtual function gets a VLAN's frames only if it asks. */
    if ((request->ip && request->ip->vlan && !request->promiscuous && port->host_socket < 0) ||
        port->quirks->misses_resets)
        config.rxmode.offloads |= info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    if (rss_choose_hash(port, info, &config.rx_adv_conf.rss_conf))
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    return config;
}

static int configure(const struct dpdk_port *port, struct rte_eth_conf *config)
{
    const struct packet_device *packet = &port->device->packet;
    const uint16_t queues = (uint16_t)packet->queue_count;
    uint16_t mtu_before = RTE_ETHER_MTU;

    rte_eth_dev_get_mtu(port->id, &mtu_before);

    int error = rte_eth_dev_configure(port->id, queues, queues, config);

    if (error)
        return error;
    /* If it refuses, the key stays unknown, and rss_settle finds that out. */
    if (port->quirks->key_is_set_apart && config->rxmode.mq_mode == RTE_ETH_MQ_RX_RSS)
        rte_eth_dev_rss_hash_update(port->id, &config->rx_adv_conf.rss_conf);
    /* The MTU of a port that the host uses too is never lowered. */
    if (packet->mtu == RTE_ETHER_MTU || (port->host_socket >= 0 && packet->mtu <= mtu_before))
        return 0;
    /* A driver with a kernel interface behind it passes the MTU on only when told this way. */
    error = rte_eth_dev_set_mtu(port->id, packet->mtu);
    return error == -ENOTSUP ? 0 : error;
}

static int set_up_queue(const struct dpdk_port *port, uint16_t queue)
{
    const struct dpdk_device *device = port->device;
    const unsigned node = (unsigned)rte_eth_dev_socket_id(port->id);
    const int error =
        rte_eth_rx_queue_setup(port->id, queue, port->receive_ring_size, node, NULL,
                               device->reactors[device->packet.reactor_of_queue[queue]].pool);

    return error ? error
                 : rte_eth_tx_queue_setup(port->id, queue, port->transmit_ring_size, node, NULL);
}

/*
 * Each descriptor is watched for edges and never read: mlx5 and MANA have to read their own events.
 * One that a reset closes leaves its epoll set by itself. Returns whether every queue has one.
 */
static bool watch_interrupts(const struct dpdk_port *port)
{
    const struct dpdk_device *device = port->device;

    for (uint16_t queue = 0; queue < device->packet.queue_count; queue++) {
        const int fd = rte_eth_dev_rx_intr_ctl_q_get_fd(port->id, queue);
        struct epoll_event event = {EPOLLIN | EPOLLET, {.u32 = 1U << port->member}};

        if (fd < 0 || rte_eth_dev_rx_intr_disable(port->id, queue) == -ENOTSUP ||
            (epoll_ctl(device->reactors[device->packet.reactor_of_queue[queue]].epoll_fd,
                       EPOLL_CTL_ADD, fd, &event) < 0 &&
             errno != EEXIST))
            return false;
    }
    return true;
}

static int configure_and_start(const struct dpdk_port *port, struct rte_eth_conf *config)
{
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);

    if (error)
        return error;
    *config = choose_config(port, &info);
    error = configure(port, config);
    for (uint16_t queue = 0; queue < port->device->packet.queue_count && !error; queue++)
        error = set_up_queue(port, queue);
    return error ? error : rte_eth_dev_start(port->id);
}

/* What can be set only on a port that has started. */
static int finish_start(const struct dpdk_port *port, const struct rte_eth_conf *config,
                        struct rss *rss)
{
    const struct rte_eth_rss_conf *hash =
        config->rxmode.mq_mode == RTE_ETH_MQ_RX_RSS ? &config->rx_adv_conf.rss_conf : NULL;
    const int error = port->host_socket >= 0 ? isolation_add_rules(port, hash) : 0;

    if (hash)
        rss_settle(port, hash, rss);
    else
        rss->spreads_flows =
            port->quirks->always_spreads_flows && port->device->packet.queue_count > 1;
    return error ? error : filter_start(port, config);
}

int port_start_first(struct dpdk_port *port)
{
    struct dpdk_device *device = port->device;
    struct rte_eth_conf config;
    int error = configure_and_start(port, &config);

    /* No capability says whether a device has receive interrupts. One without them may refuse. */
    if (error && port->wants_interrupts) {
        port->wants_interrupts = false;
        error = configure_and_start(port, &config);
    }
    if (!error)
        error = rte_eth_macaddr_get(port->id, &port->own_mac);
    if (error)
        return error;
    if (port->member == 0)
        memcpy(device->packet.mac, port->own_mac.addr_bytes, MAC_SIZE);
    pthread_mutex_lock(&device->lock);
    lacp_add_member(&device->lacp, device->packet.mac, port->own_mac.addr_bytes);
    pthread_mutex_unlock(&device->lock);
    port->has_interrupts = port->wants_interrupts && watch_interrupts(port);
    error = finish_start(port, &config, &port->rss);
    if (!error)
        return offloads_try(port);
    port->first_fix = port->host_socket >= 0
                          ? "use a NIC that the host has no address on, which needs no flow rules"
                          : "check that the device may use the bond's MAC address, the VLAN and "
                            "promiscuous mode; a virtual function may need to be trusted";
    return error;
}

int port_restart(struct dpdk_port *port, bool reset)
{
    struct rte_eth_conf config;
    struct rss rss = {0};
    int error = reset ? rte_eth_dev_reset(port->id) : -ENOTSUP;

    /* Drivers without a reset of their own, as igb's for a virtual function, do one as they start.
     */
    if (error == -ENOTSUP)
        error = rte_eth_dev_stop(port->id);
    if (!error)
        error = configure_and_start(port, &config);
    if (error)
        return error;
    /* If these fail, no interrupt comes, and the reactors go on polling. */
    if (port->has_interrupts)
        watch_interrupts(port);
    return finish_start(port, &config, &rss);
}

/* This is the one request whose answer igb's driver reports. Letting in VLAN 0 changes nothing. */
bool port_is_answered(const struct dpdk_port *port)
{
    return rte_eth_dev_vlan_filter(port->id, 0, true) == 0;
}

void port_close(struct dpdk_port *port)
{
    /* A member with a kernel interface behind it would keep the bond's address. */
    if (port->member > 0 && !rte_is_zero_ether_addr(&port->own_mac))
        rte_eth_dev_default_mac_addr_set(port->id, &port->own_mac);
    af_packet_unmap_rings(port);
    rte_eth_dev_stop(port->id);
    rte_eth_dev_close(port->id);
    if (port->host_socket >= 0)
        close(port->host_socket);
}
