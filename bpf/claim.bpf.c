/* Sends the packets that are Weft's to the receiving queue's AF_XDP socket, and all else on up. */
#include <linux/tcp.h>

#include "claim_abi.h"
#include "claim_firewall.h"
#include "claim_groups.h"
#include "claim_parse.h"
#include "claim_raw.h"
#include "claim_redirect.h"
#include "claim_timestamp.h"

#define ICMP_UNREACHABLE 3
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12
#define ICMPV6_FIRST_ERROR 1
#define ICMPV6_LAST_ERROR 4

enum verdict {
    KERNELS,
    WEFTS,
    RAW_FRAME, /* Weft's too */
    EITHERS,   /* it begins something, which Weft's kernel socket can serve too */
    DATAGRAM,  /* likewise */
    FIREWALLS, /* it is Weft's if the host's firewall lets it in */
};

static __always_inline __u64 digest_of(const union address *address)
{
    return claim_address_digest(address->halves[0], address->halves[1]);
}

static __always_inline int is_own_flow(const union address *local, __be16 local_port,
                                       const union address *remote, __be16 remote_port)
{
    const __u64 word = claims.flows[local_port];

    return word && word == claim_flow_digest(digest_of(local), digest_of(remote), remote_port);
}

/*
 * Unrolled, because without CAP_PERFMON Linux 6.1 lets no loop step through a map. Not static, so
 * that it is verified only once.
 */
__noinline int is_own_address(__u64 digest)
{
    const volatile __u64 *addresses = claims.addresses;

#pragma unroll
    for (int i = 0; i < CLAIM_MAX_ADDRESSES; i++)
        if (addresses[i] == digest)
            return digest != 0;
    return 0;
}

static __always_inline int is_own_port(enum claim_protocol protocol, int is_v6,
                                       const union address *address, __be16 port)
{
    const __u64 word = claims.ports[protocol][port];

    if (!(word & CLAIM_COUNT_BITS) || !(word & (is_v6 ? CLAIM_IPV6 : CLAIM_IPV4)))
        return 0;

    const __u64 digest = digest_of(address);

    if (word & CLAIM_ADDRESS_BITS && (word ^ digest) & CLAIM_ADDRESS_BITS)
        return 0;
    /* What the host forwards, to a container for one, is not Weft's whatever its port. */
    return is_own_address(digest);
}

/* The two ends of an incoming packet's flow. */
struct ends {
    const union address *local;
    const union address *remote;
    __be16 local_port;
    __be16 remote_port;
    int is_v6;
};

static __always_inline struct ends ends_of(const struct packet *packet, const struct ports *ports)
{
    return (struct ends){&packet->destination, &packet->source, ports->destination, ports->source,
                         packet->is_v6};
}

static __always_inline __u64 digest_of_ends(enum claim_protocol protocol, struct ends ends)
{
    return tuple_digest(protocol, ends.local, ends.local_port, ends.remote, ends.remote_port);
}

/*
 * The tuple is written in whole words: without CAP_PERFMON, Linux 6.1 refuses a narrow store where
 * the stack has held a wide one.
 */
static __always_inline struct bpf_sock *find_socket(struct xdp_md *frame, struct ends ends)
{
    const union {
        __be16 each[4];
        __u64 word;
    } ports = {{ends.remote_port, ends.local_port}};
    const union {
        __be32 each[2];
        __u64 word;
    } v4 = {{ends.remote->words[3], ends.local->words[3]}};
    union {
        struct bpf_sock_tuple tuple;
        __u64 words[5];
    } key;

    if (!ends.is_v6) {
        key.words[0] = v4.word;
        key.words[1] = ports.word;
        return bpf_skc_lookup_tcp(frame, &key.tuple, sizeof key.tuple.ipv4, BPF_F_CURRENT_NETNS, 0);
    }
    key.words[0] = ends.remote->halves[0];
    key.words[1] = ends.remote->halves[1];
    key.words[2] = ends.local->halves[0];
    key.words[3] = ends.local->halves[1];
    key.words[4] = ports.word;
    return bpf_skc_lookup_tcp(frame, &key.tuple, sizeof key.tuple.ipv6, BPF_F_CURRENT_NETNS, 0);
}

