/* Borrowed runs of bytes, which may hold any value, and the numbers and patterns in them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct text {
    const char *data;
    size_t size;
};

/* For "%.*s": the first bytes of a client's text. */
#define TEXT_START(text, most) (int)((text).size < (most) ? (text).size : (most)), (text).data

enum { INTEGER_SIZE = 20 };

static inline struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

static inline bool text_equal(struct text a, struct text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline char lower_case(char letter)
{
    return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

/* Whether it is `word`, which is in lower case, in any letter case. */
static inline bool text_is(struct text text, const char *word)
{
    for (size_t i = 0; i < text.size; i++)
        if (!word[i] || lower_case(text.data[i]) != word[i])
            return false;
    return !word[text.size];
}

/* Which of the words it is, as for text_is, or -1. The list ends with NULL. */
int text_choose(struct text text, const char *const *words);

/* Takes only what integer_to_text would write: no plus sign, space or leading zero. */
bool text_to_integer(struct text text, int64_t *out);

/* Writes at most INTEGER_SIZE bytes, and returns how many. */
size_t integer_to_text(int64_t value, char *out);

/* Redis's patterns: *, ?, [a-z], [^a], and \ to escape. It takes no more than size times size. */
bool text_matches(struct text text, struct text pattern);
