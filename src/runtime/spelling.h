/* Comparing names as people type them. */
#pragma once

#include <ctype.h>
#include <stddef.h>

enum { MAX_SPELLING = 128 }; /* with the NUL */

/* Letter case does not count, and `-` is `_`. */
static inline char spelling_fold(char c)
{
    return (char)(c == '-' ? '_' : toupper((unsigned char)c));
}

/*
 * How many letters must be added, dropped, changed or swapped to make `typed` into `name`.
 * SIZE_MAX if the two are too far apart for one to be a misspelling of the other.
 */
size_t spelling_distance(const char *typed, const char *name);
