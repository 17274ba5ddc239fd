/* What a DPDK driver needs and has no way to say. Zero is what DPDK's API leads one to expect. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct quirks {
    const char *driver; /* rte_eth_dev_info.driver_name */

    /* Sending. */
    bool cannot_segment;
    uint8_t max_frame_parts;
    uint8_t shortest_frame;  /* a shorter one stops the queue */
    bool needs_empty_bursts; /* its own protocol sends only inside rte_eth_tx_burst */

    /* Queues and RSS. */
    uint8_t max_rss_queues;
    bool queues_are_power_of_two;
    bool always_spreads_flows; /* even where it reports no RSS */
    bool key_is_set_apart;     /* by rte_eth_dev_rss_hash_update, before the start */
    bool table_is_round_robin; /* if it can be neither set nor read */
    bool interrupts_delay_frames;
    bool timestamps_slow_receiving; /* of every frame, so they are left off */

    /* The link and the host. */
    bool peer_is_process;         /* so a link that is down, or a full ring, is no fault */
    bool misses_resets;           /* of its physical function: see port_is_answered */
    bool filter_change_cuts_link; /* for a moment */
    uint8_t max_groups;           /* it leaves more out of its filter, and reports no error */
    bool needs_trust;             /* of its physical function, to let in every group */
    enum {
        HOST_HAS_NO_SHARE,
        HOST_KEEPS_ITS_TRAFFIC, /* if Weft isolates its own: see isolation.c */
        HOST_LOSES_ITS_TRAFFIC,
    } host;
};

const struct quirks *quirks_of(const char *driver);
