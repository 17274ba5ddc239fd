/* The cache as a whole: a shard on each reactor, and who owns which key. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <weft/weft.h>

#include "bytes.h"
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
    weft_local *own_shard;
    struct shard **shards; /* by id */
} cache;

static inline bool buffers_have_room(size_t size)
{
    return bytes_in_use + size <= cache.all_buffers;
}

struct counts {
    uint64_t clients;
    uint64_t evicted_clients;
    uint64_t connections;
    uint64_t commands;
    uint64_t batches; /* that were sent to another shard */
};

/* visit.c's. Any reactor may add to it. */
struct visit_queue {
    alignas(64) pthread_mutex_t lock;
    STAILQ_HEAD(, visit) visits;
    _Atomic bool is_in_use; /* it has visits, or the shard is held */
};

/* Only its reactor touches it, but for the queue, and for the store while that has a holder. */
struct shard {
    struct visit_queue queue;
    unsigned id;
    weft_time wall_clock_offset;
    struct counts counts;
    TAILQ_HEAD(, client) clients;
    struct batch *spare_batches; /* batch.c's */
    size_t spare_batch_count;
    struct batch *gathering; /* gather.c's */
    const void *holder;      /* see shards_hold */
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
