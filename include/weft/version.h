/* The version of these headers. docs/reference/compatibility.md says what may change with it. */
#pragma once

#define WEFT_VERSION_MAJOR 0
#define WEFT_VERSION_MINOR 2
#define WEFT_VERSION_PATCH 0
#define WEFT_VERSION "0.2.0"

/* For `#if`. Version 0.1 has none of these macros, so test WEFT_VERSION with `#ifdef` first. */
#define WEFT_VERSION_AT_LEAST(major, minor)                                                        \
    (WEFT_VERSION_MAJOR * 1000 + WEFT_VERSION_MINOR >= 1000 * (major) + (minor))
