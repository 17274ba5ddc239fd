/* What every public header needs. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <weft/version.h>

/*
 * The library exports what is declared between WEFT_BEGIN_API and WEFT_END_API, and nothing else.
 * WEFT_RESERVED reserves room for future fields, in a struct whose size is never passed to the
 * library. That room must be zero, as any initialiser leaves it.
 */
#ifdef __cplusplus
#define WEFT_BEGIN_API                                                                             \
    _Pragma("GCC visibility push(default)") extern "C"                                             \
    {
#define WEFT_END_API                                                                               \
    }                                                                                              \
    _Pragma("GCC visibility pop")
#define WEFT_RESERVED(words) uint64_t reserved[words] = {}
#define WEFT_CAST(type, value) static_cast<type>(value)
#else
#define WEFT_BEGIN_API _Pragma("GCC visibility push(default)")
#define WEFT_END_API _Pragma("GCC visibility pop")
#define WEFT_RESERVED(words) uint64_t reserved[words]
#define WEFT_CAST(type, value) ((type)(value))
#endif

/* Always inlined, so that a wrapper adds no frame to a backtrace. */
#define WEFT_INLINE static inline __attribute__((always_inline))
