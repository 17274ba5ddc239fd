/*
 * How work reaches a shard, and what makes work on several shards atomic.
 *
 * Such work joins the queues of all its shards in one step, so any two pieces of it are in the same
 * order everywhere, and none can wait for a later one. Work on one shard runs what is queued there
 * before itself. So once a client has seen an effect on one shard, it finds the rest on the others.
 * While a queue is empty, its shard takes no lock.
 */
#pragma once

#include "shard.h"

/* It must not wait. It runs on the shard's reactor, in any fiber. */
typedef void shard_function(struct shard *shard, void *arg);

void shard_run_queued(struct shard *own, shard_function *fn, void *arg);

/* Runs fn on the caller's own shard. It waits only while that is held. */
static inline void shard_run(struct shard *own, shard_function *fn, void *arg)
{
    if (__builtin_expect(own->queue.is_in_use, 0)) {
        shard_run_queued(own, fn, arg);
        return;
    }
    shard_set_time(own);
    fn(own, arg);
}

/* Some of the shards, by id, in rising order. The ids are the caller's. */
struct shard_list {
    const unsigned *ids;
    size_t count;
};

/* Runs fn on each shard, each in its own time. Returns 0, -ECANCELED or -ENOMEM. */
int shards_visit(struct shard_list shards, shard_function *fn, void *arg);

/* The same as one atomic step. It cannot fail, and a cancel does not stop it. */
void shards_visit_atomically(struct shard_list shards, shard_function *fn, void *arg);

/*
 * For work that must read one shard before it writes another. Until the release, nothing else runs
 * on these shards, their time stands still, and the caller uses their stores from its own reactor.
 * Meanwhile it must not visit or hold any shard, nor wait for a client.
 */
void shards_hold(struct shard_list *shards);
void shards_release(struct shard_list *shards);
