/* What sets one NIC and its DPDK driver apart from the others. profiles.c has the values. */
#pragma once

#include <rte_ethdev.h>
#include <stdbool.h>

enum { MAX_KEY_SIZE = 52, MAX_TABLE_SIZE = 512, MAX_MULTICAST_LIST = 128 };

/* What becomes of a frame that breaks the device's limits and is sent all the same. */
enum bad_frame_outcome {
    BAD_FRAME_DROPPED,     /* counted in oerrors */
    BAD_FRAME_REFUSED,     /* the burst ends before it, as if the ring were full */
    BAD_FRAME_STOPS_QUEUE, /* the queue sends nothing more until the port is started again */
};

/* A limit of 0 is no limit. */
struct transmit_rules {
    bool has_prepare; /* else rte_eth_tx_prepare passes every frame */
    enum bad_frame_outcome on_bad_frame;
    uint16_t min_frame_size;
    uint16_t max_mbufs;             /* in a frame that is not to be segmented */
    uint16_t max_tso_mbufs;         /* in one that is */
    uint16_t max_mbufs_per_segment; /* with the header's. No tx_prepare checks this */
    uint16_t min_mss, max_mss;
    bool rejects_empty_mbufs;
    bool needs_pseudo_header_sum;     /* in the checksum field, which it only adds to */
    bool needs_tso_pseudo_header_sum; /* the same, without the length */
    bool no_ipv6_checksum;            /* though the offload is advertised */
    bool no_ipv6_tso;                 /* likewise */
};

struct receive_rules {
    uint16_t burst_multiple;  /* a burst's count is rounded down to this */
    uint16_t buffer_multiple; /* and an mbuf's room to this */
    uint16_t max_buffer_size;
    bool chains_only_if_asked; /* else it chains mbufs whether or not SCATTER is on */
};

enum interrupt_kind {
    INTERRUPTS_NONE,
    INTERRUPTS_MSIX,        /* an eventfd. The vector masks itself when it fires */
    INTERRUPTS_MSIX_HOLDS,  /* and while it is disabled, frames show only four at a time */
    INTERRUPTS_CHANNEL,     /* a verbs channel. Disabling takes an event, and does not disarm */
    INTERRUPTS_CHANNEL_ACK, /* and arming does nothing until the driver has taken the last event */
};

enum rss_control {
    RSS_OPEN,             /* the key and the table can be set and read at any time */
    RSS_BY_FLOW_RULES,    /* the same, but a key counts from the next restart of the rules */
    RSS_READ_ONCE_SET,    /* nothing can be read until rte_eth_dev_rss_hash_update sets a key */
    RSS_KEY_BEFORE_START, /* only that call sets a key, on a stopped port. No table is shown */
    RSS_FIXED_KEY,        /* the key is secret, and the table is open */
    RSS_HIDDEN,           /* the driver knows of no RSS, and the device spreads flows anyway */
};

enum multicast_filter {
    MULTICAST_UNFILTERED,   /* it has no filter calls, not even for promiscuous mode */
    MULTICAST_ALL_OR_NONE,  /* it has no list */
    MULTICAST_LIST,         /* a list that is too long lets all groups in */
    MULTICAST_LIST_ONLY,    /* promiscuous and all-multicast modes succeed, and do nothing */
    MULTICAST_BY_FLOW_RULES /* each change restarts the rules. IPv6's groups always pass */
};

/* How the driver reports that the device has failed under it. */
enum failure_report {
    FAILURE_UNREPORTED,
    FAILURE_RESET_EVENT,   /* RTE_ETH_EVENT_INTR_RESET, at once */
    FAILURE_WATCHDOG,      /* the same, from an rte_timer, after 3 s without a keep-alive */
    FAILURE_SELF_RECOVERY, /* RTE_ETH_EVENT_ERR_RECOVERING, and later RECOVERY_SUCCESS */
    FAILURE_REMOVAL_EVENT, /* RTE_ETH_EVENT_INTR_RMV, if it was asked for */
};

struct profile {
    const char *name;
    /* What rte_eth_dev_info_get says. */
    const char *driver_name;
    uint32_t device_flags;
    uint16_t max_queues;
    uint16_t max_mtu; /* 0 for the network's own MTU */
    uint16_t frame_overhead;
    uint64_t rx_offloads, tx_offloads, rss_offloads;
    struct rte_eth_desc_lim rx_limits, tx_limits;
    uint8_t key_size;
    uint16_t table_size;

    bool is_bifurcated; /* it reports its kernel interface, and has rte_flow_isolate */
    bool power_of_two_queues;
    bool power_of_two_rings;
    struct transmit_rules transmit;
    struct receive_rules receive;
    enum interrupt_kind interrupts;
    enum rss_control rss;
    const uint8_t *default_key; /* NULL for one that a program cannot know without asking */
    enum multicast_filter multicast;
    uint16_t max_multicast_list;
    enum failure_report failure;
    bool has_reset;
    unsigned link_delay_ms; /* after each start. Real links take seconds, which tests can ask for */
};

/* Returns NULL for an unknown name. */
const struct profile *profile_named(const char *name);
