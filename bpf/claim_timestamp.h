/*
 * What the XDP program puts in front of a datagram or a raw frame, and the reactor takes off. It is
 * a header and not XDP metadata, which some drivers and kernels do not offer.
 */
#pragma once

#include <linux/types.h>

struct claim_timestamp {
    __u64 mark; /* a secret, so that no sender can have its own frame taken for such a header */
    __u64 monotonic_ns;
};
