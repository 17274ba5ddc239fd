/* SipHash-2-4 (Aumasson and Bernstein), and its quicker form SipHash-1-3. */
#include "base/hash.h"

#include <endian.h>
#include <string.h>
#include <weft/hash.h>

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void mix(uint64_t v[4], unsigned rounds)
{
    for (unsigned i = 0; i < rounds; i++) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static inline void begin(uint64_t v[4], const uint64_t key[2])
{
    v[0] = key[0] ^ UINT64_C(0x736f6d6570736575);
    v[1] = key[1] ^ UINT64_C(0x646f72616e646f6d);
    v[2] = key[0] ^ UINT64_C(0x6c7967656e657261);
    v[3] = key[1] ^ UINT64_C(0x7465646279746573);
}

static inline void absorb(uint64_t v[4], uint64_t word, unsigned rounds)
{
    v[3] ^= word;
    mix(v, rounds);
    v[0] ^= word;
}

static inline uint64_t finish(uint64_t v[4], unsigned rounds)
{
    v[2] ^= 0xff;
    mix(v, rounds);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_secure_words(const struct hash_key *key, const uint64_t *words, size_t count)
{
    uint64_t v[4];

    begin(v, key->words);
    for (size_t i = 0; i <= count; i++)
        absorb(v, i < count ? words[i] : (uint64_t)(count * sizeof *words) << 56, 2);
    return finish(v, 4);
}

uint64_t weft_hash(const weft_hash_key *key, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint64_t last = (uint64_t)size << 56;
    uint64_t v[4];

    begin(v, key->words);
    for (uint64_t word; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        absorb(v, le64toh(word), 1);
    }
    for (size_t i = 0; i < size; i++)
        last |= (uint64_t)bytes[i] << 8 * i;
    absorb(v, last, 1);
    return finish(v, 3);
}
