/* The two forms of a request. The errors are worded as Redis words them. */
#include "request.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MALFORMED = -1, UNFINISHED, PARSED };

static int fail(struct parser *parser, const char *error)
{
    snprintf(parser->error, sizeof parser->error, "%s", error);
    return MALFORMED;
}

static inline bool add_word(struct parser *parser, const char *data, size_t size)
{
    struct text *word = bytes_extend(&parser->words, sizeof *word);

    if (word)
        *word = (struct text){data, size};
    return word;
}

/* The number after the type's byte at *at, and its line end. If PARSED, *at is past them. */
static inline int read_length(const char **at, const char *end, int64_t *length)
{
    const char *const digits = *at + 1;

    /* Nearly all have one digit or two. */
    if (end - digits >= 4) {
        const unsigned first = (uint8_t)digits[0] - '0';
        const unsigned second = (uint8_t)digits[1] - '0';
        const bool has_two = second <= 9 && first > 0;

        if (first <= 9 && memcmp(digits + 1 + has_two, "\r\n", 2) == 0) {
            *length = has_two ? first * 10 + second : first;
            *at = digits + 3 + has_two;
            return PARSED;
        }
    }

    size_t size = 0;

    while (digits + size < end && digits[size] != '\r')
        if (++size > INTEGER_SIZE)
            return MALFORMED;
    if (end - (digits + size) < 2)
        return UNFINISHED;
    *at = digits + size + 2;
    return digits[size + 1] == '\n' && text_to_integer((struct text){digits, size}, length)
               ? PARSED
               : MALFORMED;
}

/* Reads the strings that *progress says are left. Returns as request_parse does. */
static inline ssize_t read_strings(struct parser *parser, struct text input,
                                   struct progress *progress)
{
    const char *const end = input.data + input.size;
    const char *start = input.data + progress->offset;
    uint32_t left = progress->words_left;

    for (; left > 0 && start < end; left--) {
        const char *at = start;
        int64_t size = 0;

        if (*at != '$') {
            snprintf(parser->error, sizeof parser->error, "expected '$', got '%c'", *at);
            return MALFORMED;
        }

        const int result = read_length(&at, end, &size);

        if (result == UNFINISHED)
            break;
        if (result == MALFORMED || size < 0 || size > INT32_MAX)
            return fail(parser, "invalid bulk length");
        if ((size_t)(at - input.data + size) + 2 > parser->limit)
            return fail(parser, "the request is larger than --client-buffer");
        if (end - at < size + 2)
            break;
        if (memcmp(at + size, "\r\n", 2) != 0)
            return fail(parser, "invalid CRLF in request");
        if (!add_word(parser, at, (size_t)size))
            return fail(parser, "out of memory");
        start = at + size + 2;
    }
    *progress = (struct progress){left > 0 ? (uint32_t)(start - input.data) : 0, left};
    return left > 0 ? UNFINISHED : start - input.data;
}

static inline ssize_t read_array(struct parser *parser, struct text input,
                                 struct progress *progress)
{
    const char *at = input.data;
    int64_t count = 0;
    const int result = read_length(&at, input.data + input.size, &count);

    if (result == UNFINISHED)
        return UNFINISHED;
    if (result == MALFORMED || count > MAX_WORDS)
        return fail(parser, "invalid multibulk length");
    *progress = (struct progress){(uint32_t)(at - input.data), (uint32_t)MAX(count, 0)};
    return read_strings(parser, input, progress);
}

/* *at is just after a backslash in double quotes, and before `end`. */
static char read_escape(const char **at, const char *end)
{
    static const char letters[] = {'n', 'r', 't', 'b', 'a'};
    const char *const next = (*at)++;
    const char *letter = memchr(letters, *next, sizeof letters);

    if (*next == 'x' && end - next >= 3 && isxdigit((uint8_t)next[1]) &&
        isxdigit((uint8_t)next[2])) {
        *at += 2;
        return (char)strtol((const char[]){next[1], next[2], 0}, NULL, 16);
    }
    return (char)(letter ? "\n\r\t\b\a"[letter - letters] : *next);
}

/* Copies a word to *out. Returns false if a quote is left open, or has something right after it. */
static bool unquote(const char **at, const char *end, char **out)
{
    char quote = 0;

    while (*at < end && (quote || !isspace((uint8_t) * *at))) {
        const char next = *(*at)++;
        const bool escapes = next == '\\' && *at < end;

        if (quote && next == quote)
            return *at == end || isspace((uint8_t) * *at);
        if (!quote && (next == '"' || next == '\''))
            quote = next;
        else if (escapes && quote == '"')
            *(*out)++ = read_escape(at, end);
        else if (escapes && quote && **at == quote)
            *(*out)++ = *(*at)++;
        else
            *(*out)++ = next;
    }
    return !quote;
}

static ssize_t read_line(struct parser *parser, struct text input)
{
    const char *const end = memchr(input.data, '\n', MIN(input.size, MAX_INLINE));

    if (!end)
        return input.size < MAX_INLINE ? UNFINISHED : fail(parser, "too big inline request");

    char *out = bytes_reserve(&parser->unquoted, (size_t)(end - input.data));

    for (const char *at = input.data; at < end;) {
        const char *const word = out;

        if (isspace((uint8_t)*at))
            at++;
        else if (out && !unquote(&at, end, &out))
            return fail(parser, "unbalanced quotes in request");
        else if (!out || !add_word(parser, word, (size_t)(out - word)))
            return fail(parser, "out of memory");
    }
    return end + 1 - input.data;
}

ssize_t request_parse(struct parser *parser, struct text input, struct progress *progress)
{
    const size_t words_before = parser->words.size;
    ssize_t result = PARSED;

    if (progress->words_left > 0) {
        result = read_strings(parser, input, progress);
        parser->words.size = words_before;
    }
    if (result > 0)
        result = request_is_inline(input) ? read_line(parser, input)
                                          : read_array(parser, input, progress);
    if (result <= 0)
        parser->words.size = words_before;
    return result;
}

void parser_free(struct parser *parser)
{
    bytes_free(&parser->words);
    bytes_free(&parser->unquoted);
}
