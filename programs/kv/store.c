/* Where entries live, and how they are evicted and expire. */
#include "store.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { EVICTION_SAMPLES = 6, TICKS_IN_LIMIT = 256, USE_CLOCK_MASK = (1 << USE_CLOCK_BITS) - 1 };

/* What the table may still hold when every other key has been evicted. */
enum { TABLE_RESERVE = 64 << 10 };

/* It is at the start of `buffer`, and the entry follows. */
struct large_entry {
    TAILQ_ENTRY(large_entry) link;
    size_t footprint;
    weft_buffer *buffer;
};

weft_buffer *store_buffer_of(const struct entry *entry)
{
    if (entry_size(entry) <= MAX_PILED)
        return NULL;
    return ((const struct large_entry *)(const void *)entry - 1)->buffer;
}

/* Whether a reply is still being sent from it. */
static inline bool is_being_sent(const struct entry *entry)
{
    return store_buffer_of(entry) && weft_buffer_is_shared(store_buffer_of(entry));
}

/* Sizes go up in steps of 4 bytes, or of a 64th of the power of two below, if that is more. */
static inline unsigned step_bits(size_t size)
{
    return 63 - 6 - (unsigned)__builtin_clzl((size - 1) | 256);
}

static inline size_t footprint(size_t size)
{
    return ((size - 1) | (((size_t)1 << step_bits(size)) - 1)) + 1;
}

static struct pile *pile_for(struct store *store, size_t size)
{
    return &store->piles[(footprint(size) >> step_bits(size)) + (size_t)64 * (step_bits(size) - 2)];
}

bool store_init(struct store *store, const weft_hash_key *secret, size_t limit)
{
    store->limit = limit;
    store->random = weft_hash(secret, "", 0);
    TAILQ_INIT(&store->large);
    TAILQ_INIT(&store->spare);
    for (size_t size = 4; size <= MAX_PILED; size = footprint(size + 1))
        pile_for(store, size)->item_size = size;
    return table_init(&store->table, secret);
}

/* Returns its size. malloc would keep the pages, and piles could not use them. */
static size_t free_first_spare(struct store *store)
{
    struct large_entry *large = TAILQ_FIRST(&store->spare);
    const size_t size = large->footprint;
    const size_t page_size = (size_t)getpagesize();
    const size_t lead = -(uintptr_t)large % page_size;

    TAILQ_REMOVE(&store->spare, large, link);
    if (!weft_buffer_is_shared(large->buffer))
        madvise((char *)large + lead, (size - lead) / page_size * page_size, MADV_DONTNEED);
    weft_buffer_release(large->buffer);
    return size;
}

size_t store_trim(struct store *store)
{
    size_t size = TAILQ_EMPTY(&store->spare) ? 0 : free_first_spare(store);

    for (size_t index = 0; index <= SIZE_CLASSES && size == 0; index++)
        size = pile_trim(store_pile(store, index));
    return size;
}

/* Writes can outrun upkeep, so one that takes memory from the system gives as much spare back. */
static void pay_for_fresh_memory(struct store *store, size_t size)
{
    store->fresh_memory += size;
    if (store->fresh_memory < PILE_BLOCK)
        return;
    while (store->fresh_memory > 0 && (size = store_trim(store)) > 0)
        store->fresh_memory -= MIN(size, store->fresh_memory);
    store->fresh_memory = 0;
}

/* A spare one is often the entry that was just evicted for it. */
static struct entry *allocate_large(struct store *store, size_t size)
{
    struct large_entry *large = TAILQ_FIRST(&store->spare);

    if (large && large->footprint == size && !weft_buffer_is_shared(large->buffer)) {
        TAILQ_REMOVE(&store->spare, large, link);
    } else {
        weft_buffer *buffer;

        pay_for_fresh_memory(store, size);
        if (weft_buffer_new(&buffer, sizeof *large + size) < 0)
            return NULL;
        large = buffer->data;
        *large = (struct large_entry){.footprint = size, .buffer = buffer};
    }
    TAILQ_INSERT_TAIL(&store->large, large, link);
    return (struct entry *)(large + 1);
}

