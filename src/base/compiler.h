/* Small helpers that C lacks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

/* DPDK and liburing have macros of the same names and meanings. */
#undef likely
#undef unlikely
#undef container_of
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Keeps a rare path out of its caller, which then needs no stack frame of its own. */
#define SLOW_PATH __attribute__((noinline))

/* For a step of the usual path that takes a struct, whose fields must stay in registers. */
#define HOT_PATH static inline __attribute__((always_inline))

#define CACHE_LINE 64
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* Any address will do, even NULL. `size` should be a constant. */
HOT_PATH void prefetch_range(const void *start, size_t size)
{
#pragma GCC unroll 16
    for (size_t at = 0; at < size + CACHE_LINE - 1; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)start + MIN(at, size - 1))); /* NOLINT */
}

/* For a loop that waits for another core. */
static inline void cpu_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

#if defined(__has_feature)
#define COMPILER_HAS(feature) __has_feature(feature)
#else
#define COMPILER_HAS(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || COMPILER_HAS(address_sanitizer)
#define WITH_ASAN 1
#else
#define WITH_ASAN 0
#endif

#if defined(__SANITIZE_THREAD__) || COMPILER_HAS(thread_sanitizer)
#define WITH_TSAN 1
#else
#define WITH_TSAN 0
#endif
