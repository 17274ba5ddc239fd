/*
 * The NICs, as their drivers' sources describe them. Files are under DPDK 22.11's drivers/net
 * unless another version or Linux is named. "Assumed" marks what the hardware or its firmware
 * decides and no source shows.
 */
#include "profile.h"

#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_RSS_HASH)
#define RX_USUAL (RX_CHECKSUMS | RTE_ETH_RX_OFFLOAD_SCATTER)
#define TX_L4                                                                                      \
    (RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_MULTI_SEGS)
#define TX_CHECKSUMS (TX_L4 | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM)
#define TX_USUAL (TX_CHECKSUMS | RTE_ETH_TX_OFFLOAD_TCP_TSO)
#define RSS_PORTS                                                                                  \
    (RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_TCP |  \
     RTE_ETH_RSS_NONFRAG_IPV6_UDP)
#define RSS_USUAL (RSS_PORTS | RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_IPV6)

enum { PHY_DELAY_MS = 100 };

/* mlx5_rxq.c: rss_hash_default_key, and mana/rx.c: mana_rss_hash_key_default. */
static const uint8_t verbs_key[MAX_KEY_SIZE] = {
    0x2c, 0xc6, 0x81, 0xd1, 0x5b, 0xdb, 0xf4, 0xf7, 0xfc, 0xa2, 0x83, 0x19, 0xdb, 0x1a,
    0x3e, 0x94, 0x6b, 0x9e, 0x38, 0xd9, 0x2c, 0x9c, 0x03, 0xd1, 0xad, 0x99, 0x44, 0xa7,
    0xd9, 0x56, 0x3d, 0x59, 0x06, 0x3c, 0x25, 0xf3, 0xfc, 0x1f, 0xdc, 0x2a};

/* Intel 82599. */
static const struct profile ixgbe = {
    .name = "ixgbe",
    /* ixgbe_ethdev.c: ixgbe_dev_info_get, rx_desc_lim, tx_desc_lim, ixgbe_reta_size_get */
    .driver_name = "net_ixgbe",
    .device_flags = RTE_ETH_DEV_INTR_LSC,
    .max_queues = 64,
    .max_mtu = 15854,
    .frame_overhead = 18,
    .rx_offloads = RX_USUAL,
    .tx_offloads = TX_USUAL,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {.nb_max = 4096, .nb_min = 64, .nb_align = 8},
    .tx_limits = {4096, 64, 8, .nb_seg_max = 40, .nb_mtu_seg_max = 40},
    .key_size = 40,
    .table_size = 128,
    /* ixgbe_rxtx.c: ixgbe_prep_pkts. That a bad frame stops the queue is assumed. */
    .transmit = {.has_prepare = true,
                 .on_bad_frame = BAD_FRAME_STOPS_QUEUE,
                 .min_frame_size = 14,
                 .max_mbufs = 40,
                 .max_tso_mbufs = 40,
                 .needs_pseudo_header_sum = true,
                 .needs_tso_pseudo_header_sum = true},
    /* ixgbe_rxtx_vec_sse.c: _recv_raw_pkts_vec; ixgbe_rxtx.c: ixgbe_dev_rx_init */
    .receive = {.burst_multiple = 4, .buffer_multiple = 1024},
    .interrupts = INTERRUPTS_MSIX, /* ixgbe_dev_rx_queue_intr_enable */
    .rss = RSS_OPEN,               /* ixgbe_rxtx.c: ixgbe_rss_configure */
    .multicast = MULTICAST_LIST,   /* ixgbe_dev_set_mc_addr_list */
    .max_multicast_list = MAX_MULTICAST_LIST,
    .has_reset = true, /* ixgbe_dev_reset */
    .link_delay_ms = PHY_DELAY_MS,
};

