/* Integers and patterns. */
#include "text.h"

#include <sys/param.h>

int text_choose(struct text text, const char *const *words)
{
    for (int i = 0; words[i]; i++)
        if (text_is(text, words[i]))
            return i;
    return -1;
}

bool text_to_integer(struct text text, int64_t *out)
{
    const bool negative = text.size > 0 && text.data[0] == '-';
    int64_t value = 0; /* negated, since that range is the larger */

    if (text.size == negative || (text.data[negative] == '0' && text.size > 1))
        return false;
    for (size_t i = negative; i < text.size; i++) {
        const int digit = text.data[i] - '0';

        if (digit < 0 || digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_sub_overflow(value, digit, &value))
            return false;
    }
    return !__builtin_mul_overflow(value, negative ? 1 : -1, out);
}

size_t integer_to_text(int64_t value, char *out)
{
    uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
    size_t size = 1 + (value < 0);

    for (uint64_t rest = magnitude; rest >= 10; rest /= 10)
        size++;
    out[0] = '-';
    for (size_t i = size; i > (value < 0); magnitude /= 10)
        out[--i] = (char)('0' + magnitude % 10);
    return size;
}

/* *at is just after the opening bracket. A set that is not closed ends with the pattern. */
static bool in_set(uint8_t byte, const uint8_t **at, const uint8_t *end)
{
    const uint8_t *next = *at;
    const bool negated = next < end && *next == '^';
    bool found = false;

    for (next += negated; next < end && *next != ']'; next++) {
        if (*next == '\\' && end - next >= 2) {
            found |= *++next == byte;
        } else if (end - next >= 3 && next[1] == '-') {
            found |= byte >= MIN(next[0], next[2]) && byte <= MAX(next[0], next[2]);
            next += 2;
        } else {
            found |= *next == byte;
        }
    }
    *at = next + (next < end);
    return found != negated;
}

/* Takes one element, which is not a star, from the pattern. */
static bool element_matches(uint8_t byte, const uint8_t **at, const uint8_t *end)
{
    const uint8_t first = *(*at)++;

    if (first == '[')
        return in_set(byte, at, end);
    if (first == '\\' && *at < end)
        return *(*at)++ == byte;
    return first == '?' || first == byte;
}

bool text_matches(struct text text, struct text pattern)
{
    const uint8_t *at = (const uint8_t *)pattern.data;
    const uint8_t *const end = at + pattern.size;
    /* Only the latest star is ever given more, since it can take whatever an earlier one could. */
    const uint8_t *after_star = NULL;
    size_t star_end = 0;

    for (size_t i = 0; i < text.size;) {
        if (at < end && *at == '*') {
            after_star = ++at;
            star_end = i;
        } else if (at < end && element_matches((uint8_t)text.data[i], &at, end)) {
            i++;
        } else if (after_star) {
            at = after_star;
            i = ++star_end;
        } else {
            return false;
        }
    }
    while (at < end && *at == '*')
        at++;
    return at == end;
}
