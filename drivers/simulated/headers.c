/* Finding a frame's headers, and the offloads. It shares no parsing with the stack it tests. */
#include "simulated/headers.h"

#include "stack/checksum.h"

size_t link_header_size(const uint8_t *frame)
{
    const bool tagged = ((const struct ether_header *)frame)->type == htons(ETHER_TYPE_VLAN);

    return sizeof(struct ether_header) + (tagged ? sizeof(struct vlan_tag) : 0);
}

static void read_ipv4(struct layout *layout, const struct ipv4_header *header)
{
    const bool fragment = header->fragment & htons(IPV4_MORE_FRAGMENTS | IPV4_OFFSET_BITS);

    layout->payload = layout->ip + (size_t)(header->version_and_words & 0x0f) * 4;
    layout->end = layout->ip + ntohs(header->total_size);
    layout->protocol = fragment ? IPPROTO_FRAGMENT : header->protocol;
    layout->flow = (struct flow){ip_from_v4(header->destination), ip_from_v4(header->source)};
}

static void read_ipv6(struct layout *layout, const struct ipv6_header *header)
{
    layout->payload = layout->ip + sizeof *header;
    layout->end = layout->payload + ntohs(header->payload_size);
    layout->protocol = header->next_header;
    layout->flow = (struct flow){header->destination, header->source};
}

static bool has_ports(const struct layout *layout)
{
    return layout->protocol == IPPROTO_TCP || layout->protocol == IPPROTO_UDP;
}

bool layout_read(struct layout *layout, const uint8_t *frame, size_t size)
{
    if (size < FRAME_OVERHEAD + sizeof(struct ipv4_header))
        return false;
    layout->ip = link_header_size(frame);

    const unsigned type = (unsigned)frame[layout->ip - 2] << 8 | frame[layout->ip - 1];

    if (type == ETHER_TYPE_IPV4)
        read_ipv4(layout, (const struct ipv4_header *)(frame + layout->ip));
    else if (type == ETHER_TYPE_IPV6 && size >= layout->ip + sizeof(struct ipv6_header))
        read_ipv6(layout, (const struct ipv6_header *)(frame + layout->ip));
    else
        return false;
    if (layout->end > size ||
        layout->end < layout->payload + (has_ports(layout) ? sizeof(struct udp_header) : 0))
        return false;
    if (has_ports(layout)) {
        const struct udp_header *ports = (const struct udp_header *)(frame + layout->payload);

        layout->flow.local_port = ports->destination;
        layout->flow.remote_port = ports->source;
    }
    return true;
}

static uint16_t checksum_payload(const struct layout *layout, const uint8_t *frame, uint64_t sum)
{
    return checksum_finish(
        checksum_bytes(sum, frame + layout->payload, layout->end - layout->payload));
}

bool layout_checksum_good(const struct layout *layout, const uint8_t *frame)
{
    const uint64_t sum =
        checksum_pseudo_header(&layout->flow, layout->protocol, layout->end - layout->payload);

    return has_ports(layout) && checksum_payload(layout, frame, sum) == 0;
}

void layout_finish_checksum(const struct layout *layout, uint8_t *frame)
{
    const uint16_t checksum = checksum_payload(layout, frame, 0);

    if (layout->protocol == IPPROTO_TCP)
        ((struct tcp_header *)(frame + layout->payload))->checksum = checksum;
    else /* RFC 768: 0 would mean none */
        ((struct udp_header *)(frame + layout->payload))->checksum = checksum ? checksum : 0xffff;
}

static void seal_ipv4(const struct layout *layout, struct ipv4_header *header)
{
    header->checksum = 0;
    header->checksum = checksum_finish(checksum_bytes(0, header, layout->payload - layout->ip));
}

/* RFC 3168, section 5. */
bool layout_mark(const struct layout *layout, uint8_t *frame)
{
    const bool v4 = flow_is_v4(&layout->flow);
    const uint8_t bits = v4 ? ECN_CONGESTED : ECN_CONGESTED << (IPV6_ECN_SHIFT - 16);
    uint8_t *field = frame + layout->ip + 1;

    if (!(*field & bits))
        return false;
    *field |= bits;
    if (v4)
        seal_ipv4(layout, (struct ipv4_header *)(frame + layout->ip));
    return true;
}

size_t layout_cut_segment(const struct layout *layout, const uint8_t *whole, size_t offset,
                          size_t segment_size, uint8_t *out)
{
    const size_t text = layout_text(layout, whole);
    const size_t end = text + MIN(segment_size, layout->end - text - offset);
    const uint16_t whole_size = htons((uint16_t)(layout->end - layout->payload));
    const uint16_t own_size = htons((uint16_t)(end - layout->payload));
    struct tcp_header *tcp = (struct tcp_header *)(out + layout->payload);

    memcpy(mempcpy(out, whole, text), whole + text + offset, end - text);
    tcp->sequence = htonl(ntohl(tcp->sequence) + (uint32_t)offset);
    if (offset > 0)
        tcp->flags &= (uint8_t)~TCP_CWR;
    if (offset + end < layout->end)
        tcp->flags &= (uint8_t) ~(TCP_FIN | TCP_PSH);
    /* From the stack's sum (RFC 1624), so that a wrong one shows. */
    tcp->checksum = checksum_fold((uint64_t)tcp->checksum + (uint16_t)~whole_size + own_size);

    if (flow_is_v4(&layout->flow)) {
        struct ipv4_header *ip = (struct ipv4_header *)(out + layout->ip);

        ip->total_size = htons((uint16_t)(end - layout->ip));
        ip->id = htons((uint16_t)(ntohs(ip->id) + offset / segment_size));
        seal_ipv4(layout, ip);
    } else {
        ((struct ipv6_header *)(out + layout->ip))->payload_size = own_size;
    }
    return end;
}