/* Intel X710. */
static const struct profile i40e = {
    .name = "i40e",
    /* i40e_ethdev.c: i40e_dev_info_get; i40e_ethdev.h: I40E_RSS_OFFLOAD_ALL has no plain IPV4 */
    .driver_name = "net_i40e",
    .device_flags = RTE_ETH_DEV_INTR_LSC,
    .max_queues = 64,
    .max_mtu = 9702,
    .frame_overhead = 26,
    .rx_offloads = RX_USUAL,
    .tx_offloads = TX_USUAL,
    .rss_offloads = RSS_PORTS | RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_FRAG_IPV6 |
                    RTE_ETH_RSS_NONFRAG_IPV4_OTHER | RTE_ETH_RSS_NONFRAG_IPV6_OTHER,
    .rx_limits = {.nb_max = 4096, .nb_min = 64, .nb_align = 32},
    .tx_limits = {4096, 64, 32, .nb_seg_max = 255, .nb_mtu_seg_max = 8},
    .key_size = 52,
    .table_size = 512,
    /*
     * i40e_rxtx.c: i40e_prep_pkts, which says that the device takes a bad MSS for malice. The
     * limit for each segment is from Linux's i40e_txrx.c: __i40e_chk_linearize.
     */
    .transmit = {.has_prepare = true,
                 .on_bad_frame = BAD_FRAME_STOPS_QUEUE,
                 .min_frame_size = 17,
                 .max_mbufs = 8,
                 .max_tso_mbufs = 255,
                 .max_mbufs_per_segment = 8,
                 .min_mss = 256,
                 .max_mss = 9674,
                 .needs_pseudo_header_sum = true,
                 .needs_tso_pseudo_header_sum = true},
    /* i40e_rxtx_vec_avx2.c: _recv_raw_pkts_vec_avx2; i40e_rxtx.c: i40e_rx_queue_config */
    .receive = {.burst_multiple = 8, .buffer_multiple = 128},
    /* i40e_dev_rx_queue_intr_disable sets no WB_ON_ITR, as ice's does. The effect is assumed. */
    .interrupts = INTERRUPTS_MSIX_HOLDS,
    .rss = RSS_OPEN,                    /* i40e_pf_reset_rss_key, i40e_pf_reset_rss_reta */
    .multicast = MULTICAST_ALL_OR_NONE, /* i40e_eth_dev_ops */
    .has_reset = true,                  /* i40e_dev_reset */
    .link_delay_ms = PHY_DELAY_MS,
};

/* Intel E810. */
static const struct profile ice = {
    .name = "ice",
    /* ice_ethdev.c: ice_dev_info_get */
    .driver_name = "net_ice",
    .device_flags = RTE_ETH_DEV_INTR_LSC,
    .max_queues = 64,
    .max_mtu = 9702,
    .frame_overhead = 26,
    .rx_offloads = RX_USUAL,
    .tx_offloads = TX_USUAL,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {.nb_max = 4096, .nb_min = 64, .nb_align = 32},
    .tx_limits = {4096, 64, 32, .nb_seg_max = 4096, .nb_mtu_seg_max = 8},
    .key_size = 52,
    .table_size = 512,
    /* ice_rxtx.c: ice_prep_pkts, ice_check_empty_mbuf; Linux's ice_txrx.c: __ice_chk_linearize */
    .transmit = {.has_prepare = true,
                 .on_bad_frame = BAD_FRAME_STOPS_QUEUE,
                 .min_frame_size = 17,
                 .max_mbufs = 8,
                 .max_mbufs_per_segment = 8,
                 .min_mss = 64,
                 .max_mss = 9728,
                 .rejects_empty_mbufs = true,
                 .needs_pseudo_header_sum = true,
                 .needs_tso_pseudo_header_sum = true},
    /* ice_rxtx_vec_avx2.c: _ice_recv_raw_pkts_vec_avx2; ice_rxtx.c: ice_program_hw_rx_queue */
    .receive = {.burst_multiple = 8, .buffer_multiple = 128},
    .interrupts = INTERRUPTS_MSIX,      /* ice_rx_queue_intr_enable */
    .rss = RSS_OPEN,                    /* ice_get_default_rss_key, ice_rss_hash_update */
    .multicast = MULTICAST_ALL_OR_NONE, /* ice_eth_dev_ops */
    .has_reset = true,                  /* ice_dev_reset */
    .link_delay_ms = PHY_DELAY_MS,
};

