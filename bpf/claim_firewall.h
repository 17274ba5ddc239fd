/*
 * Letting the host's firewall judge new flows. The XDP program notes such a packet, and passes it
 * to the kernel. If netfilter lets it in unchanged, the kernel looks for a socket, and
 * weft_pick_sink answers with a sink. The sink's filter copies it to a reactor's ring, and drops
 * it.
 */
#pragma once

#include "claim_abi.h"
#include "claim_parse.h"

#define AF_INET6 10

struct claims claims;

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, CLAIM_RING_SIZE);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, CLAIM_MAX_REACTORS);
    __type(key, __u32);
    __array(values, struct ring);
} rings SEC(".maps");

/* By enum claim_protocol. */
struct {
    __uint(type, BPF_MAP_TYPE_SOCKMAP);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, __u64);
} sinks SEC(".maps");

static __always_inline __u64 tuple_digest(enum claim_protocol protocol, const union address *local,
                                          __be16 local_port, const union address *remote,
                                          __be16 remote_port)
{
    return claim_tuple_digest(claims.firewall.seed + protocol, local->halves, local_port,
                              remote->halves, remote_port);
}

/* Unrolled and not static, as is_own_address is. */
__noinline int is_admitted_connection(__u64 digest)
{
    const volatile __u32 *bucket = claim_bucket(&claims.firewall, digest);

#pragma unroll
    for (int i = 0; i < CLAIM_BUCKET_SIZE; i++)
        if (bucket[i] == claim_tag(digest))
            return 1;
    return 0;
}

static __always_inline int is_admitted_udp_flow(__u64 digest)
{
    return claims.firewall.udp[digest % CLAIM_SLOTS] == digest + claims.firewall.epoch;
}

/* Not static, so that the verifier does not see a queue that is a constant on some paths only. */
__noinline int note_passed(__u64 digest, __u32 queue)
{
    struct claim_firewall *firewall = &claims.firewall;
    const struct claim_note note = {
        .tag = claim_tag(digest),
        .epoch = (__u16)firewall->epoch,
        .reactor = firewall->reactor_of_queue[queue % CLAIM_MAX_QUEUES],
    };

    claim_note_at(firewall, digest, 0)->word = note.word;
    claim_note_at(firewall, digest, 1)->word = note.word;
    return 0;
}

static __always_inline int reactor_in_note(__u64 digest, int which)
{
    const struct claim_note note = {.word = claim_note_at(&claims.firewall, digest, which)->word};

    return note.tag == claim_tag(digest) && (__u16)(claims.firewall.epoch - note.epoch) <= 1
               ? note.reactor
               : -1;
}

/* Or -1 if the XDP program has not lately passed a packet of this flow. */
__noinline int reactor_awaiting(__u64 digest)
{
    const int reactor = reactor_in_note(digest, 0);

    return reactor >= 0 ? reactor : reactor_in_note(digest, 1);
}

static __always_inline union address mapped(__be32 address)
{
    return (union address){.words = {0, 0, bpf_htonl(0xffff), address}};
}

/* It is not asked about the kernel's own connections, and NAT has changed what is not Weft's. */
SEC("sk_lookup")
int weft_pick_sink(struct bpf_sk_lookup *lookup)
{
    const __u32 protocol = lookup->protocol == IPPROTO_TCP ? CLAIM_TCP : CLAIM_UDP;
    const int is_v6 = lookup->family == AF_INET6;
    const volatile struct bpf_sk_lookup *from = lookup; /* which must be read a word at a time */
    const union address local =
        is_v6 ? (union address){.words = {from->local_ip6[0], from->local_ip6[1],
                                          from->local_ip6[2], from->local_ip6[3]}}
              : mapped(from->local_ip4);
    const union address remote =
        is_v6 ? (union address){.words = {from->remote_ip6[0], from->remote_ip6[1],
                                          from->remote_ip6[2], from->remote_ip6[3]}}
              : mapped(from->remote_ip4);

    if (claims.firewall.retired ||
        reactor_awaiting(tuple_digest(protocol, &local, bpf_htons((__u16)from->local_port), &remote,
                                      from->remote_port)) < 0)
        return SK_PASS;

    struct bpf_sock *sink = bpf_map_lookup_elem(&sinks, &protocol);

    if (sink) {
        bpf_sk_assign(lookup, sink, 0);
        bpf_sk_release(sink);
    }
    return SK_PASS;
}

/* The verifier wants a reservation's size to be a constant. */
static __always_inline int copy_if_within(__u32 capacity, void *ring, struct __sk_buff *packet,
                                          const struct claim_admitted *head)
{
    /* Linux 6.1 must see that the size is not 0, which it does not learn from a comparison. */
    __u64 last = (__u64)packet->len - 1;

    barrier_var(last);
    if (last >= capacity)
        return 0;
    barrier_var(last);

    struct claim_admitted *record = bpf_ringbuf_reserve(ring, sizeof *record + capacity, 0);

    if (!record)
        return 1;
    *record = *head;
    if (bpf_skb_load_bytes(packet, 0, record + 1, last + 1) == 0)
        bpf_ringbuf_submit(record, 0);
    else
        bpf_ringbuf_discard(record, 0);
    return 1;
}

static __always_inline int read_addresses(struct __sk_buff *packet, union address pair[2])
{
    __be32 v4[2] = {0};

    if (packet->protocol == bpf_htons(ETH_P_IPV6))
        return bpf_skb_load_bytes_relative(packet, __builtin_offsetof(struct ipv6hdr, saddr), pair,
                                           2 * sizeof *pair, BPF_HDR_START_NET) == 0;
    if (bpf_skb_load_bytes_relative(packet, __builtin_offsetof(struct iphdr, saddr), v4, sizeof v4,
                                    BPF_HDR_START_NET) != 0)
        return 0;
    pair[0] = mapped(v4[0]);
    pair[1] = mapped(v4[1]);
    return 1;
}

/* A socket's filter sees the packet from its transport header on. */
static __always_inline void copy_to_reactor(struct __sk_buff *packet, enum claim_protocol protocol)
{
    union address pair[2] = {0};
    struct ports ports = {0};

    if (!read_addresses(packet, pair) || bpf_skb_load_bytes(packet, 0, &ports, sizeof ports) != 0)
        return;

    const int reactor = reactor_awaiting(
        tuple_digest(protocol, &pair[1], ports.destination, &pair[0], ports.source));
    void *ring = bpf_map_lookup_elem(&rings, &reactor);
    const struct claim_admitted head = {
        .source = {pair[0].halves[0], pair[0].halves[1]},
        .destination = {pair[1].halves[0], pair[1].halves[1]},
        .size = packet->len,
        .protocol = protocol == CLAIM_TCP ? IPPROTO_TCP : IPPROTO_UDP,
        /* The kernel has checked a datagram by now, and the segments that GRO has merged. */
        .checksum_good = protocol == CLAIM_UDP || packet->gso_size != 0,
    };

    if (ring && !copy_if_within(128, ring, packet, &head) &&
        !copy_if_within(1504, ring, packet, &head) && !copy_if_within(9216, ring, packet, &head))
        copy_if_within(65536, ring, packet, &head);
}

SEC("socket")
int weft_tcp_sink(struct __sk_buff *packet)
{
    copy_to_reactor(packet, CLAIM_TCP);
    return 0;
}

SEC("socket")
int weft_udp_sink(struct __sk_buff *packet)
{
    copy_to_reactor(packet, CLAIM_UDP);
    return 0;
}
