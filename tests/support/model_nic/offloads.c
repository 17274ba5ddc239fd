/*
 * Checksums and TCP segmentation. Like hardware, this trusts the mbuf's lengths and the sums that
 * the program left in the headers, so a wrong one makes a frame that the peer rejects.
 */
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>
#include <sys/socket.h>

#include "model.h"

/* Not on the stack, which may be a fiber's. */
static _Thread_local _Alignas(uint64_t) uint8_t frame[MAX_WIRE_FRAME];

static bool is_enabled(uint64_t offload)
{
    return nic.config.txmode.offloads & offload;
}

static bool is_ipv6(const struct rte_mbuf *mbuf)
{
    return mbuf->ol_flags & RTE_MBUF_F_TX_IPV6;
}

static void copy_out(const struct rte_mbuf *mbuf, uint32_t offset, uint32_t size, uint8_t *to)
{
    const void *from = rte_pktmbuf_read(mbuf, offset, size, to);

    if (from && from != to)
        memcpy(to, from, size);
}

static void put_on_wire(size_t size)
{
    if (send(nic.wire, frame, size, 0) > 0)
        nic.counters.sent++;
}

static void finish_ipv4_checksum(const struct rte_mbuf *mbuf, bool adds_to_field)
{
    struct rte_ipv4_hdr *ip = (struct rte_ipv4_hdr *)(frame + mbuf->l2_len);

    if (!adds_to_field)
        ip->hdr_checksum = 0;
    ip->hdr_checksum = (uint16_t)~rte_raw_cksum(ip, mbuf->l3_len);
}

/* What a device that needs no help from the program works out. */
static uint16_t own_pseudo_header_sum(const struct rte_mbuf *mbuf, uint8_t protocol, size_t l4_size)
{
    const size_t offset = is_ipv6(mbuf) ? offsetof(struct rte_ipv6_hdr, src_addr)
                                        : offsetof(struct rte_ipv4_hdr, src_addr);

    return pseudo_header_sum(&(struct headers){
        .protocol = protocol,
        .addresses = frame + mbuf->l2_len + offset,
        .address_size = is_ipv6(mbuf) ? sizeof(struct in6_addr) : sizeof(struct in_addr),
        .l4_size = (uint16_t)l4_size});
}

static void finish_l4_checksum(const struct rte_mbuf *mbuf, uint8_t protocol, size_t size,
                               bool adds_to_field)
{
    uint8_t *l4 = frame + mbuf->l2_len + mbuf->l3_len;
    const size_t l4_size = frame + size - l4;
    uint8_t *field = l4 + (protocol == IPPROTO_TCP ? offsetof(struct rte_tcp_hdr, cksum)
                                                   : offsetof(struct rte_udp_hdr, dgram_cksum));
    uint16_t sum = own_pseudo_header_sum(mbuf, protocol, l4_size);

    if (!adds_to_field)
        memcpy(field, &sum, sizeof sum);
    sum = (uint16_t)~rte_raw_cksum(l4, l4_size);
    if (sum == 0 && protocol == IPPROTO_UDP)
        sum = UINT16_MAX;
    memcpy(field, &sum, sizeof sum);
}

static void send_whole(const struct rte_mbuf *mbuf)
{
    const struct transmit_rules *rules = &nic.profile->transmit;
    const uint32_t size =
        is_enabled(RTE_ETH_TX_OFFLOAD_MULTI_SEGS) ? mbuf->pkt_len : mbuf->data_len;
    const uint64_t l4 =
        is_ipv6(mbuf) && rules->no_ipv6_checksum ? 0 : mbuf->ol_flags & RTE_MBUF_F_TX_L4_MASK;

    if (size > sizeof frame)
        return;
    copy_out(mbuf, 0, size, frame);
    if (mbuf->ol_flags & RTE_MBUF_F_TX_IP_CKSUM && is_enabled(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM))
        finish_ipv4_checksum(mbuf, rules->needs_pseudo_header_sum);
    if (l4 == RTE_MBUF_F_TX_TCP_CKSUM && is_enabled(RTE_ETH_TX_OFFLOAD_TCP_CKSUM))
        finish_l4_checksum(mbuf, IPPROTO_TCP, size, rules->needs_pseudo_header_sum);
    if (l4 == RTE_MBUF_F_TX_UDP_CKSUM && is_enabled(RTE_ETH_TX_OFFLOAD_UDP_CKSUM))
        finish_l4_checksum(mbuf, IPPROTO_UDP, size, rules->needs_pseudo_header_sum);
    put_on_wire(size);
}

static void write_ip_header(const struct rte_mbuf *mbuf, uint16_t index, uint16_t l4_size)
{
    const bool needs_help = nic.profile->transmit.needs_tso_pseudo_header_sum;
    struct rte_ipv4_hdr *v4 = (struct rte_ipv4_hdr *)(frame + mbuf->l2_len);

    if (is_ipv6(mbuf)) {
        ((struct rte_ipv6_hdr *)(frame + mbuf->l2_len))->payload_len = htons(l4_size);
        return;
    }
    v4->total_length = htons(mbuf->l3_len + l4_size);
    v4->packet_id = htons(ntohs(v4->packet_id) + index);
    if (!needs_help || mbuf->ol_flags & RTE_MBUF_F_TX_IP_CKSUM)
        finish_ipv4_checksum(mbuf, needs_help);
}

static void send_segments(const struct rte_mbuf *mbuf)
{
    const uint32_t headers_size = mbuf->l2_len + mbuf->l3_len + mbuf->l4_len;
    struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(frame + mbuf->l2_len + mbuf->l3_len);
    uint16_t index = 0;

    if (headers_size + mbuf->tso_segsz > sizeof frame)
        return;
    nic.counters.segmented++;
    for (uint32_t at = headers_size; at < mbuf->pkt_len; at += mbuf->tso_segsz, index++) {
        const uint32_t size = RTE_MIN(mbuf->pkt_len - at, (uint32_t)mbuf->tso_segsz);

        copy_out(mbuf, 0, headers_size, frame);
        copy_out(mbuf, at, size, frame + headers_size);
        write_ip_header(mbuf, index, mbuf->l4_len + size);
        tcp->sent_seq = htonl(ntohl(tcp->sent_seq) + at - headers_size);
        if (index > 0)
            tcp->tcp_flags &= ~RTE_TCP_CWR_FLAG;
        if (at + size < mbuf->pkt_len)
            tcp->tcp_flags &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
        tcp->cksum = add_sums(tcp->cksum, htons(mbuf->l4_len + size));
        finish_l4_checksum(mbuf, IPPROTO_TCP, headers_size + size,
                           nic.profile->transmit.needs_tso_pseudo_header_sum);
        put_on_wire(headers_size + size);
    }
}

void send_with_offloads(const struct rte_mbuf *mbuf)
{
    if (mbuf->ol_flags & RTE_MBUF_F_TX_TCP_SEG && is_enabled(RTE_ETH_TX_OFFLOAD_TCP_TSO))
        send_segments(mbuf);
    else
        send_whole(mbuf);
}
