/* What every public header needs. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The library exports what is declared between these two, and nothing else. */
#ifdef __cplusplus
#define WEFT_BEGIN_API                                                                             \
    _Pragma("GCC visibility push(default)") extern "C"                                             \
    {
#define WEFT_END_API                                                                               \
    }                                                                                              \
    _Pragma("GCC visibility pop")
#else
#define WEFT_BEGIN_API _Pragma("GCC visibility push(default)")
#define WEFT_END_API _Pragma("GCC visibility pop")
#endif