static struct entry *allocate(struct store *store, size_t size)
{
    if (size > MAX_PILED)
        return allocate_large(store, footprint(size));

    struct pile *pile = pile_for(store, size);

    if (pile->count == pile->touched)
        pay_for_fresh_memory(store, footprint(size));
    return pile_push(pile);
}

/* Precondition: the table holds every other entry, and not this one. */
static void deallocate(struct store *store, struct entry *entry, size_t size)
{
    if (size > MAX_PILED) {
        struct large_entry *large = (struct large_entry *)(void *)entry - 1;

        TAILQ_REMOVE(&store->large, large, link);
        TAILQ_INSERT_HEAD(&store->spare, large, link);
        return;
    }

    struct pile *pile = pile_for(store, size);
    const struct entry *top = pile_top(pile);

    if (top != entry) {
        const struct key key = key_make(&store->table.secret, entry_key(top));

        memcpy(entry, top, entry_size(top));
        table_replace(table_find(&store->table, key.hash, &key.text), entry);
    }
    pile->count--;
}

static void discard(struct store *store, struct entry *entry)
{
    store->entry_memory -= footprint(entry_size(entry));
    store->expiring -= entry->expires;
    deallocate(store, entry, entry_size(entry));
}

static void empty_slot(struct store *store, struct place place)
{
    struct entry *entry = entry_at(place);

    table_remove(&store->table, place);
    discard(store, entry);
}

static void delete_at(struct store *store, struct place place)
{
    empty_slot(store, place);
    table_shrink(&store->table, place.segment);
}

static inline struct place locate(const struct store *store, const struct key *key)
{
    return table_find(&store->table, key->hash, &key->text);
}

/* The same, but an entry that has expired is deleted first. */
static inline struct place locate_alive(struct store *store, const struct key *key)
{
    const struct place place = locate(store, key);

    if (!entry_at(place) || !entry_has_expired(entry_at(place), store->now))
        return place;
    store->expired++;
    delete_at(store, place);
    return locate(store, key);
}

const struct entry *store_find(struct store *store, const struct key *key)
{
    struct entry *entry = entry_at(locate_alive(store, key));

    /* Most reads leave the cache line clean. */
    if (entry && entry->used_at != store->use_clock)
        entry->used_at = store->use_clock;
    return entry;
}

bool store_delete(struct store *store, const struct key *key)
{
    const struct place place = locate_alive(store, key);

    if (!entry_at(place))
        return false;
    delete_at(store, place);
    return true;
}

static struct place sample(struct store *store)
{
    /* Knuth's linear congruential generator, whose low bits are weak. */
    store->random = store->random * 6364136223846793005U + 1442695040888963407U;
    return table_sample(&store->table, store->random ^ store->random >> 32);
}

/* Of a few entries, deletes one that has expired, or else the one that was used least recently. */
static void evict(struct store *store, const struct key *spared)
{
    struct place places[EVICTION_SAMPLES];
    const struct place *victim = NULL;
    uint32_t highest_age = 0;

    for (size_t i = 0; i < EVICTION_SAMPLES; i++) {
        places[i] = sample(store);
        __builtin_prefetch(entry_at(places[i]));
    }
    for (size_t i = 0; i < EVICTION_SAMPLES; i++) {
        const struct entry *entry = entry_at(places[i]);
        const uint32_t age = entry_has_expired(entry, store->now)
                                 ? UINT32_MAX
                                 : (store->use_clock - (uint32_t)entry->used_at) & USE_CLOCK_MASK;

        if (age >= highest_age && !text_equal(entry_key(entry), spared->text)) {
            victim = &places[i];
            highest_age = age;
        }
    }
    if (victim) {
        ++*(highest_age == UINT32_MAX ? &store->expired : &store->evicted);
        delete_at(store, *victim);
    }
}

static void count_allocation(struct store *store, size_t size)
{
    const size_t tick = store->limit / TICKS_IN_LIMIT;

    store->entry_memory += size;
    for (store->since_tick += size; store->since_tick >= tick; store->since_tick -= tick)
        store->use_clock = (store->use_clock + 1) & USE_CLOCK_MASK;
}

