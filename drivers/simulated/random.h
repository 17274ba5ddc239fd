/* Random numbers that a seed decides. */
#pragma once

#include <stdbool.h>

#include "base/hash.h"

struct dice {
    struct hash_key key;
    uint64_t throws;
};

/* Each purpose has its own, so that one more throw for one changes nothing for the others. */
static inline struct dice dice_for(uint64_t seed, uint64_t purpose)
{
    return (struct dice){.key = hash_derive(&(struct hash_key){{seed}}, purpose)};
}

/* A limit of 0 is none. */
static inline uint64_t dice_below(struct dice *dice, uint64_t limit)
{
    const uint64_t number = hash_secure(&dice->key, dice->throws++, 0);

    return limit ? number % limit : number;
}

static inline bool dice_chance(struct dice *dice, double chance)
{
    return chance > 0 && (double)(dice_below(dice, 0) >> 11) * 0x1p-53 < chance;
}
