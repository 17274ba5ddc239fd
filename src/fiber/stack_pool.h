/*
 * One reactor's fiber stacks of one size. Each is reserved large, committed by touch, and has a
 * guard below it. The one freed last is used first, so that it is still in the cache.
 */
#pragma once

#include <unistd.h>

#include "base/compiler.h"
#include "base/problem.h"

/* There is a pool for each power of two. */
enum { STACK_SIZES = 13, USUAL_STACK_POOL = 4 };

#define SMALLEST_STACK (16 * KIB)
#define LARGEST_STACK (SMALLEST_STACK << (STACK_SIZES - 1))

/*
 * 64 KiB, and a page. With an odd number of pages from one stack to the next, their tops spread
 * over all the sets of the TLB.
 */
static inline size_t stack_guard_size(void)
{
    return 64 * KIB | (size_t)getpagesize();
}

struct stack_pool {
    size_t size;
    char **free;     /* each stack's lowest usable byte, oldest first */
    size_t count;    /* of `free` */
    size_t cold;     /* the first so many have given their memory back */
    size_t fewest;   /* the lowest `count` since the last trim */
    size_t mapped;   /* all stacks, free or not */
    size_t capacity; /* of `free`: at least `mapped`, so that freeing cannot fail */
    bool guards_are_mappings;
};

/* Maps one more free stack. Returns 0 or -ENOMEM. */
int stack_pool_grow(struct stack_pool *pool, struct problem *problem);

/*
 * Gives back the memory of some stacks unused since the last call. Returns whether to call again.
 */
bool stack_pool_trim(struct stack_pool *pool);

/* Precondition: every stack is free. */
void stack_pool_destroy(struct stack_pool *pool);

/* Precondition: pool->count > 0. */
static inline char *stack_pool_take(struct stack_pool *pool)
{
    pool->count--;
    pool->fewest = MIN(pool->fewest, pool->count);
    return pool->free[pool->count];
}

static inline void stack_pool_give(struct stack_pool *pool, char *stack)
{
    pool->free[pool->count++] = stack;
}
