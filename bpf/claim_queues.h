/*
 * What the XDP program knows of the device's queues, and counts on them. The queues of a bond's
 * members are numbered in one series, which also indexes the map of sockets.
 */
#pragma once

#include <linux/types.h>

#define CLAIM_MAX_QUEUES 256
#define CLAIM_MAX_MEMBERS 8

struct claim_member {
    __u32 ifindex; /* 0 in a free slot */
    __u32 first_queue;
    __u32 queue_count;
    __u32 standby; /* the kernel would drop what arrives on it */
};

/* The counts wrap round. Only the CPU that polls the queue writes them. */
struct claim_queue {
    __u32 redirected;
    __u32 redirect_limit; /* the reactor's: how far `redirected` may go, if there is a limit */
    __u32 over_limit;
    __u32 feeds_over_limit; /* those of `over_limit` that were datagrams or raw frames */
    __u32
        feed_reserve; /* the reactor's: room that only those may take. If not 0, there is a limit */
} __attribute__((aligned(64)));

struct claim_queues {
    struct claim_member members[CLAIM_MAX_MEMBERS]; /* none unless the device has members */
    __u32 limits_redirects;
    __u64 timestamp_mark; /* see claim_timestamp.h. 0 for no timestamps */
    struct claim_queue each[CLAIM_MAX_QUEUES];
};
