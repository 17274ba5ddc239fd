/* Filling in a frame's mbuf, to send it. */
#pragma once

#include "dpdk/dpdk.h"

static inline struct rte_mbuf *describe_bytes(struct frame *frame)
{
    struct rte_mbuf *mbuf = mbuf_of(frame);

    mbuf->data_off = (uint16_t)(frame->buffer.data - (uint8_t *)mbuf->buf_addr);
    mbuf->data_len = (uint16_t)frame->buffer.size;
    mbuf->pkt_len = frame->buffer.size;
    mbuf->ol_flags = 0;
    return mbuf;
}

static inline struct rte_mbuf *describe(struct frame *frame)
{
    struct rte_mbuf *mbuf = describe_bytes(frame);

    if (frame->flags & (FRAME_FINISH_TCP | FRAME_FINISH_UDP)) {
        const struct ether_header *ether = (const struct ether_header *)frame->buffer.data;
        const size_t link_size =
            sizeof *ether + (ether->type == htons(ETHER_TYPE_VLAN) ? sizeof(struct vlan_tag) : 0);
        const bool v4 = frame->buffer.data[link_size] == IPV4_PLAIN;

        mbuf->ol_flags =
            (v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6) |
            (frame->flags & FRAME_FINISH_TCP ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM);
        mbuf->l2_len = link_size;
        mbuf->l3_len = v4 ? sizeof(struct ipv4_header) : sizeof(struct ipv6_header);
    }
    return mbuf;
}

/*
 * offloads.c. After `describe`, for FRAME_SEGMENT: chains the mbufs, and returns whether the port
 * can send them. All is worked out afresh, since a frame that the port had no room for comes again.
 */
bool prepare_to_segment(uint16_t port, uint16_t queue, struct frame *frame);
