/* Keyed hashes, for tables and numbers that a peer must not predict. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Its fraction, in 64 bits: an odd multiplier that spreads bits well. */
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

struct hash_key {
    uint64_t words[2];
};

/* SipHash-2-4 of the words' little-endian bytes. Its output may be shown to a peer. */
uint64_t hash_secure_words(const struct hash_key *key, const uint64_t *words, size_t count);

static inline uint64_t hash_secure(const struct hash_key *key, uint64_t a, uint64_t b)
{
    return hash_secure_words(key, (const uint64_t[]){a, b}, 2);
}

/* A key of its own for each purpose, so that what one reveals says nothing of the others. */
static inline struct hash_key hash_derive(const struct hash_key *key, uint64_t purpose)
{
    return (struct hash_key){{hash_secure_words(key, (const uint64_t[]){purpose, 0, 0}, 3),
                              hash_secure_words(key, (const uint64_t[]){purpose, 0, 1}, 3)}};
}

static inline uint64_t hash_fold(uint64_t a, uint64_t b)
{
    const unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Two multiplications. For table indexes, which a peer never sees. */
static inline uint64_t hash_quick(const struct hash_key *key, uint64_t a, uint64_t b)
{
    return hash_fold(hash_fold(a ^ key->words[0], b ^ key->words[1]), GOLDEN_RATIO);
}
