/* The cache as a whole: a shard on each reactor, which alone touches it, and who owns which key. */
#pragma once

#include <weft/weft.h>

#include "store.h"

/* Read-only once the server listens. */
extern struct cache {
    uint64_t max_memory;
    uint64_t client_buffer;
    uint64_t all_buffers;
    weft_time timeout;
    weft_time idle_timeout;
    weft_time started;
    weft_hash_key secret;
    unsigned shard_count;
    weft_local *shards;
} cache;

struct counts {
    uint64_t clients;
    uint64_t evicted_clients;
    uint64_t connections;
    uint64_t commands;
    uint64_t hits;
    uint64_t misses;
    uint64_t batches; /* that were sent to another shard */
};

struct shard {
    unsigned id;
    weft_time wall_clock_offset;
    struct counts counts;
    struct batch *spare_batches; /* batch.c's */
    size_t spare_batch_count;
    struct batch *gathering; /* gather.c's */
    struct store store;
};

/* For weft_local_new. */
int shard_open(void *state, void *arg);
void shard_close(struct shard *shard);

static inline void shard_set_time(struct shard *shard)
{
    shard->store.now = (weft_now_coarse() + shard->wall_clock_offset) / WEFT_MILLISECOND;
}

unsigned shard_owner_among_many(const struct key *key);

static inline unsigned shard_owner(const struct key *key)
{
    return cache.shard_count == 1 ? 0 : shard_owner_among_many(key);
}

/*
 * Runs fn on a shard's reactor, and waits for it. On the caller's own, that is a plain call, so
 * nothing else runs in between. Returns 0, -ECANCELED or -ENOMEM.
 */
int shard_visit(unsigned id, void (*fn)(struct shard *shard, void *arg), void *arg);
