/* Picks which reactor's socket of a reuseport group gets a new connection or a datagram. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "steering_abi.h"

/* A handshake that never completes is a pick that is never accepted. It counts for this long. */
#define PICK_LIFETIME_NS 200000000

/* Set by the loader, so the verifier sees constants and drops the other policies. */
const volatile __u32 policy;
const volatile __u32 reactor_count;
const volatile __u16 reactor_on_cpu[STEERING_MAX_CPUS]; /* reactor_count where there is none */

struct {
    __uint(type, BPF_MAP_TYPE_REUSEPORT_SOCKARRAY);
    __type(key, __u32);
    __type(value, __u64);
} sockets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct steering_load);
} loads SEC(".maps");

struct survey {
    __u64 now_ns;
    __u64 total;
    __u64 least_load;
    __u64 local_load;
    __u32 least;
    __u32 local;
};

static long survey_reactor(__u32 reactor, void *context)
{
    struct survey *survey = context;
    struct steering_load *load = bpf_map_lookup_elem(&loads, &reactor);

    if (!load)
        return 1;

    const __u64 accepted = load->accepted;

    if (load->picked < accepted || survey->now_ns > load->picked_reset_ns + PICK_LIFETIME_NS) {
        load->picked = accepted;
        load->picked_reset_ns = survey->now_ns;
    }

    const __u64 held = load->open + load->picked - accepted;

    survey->total += held;
    if (reactor == survey->local)
        survey->local_load = held;
    if (held < survey->least_load) {
        survey->least_load = held;
        survey->least = reactor;
    }
    return 0;
}

static __u32 local_reactor(void)
{
    return reactor_on_cpu[bpf_get_smp_processor_id() % STEERING_MAX_CPUS];
}

static __u32 pick_by_load(void)
{
    struct survey survey = {
        .now_ns = bpf_ktime_get_ns(), .least_load = ~0ULL, .local = local_reactor()};

    bpf_loop(reactor_count, survey_reactor, &survey, 0);

    const __u64 share = survey.total / reactor_count;
    const int stay = policy == STEER_LOCAL && survey.local < reactor_count &&
                     survey.local_load <= share + share / 8;
    const __u32 reactor = stay ? survey.local : survey.least;
    struct steering_load *load = bpf_map_lookup_elem(&loads, &reactor);

    if (load)
        __sync_fetch_and_add(&load->picked, 1);
    return reactor;
}

static __u32 hash_source(struct sk_reuseport_md *packet)
{
    __u32 words[4] = {0};

    if (packet->eth_protocol == bpf_htons(ETH_P_IP))
        bpf_skb_load_bytes_relative(packet, __builtin_offsetof(struct iphdr, saddr), words, 4,
                                    BPF_HDR_START_NET);
    else
        bpf_skb_load_bytes_relative(packet, __builtin_offsetof(struct ipv6hdr, saddr), words, 16,
                                    BPF_HDR_START_NET);
    return bpf_ntohl(words[0] ^ words[1] ^ words[2] ^ words[3]) * STEERING_SOURCE_MULTIPLIER >> 16;
}

SEC("sk_reuseport")
int steer(struct sk_reuseport_md *packet)
{
    __u32 reactor = packet->hash % reactor_count;

    if (policy == STEER_LOCAL || policy == STEER_LEAST)
        reactor = pick_by_load();
    else if (policy == STEER_QUEUE && local_reactor() < reactor_count)
        reactor = local_reactor();
    else if (policy == STEER_SOURCE)
        reactor = hash_source(packet) % reactor_count;

    /* If that socket has closed, nothing is selected and the kernel picks among the rest. */
    bpf_sk_select_reuseport(packet, &sockets, &reactor, 0);
    return SK_PASS;
}