/* A draining predecessor's, or one that Weft's kernel listener has accepted. */
static __always_inline int kernel_has_connection(struct xdp_md *frame, struct ends ends)
{
    struct bpf_sock *socket = find_socket(frame, ends);

    if (!socket)
        return 0;

    const int connected = socket->state != BPF_TCP_LISTEN && socket->state != BPF_TCP_TIME_WAIT;

    bpf_sk_release(socket);
    return connected;
}

/* With the verdict FIREWALLS, each of these sets *digest to the flow's. */

static __always_inline enum verdict judge_tcp(struct xdp_md *frame, struct ends ends, int is_syn,
                                              __u64 *digest)
{
    const int is_outgoing = is_own_flow(ends.local, ends.local_port, ends.remote, ends.remote_port);

    if (!is_outgoing && !is_own_port(CLAIM_TCP, ends.is_v6, ends.local, ends.local_port))
        return KERNELS;

    const __u32 scope = claims.firewall.scope;

    if (scope == CLAIM_JUDGE_ALL || (scope == CLAIM_JUDGE_OPENINGS && is_syn)) {
        *digest = digest_of_ends(CLAIM_TCP, ends);
        return !is_syn && is_admitted_connection(*digest) ? WEFTS : FIREWALLS;
    }
    if (is_outgoing)
        return WEFTS;
    if (kernel_has_connection(frame, ends))
        return KERNELS;
    return is_syn ? EITHERS : WEFTS;
}

static __always_inline enum verdict judge_udp(const struct packet *packet,
                                              const struct ports *ports, __u64 *digest)
{
    const int filters = claims.firewall.scope != CLAIM_JUDGE_NONE;

    /* The kernel looks for no one socket for a group's datagram, so no sink can get it. */
    if (!is_own_port(CLAIM_UDP, packet->is_v6, &packet->destination, ports->destination))
        return !filters && is_own_group(packet, ports->destination) ? DATAGRAM : KERNELS;
    if (!filters)
        return DATAGRAM;
    *digest = digest_of_ends(CLAIM_UDP, ends_of(packet, ports));
    return is_admitted_udp_flow(*digest) ? DATAGRAM : FIREWALLS;
}

/* Pings and neighbour discovery are not errors, and so stay the kernel's. */
static __always_inline int is_error(int is_v6, __u8 type)
{
    if (is_v6)
        return type >= ICMPV6_FIRST_ERROR && type <= ICMPV6_LAST_ERROR;
    return type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETER_PROBLEM;
}

/* An error quotes what was sent. */
static __always_inline int is_own_error(struct cursor *cursor, int is_v6)
{
    __u8 header[8];
    struct packet sent = {0};
    struct ports ports;

    if (!read_bytes(cursor, header, sizeof header) || !is_error(is_v6, header[0]) ||
        !read_ip(cursor, is_v6, &sent) || !read_bytes(cursor, &ports, sizeof ports))
        return 0;
    if (sent.protocol == IPPROTO_UDP)
        return is_own_port(CLAIM_UDP, is_v6, &sent.source, ports.source);

    const struct ends ends = {&sent.source, &sent.destination, ports.source, ports.destination,
                              is_v6};
    __u64 digest;

    return sent.protocol == IPPROTO_TCP && judge_tcp(cursor->frame, ends, 0, &digest) == WEFTS;
}

static __always_inline enum verdict judge_segment(struct xdp_md *frame, const struct packet *packet,
                                                  const struct tcphdr *tcp, __u64 *digest)
{
    return judge_tcp(frame, ends_of(packet, (const struct ports *)tcp), tcp->syn, digest);
}

