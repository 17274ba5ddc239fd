/*
 * What the two readers share. Each of READERS reads blocks of a file at random until the time is
 * up, and checks that each begins and ends with its own number. Then the rate is printed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PATH_SIZE = 32 };

struct plan {
    const char *directory; /* holds "blocks", and each block again in a file named by its number */
    size_t block_size;
    uint64_t block_count;
    size_t readers;
    double seconds;
    bool whole_files; /* open, stat, read and close one of those, in place of one read */
    double began;
    uint64_t done;
    uint64_t seed;
};

static inline double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "failed: %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static inline struct plan plan_read(int argc, char **argv)
{
    require(argc == 7, "usage: DIRECTORY BLOCK_SIZE BLOCKS READERS SECONDS blocks|files");
    return (struct plan){argv[1],
                         strtoul(argv[2], NULL, 10),
                         strtoul(argv[3], NULL, 10),
                         strtoul(argv[4], NULL, 10),
                         strtod(argv[5], NULL),
                         strcmp(argv[6], "files") == 0};
}

/* Aligned: some CPUs copy several times slower to malloc's 16 bytes past a page's start. */
static inline char *plan_buffer(const struct plan *plan)
{
    void *buffer;

    require(posix_memalign(&buffer, 4096, plan->block_size) == 0, "memory");
    return buffer;
}

/* Picks the next block, or returns false when the time is up. */
static inline bool plan_next(struct plan *plan, uint64_t *block)
{
    plan->seed = plan->seed * UINT64_C(6364136223846793005) + 1;
    *block = (plan->seed >> 32) * plan->block_count >> 32;
    return seconds_now() < plan->began + plan->seconds;
}

static inline void plan_check(struct plan *plan, uint64_t block, const char *bytes, ssize_t size)
{
    require(size == (ssize_t)plan->block_size && memcmp(bytes, &block, sizeof block) == 0 &&
                memcmp(bytes + size - sizeof block, &block, sizeof block) == 0,
            "a read gave its block");
    plan->done++;
}

static inline void plan_report(const struct plan *plan)
{
    printf("%f\n", (double)plan->done / (seconds_now() - plan->began));
}
