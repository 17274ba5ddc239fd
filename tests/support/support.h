/* What every C test needs: cmocka, and a seeded generator. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/hash.h"

#define TEST(name) static void name(void **state)

/* cmocka's own does not tell the compiler or the analyser that it stops. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("%s", #condition);                                                            \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

static inline uint64_t random_next(uint64_t *seed)
{
    return hash_secure(&(struct hash_key){{1, 2}}, (*seed)++, 0);
}

static inline uint32_t random_below(uint64_t *seed, uint64_t limit)
{
    return (uint32_t)(random_next(seed) % limit);
}

/* The byte at each position of a test stream. A shifted or repeated piece does not match. */
static inline uint8_t pattern_at(uint64_t position)
{
    return (uint8_t)((position * UINT64_C(0x9e3779b97f4a7c15)) >> 56);
}

static inline uint8_t *pattern_fill(uint8_t *bytes, uint64_t position, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = pattern_at(position + i);
    return bytes;
}

static inline void pattern_check(const void *data, uint64_t position, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++)
        if (bytes[i] != pattern_at(position + i))
            fail_msg("byte %zu of the stream is wrong", (size_t)(position + i));
}
