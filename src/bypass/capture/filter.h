/*
 * Classic BPF, as pcap_compile makes it. The `weft` command compiles, and this runs the result, so
 * that servers need not load libpcap and all that it links.
 */
#pragma once

#include <linux/filter.h>

#include "base/compiler.h"

enum { FILTER_MAX_STEPS = 1024 };

struct filter {
    size_t count;
    struct sock_filter steps[FILTER_MAX_STEPS];
};

/*
 * Whether the filter takes a frame of `whole_size`, of which `size` bytes are at `data`. Any
 * program is safe: a load or a jump out of range, or an unknown instruction, refuses the frame.
 */
bool filter_takes(const struct filter *filter, const uint8_t *data, uint32_t size,
                  uint32_t whole_size);
