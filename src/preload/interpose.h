/* Replacing a function of libc, and calling the one that was replaced. */
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <sys/types.h>

#include "base/compiler.h"

/* Returned in place of a count or a negative errno: the call is the kernel's to make. */
enum { FOR_KERNEL = -4096 };

/* The C name differs from the symbol, so that libc's macros and redirections do not apply. */
#define INTERPOSE(type, name, ...)                                                                 \
    __attribute__((visibility("default"))) type interposed_##name(__VA_ARGS__) __asm__(#name);     \
    type interposed_##name(__VA_ARGS__)

/* Found on first use, since another library's constructor may call before this one's has run. */
#define LIBC(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic found_##name;                                                         \
        (__typeof__(&interposed_##name))find_next(&found_##name, #name);                           \
    })

static inline void *find_next(void *_Atomic *found, const char *name)
{
    void *function = *found;

    if (unlikely(!function))
        *found = function = dlsym(RTLD_NEXT, name);
    return function;
}

static inline ssize_t libc_result(ssize_t result)
{
    if (likely(result >= 0))
        return result;
    errno = (int)-result;
    return -1;
}

/* The result of `ours` as libc would give it, or that of `kernels` if it is FOR_KERNEL. */
#define OR_KERNEL(ours, kernels)                                                                   \
    ({                                                                                             \
        const ssize_t our_result = (ours);                                                         \
        our_result == FOR_KERNEL ? (kernels) : (__typeof__(kernels))libc_result(our_result);       \
    })

static inline ssize_t or_errno(ssize_t result)
{
    return result < 0 ? -errno : result;
}

/* What glibc's fortified calls do when a buffer is too small. */
_Noreturn void __chk_fail(void);

static inline void check_room(size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
}