/* An untrusted virtual function of an X710. */
static const struct profile iavf = {
    .name = "iavf",
    /* iavf_ethdev.c: iavf_dev_info_get. The sizes of the key and the table are the PF's choice. */
    .driver_name = "net_iavf",
    .device_flags = RTE_ETH_DEV_INTR_LSC,
    .max_queues = 256,
    .max_mtu = 9702,
    .frame_overhead = 26,
    .rx_offloads = RX_USUAL,
    .tx_offloads = TX_USUAL,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {.nb_max = 4096, .nb_min = 64, .nb_align = 32},
    .tx_limits = {4096, 64, 32, .nb_seg_max = 4096, .nb_mtu_seg_max = 8},
    .key_size = 52,
    .table_size = 64,
    /* iavf_rxtx.c: iavf_prep_pkts; Linux's iavf_txrx.c: __iavf_chk_linearize */
    .transmit = {.has_prepare = true,
                 .on_bad_frame = BAD_FRAME_STOPS_QUEUE,
                 .min_frame_size = 17,
                 .max_mbufs = 8,
                 .max_mbufs_per_segment = 8,
                 .min_mss = 256,
                 .max_mss = 9668,
                 .needs_pseudo_header_sum = true,
                 .needs_tso_pseudo_header_sum = true},
    /* iavf_rxtx_vec_avx2.c: _iavf_recv_raw_pkts_vec_avx2; iavf_rxtx.c: iavf_dev_rx_queue_setup */
    .receive = {.burst_multiple = 8, .buffer_multiple = 128},
    .interrupts = INTERRUPTS_MSIX, /* iavf_dev_rx_queue_intr_enable */
    .rss = RSS_OPEN,               /* iavf_init_rss, which draws a new key at each configure */
    /* iavf_set_mc_addr_list; Linux's i40e_virtchnl_pf.c: i40e_vc_config_promiscuous_mode_msg */
    .multicast = MULTICAST_LIST_ONLY,
    .max_multicast_list = 64,
    .failure = FAILURE_RESET_EVENT, /* iavf_vchnl.c: iavf_handle_pf_event_msg */
    .has_reset = true,              /* iavf_dev_reset */
};

/* NVIDIA ConnectX-5. */
static const struct profile mlx5 = {
    .name = "mlx5",
    /* mlx5_ethdev.c: mlx5_dev_infos_get, mlx5_set_txlimit_params. Firmware's limits are assumed. */
    .driver_name = "mlx5_pci",
    .device_flags = RTE_ETH_DEV_INTR_LSC | RTE_ETH_DEV_INTR_RMV,
    .max_queues = 256,
    .max_mtu = 9978,
    .frame_overhead = 22,
    .rx_offloads = RX_USUAL | RTE_ETH_RX_OFFLOAD_TIMESTAMP,
    .tx_offloads = TX_USUAL,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {.nb_max = 32768, .nb_align = 1},
    .tx_limits = {.nb_max = 32768, .nb_align = 1, .nb_seg_max = 40, .nb_mtu_seg_max = 40},
    .key_size = 40,
    .table_size = 512,
    .is_bifurcated = true, /* mlx5_flow.c: mlx5_flow_isolate; mlx5.c: mlx5_dev_ops_isolate */
    /* mlx5_tx.h: mlx5_tx_packet_multi_tso. A request has 60 slots, and the headers take some. */
    .transmit = {.on_bad_frame = BAD_FRAME_DROPPED, .max_mbufs = 58, .max_tso_mbufs = 52},
    /* mlx5_rxtx_vec.c: rxq_burst_v; mlx5_rxq.c: mlx5_rxq_new */
    .receive = {.burst_multiple = 4, .chains_only_if_asked = true},
    /* mlx5_rxq.c: mlx5_rx_intr_disable advances cq_arm_sn only if it gets the event. */
    .interrupts = INTERRUPTS_CHANNEL_ACK,
    .rss = RSS_BY_FLOW_RULES, /* mlx5_rss.c; mlx5_ethdev.c: mlx5_dev_configure_rss_reta */
    .default_key = verbs_key,
    /* mlx5_mac.c: mlx5_set_mc_addr_list; mlx5_rxmode.c; mlx5_trigger.c: mlx5_traffic_enable */
    .multicast = MULTICAST_BY_FLOW_RULES,
    .max_multicast_list = 127,
    .failure = FAILURE_REMOVAL_EVENT, /* linux/mlx5_ethdev_os.c: mlx5_dev_interrupt_device_fatal */
    .link_delay_ms = PHY_DELAY_MS,
};

