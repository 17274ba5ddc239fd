/* Whether a frame is one that a raw-frame handle has claimed. */
#pragma once

#include "claim_abi.h"
#include "claim_parse.h"

/* src/bypass/raw/input.c judges in the same way. */
static __always_inline int has_udp_port(struct cursor *cursor, __be16 type, __be16 port)
{
    const int is_v6 = type == bpf_htons(ETH_P_IPV6);
    const __u32 start = cursor->offset;
    struct packet packet = {0};
    __be16 header[4];

    if ((!is_v6 && type != bpf_htons(ETH_P_IP)) || !read_ip(cursor, is_v6, &packet) ||
        packet.protocol != IPPROTO_UDP || packet.more_fragments ||
        (is_v6 && cursor->offset != start + sizeof(struct ipv6hdr)))
        return 0;
    return read_bytes(cursor, header, sizeof header) && (header[0] == port || header[1] == port);
}

/* Under a VLAN interface, the parent's other frames are never claimed. */
static __always_inline int is_claimed_raw(struct xdp_md *frame, __u32 word, __u32 own_vlan)
{
    struct cursor cursor = {frame};
    const __be16 value = bpf_htons((__u16)word);
    __be16 type;
    __u32 vlan;

    if (!read_ethernet(&cursor, &type, &vlan) || (own_vlan && vlan != own_vlan))
        return 0;
    if (word & CLAIM_RAW_UDP_PORT)
        return has_udp_port(&cursor, type, value);
    return word & CLAIM_RAW_ALL || type == value;
}