static bool fits(size_t limit, size_t key_size, size_t size)
{
    return key_size <= MAX_KEY && footprint(size) + TABLE_RESERVE <= limit;
}

bool store_could_take(size_t limit, size_t key_size, size_t value_size)
{
    return fits(limit, key_size, entry_size_for(key_size, value_size, false));
}

/* Gives the key a new entry in place of `old`, which may be NULL. */
static struct entry *reallocate(struct store *store, const struct key *key, struct entry *old,
                                size_t size, size_t kept)
{
    const size_t freed = old ? footprint(entry_size(old)) : 0;

    if (!fits(store->limit, key->text.size, size))
        return NULL;
    while (store_memory(store) + footprint(size) - freed > store->limit &&
           store->table.count > (old != NULL))
        evict(store, key);

    struct entry *entry = allocate(store, size);

    if (!entry)
        return NULL;
    *entry = (struct entry){.key_size = key->text.size};
    memcpy(entry->bytes, key->text.data, key->text.size);
    if (old) {
        const struct place place = locate(store, key);

        old = entry_at(place);
        memcpy(entry->bytes + key->text.size, entry_value(old).data, kept);
        table_replace(place, entry);
        discard(store, old);
    } else if (!table_insert(&store->table, key->hash, entry)) {
        deallocate(store, entry, size);
        return NULL;
    }
    count_allocation(store, footprint(size));
    return entry;
}

char *store_put(struct store *store, const struct key *key, size_t size, int64_t expiry, bool keep)
{
    const bool expires = expiry != NO_EXPIRY;
    const size_t total = entry_size_for(key->text.size, size, expires);
    struct entry *entry = entry_at(locate_alive(store, key));

    if (entry && footprint(entry_size(entry)) == footprint(total) && !is_being_sent(entry))
        store->expiring -= entry->expires;
    else
        entry = reallocate(store, key, entry, total,
                           entry && keep ? MIN(size, entry_value(entry).size) : 0);
    if (!entry)
        return NULL;
    *entry = (struct entry){key->text.size, size, expires, store->use_clock};

    char *const value = entry->bytes + key->text.size;

    if (expires) {
        struct segment *segment = table_route(&store->table, key->hash)->segment;

        memcpy(value + size, &expiry, sizeof expiry);
        segment->first_expiry = MIN(segment->first_expiry, expiry);
        store->expiring++;
    }
    return value;
}

const struct entry *store_sample(struct store *store)
{
    enum { TRIES = 1000 };

    for (size_t i = 0; i < TRIES && store->table.count > 0; i++) {
        const struct place place = sample(store);

        if (!entry_has_expired(entry_at(place), store->now))
            return entry_at(place);
        store->expired++;
        delete_at(store, place);
    }
    return NULL;
}

void store_flush(struct store *store)
{
    table_clear(&store->table);
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        store->piles[i].count = 0;
    TAILQ_CONCAT(&store->spare, &store->large, link);
    store->entry_memory = 0;
    store->expiring = 0;
}

struct sweep store_sweep(struct store *store)
{
    struct segment *segment = table_route(&store->table, store->sweep_at)->segment;
    struct sweep sweep = {0};

    store->sweep_at = segment_end(segment);
    if (segment->first_expiry >= store->now)
        return sweep;
    sweep.examined = segment->count;
    segment->first_expiry = INT64_MAX;
    segment_prefetch_entries(segment);
    for (struct place place = {segment}; place.index < SEGMENT_SLOTS; place.index++) {
        const struct entry *entry;

        for (; (entry = entry_at(place)) && entry_has_expired(entry, store->now); sweep.expired++)
            empty_slot(store, place);
        if (entry && entry->expires)
            segment->first_expiry = MIN(segment->first_expiry, entry_expiry(entry));
    }
    store->expired += sweep.expired;
    table_shrink(&store->table, segment);
    return sweep;
}

void store_free(struct store *store)
{
    TAILQ_CONCAT(&store->spare, &store->large, link);
    for (struct large_entry *large = TAILQ_FIRST(&store->spare), *next; large; large = next) {
        next = TAILQ_NEXT(large, link);
        weft_buffer_release(large->buffer);
    }
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        pile_free(&store->piles[i]);
    table_free(&store->table);
}