/* Broadcom NetXtreme-E. */
static const struct profile bnxt = {
    .name = "bnxt",
    /* bnxt_ethdev.c: bnxt_dev_info_get_op, which leaves the limits on mbufs at their default */
    .driver_name = "net_bnxt",
    .device_flags = RTE_ETH_DEV_INTR_LSC | RTE_ETH_DEV_INTR_RMV,
    .max_queues = 64,
    .max_mtu = 9574,
    .frame_overhead = 26,
    .rx_offloads = RX_USUAL,
    .tx_offloads = TX_USUAL,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {.nb_max = 8192, .nb_min = 16, .nb_align = 1},
    .tx_limits = {4096, 16, 1, .nb_seg_max = UINT16_MAX, .nb_mtu_seg_max = UINT16_MAX},
    .key_size = 40,
    .table_size = 128,
    /* bnxt_txr.c: bnxt_start_xmit. Of 32 descriptors, the offloads take one. */
    .transmit = {.on_bad_frame = BAD_FRAME_REFUSED,
                 .max_mbufs = 31,
                 .max_tso_mbufs = 31,
                 .rejects_empty_mbufs = true},
    .receive = {.burst_multiple = 8}, /* bnxt_rxtx_vec_avx2.c: recv_burst_vec_avx2 */
    .interrupts = INTERRUPTS_MSIX,    /* bnxt_rxq.c: bnxt_rx_queue_intr_enable_op */
    .rss = RSS_OPEN,                  /* bnxt_rss_hash_conf_get_op */
    .multicast = MULTICAST_LIST,      /* bnxt_dev_set_mc_addr_list_op */
    .max_multicast_list = 16,
    .failure = FAILURE_SELF_RECOVERY, /* bnxt_cpr.c: bnxt_handle_async_event; bnxt_dev_recover */
    .link_delay_ms = PHY_DELAY_MS,
};

/*
 * Amazon's ENA. ena_ethdev.c: ena_infos_get, ena_rx_queue_setup, ena_rx_queue_intr_set, ena_start,
 * ena_timer_wd_callback, ena_dev_reset and ena_dev_ops. The device's limits are assumed.
 */
#define ENA                                                                                        \
    .driver_name = "net_ena", .device_flags = RTE_ETH_DEV_INTR_LSC, .max_queues = 8,               \
    .max_mtu = 9216, .frame_overhead = 18, .rx_offloads = RX_USUAL, .rss_offloads = RSS_PORTS,     \
    .rx_limits = {8192, 128, 1, .nb_seg_max = 17, .nb_mtu_seg_max = 17},                           \
    .tx_limits = {1024, 128, 1, .nb_seg_max = 17, .nb_mtu_seg_max = 17}, .key_size = 40,           \
    .table_size = 128, .power_of_two_rings = true, .interrupts = INTERRUPTS_MSIX,                  \
    .multicast = MULTICAST_UNFILTERED, .failure = FAILURE_WATCHDOG, .has_reset = true

/* A device with every offload that the driver knows. */
static const struct profile ena = {
    .name = "ena",
    ENA,
    .tx_offloads = TX_USUAL,
    /* eth_ena_prep_pkts, which takes one mbuf fewer than it reports unless the header is pushed */
    .transmit = {.has_prepare = true,
                 .on_bad_frame = BAD_FRAME_DROPPED,
                 .max_mbufs = 16,
                 .max_tso_mbufs = 16,
                 .needs_pseudo_header_sum = true,
                 .no_ipv6_tso = true},
    .rss = RSS_OPEN, /* ena_rss.c: ena_rss_hash_set, ena_rss_hash_conf_get */
};

