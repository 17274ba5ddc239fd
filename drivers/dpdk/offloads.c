/* Checksum and segmentation offload: what a port claims, and what it really takes. */
#include <rte_ip.h>
#include <rte_tcp.h>

#include "dpdk/describe.h"

enum {
    PARTS_PER_SEGMENT = 3, /* the headers, and a payload that spans two frames */
    PARTS_IF_UNSTATED = 16,
    SAMPLE_PART_SIZE = 1024,
};

/* The device adds each segment's length to the pseudo-header's sum, and makes IPv4 checksums. */
static void clear_lengths_from_sums(struct rte_mbuf *mbuf)
{
    void *ip = rte_pktmbuf_mtod_offset(mbuf, void *, mbuf->l2_len);
    struct rte_tcp_hdr *tcp = RTE_PTR_ADD(ip, mbuf->l3_len);

    if (mbuf->ol_flags & RTE_MBUF_F_TX_IPV6) {
        tcp->cksum = rte_ipv6_phdr_cksum(ip, mbuf->ol_flags);
        return;
    }
    mbuf->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
    ((struct rte_ipv4_hdr *)ip)->hdr_checksum = 0;
    tcp->cksum = rte_ipv4_phdr_cksum(ip, mbuf->ol_flags);
}

bool prepare_to_segment(uint16_t port, uint16_t queue, struct frame *frame)
{
    struct rte_mbuf *first = mbuf_of(frame);
    struct rte_mbuf *last = first;

    first->nb_segs = 1;
    for (struct buffer *part = frame->buffer.next; part; part = part->next) {
        struct frame *next = container_of(part, struct frame, buffer);

        last = last->next = describe_bytes(next);
        if (next->flags & FRAME_EXTERNAL)
            last->ol_flags = RTE_MBUF_F_EXTERNAL;
        first->pkt_len += part->size;
        first->nb_segs++;
    }
    first->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
    first->l4_len = frame->buffer.size - first->l2_len - first->l3_len;
    first->tso_segsz = frame->segment_size;
    clear_lengths_from_sums(first);
    return rte_eth_tx_prepare(port, queue, &first, 1) == 1;
}

struct offloads offloads_claimed(const struct dpdk_port *port, const struct rte_eth_dev_info *info)
{
    const struct rte_eth_desc_lim *limits = &info->tx_desc_lim;
    struct offloads offloads = {(info->tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS};
    unsigned parts = limits->nb_seg_max ? limits->nb_seg_max : PARTS_IF_UNSTATED;

    /* A driver frees descriptors in batches, so a chain needs a ring several times as long. */
    parts = MIN(MIN(parts, MAX_FRAME_PARTS), port->transmit_ring_size / 4U);
    if (port->quirks->max_frame_parts)
        parts = MIN(parts, port->quirks->max_frame_parts);
    if (offloads.finishes_checksums && (info->tx_offload_capa & TX_SEGMENTS) == TX_SEGMENTS &&
        !port->quirks->cannot_segment && parts >= PARTS_PER_SEGMENT &&
        (limits->nb_mtu_seg_max == 0 || limits->nb_mtu_seg_max >= PARTS_PER_SEGMENT))
        offloads.max_frame_parts = parts;
    return offloads;
}

/* Headers as the stack writes them, with no addresses. The frame is never sent. */
static void write_sample(struct frame *frame, bool v4, uint8_t protocol, size_t payload_size)
{
    struct ether_header *ether = memset(frame->start, 0, SAMPLE_PART_SIZE);
    const size_t ip_size = v4 ? sizeof(struct ipv4_header) : sizeof(struct ipv6_header);
    struct rte_tcp_hdr *tcp = RTE_PTR_ADD(ether + 1, ip_size);

    ether->type = htons(v4 ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6);
    if (v4)
        *(struct rte_ipv4_hdr *)(ether + 1) = (struct rte_ipv4_hdr){
            .version_ihl = IPV4_PLAIN,
            .total_length = htons((uint16_t)(ip_size + sizeof *tcp + payload_size)),
            .fragment_offset = htons(RTE_IPV4_HDR_DF_FLAG),
            .next_proto_id = protocol,
        };
    else
        *(struct rte_ipv6_hdr *)(ether + 1) = (struct rte_ipv6_hdr){
            .vtc_flow = htonl(6 << 28),
            .payload_len = htons((uint16_t)(sizeof *tcp + payload_size)),
            .proto = protocol,
        };
    tcp->data_off = sizeof *tcp / sizeof(uint32_t) << 4;
    frame->buffer.size = (uint32_t)(sizeof *ether + ip_size + sizeof *tcp);
    frame->flags = protocol == IPPROTO_TCP ? FRAME_FINISH_TCP : FRAME_FINISH_UDP;
    frame->segment_size = SAMPLE_PART_SIZE;
}

/* With more than one part, it is to be segmented. */
static bool takes(const struct dpdk_port *port, struct rte_mbuf **mbufs, bool v4, uint8_t protocol,
                  unsigned parts)
{
    struct frame *first = frame_in(mbufs[0]);

    for (unsigned i = 0; i < parts; i++) {
        struct frame *frame = frame_in(mbufs[i]);

        rte_pktmbuf_reset(mbufs[i]);
        frame->flags = 0;
        frame->buffer.data = frame->start;
        frame->buffer.size = SAMPLE_PART_SIZE;
        frame->buffer.next = i + 1 < parts ? &frame_in(mbufs[i + 1])->buffer : NULL;
    }
    write_sample(first, v4, protocol, (size_t)(parts - 1) * SAMPLE_PART_SIZE);
    describe(first);
    return parts > 1 ? prepare_to_segment(port->id, 0, first)
                     : rte_eth_tx_prepare(port->id, 0, mbufs, 1) == 1;
}

/* ENA, for one, claims an offload that it has for either family, and one part too many. */
int offloads_try(struct dpdk_port *port)
{
    struct offloads *offloads = &port->offloads;
    struct rte_mbuf *mbufs[MAX_FRAME_PARTS];

    if (!offloads->finishes_checksums)
        return 0;
    if (rte_pktmbuf_alloc_bulk(port->device->reactors[0].pool, mbufs, COUNT_OF(mbufs)) < 0)
        return -ENOMEM;
    for (int v4 = 0; v4 < 2; v4++)
        offloads->finishes_checksums &=
            takes(port, mbufs, v4, IPPROTO_TCP, 1) && takes(port, mbufs, v4, IPPROTO_UDP, 1);

    unsigned parts = offloads->finishes_checksums ? offloads->max_frame_parts : 0;

    while (parts >= PARTS_PER_SEGMENT && !takes(port, mbufs, true, IPPROTO_TCP, parts))
        parts--;
    offloads->max_frame_parts = parts >= PARTS_PER_SEGMENT ? parts : 0;
    offloads->segments_only_ipv4 =
        offloads->max_frame_parts && !takes(port, mbufs, false, IPPROTO_TCP, parts);
    for (size_t i = 0; i < COUNT_OF(mbufs); i++)
        rte_pktmbuf_free_seg(mbufs[i]);
    return 0;
}
