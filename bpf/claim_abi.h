/* What the XDP program and its loader share. Addresses are in network byte order. */
#pragma once

#include <linux/types.h>

#define CLAIM_MAX_ADDRESSES 32
#define CLAIM_MAX_QUEUES 256

enum claim_protocol { CLAIM_TCP, CLAIM_UDP };

/* A port's word has the address in its upper half, or 0 for each of the interface's, and in its
 * lower half how many claims there are. */
#define CLAIM_ADDRESS(word) ((__u32)((word) >> 32))
#define CLAIM_COUNT(word) ((__u32)(word))

struct claims {
    __u32 addresses[CLAIM_MAX_ADDRESSES]; /* the interface's, and then zeroes */
    __u64 ports[2][65536];
};