static __always_inline enum verdict judge_packet(struct cursor *cursor, const struct packet *packet,
                                                 __u64 *digest)
{
    struct tcphdr tcp;
    struct ports ports;

    /* Even a first fragment, or the kernel would put the segment together and send a reset. */
    if (packet->protocol == IPPROTO_TCP)
        return read_bytes(cursor, &tcp, sizeof tcp)
                   ? judge_segment(cursor->frame, packet, &tcp, digest)
                   : KERNELS;
    /* The kernel puts a datagram together, and gives it to Weft's kernel socket. */
    if (packet->more_fragments)
        return KERNELS;
    if (packet->protocol == IPPROTO_UDP)
        return read_bytes(cursor, &ports, sizeof ports) ? judge_udp(packet, &ports, digest)
                                                        : KERNELS;
    if (packet->protocol == (packet->is_v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return is_own_error(cursor, packet->is_v6) ? EITHERS : KERNELS;
    return KERNELS;
}

static __always_inline enum verdict judge_any(struct xdp_md *frame, __u64 *digest)
{
    struct cursor cursor = {frame};
    struct packet packet = {0};
    __be16 type;
    __u32 vlan;

    if (!read_ethernet(&cursor, &type, &vlan) || (vlan && vlan != claims.vlan) ||
        (type != bpf_htons(ETH_P_IP) && type != bpf_htons(ETH_P_IPV6)) ||
        !read_ip(&cursor, type == bpf_htons(ETH_P_IPV6), &packet))
        return KERNELS;

    const enum verdict verdict = judge_packet(&cursor, &packet, digest);

    if (verdict == KERNELS || vlan == claims.vlan)
        return verdict;
    /* The device has probably taken the tag off, but nothing here can tell which it was. */
    claims.missing_tag = 1;
    return KERNELS;
}

static __always_inline enum verdict judge_frame(struct xdp_md *frame, __u64 *digest)
{
    const struct iphdr *ip = claims.vlan ? NULL : plain_ipv4(frame, sizeof(struct tcphdr));

    if (!ip || (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP))
        return judge_any(frame, digest);

    const struct packet packet = packet_of(ip);
    const void *payload = ip + 1;

    return packet.protocol == IPPROTO_TCP ? judge_segment(frame, &packet, payload, digest)
                                          : judge_udp(&packet, payload, digest);
}

static __always_inline enum verdict judge(struct xdp_md *frame, __u32 queue)
{
    __u64 digest = 0;
    const enum verdict verdict = judge_frame(frame, &digest);

    if (verdict != FIREWALLS)
        return verdict;
    note_passed(digest, queue);
    return KERNELS;
}

static __always_inline __u32 raw_claim_of(__u32 queue)
{
    __u64 index = queue;

    /* Without CAP_PERFMON, Linux 6.1 wants the bound to hold even if the test is mispredicted. */
    barrier_var(index);
    return queue < CLAIM_MAX_QUEUES ? claims.raw[index % CLAIM_MAX_QUEUES] : 0;
}

static __always_inline void add_timestamp(struct xdp_md *frame)
{
    struct claim_timestamp timestamp = {claims.queues.timestamp_mark, bpf_ktime_get_ns()};

    if (timestamp.mark && bpf_xdp_adjust_head(frame, -(int)sizeof timestamp) == 0)
        bpf_xdp_store_bytes(frame, 0, &timestamp, sizeof timestamp);
}

SEC("xdp")
int weft_claim(struct xdp_md *frame)
{
    const __u32 queue = queue_number(&claims.queues, frame->ingress_ifindex, frame->rx_queue_index);
    const __u32 raw = raw_claim_of(queue);
    const enum verdict verdict =
        raw && is_claimed_raw(frame, raw, claims.vlan) ? RAW_FRAME : judge(frame, queue);

    if (verdict == KERNELS)
        return XDP_PASS;

    const int is_feed = verdict == DATAGRAM || verdict == RAW_FRAME;
    const int action = redirect_to_socket(&claims.queues, queue, is_feed);

    if (action == XDP_REDIRECT && is_feed)
        add_timestamp(frame);
    if (action != XDP_ABORTED)
        return action;
    /* A queue was added after the start. The kernel would reset a connection of Weft's. */
    claims.stray_queue = queue + 1;
    return verdict == EITHERS || verdict == DATAGRAM ? XDP_PASS : XDP_DROP;
}
