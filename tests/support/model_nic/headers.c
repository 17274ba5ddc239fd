/* The little that a NIC understands of a frame. */
#include <rte_ip.h>

#include "model.h"

bool parse_headers(const uint8_t *frame, size_t size, struct headers *out)
{
    const struct rte_ether_hdr *ether = (const struct rte_ether_hdr *)frame;
    const struct rte_ipv4_hdr *v4 = (const struct rte_ipv4_hdr *)(ether + 1);
    const struct rte_ipv6_hdr *v6 = (const struct rte_ipv6_hdr *)(ether + 1);

    if (ether->ether_type == htons(RTE_ETHER_TYPE_IPV4)) {
        const bool fragment =
            ntohs(v4->fragment_offset) & (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK);

        *out = (struct headers){.protocol = fragment ? 0 : v4->next_proto_id,
                                .addresses = (const uint8_t *)&v4->src_addr,
                                .address_size = sizeof v4->src_addr,
                                .l4_offset = sizeof *ether + rte_ipv4_hdr_len(v4),
                                .l4_size = ntohs(v4->total_length) - rte_ipv4_hdr_len(v4)};
    } else if (ether->ether_type == htons(RTE_ETHER_TYPE_IPV6)) {
        *out = (struct headers){.ipv6 = true,
                                .protocol = v6->proto == IPPROTO_FRAGMENT ? 0 : v6->proto,
                                .addresses = (const uint8_t *)&v6->src_addr,
                                .address_size = sizeof v6->src_addr,
                                .l4_offset = sizeof *ether + sizeof *v6,
                                .l4_size = ntohs(v6->payload_len)};
    } else {
        return false;
    }
    return (size_t)out->l4_offset + out->l4_size <= size;
}

uint16_t add_sums(uint16_t left, uint16_t right)
{
    const uint32_t sum = (uint32_t)left + right;

    return (uint16_t)(sum + (sum >> 16));
}

uint16_t pseudo_header_sum(const struct headers *headers)
{
    return add_sums(rte_raw_cksum(headers->addresses, 2 * (size_t)headers->address_size),
                    add_sums(htons(headers->protocol), htons(headers->l4_size)));
}
