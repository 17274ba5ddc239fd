/* What the XDP program and its loader share. Addresses and ports are in network byte order. */
#pragma once

#include "claim_queues.h"

#define CLAIM_MAX_ADDRESSES 64
#define CLAIM_MAX_GROUPS 1300

enum claim_protocol { CLAIM_TCP, CLAIM_UDP };

/*
 * A port's word has the top of the address's digest, or 0 for each of the interface's; the families
 * that it takes; and how many claims there are.
 */
#define CLAIM_ADDRESS_BITS (~0ULL << 24)
#define CLAIM_IPV6 (1ULL << 23)
#define CLAIM_IPV4 (1ULL << 22)
#define CLAIM_COUNT_BITS (CLAIM_IPV4 - 1)

/* A queue's word for raw frames is 0, or one of these and a value in host byte order. */
#define CLAIM_RAW_ALL (1U << 16)
#define CLAIM_RAW_ETHER_TYPE (1U << 17)
#define CLAIM_RAW_UDP_PORT (1U << 18)

#define CLAIM_MAX_REACTORS 1024
#define CLAIM_RING_SIZE (1 << 20)
#define CLAIM_SLOTS 65536
#define CLAIM_BUCKET_SIZE 16 /* a cache line */

/* Which of Weft's packets go by way of the kernel, unless their flow has been admitted. */
enum claim_scope {
    CLAIM_JUDGE_NONE,
    CLAIM_JUDGE_OPENINGS, /* SYNs and datagrams, until the reactors have listed what is open */
    CLAIM_JUDGE_ALL,
};

/* That the XDP program has passed a flow's packet to the kernel, and wants it back. */
struct claim_note {
    union {
        struct {
            __u32 tag;
            __u16 epoch;
            __u16 reactor;
        };
        __u64 word;
    };
};

/* Each table is indexed by claim_tuple_digest. */
struct claim_firewall {
    __u32 connections[CLAIM_SLOTS][CLAIM_BUCKET_SIZE]; /* tags of Weft's; 0 in a free slot */
    __u64 udp[CLAIM_SLOTS]; /* an admitted flow's digest, plus the epoch in which that was */
    struct claim_note notes[CLAIM_SLOTS];
    __u16 reactor_of_queue[CLAIM_MAX_QUEUES];
    __u64 seed;
    __u32 epoch;
    __u32 scope;   /* an enum claim_scope */
    __u32 retired; /* the reactors have stopped reading their rings */
} __attribute__((aligned(64)));

/* A ring's record of a packet that the firewall has let in. Its TCP or UDP header follows. */
struct claim_admitted {
    __u64 source[2];
    __u64 destination[2];
    __u32 size;
    __u16 protocol;
    __u16 checksum_good;
};

/* Even as an index a port is not swapped: Linux 6.1's verifier loses its bounds in the swap. */
struct claims {
    __u64 addresses[CLAIM_MAX_ADDRESSES]; /* digests of the interface's; 0 in a free slot */
    __u64 ports[2][65536];
    __u64 flows[65536]; /* digests, by local port; 0 for none */
    struct claim_firewall firewall;
    __u32 raw[CLAIM_MAX_QUEUES];
    __u32 vlan;        /* 0 for none */
    __u32 stray_queue; /* 1 more than a queue that had Weft's packets and no socket */
    __u32 missing_tag; /* set by a packet that would have been Weft's with a tag */
    struct claim_queues queues;
};

/* One to one, and every bit reaches the top. */
static inline __u64 claim_mix(__u64 word)
{
    word = (word ^ word >> 32) * 0x9e3779b97f4a7c15ULL;
    return word ^ word >> 32;
}

/*
 * A digest is one word, so it changes at once under the running program. It needs no key: whoever
 * makes one collide only sends Weft a packet that it drops. An IPv4 address is given mapped.
 */
static inline __u64 claim_address_digest(__u64 first_half, __u64 second_half)
{
    return claim_mix(claim_mix(first_half) ^ second_half);
}

/* An outgoing connection claims only its flow: the host's NAT may use the same port for others. */
static inline __u64 claim_flow_digest(__u64 local, __u64 remote, __be16 remote_port)
{
    return (claim_mix(local ^ remote_port) ^ remote) | 1;
}

static inline __u64 claim_group_digest(__u64 first_half, __u64 second_half, __be16 port)
{
    return claim_mix(claim_address_digest(first_half, second_half) ^ port);
}

/* This one has a secret seed, since a collision would get a packet past the firewall. */
static inline __u64 claim_tuple_digest(__u64 seed, const __u64 local[2], __be16 local_port,
                                       const __u64 remote[2], __be16 remote_port)
{
    __u64 digest = claim_mix(seed ^ ((__u32)local_port << 16 | remote_port));

    digest = claim_mix(claim_mix(digest ^ remote[0]) ^ remote[1]);
    return claim_mix(claim_mix(digest ^ local[0]) ^ local[1]);
}

static inline __u32 claim_tag(__u64 digest)
{
    return (__u32)(digest >> 32) | 1;
}

static inline __u32 *claim_bucket(struct claim_firewall *firewall, __u64 digest)
{
    return firewall->connections[digest % CLAIM_SLOTS];
}

/* A note is written in two places, so that another flow's seldom replaces it before it is read. */
static inline volatile struct claim_note *claim_note_at(struct claim_firewall *firewall,
                                                        __u64 digest, int which)
{
    return &firewall->notes[(digest >> 16 * which) % CLAIM_SLOTS];
}
