/* Sends the packets that are Weft's to the receiving queue's AF_XDP socket, and all else on up. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "claim_abi.h"

#define FRAGMENT_OFFSET 0x1fff
#define MORE_FRAGMENTS 0x2000
#define ICMP_UNREACHABLE 3
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12

/* How both TCP and UDP begin. */
struct ports {
    __be16 source;
    __be16 destination;
};

/* An error quotes what was sent. Weft sends no IP options. */
struct icmp_error {
    __u8 type;
    __u8 rest[7];
    struct iphdr sent;
    struct ports ports;
};

struct claims claims;

struct {
    __uint(type, BPF_MAP_TYPE_XSKMAP);
    __uint(max_entries, CLAIM_MAX_QUEUES);
    __type(key, __u32);
    __type(value, __u32);
} sockets SEC(".maps");

enum verdict {
    KERNELS,
    WEFTS,
    EITHERS, /* it begins something, which Weft's kernel socket can serve too */
};

static __always_inline int is_own_flow(__u32 local_ip, __be16 local_port, __u32 remote_ip,
                                       __be16 remote_port)
{
    return claims.flows[bpf_ntohs(local_port)] == CLAIM_FLOW(local_ip, remote_ip, remote_port);
}

static __always_inline int is_own_port(enum claim_protocol protocol, __u32 address, __be16 port)
{
    const __u64 word = claims.ports[protocol][bpf_ntohs(port)];

    if (CLAIM_COUNT(word) == 0 || (CLAIM_ADDRESS(word) != 0 && CLAIM_ADDRESS(word) != address))
        return 0;
    /* What the host forwards, to a container for one, is not Weft's whatever its port. */
    for (int i = 0; i < CLAIM_MAX_ADDRESSES; i++)
        if (claims.addresses[i] == address)
            return address != 0;
    return 0;
}

/*
 * From before the port was claimed: a predecessor's that is draining, or Weft's own kernel
 * listener's.
 */
static __always_inline int kernel_has_connection(struct xdp_md *packet, const struct iphdr *ip,
                                                 const struct tcphdr *tcp)
{
    struct bpf_sock_tuple tuple = {.ipv4 = {ip->saddr, ip->daddr, tcp->source, tcp->dest}};
    struct bpf_sock *socket =
        bpf_skc_lookup_tcp(packet, &tuple, sizeof tuple.ipv4, BPF_F_CURRENT_NETNS, 0);

    if (!socket)
        return 0;

    const int connected = socket->state != BPF_TCP_LISTEN && socket->state != BPF_TCP_TIME_WAIT;

    bpf_sk_release(socket);
    return connected;
}

static __always_inline enum verdict judge_tcp(struct xdp_md *packet, const struct iphdr *ip,
                                              const struct tcphdr *tcp)
{
    if (is_own_flow(ip->daddr, tcp->dest, ip->saddr, tcp->source))
        return WEFTS;
    if (!is_own_port(CLAIM_TCP, ip->daddr, tcp->dest) || kernel_has_connection(packet, ip, tcp))
        return KERNELS;
    return tcp->syn ? EITHERS : WEFTS;
}

static __always_inline int is_own_error(const struct icmp_error *error)
{
    const struct iphdr *sent = &error->sent;

    if ((error->type != ICMP_UNREACHABLE && error->type != ICMP_TIME_EXCEEDED &&
         error->type != ICMP_PARAMETER_PROBLEM) ||
        sent->ihl != 5)
        return 0;
    if (sent->protocol == IPPROTO_UDP)
        return is_own_port(CLAIM_UDP, sent->saddr, error->ports.source);
    return sent->protocol == IPPROTO_TCP &&
           (is_own_flow(sent->saddr, error->ports.source, sent->daddr, error->ports.destination) ||
            is_own_port(CLAIM_TCP, sent->saddr, error->ports.source));
}

static __always_inline enum verdict judge(struct xdp_md *packet, const void *data, const void *end)
{
    const struct ethhdr *ether = data;
    const struct iphdr *ip = (const void *)(ether + 1);

    if ((const void *)(ip + 1) > end || ether->h_proto != bpf_htons(ETH_P_IP) ||
        ip->frag_off & bpf_htons(FRAGMENT_OFFSET))
        return KERNELS;

    const void *payload = (const __u32 *)ip + ip->ihl;
    const struct ports *ports = payload;

    /*
     * Even a first fragment, or the kernel would put the segment together and answer with a reset.
     */
    if (ip->protocol == IPPROTO_TCP)
        return payload + sizeof(struct tcphdr) <= end ? judge_tcp(packet, ip, payload) : KERNELS;
    /* The kernel puts a datagram together, and gives it to Weft's kernel socket. */
    if (ip->frag_off & bpf_htons(MORE_FRAGMENTS))
        return KERNELS;
    if (ip->protocol == IPPROTO_UDP && payload + sizeof *ports <= end)
        return is_own_port(CLAIM_UDP, ip->daddr, ports->destination) ? EITHERS : KERNELS;
    if (ip->protocol == IPPROTO_ICMP && payload + sizeof(struct icmp_error) <= end)
        return is_own_error(payload) ? EITHERS : KERNELS;
    return KERNELS;
}

/* The verifier turns the context's 32-bit fields into pointers. */
static __always_inline const void *pointer_from(long field)
{
    return (const void *)field; /* NOLINT(performance-no-int-to-ptr) */
}

SEC("xdp")
int weft_claim(struct xdp_md *packet)
{
    const enum verdict verdict =
        judge(packet, pointer_from(packet->data), pointer_from(packet->data_end));

    if (verdict == KERNELS)
        return XDP_PASS;
    if (bpf_redirect_map(&sockets, packet->rx_queue_index, XDP_DROP) == XDP_REDIRECT)
        return XDP_REDIRECT;
    /* A queue was added after the start. The kernel would reset a connection of Weft's. */
    claims.stray_queue = packet->rx_queue_index + 1;
    return verdict == EITHERS ? XDP_PASS : XDP_DROP;
}