/* An older one, with only IPv4's partial checksum and a key of its own. */
static const struct profile ena_old = {
    .name = "ena-old",
    ENA,
    .tx_offloads = TX_CHECKSUMS, /* ena_get_tx_port_offloads: either family will do */
    .transmit = {.has_prepare = true,
                 .on_bad_frame = BAD_FRAME_DROPPED,
                 .max_mbufs = 16,
                 .needs_pseudo_header_sum = true,
                 .no_ipv6_checksum = true},
    .rss = RSS_FIXED_KEY, /* ena_rss.c: ena_get_rss_hash_key */
};

/*
 * Google's gVNIC, with the GQI queue format. gve_ethdev.c: gve_dev_info_get and gve_eth_dev_ops;
 * gve_tx.c: gve_tx_burst_qpl. The device's limits are assumed.
 */
#define GVE                                                                                        \
    .driver_name = "net_gve", .max_queues = 16, .frame_overhead = 14,                              \
    .tx_offloads = TX_L4 | RTE_ETH_TX_OFFLOAD_TCP_TSO,                                             \
    .transmit = {.needs_pseudo_header_sum = true}, .interrupts = INTERRUPTS_NONE,                  \
    .multicast = MULTICAST_UNFILTERED

/* As DPDK 25.11 drives it. */
static const struct profile gve = {
    .name = "gve",
    GVE,
    .rx_offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {.nb_max = 1024, .nb_min = 512, .nb_align = 1},
    .tx_limits = {1024, 256, 1, .nb_mtu_seg_max = 9},
    .key_size = 40,
    .table_size = 128,
    /* gve_rx.c: gve_rx_queue_setup, gve_rx_mbuf */
    .receive = {.buffer_multiple = 2048, .max_buffer_size = 4096},
    .rss = RSS_READ_ONCE_SET, /* gve_dev_configure, gve_rss_hash_update, gve_rss_reta_query */
};

static const struct profile gve_22_11 = {
    .name = "gve-22.11",
    GVE,
    .rx_limits = {.nb_max = 1024, .nb_min = 1024, .nb_align = 1},
    .tx_limits = {.nb_max = 1024, .nb_min = 1024, .nb_align = 1},
    .rss = RSS_HIDDEN,
};

/* Microsoft's MANA. */
static const struct profile mana = {
    .name = "mana",
    /* mana.c: mana_dev_info_get, mana_dev_configure. The device's limits are assumed. */
    .driver_name = "net_mana",
    .device_flags = RTE_ETH_DEV_INTR_RMV,
    .max_queues = 64,
    .max_mtu = 1500,
    .frame_overhead = 18,
    .rx_offloads = RX_CHECKSUMS,
    .tx_offloads = TX_CHECKSUMS,
    .rss_offloads = RSS_USUAL,
    .rx_limits = {256, 64, 64, .nb_seg_max = 15, .nb_mtu_seg_max = 15},
    .tx_limits = {256, 64, 64, .nb_seg_max = 30, .nb_mtu_seg_max = 30},
    .key_size = 40,
    .table_size = 64,
    .power_of_two_queues = true,
    .transmit = {.on_bad_frame = BAD_FRAME_DROPPED, .max_mbufs = 30}, /* tx.c: mana_tx_burst */
    .interrupts = INTERRUPTS_CHANNEL, /* rx.c: mana_rx_intr_disable */
    /* mana_rss_hash_update; rx.c: mana_start_rx_queues. That it always hashes ports is assumed. */
    .rss = RSS_KEY_BEFORE_START,
    .default_key = verbs_key,
    .multicast = MULTICAST_UNFILTERED, /* mana_dev_ops */
    .failure = FAILURE_REMOVAL_EVENT,  /* mana_intr_handler */
};

const struct profile *profile_named(const char *name)
{
    static const struct profile *const profiles[] = {
        &ixgbe, &i40e, &ice, &iavf, &mlx5, &bnxt, &ena, &ena_old, &gve, &gve_22_11, &mana};

    for (size_t i = 0; i < RTE_DIM(profiles); i++)
        if (strcmp(profiles[i]->name, name) == 0)
            return profiles[i];
    return NULL;
}
