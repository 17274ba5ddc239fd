/* Sends the packets that are Weft's to the receiving queue's AF_XDP socket, and all else on up. */
#include <linux/tcp.h>

#include "claim_abi.h"
#include "claim_groups.h"
#include "claim_parse.h"
#include "claim_raw.h"
#include "claim_redirect.h"

#define ICMP_UNREACHABLE 3
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12
#define ICMPV6_FIRST_ERROR 1
#define ICMPV6_LAST_ERROR 4

/* How both TCP and UDP begin. */
struct ports {
    __be16 source;
    __be16 destination;
};

struct claims claims;

enum verdict {
    KERNELS,
    WEFTS,
    EITHERS, /* it begins something, which Weft's kernel socket can serve too */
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

static __always_inline struct bpf_sock *
find_socket(struct xdp_md *frame, const struct packet *packet, const struct tcphdr *tcp)
{
    /* Not zeroed: without CAP_PERFMON, Linux 6.1 refuses a narrow store over a wide one. */
    struct bpf_sock_tuple tuple;

    if (!packet->is_v6) {
        tuple.ipv4 = (typeof(tuple.ipv4)){packet->source.words[3], packet->destination.words[3],
                                          tcp->source, tcp->dest};
        return bpf_skc_lookup_tcp(frame, &tuple, sizeof tuple.ipv4, BPF_F_CURRENT_NETNS, 0);
    }
    __builtin_memcpy(tuple.ipv6.saddr, &packet->source, sizeof packet->source);
    __builtin_memcpy(tuple.ipv6.daddr, &packet->destination, sizeof packet->destination);
    tuple.ipv6.sport = tcp->source;
    tuple.ipv6.dport = tcp->dest;
    return bpf_skc_lookup_tcp(frame, &tuple, sizeof tuple.ipv6, BPF_F_CURRENT_NETNS, 0);
}

/* From before the port was claimed: a draining predecessor's, or Weft's kernel listener's. */
static __always_inline int kernel_has_connection(struct xdp_md *frame, const struct packet *packet,
                                                 const struct tcphdr *tcp)
{
    struct bpf_sock *socket = find_socket(frame, packet, tcp);

    if (!socket)
        return 0;

    const int connected = socket->state != BPF_TCP_LISTEN && socket->state != BPF_TCP_TIME_WAIT;

    bpf_sk_release(socket);
    return connected;
}

static __always_inline enum verdict judge_tcp(struct xdp_md *frame, const struct packet *packet,
                                              const struct tcphdr *tcp)
{
    if (is_own_flow(&packet->destination, tcp->dest, &packet->source, tcp->source))
        return WEFTS;
    if (!is_own_port(CLAIM_TCP, packet->is_v6, &packet->destination, tcp->dest) ||
        kernel_has_connection(frame, packet, tcp))
        return KERNELS;
    return tcp->syn ? EITHERS : WEFTS;
}

static __always_inline enum verdict judge_udp(const struct packet *packet,
                                              const struct ports *ports)
{
    const int is_own =
        is_own_port(CLAIM_UDP, packet->is_v6, &packet->destination, ports->destination) ||
        is_own_group(packet, ports->destination);

    return is_own ? EITHERS : KERNELS;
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
    return sent.protocol == IPPROTO_TCP &&
           (is_own_flow(&sent.source, ports.source, &sent.destination, ports.destination) ||
            is_own_port(CLAIM_TCP, is_v6, &sent.source, ports.source));
}

static __always_inline enum verdict judge_packet(struct cursor *cursor, const struct packet *packet)
{
    struct tcphdr tcp;
    struct ports ports;

    /* Even a first fragment, or the kernel would put the segment together and send a reset. */
    if (packet->protocol == IPPROTO_TCP)
        return read_bytes(cursor, &tcp, sizeof tcp) ? judge_tcp(cursor->frame, packet, &tcp)
                                                    : KERNELS;
    /* The kernel puts a datagram together, and gives it to Weft's kernel socket. */
    if (packet->more_fragments)
        return KERNELS;
    if (packet->protocol == IPPROTO_UDP)
        return read_bytes(cursor, &ports, sizeof ports) ? judge_udp(packet, &ports) : KERNELS;
    if (packet->protocol == (packet->is_v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return is_own_error(cursor, packet->is_v6) ? EITHERS : KERNELS;
    return KERNELS;
}

static __always_inline enum verdict judge_any(struct xdp_md *frame)
{
    struct cursor cursor = {frame};
    struct packet packet = {0};
    __be16 type;
    __u32 vlan;

    if (!read_ethernet(&cursor, &type, &vlan) || (vlan && vlan != claims.vlan) ||
        (type != bpf_htons(ETH_P_IP) && type != bpf_htons(ETH_P_IPV6)) ||
        !read_ip(&cursor, type == bpf_htons(ETH_P_IPV6), &packet))
        return KERNELS;

    const enum verdict verdict = judge_packet(&cursor, &packet);

    if (verdict == KERNELS || vlan == claims.vlan)
        return verdict;
    /* The device has probably taken the tag off, but nothing here can tell which it was. */
    claims.missing_tag = 1;
    return KERNELS;
}

static __always_inline enum verdict judge(struct xdp_md *frame)
{
    const struct iphdr *ip = claims.vlan ? NULL : plain_ipv4(frame, sizeof(struct tcphdr));

    if (!ip || (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP))
        return judge_any(frame);

    const struct packet packet = packet_of(ip);
    const void *payload = ip + 1;

    return packet.protocol == IPPROTO_TCP ? judge_tcp(frame, &packet, payload)
                                          : judge_udp(&packet, payload);
}

static __always_inline __u32 raw_claim_of(__u32 queue)
{
    __u64 index = queue;

    /* Linux 6.1 sees the bound only if it is checked on the very register that indexes. */
    barrier_var(index);
    return index < CLAIM_MAX_QUEUES ? claims.raw[index] : 0;
}

SEC("xdp")
int weft_claim(struct xdp_md *frame)
{
    const __u32 queue = queue_number(&claims.queues, frame->ingress_ifindex, frame->rx_queue_index);
    const __u32 raw = raw_claim_of(queue);
    const enum verdict verdict =
        raw && is_claimed_raw(frame, raw, claims.vlan) ? WEFTS : judge(frame);

    if (verdict == KERNELS)
        return XDP_PASS;

    const int action = redirect_to_socket(&claims.queues, queue);

    if (action != XDP_ABORTED)
        return action;
    /* A queue was added after the start. The kernel would reset a connection of Weft's. */
    claims.stray_queue = queue + 1;
    return verdict == EITHERS ? XDP_PASS : XDP_DROP;
}
