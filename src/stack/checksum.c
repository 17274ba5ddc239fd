/* The checksum's vector loop, with or without a copy. */
#include "stack/checksum.h"

/* The loader would choose a clone before TSan has started, with code that calls it. */
#if defined(__x86_64__) && !WITH_TSAN
#define BEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define BEST_VECTORS
#endif

typedef uint64_t lanes __attribute__((vector_size(CHECKSUM_VECTOR)));

/* Each lane is summed whole, and its upper half again apart, which gives back what has carried. */
struct sums {
    lanes whole;
    lanes high;
};

HOT_PATH void add_vector(struct sums *sums, uint8_t *to, const uint8_t *from, size_t at,
                         const lanes *mask)
{
    lanes vector;

    memcpy(&vector, from + at, sizeof vector);
    if (to)
        memcpy(to + at, &vector, sizeof vector);
    if (mask)
        vector &= *mask;
    sums->whole += vector;
    sums->high += vector >> 32;
}

HOT_PATH uint64_t sum_vectors(uint8_t *to, const uint8_t *from, size_t size)
{
    static const uint8_t masks[2 * sizeof(lanes)] = {[sizeof(lanes)... 2 * sizeof(lanes) - 1] =
                                                         0xff};
    const size_t even = size & ~(size_t)1;
    struct sums sums = {0};
    size_t at = 0;
    lanes mask;

    for (; even - at > 2 * sizeof(lanes); at += 2 * sizeof(lanes)) {
        add_vector(&sums, to, from, at, NULL);
        add_vector(&sums, to, from, at + sizeof(lanes), NULL);
    }
    if (even - at > sizeof(lanes)) {
        add_vector(&sums, to, from, at, NULL);
        at += sizeof(lanes);
    }
    /* The last overlaps the one before, and those bytes are masked out. */
    memcpy(&mask, masks + (even - at), sizeof mask);
    add_vector(&sums, to, from, even - sizeof(lanes), &mask);
    if (to)
        to[size - 1] = from[size - 1];

    const lanes halves = sums.whole - (sums.high << 32) + sums.high;

    return halves[0] + halves[1] + halves[2] + halves[3] +
           (size & 1 ? htons((uint16_t)(from[even] << 8)) : 0);
}

/* Compilers export a cloned function whatever its visibility, so these are static. */
BEST_VECTORS static uint64_t only_sum(const uint8_t *data, size_t size)
{
    return sum_vectors(NULL, data, size);
}

BEST_VECTORS __attribute__((nonnull)) static uint64_t copy_and_sum(uint8_t *to, const uint8_t *from,
                                                                   size_t size)
{
    return sum_vectors(to, from, size);
}

uint64_t checksum_long(const uint8_t *data, size_t size)
{
    return only_sum(data, size);
}

uint64_t checksum_copy_long(uint8_t *to, const uint8_t *from, size_t size)
{
    return copy_and_sum(to, from, size);
}
