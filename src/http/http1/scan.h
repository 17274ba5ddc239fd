/* Passing over HTTP's classes of bytes, sixteen at a time. For parser.c and syntax.c. */
#pragma once

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "http/http1/parser.h"

typedef uint8_t bytes __attribute__((vector_size(16)));

/* Gives all ones in the lanes where a scan stops. */
typedef bytes stopper(bytes text);

/* RFC 9110, section 5.6.2. */
extern const bool http_token_bytes[256];

/* Of the lanes from `from` on that are all ones, the first, or 16. It is counted from `from`. */
static inline unsigned first_set(bytes lanes, unsigned from)
{
#ifdef __SSE2__
    return (unsigned)__builtin_ctz(
        ((unsigned)_mm_movemask_epi8((__m128i)lanes) | 1U << sizeof lanes) >> from);
#else
    uint64_t halves[2];

    lanes &=
        (bytes)((bytes){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} >= (uint8_t)from);
    memcpy(halves, &lanes, sizeof halves);
    if (halves[0])
        return (unsigned)__builtin_ctzll(le64toh(halves[0])) / 8 - from;
    return (halves[1] ? 8 + (unsigned)__builtin_ctzll(le64toh(halves[1])) / 8 : 16) - from;
#endif
}

static inline bytes bytes_at(const char *at)
{
    bytes loaded;

    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

/* A text's end. Nothing past it is loaded: the last few bytes are judged within `tail`. */
struct bound {
    const char *end;
    bytes tail; /* the sixteen before `end`, of which a shorter text's first are zeros */
};

HOT_PATH struct bound bound_of(const char *text, size_t size)
{
    if (likely(size >= sizeof(bytes)))
        return (struct bound){text + size, bytes_at(text + size - sizeof(bytes))};

    char padded[sizeof(bytes)] = {0};

    if (size > 0)
        memcpy(padded + sizeof padded - size, text, size);
    return (struct bound){text + size, bytes_at(padded)};
}

/* Returns where it stops, or the end. */
HOT_PATH const char *skip(const char *at, struct bound bound, stopper *stops)
{
    for (; likely(bound.end - at >= (ptrdiff_t)sizeof(bytes)); at += sizeof(bytes)) {
        const unsigned run = first_set(stops(bytes_at(at)), 0);

        if (likely(run < sizeof(bytes)))
            return at + run;
    }
    return at + first_set(stops(bound.tail), (unsigned)(sizeof(bytes) - (size_t)(bound.end - at)));
}

static inline bytes outside(bytes text, uint8_t first, uint8_t last)
{
    return (bytes)((bytes)(text - first) > (uint8_t)(last - first));
}

static inline bytes not_letters_or_hyphens(bytes text)
{
    return outside(text | 0x20, 'a', 'z') & (bytes)(text != '-');
}

static inline bytes controls(bytes text)
{
    return (bytes)(text < ' ') | (bytes)(text == 0x7f);
}

/* Nearly every name is of letters and hyphens, and ends in `usual_end`. */
HOT_PATH const char *skip_token(const char *at, struct bound bound, char usual_end)
{
    at = skip(at, bound, not_letters_or_hyphens);
    while (at < bound.end && unlikely(*at != usual_end) && http_token_bytes[(uint8_t)*at])
        at++;
    return at;
}

/* The CPU guesses a comparison's result and goes on, whereas it must wait for a scan's. */
HOT_PATH const char *skip_usual_token(const char *at, struct bound bound, const char *usual_and_end)
{
    const size_t size = strlen(usual_and_end);

    if ((size_t)(bound.end - at) >= size && memcmp(at, usual_and_end, size) == 0)
        return at + size - 1;
    return skip_token(at, bound, usual_and_end[size - 1]);
}

HOT_PATH const char *skip_field_text(const char *at, struct bound bound)
{
    while ((at = skip(at, bound, controls)) < bound.end && unlikely(*at == '\t'))
        at++;
    return at;
}

static inline bool is_space(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline weft_span trimmed(const char *start, const char *end)
{
    while (start < end && is_space(*start))
        start++;
    while (start < end && is_space(end[-1]))
        end--;
    return (weft_span){start, (size_t)(end - start)};
}
