/*
 * The index from keys to entries, for one thread. It is an extendible hash table: the top bits of a
 * hash pick a segment, which is a small table with linear probing. It grows by splitting one
 * segment and shrinks by joining two, so no step is long. It does not own the entries.
 */
#pragma once

#include "entry.h"
#include "pile.h"

enum { SLOT_BITS = 10, SEGMENT_SLOTS = 1 << SLOT_BITS };

/* A slot is 0, or an entry's address under a tag: the bits of its hash that follow the prefix. */
enum { TAG_BITS = 16, ADDRESS_BITS = 64 - TAG_BITS };

/* The table looks at only this many of a hash's top bits. */
enum { POSITION_BITS = 40 };

struct segment {
    uint64_t prefix; /* the lowest hash that belongs here */
    uint32_t depth;  /* how many top bits its hashes share */
    uint32_t count;
    int64_t first_expiry; /* none of its entries expires sooner */
    uint64_t slots[SEGMENT_SLOTS];
};

struct table {
    weft_hash_key secret;
    struct route {
        struct segment *segment;
        size_t depth; /* the segment's, here to spare a cache miss */
    } * routes;       /* by the top `depth` bits of a hash */
    unsigned depth;
    size_t count;
    struct pile segments;
};

/* A slot. It is valid until the table next changes. */
struct place {
    struct segment *segment;
    size_t index;
};

static inline const struct route *table_route(const struct table *table, uint64_t hash)
{
    return &table->routes[hash >> 1 >> (63 - table->depth)];
}

static inline uint64_t tag_of(uint64_t hash, size_t depth)
{
    return hash << depth >> ADDRESS_BITS;
}

static inline size_t home_of(uint64_t tag)
{
    return tag >> (TAG_BITS - SLOT_BITS);
}

static inline size_t slot_after(size_t index)
{
    return (index + 1) % SEGMENT_SLOTS;
}

/* NULL if the slot is empty. */
static inline struct entry *entry_at(struct place place)
{
    const uintptr_t address = place.segment->slots[place.index] << TAG_BITS >> TAG_BITS;

    return (struct entry *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The lowest hash after a segment's, which is 0 after the last one. */
static inline uint64_t segment_end(const struct segment *segment)
{
    return segment->prefix + (UINT64_MAX >> segment->depth) + 1;
}

static inline void segment_prefetch_entries(struct segment *segment)
{
    for (struct place place = {segment}; place.index < SEGMENT_SLOTS; place.index++)
        if (entry_at(place))
            __builtin_prefetch(entry_at(place));
}

/* The key's slot, or an empty one. With no `text`, the first whose tag fits the hash. */
static inline struct place table_find(const struct table *table, uint64_t hash,
                                      const struct text *text)
{
    const struct route *route = table_route(table, hash);
    const uint64_t tag = tag_of(hash, route->depth);

    for (struct place place = {route->segment, home_of(tag)};;
         place.index = slot_after(place.index)) {
        const uint64_t slot = place.segment->slots[place.index];

        if (slot == 0 || (slot >> ADDRESS_BITS == tag &&
                          (!text || text_equal(entry_key(entry_at(place)), *text))))
            return place;
    }
}

static inline void table_prefetch_slot(const struct table *table, uint64_t hash)
{
    const struct route *route = table_route(table, hash);
    const uint64_t *slot = &route->segment->slots[home_of(tag_of(hash, route->depth))];

    __builtin_prefetch(slot);
    __builtin_prefetch(slot + 3);
}

/* It reads the slot, so that should have been fetched a while before. */
static inline void table_prefetch_entry(const struct table *table, uint64_t hash)
{
    const char *entry = (const char *)entry_at(table_find(table, hash, NULL));

    if (entry) {
        __builtin_prefetch(entry);
        __builtin_prefetch(entry + 64);
        __builtin_prefetch(entry + 96);
    }
}

static inline size_t table_memory(const struct table *table)
{
    return table->segments.count * sizeof(struct segment) + (sizeof(struct route) << table->depth);
}

/* Returns false without memory. Either way the caller calls table_free. */
bool table_init(struct table *table, const weft_hash_key *secret);
void table_free(struct table *table);
void table_clear(struct table *table);

/* Precondition: its key is absent. Returns false without memory. */
bool table_insert(struct table *table, uint64_t hash, struct entry *entry);

/* Puts another entry with the same key in a slot. */
void table_replace(struct place place, struct entry *entry);

/* Empties a slot, or fills it from those after it. The segment stays where it is. */
void table_remove(struct table *table, struct place place);

/* After removals: joins a segment to its neighbour if both are sparse. */
void table_shrink(struct table *table, struct segment *segment);

/* The first entry from a random place on. Precondition: the table is not empty. */
struct place table_sample(const struct table *table, uint64_t random);

/*
 * Visits about `wanted` entries of one segment, from `position` on, and returns the next position,
 * or 0 after the last. Positions are in the order of hashes, which growth does not disturb, so a
 * lap visits each entry that was there all the while exactly once.
 */
uint64_t table_scan(const struct table *table, uint64_t position, size_t wanted,
                    void (*visit)(const struct entry *entry, void *arg), void *arg);
