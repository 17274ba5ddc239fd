/* A key and its value, in one piece of memory. */
#pragma once

#include <weft/hash.h>

#include "text.h"

enum { MAX_KEY = (1 << 20) - 1, MAX_VALUE = 512 << 20, USE_CLOCK_BITS = 13 };

/* Times are milliseconds since 1970. This one is for a key that does not expire. */
enum { NO_EXPIRY = 0 };

struct __attribute__((packed, aligned(4))) entry {
    uint64_t key_size : 20;
    uint64_t value_size : 30;
    uint64_t expires : 1;
    uint64_t used_at : USE_CLOCK_BITS;
    char bytes[]; /* the key, the value, and if it expires, when */
};

struct key {
    struct text text;
    uint64_t hash;
};

static inline struct key key_make(const weft_hash_key *secret, struct text text)
{
    return (struct key){text, weft_hash(secret, text.data, text.size)};
}

static inline size_t entry_size_for(size_t key_size, size_t value_size, bool expires)
{
    return sizeof(struct entry) + key_size + value_size + (expires ? sizeof(int64_t) : 0);
}

static inline size_t entry_size(const struct entry *entry)
{
    return entry_size_for(entry->key_size, entry->value_size, entry->expires);
}

static inline struct text entry_key(const struct entry *entry)
{
    return (struct text){entry->bytes, entry->key_size};
}

static inline struct text entry_value(const struct entry *entry)
{
    return (struct text){entry->bytes + entry->key_size, entry->value_size};
}

/* `entry` may be NULL. */
static inline int64_t entry_expiry(const struct entry *entry)
{
    int64_t expiry = NO_EXPIRY;

    if (entry && entry->expires)
        memcpy(&expiry, entry->bytes + entry->key_size + entry->value_size, sizeof expiry);
    return expiry;
}

static inline bool entry_has_expired(const struct entry *entry, int64_t now)
{
    return entry->expires && entry_expiry(entry) < now;
}
