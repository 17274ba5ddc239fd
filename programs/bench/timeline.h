/* The count of replies or frames over time. Only reactor 0 touches it. */
#pragma once

#include "shard.h"

enum { MAX_SAMPLES = 256 };

struct timeline {
    const struct shard *shards;
    weft_fiber *sampler; /* NULL once it has stopped */
    weft_time origin;    /* when the load began */
    unsigned count;
    struct sample {
        weft_time at;
        uint64_t total;
    } samples[MAX_SAMPLES];
};

/* Without the memory for a fiber, it stays empty. */
void timeline_start(struct timeline *timeline, const struct shard *shards);

/* Does nothing unless it has been started. */
void timeline_stop(struct timeline *timeline);
