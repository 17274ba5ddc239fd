/*
 * A bond of ports. DPDK's net_bonding has no receive interrupts, no reset and no multicast filter,
 * and hides its members' quirks, so here each member stays a port of its own.
 */
#include "dpdk/dpdk.h"

static void run_lacp(struct dpdk_device *device, unsigned links_up, struct port_roles *roles)
{
    const weft_time now = dpdk_now();
    struct lacp_frame frame;

    for (struct rte_mbuf *mbuf; rte_ring_dequeue(device->lacp_arrivals, (void **)&mbuf) == 0;) {
        memcpy(&frame, rte_pktmbuf_mtod(mbuf, void *), sizeof frame);
        if (lacp_input(&device->lacp, mbuf->port, &frame, now))
            queue_post(&device->ports[mbuf->port], device->to_send, &frame, sizeof frame);
        rte_pktmbuf_free(mbuf);
    }
    lacp_choose(&device->lacp, links_up, now, roles);
    for (unsigned member = 0; member < device->lacp.count; member++)
        if (links_up >> member & 1 && lacp_output(&device->lacp, member, &frame, now))
            queue_post(&device->ports[member], device->to_send, &frame, sizeof frame);
}

void bond_choose(struct dpdk_device *device, unsigned links_up, struct port_roles *roles)
{
    if (device->request.bond == BOND_LACP) {
        run_lacp(device, links_up, roles);
        return;
    }

    /* The active member stays so while it has its link, since each change loses frames. */
    const unsigned active = device->carrying & links_up ? device->carrying : links_up & -links_up;

    roles->collecting = roles->sending = (uint8_t)active;
}

uint16_t bond_sift(const struct dpdk_port *port, bool collecting, struct rte_mbuf **mbufs,
                   uint16_t count)
{
    const struct dpdk_device *device = port->device;
    uint16_t kept = 0;

    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        const bool is_lacp =
            device->request.bond == BOND_LACP && mbuf->data_len >= sizeof(struct lacp_frame) &&
            rte_pktmbuf_mtod(mbuf, const struct ether_header *)->type == htons(ETHER_TYPE_SLOW);

        mbuf->port = (uint16_t)port->member;
        if (likely(collecting && !is_lacp))
            mbufs[kept++] = mbuf;
        else if (!is_lacp || rte_ring_enqueue(device->lacp_arrivals, mbuf) < 0)
            rte_pktmbuf_free(mbuf);
    }
    return kept;
}

static uint32_t word_at(const uint8_t *bytes)
{
    uint32_t word;

    memcpy(&word, bytes, sizeof word);
    return word;
}

uint32_t bond_hash(const struct buffer *frame)
{
    const uint8_t *ip = frame->data + sizeof(struct ether_header);
    uint16_t type = ((const struct ether_header *)frame->data)->type;
    uint32_t hash = 0;
    uint8_t protocol = 0;
    size_t ip_size = 0;

    /* A raw frame may be too short for these headers, but its buffer never is. */
    if (type == htons(ETHER_TYPE_VLAN)) {
        type = ((const struct vlan_tag *)ip)->type;
        ip += sizeof(struct vlan_tag);
    }
    if (type == htons(ETHER_TYPE_IPV4)) {
        const struct ipv4_header *v4 = (const struct ipv4_header *)ip;
        const bool is_fragment = v4->fragment & htons(IPV4_MORE_FRAGMENTS | IPV4_OFFSET_BITS);

        protocol = is_fragment || ip[0] != IPV4_PLAIN ? 0 : v4->protocol;
        ip_size = sizeof *v4;
    } else if (type == htons(ETHER_TYPE_IPV6)) {
        protocol = ((const struct ipv6_header *)ip)->next_header;
        ip_size = sizeof(struct ipv6_header);
    }
    /* Both headers end with the destination, and the ports follow. */
    if (ip_size > 0)
        hash = word_at(ip + ip_size - sizeof hash);
    if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP)
        hash ^= word_at(ip + ip_size);
    return (uint32_t)(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}
