/* A shard's life, and its upkeep between requests. */
#include "shard.h"

#include <malloc.h>
#include <sys/param.h>
#include <time.h>

#define UPKEEP_INTERVAL (100 * WEFT_MILLISECOND)

/* A sweep goes on while one entry in 16 has expired, and for 16,384 entries beyond that. */
enum { SWEEP_CREDIT = 16384, CREDIT_FOR_EXPIRED = 16, COST_OF_SEGMENT = 16 };

/* While buffers take this much, malloc is trimmed at that interval. */
enum { MANY_BUFFERS = 8 << 20 };
#define TRIM_INTERVAL (500 * WEFT_MILLISECOND)

struct cache cache;

static void read_wall_clock(struct shard *shard)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    shard->wall_clock_offset = now.tv_sec * WEFT_SECOND + now.tv_nsec - weft_now();
    shard_set_time(shard);
}

/* Sleeps, and then for as long as the store is another's. Returns false after a cancel. */
static bool pause_upkeep(const struct shard *shard, weft_time duration)
{
    int error = weft_sleep(duration);

    while (!error && shard->holder)
        error = weft_sleep(WEFT_MILLISECOND);
    return !error;
}

/* A yield could come back within the turn. This lets requests in, and their replies out. */
static bool give_way(const struct shard *shard)
{
    return pause_upkeep(shard, 1);
}

/* This and the next two return false after a cancel. */
static bool sweep_expired(struct shard *shard)
{
    struct store *store = &shard->store;

    for (int64_t credit = SWEEP_CREDIT; credit > 0 && store->expiring > 0;) {
        const struct sweep sweep = store_sweep(store);

        credit += (int64_t)(sweep.expired * CREDIT_FOR_EXPIRED - sweep.examined) - COST_OF_SEGMENT;
        credit = MIN(credit, SWEEP_CREDIT);
        if (store->sweep_at == 0)
            break;
        if (sweep.examined > 0 && !give_way(shard))
            return false;
    }
    return true;
}

static bool return_spare_memory(struct shard *shard)
{
    while (store_trim(&shard->store) > 0)
        if (!give_way(shard))
            return false;
    return true;
}

static bool make_huge_pages(struct shard *shard)
{
    for (size_t index = 0; index <= SIZE_CLASSES; index++) {
        struct pile *pile = store_pile(&shard->store, index);

        for (void *block; (block = pile_next_full_block(pile));) {
            pile->pinned = block;
            weft_offload(pile_make_huge, block, NULL, WEFT_FOREVER);
            pile_unpin(pile, block);
            if (!give_way(shard))
                return false;
        }
    }
    return true;
}

static int trim_malloc(void *unused)
{
    malloc_trim(0);
    return 0;
}

/* malloc keeps the pages of freed buffers that lie among others, unless it is asked not to. */
static void return_buffer_memory(void)
{
    static size_t peak;
    static weft_time next_trim;

    peak = MAX(peak, bytes_in_use);
    if (peak < MANY_BUFFERS || weft_now() < next_trim)
        return;
    peak = bytes_in_use;
    weft_offload(trim_malloc, NULL, NULL, WEFT_FOREVER);
    next_trim = weft_after(TRIM_INTERVAL);
}

static int keep_up(void *argument)
{
    struct shard *shard = argument;

    weft_set_name(weft_self(), "upkeep");
    while (pause_upkeep(shard, UPKEEP_INTERVAL)) {
        read_wall_clock(shard);
        if (!sweep_expired(shard) || !return_spare_memory(shard) || !make_huge_pages(shard))
            break;
        if (shard->id == 0)
            return_buffer_memory();
    }
    return 0;
}

int shard_open(void *state, void *arg)
{
    struct shard *shard = state;
    int error = -ENOMEM;

    shard->id = weft_reactor_id();
    cache.shards[shard->id] = shard;
    TAILQ_INIT(&shard->clients);
    STAILQ_INIT(&shard->queue.visits);
    pthread_mutex_init(&shard->queue.lock, NULL);
    read_wall_clock(shard);
    if (store_init(&shard->store, &cache.secret, cache.max_memory / cache.shard_count))
        error = weft_spawn(NULL, keep_up, shard);
    if (error)
        shard_close(shard);
    return error;
}

void shard_close(struct shard *shard)
{
    store_free(&shard->store);
}

/* As in Redis Cluster, keys with the same text in their first braces stay together. */
unsigned shard_owner_among_many(const struct key *key)
{
    enum { UNUSED_BITS = 64 - POSITION_BITS };
    const char *const end = key->text.data + key->text.size;
    const char *open = memchr(key->text.data, '{', key->text.size);
    const char *close = open ? memchr(open, '}', (size_t)(end - open)) : NULL;
    const uint64_t hash = close && close > open + 1
                              ? weft_hash(&cache.secret, open + 1, (size_t)(close - open - 1))
                              : key->hash;

    return (unsigned)(hash % (1U << UNUSED_BITS) * cache.shard_count >> UNUSED_BITS);
}
