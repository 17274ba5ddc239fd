/* The allocator's wrappers, for one thread. */
#include "heap_meter.h"

#include <malloc.h>
#include <sys/mman.h>

static size_t in_use;

size_t heap_in_use(void)
{
    return in_use;
}

/* `replaced` is the block that a success gives back. */
#define METER(name, parameters, arguments, replaced)                                               \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        const size_t before = malloc_usable_size(replaced);                                        \
        void *block = __real_##name arguments;                                                     \
                                                                                                   \
        in_use += block ? malloc_usable_size(block) - before : 0;                                  \
        return block;                                                                              \
    }

METER(malloc, (size_t size), (size), NULL)
METER(calloc, (size_t count, size_t size), (count, size), NULL)
METER(aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
METER(realloc, (void *old, size_t size), (old, size), old)
METER(reallocarray, (void *old, size_t count, size_t size), (old, count, size), old)

__typeof__(free) __real_free, __wrap_free;
__typeof__(mmap64) __real_mmap64, __wrap_mmap64;
__typeof__(munmap) __real_munmap, __wrap_munmap;

void *__wrap_mmap64(void *at, size_t size, int protection, int flags, int file, off64_t offset)
{
    void *area = __real_mmap64(at, size, protection, flags, file, offset);

    in_use += area == MAP_FAILED ? 0 : size;
    return area;
}

int __wrap_munmap(void *area, size_t size)
{
    in_use -= size;
    return __real_munmap(area, size);
}

void __wrap_free(void *block)
{
    in_use -= malloc_usable_size(block);
    __real_free(block);
}
