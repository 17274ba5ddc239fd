/* The checksum's bulk loop. */
#include "stack/checksum.h"

#ifdef __x86_64__
#define BEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define BEST_VECTORS
#endif

typedef uint64_t lanes __attribute__((vector_size(32)));

/* Each lane's halves are summed apart, so nothing carries out of it. */
BEST_VECTORS static uint64_t sum_lanes(const uint8_t *data, size_t size)
{
    lanes low = {0};
    lanes high = {0};

    for (size_t at = 0; at < size; at += 2 * sizeof(lanes)) {
        lanes first;
        lanes second;

        memcpy(&first, data + at, sizeof first);
        memcpy(&second, data + at + sizeof first, sizeof second);
        low += (first & UINT32_MAX) + (second & UINT32_MAX);
        high += (first >> 32) + (second >> 32);
    }
    low += high;
    return low[0] + low[1] + low[2] + low[3];
}

/* Compilers export a cloned function whatever its visibility, so that one is static. */
uint64_t checksum_long(const uint8_t *data, size_t size)
{
    return sum_lanes(data, size);
}
