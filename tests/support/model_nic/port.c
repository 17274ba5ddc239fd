/* The port's life: what it says of itself, and being configured, started, stopped and reset. */
#include <rte_flow.h>

#include "model.h"

struct nic nic = {.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, .host = -1};

static pthread_once_t probed = PTHREAD_ONCE_INIT;

static void probe(void)
{
    rte_eth_random_addr(nic.mac.addr_bytes);
    hardware_start();
    faults_probe();
}

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    const int error = REAL(rte_eth_dev_info_get)(port_id, dev_info);

    if (error)
        return error;
    pthread_once(&probed, probe);

    const struct profile *profile = nic.profile;

    /* This points at the port's own flags, which rte_eth_dev_configure checks. */
    *(uint32_t *)dev_info->dev_flags |= profile->device_flags;
    dev_info->driver_name = profile->driver_name;
    dev_info->if_index = profile->is_bifurcated ? nic.host_index : 0;
    dev_info->max_rx_queues = dev_info->max_tx_queues = profile->max_queues;
    dev_info->max_mtu = profile->max_mtu ? profile->max_mtu : nic.wire_mtu;
    dev_info->max_rx_pktlen = dev_info->max_mtu + profile->frame_overhead;
    dev_info->rx_offload_capa = profile->rx_offloads;
    dev_info->tx_offload_capa = profile->tx_offloads;
    dev_info->flow_type_rss_offloads = profile->rss_offloads;
    dev_info->hash_key_size = profile->key_size;
    dev_info->reta_size = rss_table_size();
    dev_info->rx_desc_lim = profile->rx_limits;
    dev_info->tx_desc_lim = profile->tx_limits;
    if (profile->failure == FAILURE_SELF_RECOVERY)
        dev_info->err_handle_mode = RTE_ETH_ERROR_HANDLE_MODE_PROACTIVE;
    else if (profile->failure == FAILURE_RESET_EVENT || profile->failure == FAILURE_WATCHDOG)
        dev_info->err_handle_mode = RTE_ETH_ERROR_HANDLE_MODE_PASSIVE;
    return 0;
}

int rte_eth_macaddr_get(uint16_t port_id, struct rte_ether_addr *mac_addr)
{
    pthread_once(&probed, probe);
    *mac_addr = nic.mac;
    return 0;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    const int error = REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, eth_conf);

    if (error)
        return error;
    LOCK_NIC();
    if (nic.failed)
        return -EIO;
    if (nic.profile->power_of_two_queues &&
        (nb_rx_queue != nb_tx_queue || !rte_is_power_of_2(nb_rx_queue)))
        return -EINVAL;
    nic.config = *eth_conf;
    nic.rx_queue_count = nb_rx_queue;
    nic.tx_queue_count = nb_tx_queue;
    return rss_configure();
}

static int check_ring(uint16_t index, uint16_t queue_count, uint16_t size)
{
    const bool fits = size > 0 && (!nic.profile->power_of_two_rings || rte_is_power_of_2(size));

    return index < queue_count && fits ? 0 : -EINVAL;
}

int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
                           unsigned int socket_id, const struct rte_eth_rxconf *rx_conf,
                           struct rte_mempool *mb_pool)
{
    int error =
        REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf, mb_pool);

    LOCK_NIC();
    if (!error)
        error = check_ring(rx_queue_id, nic.rx_queue_count, nb_rx_desc);
    rte_eth_dev_get_mtu(port_id, &nic.mtu);
    return error ? error : receive_set_up(rx_queue_id, nb_rx_desc, mb_pool);
}

int rte_eth_tx_queue_setup(uint16_t port_id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
                           unsigned int socket_id, const struct rte_eth_txconf *tx_conf)
{
    int error = REAL(rte_eth_tx_queue_setup)(port_id, tx_queue_id, nb_tx_desc, socket_id, tx_conf);

    LOCK_NIC();
    if (!error)
        error = check_ring(tx_queue_id, nic.tx_queue_count, nb_tx_desc);
    return error ? error : transmit_set_up(tx_queue_id, nb_tx_desc);
}

static int start_queues(void)
{
    LOCK_NIC();
    if (nic.failed)
        return -EIO;
    if (nic.rx_queue_count == 0 || !transmit_is_set_up())
        return -EINVAL;

    int error = receive_start();

    if (error || (error = REAL(rte_eth_dev_start)(PORT))) {
        receive_stop();
        return error;
    }
    rte_eth_dev_get_mtu(PORT, &nic.mtu);
    rss_start();
    receive_attach(&rte_eth_fp_ops[PORT]);
    transmit_attach(&rte_eth_fp_ops[PORT]);
    nic.started = true;
    return 0;
}

int rte_eth_dev_start(uint16_t port_id)
{
    if (nic.started)
        return 0;

    const int error = start_queues();

    if (!error)
        faults_start();
    return error;
}

int rte_eth_dev_stop(uint16_t port_id)
{
    const int error = REAL(rte_eth_dev_stop)(port_id);

    if (error || !nic.started)
        return error;
    faults_stop();
    LOCK_NIC();
    nic.started = false;
    rte_flow_flush(port_id, NULL); /* mlx5_trigger.c: mlx5_dev_stop */
    receive_stop();
    transmit_stop();
    return 0;
}

/* Each driver's reset closes the device and probes it again, so every setting is lost. */
int rte_eth_dev_reset(uint16_t port_id)
{
    if (!nic.profile->has_reset)
        return -ENOTSUP;
    rte_eth_dev_stop(port_id);
    LOCK_NIC();
    receive_release();
    transmit_release();
    filter_reset();
    nic.rx_queue_count = nic.tx_queue_count = 0;
    nic.failed = false;
    nic.counters.resets++;
    return 0;
}

int rte_eth_dev_close(uint16_t port_id)
{
    const int error = REAL(rte_eth_dev_close)(port_id);

    hardware_report("close");
    return error;
}

int rte_eth_stats_get(uint16_t port_id, struct rte_eth_stats *stats)
{
    *stats = (struct rte_eth_stats){.ipackets = nic.counters.received,
                                    .opackets = nic.counters.sent,
                                    .imissed = nic.counters.missed,
                                    .ierrors = nic.counters.oversized,
                                    .rx_nombuf = nic.counters.no_mbuf};
    if (nic.profile->transmit.on_bad_frame == BAD_FRAME_DROPPED)
        stats->oerrors = nic.counters.bad_frames;
    return 0;
}
