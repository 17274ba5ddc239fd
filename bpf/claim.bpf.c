/* Sends the packets that are Weft's to the receiving queue's AF_XDP socket, and all else on up. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "claim_abi.h"

#define FRAGMENT_BITS 0x3fff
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

static __always_inline int is_claimed(__u8 protocol, __u32 address, __be16 port)
{
    if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
        return 0;

    const __u32 index = bpf_ntohs(port);
    const __u64 word =
        protocol == IPPROTO_TCP ? claims.ports[CLAIM_TCP][index] : claims.ports[CLAIM_UDP][index];

    if (CLAIM_COUNT(word) == 0 || (CLAIM_ADDRESS(word) != 0 && CLAIM_ADDRESS(word) != address))
        return 0;
    /* What the host forwards, to a container for one, is not Weft's whatever its port. */
    for (int i = 0; i < CLAIM_MAX_ADDRESSES && claims.addresses[i] != 0; i++)
        if (claims.addresses[i] == address)
            return 1;
    return 0;
}

static __always_inline int is_wefts(const void *data, const void *end)
{
    const struct ethhdr *ether = data;
    const struct iphdr *ip = (const void *)(ether + 1);

    /* The kernel puts fragments together, and gives the datagram to Weft's kernel socket. */
    if ((const void *)(ip + 1) > end || ether->h_proto != bpf_htons(ETH_P_IP) ||
        ip->frag_off & bpf_htons(FRAGMENT_BITS))
        return 0;

    const void *payload = (const __u32 *)ip + ip->ihl;
    const struct ports *ports = payload;
    const struct icmp_error *error = payload;

    if (ip->protocol != IPPROTO_ICMP)
        return (const void *)(ports + 1) <= end &&
               is_claimed(ip->protocol, ip->daddr, ports->destination);
    return (const void *)(error + 1) <= end &&
           (error->type == ICMP_UNREACHABLE || error->type == ICMP_TIME_EXCEEDED ||
            error->type == ICMP_PARAMETER_PROBLEM) &&
           error->sent.ihl == 5 &&
           is_claimed(error->sent.protocol, error->sent.saddr, error->ports.source);
}

SEC("xdp")
int weft_claim(struct xdp_md *packet)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the verifier turns these fields into pointers */
    if (!is_wefts((const void *)(long)packet->data, (const void *)(long)packet->data_end))
        return XDP_PASS;
    return (int)bpf_redirect_map(&sockets, packet->rx_queue_index, XDP_PASS);
}
