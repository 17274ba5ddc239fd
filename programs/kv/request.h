/* Parsing requests: RESP arrays of strings, and inline commands. It does no I/O. */
#pragma once

#include <sys/types.h>

#include "bytes.h"

enum { MAX_WORDS = 4 << 20, MAX_INLINE = 64 << 10 };

struct parser {
    size_t limit;          /* on a request's size */
    struct bytes words;    /* of struct text. Each request adds its own */
    struct bytes unquoted; /* what the latest inline request's words point into */
    char error[48];
};

/* How much of an unfinished request is known to be good, so that a long one is read only twice. */
struct progress {
    uint32_t offset;
    uint32_t words_left;
};

/*
 * Parses the request at the start of `input`, which is not empty, and returns its size. It may have
 * no words. Returns 0 if it is unfinished, and must then be given the same bytes and more. Returns
 * -1 with parser->error if it is malformed. Words point into the input, or into parser->unquoted.
 */
ssize_t request_parse(struct parser *parser, struct text input, struct progress *progress);

static inline bool request_is_inline(struct text input)
{
    return input.data[0] != '*';
}

static inline size_t parser_word_count(const struct parser *parser)
{
    return parser->words.size / sizeof(struct text);
}

static inline const struct text *parser_words(const struct parser *parser)
{
    return (const struct text *)(const void *)parser->words.data;
}

void parser_free(struct parser *parser);
