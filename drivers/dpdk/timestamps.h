/* When a port's frames arrived: by the NIC's clock, or for net_af_packet by the kernel's. */
#pragma once

#include <rte_ethdev.h>
#include <stdatomic.h>

#include "stack/packet.h"

struct dpdk_port;

/* A reading of the NIC's clock and the system's. The supervisor writes it, and reactors read. */
struct nic_clock {
    _Atomic unsigned sequence; /* odd while it changes */
    _Atomic uint64_t ticks;
    _Atomic weft_time time;
    _Atomic double tick_ns; /* 0 while that is unknown */
};

/* A second view of a net_af_packet queue's ring. Only the queue's reactor moves `next`. */
struct packet_ring {
    uint8_t *slots; /* NULL if it could not be mapped */
    uint32_t slot_size;
    uint32_t slot_count;
    uint32_t next; /* that the driver will read */
};

struct port_timestamps {
    /* Set on an mbuf whose frame has `arrived`. 0 for a port that has no timestamps. */
    uint64_t mbuf_flag;
    int mbuf_field;
    bool from_nic;
    struct nic_clock clock;
    struct packet_ring rings[MAX_QUEUES];
};

/* Before the port starts: settles whether it has timestamps, and which. */
void timestamps_choose(struct dpdk_port *port, const struct rte_eth_dev_info *info);

/* For a port whose NIC has them, several times a second. Precondition: its lock is held. */
void timestamps_read_clock(struct dpdk_port *port);

/* rte_eth_rx_burst, for a port that has timestamps. */
uint16_t timestamps_receive(struct dpdk_port *port, uint16_t queue, struct rte_mbuf **mbufs,
                            uint16_t count);
