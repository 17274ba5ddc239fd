/*
 * One reactor's keys, with their expiry and a limit on their memory. It does no I/O, reads no clock
 * and never waits. Entries move, so a pointer to one is valid only until the next call on the
 * store.
 */
#pragma once

#include <sys/queue.h>
#include <weft/buffer.h>

#include "table.h"

/* Entries up to this size are kept in piles, one for each of these sizes. */
enum { MAX_PILED = 256 << 10, SIZE_CLASSES = 705 };

enum { MIN_STORE_LIMIT = 1 << 20 };

struct store {
    struct table table;
    int64_t now; /* the owner sets it */
    size_t limit;
    size_t entry_memory;
    size_t fresh_memory; /* taken from the system since spare memory was last looked for */
    size_t expiring;     /* entries that have an expiry */
    uint64_t evicted;
    uint64_t expired;
    uint64_t hits; /* the owner counts these two */
    uint64_t misses;

    /* Age is counted in memory that has been handed out, since that is what forces an eviction. */
    uint32_t use_clock;
    size_t since_tick;
    uint64_t random;

    uint64_t sweep_at;                      /* a hash */
    TAILQ_HEAD(, large_entry) large, spare; /* those in use, and those that await store_trim */
    struct pile piles[SIZE_CLASSES];
};

/* Precondition: it is zeroed. Returns false without memory. Either way the caller frees it. */
bool store_init(struct store *store, const weft_hash_key *secret, size_t limit);
void store_free(struct store *store);

static inline size_t store_memory(const struct store *store)
{
    return store->entry_memory + table_memory(&store->table);
}

/* Whether a store with this limit could take such a key and value, if it held no other. */
bool store_could_take(size_t limit, size_t key_size, size_t value_size);

/* The key's entry, which counts as used, or NULL. */
const struct entry *store_find(struct store *store, const struct key *key);

/*
 * Gives the key this expiry and a value of `size` bytes, for which it evicts other keys as needed.
 * Returns the value, for the caller to fill. With `keep`, it starts with what fits of the old one.
 * Returns NULL, with the key as it was, if it is too large or there is no memory.
 */
char *store_put(struct store *store, const struct key *key, size_t size, int64_t expiry, bool keep);

/*
 * The buffer that holds an entry that is too large for a pile, or NULL. While the buffer has
 * another reference, the value in it does not change or move, whatever becomes of the key.
 */
weft_buffer *store_buffer_of(const struct entry *entry);

/* Returns whether the key was there. */
bool store_delete(struct store *store, const struct key *key);

/* Any entry, or NULL if it finds none that is alive. */
const struct entry *store_sample(struct store *store);

/* Deletes every key at once, and leaves the returning of their memory to store_trim. */
void store_flush(struct store *store);

/* The rest is upkeep, in short steps. */

struct sweep {
    size_t examined;
    size_t expired;
};

/* Deletes what has expired in the next segment. store->sweep_at is 0 again after the last. */
struct sweep store_sweep(struct store *store);

/* Gives the system one piece of spare memory. Returns its size, or 0 if there is none. */
size_t store_trim(struct store *store);

/* Each of its piles, for an index up to SIZE_CLASSES itself. */
static inline struct pile *store_pile(struct store *store, size_t index)
{
    return index < SIZE_CLASSES ? &store->piles[index] : &store->table.segments;
}
