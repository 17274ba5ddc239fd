/* The table of quirks. Each names its source, under drivers/net in DPDK 22.11 unless it says. */
#include "dpdk/quirks.h"

#include <string.h>

#include "base/compiler.h"

/* mlx5_flow_isolate, mlx5_set_mc_addr_list and mlx5_dev_configure_rss_reta. */
#define MLX5                                                                                       \
    .host = HOST_KEEPS_ITS_TRAFFIC, .filter_change_cuts_link = true, .table_is_round_robin = true

static const struct quirks table[] = {
    /* bnxt_start_xmit: BNXT_MAX_TSO_SEGS descriptors, of which the offloads take one. */
    {"net_bnxt", .max_frame_parts = 31},
    /* bond_ethdev_mode_set: LACP needs a burst each way every 100 ms. */
    {"net_bonding", .needs_empty_bursts = true},
    /*
     * e1000_update_mc_addr_list_vf. A reset of the physical function masks the mailbox's interrupt,
     * and igbvf_dev_start ignores a failed handshake.
     */
    {"net_e1000_igb_vf", .misses_resets = true, .max_groups = 30},
    /* gve_dev_info_get reports no RSS. In 24.11 it does, but gve_dev_configure ignores the key. */
    {"net_gve", .always_spreads_flows = true, .key_is_set_apart = true},
    /*
     * I40E_TX_MIN_PKT_LEN. i40e_dev_rx_queue_intr_disable leaves WB_ON_ITR clear, as ice and iavf
     * do not, so a queue whose interrupt is masked writes back only whole lines of descriptors.
     */
    {"net_i40e", .shortest_frame = 17, .interrupts_delay_frames = true},
    /* IAVF_TX_MIN_PKT_LEN. In Linux, i40e_vc_config_promiscuous_mode_msg. */
    {"net_iavf", .shortest_frame = 17, .needs_trust = true},
    /* ICE_TX_MIN_PKT_LEN. ice_rx_vec_queue_default refuses a queue with timestamps. */
    {"net_ice", .shortest_frame = 17, .timestamps_slow_receiving = true},
    /* IXGBE_MAX_RSS_INDICES in Linux: before the X550, an entry of the table has four bits. */
    {"net_ixgbe", .max_rss_queues = 16},
    /* ixgbe_update_mc_addr_list_vf. In Linux, ixgbe_update_vf_xcast_mode. */
    {"net_ixgbe_vf", .max_groups = 30, .needs_trust = true},
    /* mana_dev_configure, mana_rss_hash_update and mana_start_rx_queues. It has no flow rules. */
    {"net_mana", .queues_are_power_of_two = true, .key_is_set_apart = true,
     .table_is_round_robin = true, .host = HOST_LOSES_ITS_TRAFFIC},
    {"mlx5_auxiliary", MLX5},
    {"mlx5_pci", MLX5},
    /* pmd_tx_burst cuts segments in software, only for IPv4, and refuses those of full size. */
    {"net_tap", .cannot_segment = true},
    {"net_memif", .peer_is_process = true},
    {"net_ring", .peer_is_process = true},
    {"net_vhost", .peer_is_process = true},
    {"net_virtio_user", .peer_is_process = true},
};

const struct quirks *quirks_of(const char *driver)
{
    static const struct quirks none;

    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (strcmp(table[i].driver, driver) == 0)
            return &table[i];
    return &none;
}
