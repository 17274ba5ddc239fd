/* Mapping, guarding and trimming fiber stacks. */
#include "fiber/stack_pool.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "fiber/context.h"
#include "os/file.h"
#include "os/kernel_compat.h"

enum {
    TRIM_BATCH = 256,     /* bounds the pause that a trim makes */
    SPARE_MAPPINGS = 2048 /* left for malloc and libraries, so that the process can carry on */
};

#define ALWAYS_WARM (16 * MIB) /* of stacks that a trim leaves alone */

/* Mappings that the process's stacks take where each guard is one. Not on a request's path. */
static _Atomic long guard_mappings;

static long mapping_limit(void)
{
    static _Atomic long limit;
    char text[32];

    if (limit == 0)
        limit = file_read("/proc/sys/vm/max_map_count", text, sizeof text) ? strtol(text, NULL, 10)
                                                                           : 65530;
    return limit;
}

static int out_of_memory(struct problem *problem)
{
    return problem_set(problem, -ENOMEM,
                       "raise the address-space limit, or sysctl vm.max_map_count",
                       "cannot map a fiber stack: %s", strerror(errno));
}

static int install_guard(struct stack_pool *pool, char *mapping, struct problem *problem)
{
    if (!pool->guards_are_mappings) {
        if (madvise(mapping, stack_guard_size(), MADV_GUARD_INSTALL) == 0)
            return 0;
        if (errno != EINVAL)
            return out_of_memory(problem);
        pool->guards_are_mappings = true;
        guard_mappings += 2 * (long)pool->mapped;
    }
    if (guard_mappings + SPARE_MAPPINGS >= mapping_limit())
        return problem_set(
            problem, -ENOMEM, "raise sysctl vm.max_map_count, or use Linux 6.13 or later",
            "no more fiber stacks: each takes two of vm.max_map_count's %ld mappings",
            mapping_limit());
    if (mprotect(mapping, stack_guard_size(), PROT_NONE) < 0)
        return out_of_memory(problem);
    guard_mappings += 2;
    return 0;
}

static void unmap(struct stack_pool *pool, char *stack)
{
    context_clear_stack(stack, pool->size); /* or a later mapping there would inherit the marks */
    munmap(stack - stack_guard_size(), stack_guard_size() + pool->size);
    pool->mapped--;
    if (pool->guards_are_mappings)
        guard_mappings -= 2;
}

int stack_pool_grow(struct stack_pool *pool, struct problem *problem)
{
    if (pool->mapped == pool->capacity) {
        const size_t capacity = MAX(2 * pool->capacity, 64);
        char **larger = reallocarray(pool->free, capacity, sizeof *larger);

        if (!larger)
            return out_of_memory(problem);
        pool->free = larger;
        pool->capacity = capacity;
    }

    char *mapping = mmap(NULL, stack_guard_size() + pool->size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);

    if (mapping == MAP_FAILED)
        return out_of_memory(problem);

    const int error = install_guard(pool, mapping, problem);

    if (error) {
        munmap(mapping, stack_guard_size() + pool->size);
        return error;
    }
    pool->mapped++;
    stack_pool_give(pool, mapping + stack_guard_size());
    return 0;
}

bool stack_pool_trim(struct stack_pool *pool)
{
    const size_t warm = ALWAYS_WARM / pool->size;
    const size_t unused = pool->fewest > warm ? pool->fewest - warm : 0;

    if (pool->guards_are_mappings) {
        /* Mappings are what is scarce, and other reactors may want them. */
        const size_t batch = MIN(unused, TRIM_BATCH);

        for (size_t i = 0; i < batch; i++)
            unmap(pool, pool->free[i]);
        pool->count -= batch;
        memmove(pool->free, pool->free + batch, pool->count * sizeof *pool->free);
    } else {
        /* Unmapping would cut the one mapping that all stacks share into many. */
        pool->cold = MIN(pool->cold, pool->fewest);
        for (size_t i = 0; i < TRIM_BATCH && pool->cold < unused; i++)
            madvise(pool->free[pool->cold++], pool->size, MADV_DONTNEED);
    }
    pool->fewest = pool->count;
    return pool->count > pool->cold + warm;
}

void stack_pool_destroy(struct stack_pool *pool)
{
    while (pool->count > 0)
        unmap(pool, stack_pool_take(pool));
    free(pool->free);
}
