/*
 * Reading a frame's headers, for the XDP program. Most are copied out, because Linux 6.1 allows no
 * variable offset into a packet without CAP_PERFMON.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define VLAN_ID_BITS 0x0fff
#define IPV4_OFFSET_BITS 0x1fff
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV6_OFFSET_BITS 0xfff8
#define IPV6_MORE_FRAGMENTS 1
#define MAX_EXTENSIONS 8 /* as many as the stack passes over */

/* An IPv4 address is held mapped, as in the stack. */
union address {
    __u64 halves[2];
    __u32 words[4];
};

/* A place in a frame. */
struct cursor {
    struct xdp_md *frame;
    __u32 offset;
};

struct packet {
    union address source;
    union address destination;
    __u8 protocol;
    __u8 is_v6;
    __u8 more_fragments;
};

/* How both TCP and UDP begin. */
struct ports {
    __be16 source;
    __be16 destination;
};

/* Each of these returns whether it could, and moves the cursor past what it has read. */

static __always_inline int read_bytes(struct cursor *cursor, void *out, __u32 size)
{
    /* Without CAP_PERFMON, the verifier may not count what the helper writes. */
    __builtin_memset(out, 0, size);
    cursor->offset += size;
    return bpf_xdp_load_bytes(cursor->frame, cursor->offset - size, out, size) == 0;
}

/* *vlan is 0 without a tag. */
static __always_inline int read_ethernet(struct cursor *cursor, __be16 *type, __u32 *vlan)
{
    struct {
        __be16 type;
        __be16 control;
        __be16 inner_type;
    } end = {0};

    if (bpf_xdp_load_bytes(cursor->frame, 2 * ETH_ALEN, &end, sizeof end) != 0)
        return 0;

    const int tagged = end.type == bpf_htons(ETH_P_8021Q);

    *type = tagged ? end.inner_type : end.type;
    *vlan = tagged ? bpf_ntohs(end.control) & VLAN_ID_BITS : 0;
    cursor->offset = tagged ? 2 * ETH_ALEN + sizeof end : ETH_HLEN;
    return 1;
}

static __always_inline struct packet packet_of(const struct iphdr *header)
{
    return (struct packet){
        .source.words = {0, 0, bpf_htonl(0xffff), header->saddr},
        .destination.words = {0, 0, bpf_htonl(0xffff), header->daddr},
        .protocol = header->protocol,
        .more_fragments = (header->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS)) != 0,
    };
}

static __always_inline int read_ipv4(struct cursor *cursor, struct packet *packet)
{
    struct iphdr header;

    if (!read_bytes(cursor, &header, sizeof header))
        return 0;
    *packet = packet_of(&header);
    cursor->offset += header.ihl * 4 - sizeof header;
    return !(header.frag_off & bpf_htons(IPV4_OFFSET_BITS));
}

static __always_inline int is_extension(__u8 protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_DSTOPTS ||
           protocol == IPPROTO_ROUTING || protocol == IPPROTO_FRAGMENT;
}

/* RFC 8200, section 4. */
static __always_inline int read_extension(struct cursor *cursor, struct packet *packet)
{
    const __u8 kind = packet->protocol;
    struct {
        __u8 next;
        __u8 further_units;
        __be16 detail;
        __u32 rest;
    } unit;

    if (!read_bytes(cursor, &unit, sizeof unit))
        return 0;
    packet->protocol = unit.next;
    if (kind == IPPROTO_FRAGMENT) {
        packet->more_fragments = bpf_ntohs(unit.detail) & IPV6_MORE_FRAGMENTS;
        return !(unit.detail & bpf_htons(IPV6_OFFSET_BITS));
    }
    cursor->offset += unit.further_units * sizeof unit;
    /* With segments left, this host is only on its way. */
    return kind != IPPROTO_ROUTING || !(unit.detail & bpf_htons(0xff));
}

static __always_inline int read_ipv6(struct cursor *cursor, struct packet *packet)
{
    struct {
        __be32 version_class_and_label;
        __be16 payload_size;
        __u8 next;
        __u8 hop_limit;
        union address source;
        union address destination;
    } header;

    if (!read_bytes(cursor, &header, sizeof header))
        return 0;
    *packet = (struct packet){header.source, header.destination, header.next, .is_v6 = 1};
    /* Without CAP_PERFMON, the verifier also follows a mispredicted loop past its end. */
#pragma unroll
    for (int i = 0; i < MAX_EXTENSIONS; i++) {
        if (!is_extension(packet->protocol))
            break;
        if (!read_extension(cursor, packet))
            return 0;
    }
    return 1;
}

/*
 * Returns where the payload starts, or 0. Not static, so that it is verified only once: its paths
 * times its callers' are too many for Linux 6.1.
 */
__noinline __u32 find_payload(struct xdp_md *frame, __u32 offset, int is_v6, struct packet *packet)
{
    struct cursor cursor = {frame, offset};

    if (!packet)
        return 0;
    return (is_v6 ? read_ipv6(&cursor, packet) : read_ipv4(&cursor, packet)) ? cursor.offset : 0;
}

/* Fails for any fragment but the first, which alone has the transport's header. */
static __always_inline int read_ip(struct cursor *cursor, int is_v6, struct packet *packet)
{
    cursor->offset = find_payload(cursor->frame, cursor->offset, is_v6, packet);
    return cursor->offset != 0;
}

/* The verifier turns the context's 32-bit fields into pointers. */
static __always_inline const void *pointer_from(long field)
{
    return (const void *)field; /* NOLINT(performance-no-int-to-ptr) */
}

/*
 * The header of an IPv4 packet with no tag, options or fragments, and at least `payload_size`; else
 * NULL. All of that is at fixed offsets, so it needs no copy, each of which costs some 30 ns.
 */
static __always_inline const struct iphdr *plain_ipv4(const struct xdp_md *frame,
                                                      __u32 payload_size)
{
    const struct ethhdr *ether = pointer_from(frame->data);
    const struct iphdr *ip = (const void *)(ether + 1);

    if ((const void *)(ip + 1) + payload_size > pointer_from(frame->data_end) ||
        ether->h_proto != bpf_htons(ETH_P_IP) || ip->ihl != sizeof *ip / 4 ||
        ip->frag_off & bpf_htons(IPV4_OFFSET_BITS | IPV4_MORE_FRAGMENTS))
        return NULL;
    return ip;
}
