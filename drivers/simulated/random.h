/* Random numbers that a seed decides. */
#pragma once

#include <stdbool.h>

#include "base/hash.h"

struct prng {
    struct hash_key key;
    uint64_t draws;
};

/* Each purpose has its own, so that one more draw for one changes nothing for the others. */
static inline struct prng prng_for(uint64_t seed, uint64_t purpose)
{
    return (struct prng){.key = hash_derive(&(struct hash_key){{seed}}, purpose)};
}

/* A limit of 0 is none. */
static inline uint64_t prng_below(struct prng *prng, uint64_t limit)
{
    const uint64_t number = hash_secure(&prng->key, prng->draws++, 0);

    return limit ? number % limit : number;
}

static inline bool prng_chance(struct prng *prng, double chance)
{
    return chance > 0 && (double)(prng_below(prng, 0) >> 11) * 0x1p-53 < chance;
}
