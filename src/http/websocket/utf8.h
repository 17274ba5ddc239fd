/* Checks UTF-8 (RFC 3629) as it arrives, and fails at the first byte that cannot be right. */
#pragma once

#include "base/compiler.h"

/* Zeroed, it is between characters. */
struct utf8 {
    uint8_t missing; /* bytes of the current character */
    uint8_t lowest;  /* the range of the next of those */
    uint8_t highest;
};

/* Whether the text is valid so far. With `last`, it must also end between characters. */
bool utf8_check(struct utf8 *state, const void *text, size_t size, bool last);

static inline bool utf8_is_valid(const void *text, size_t size)
{
    return utf8_check(&(struct utf8){0}, text, size, true);
}
