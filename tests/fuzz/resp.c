/*
 * A libFuzzer target for weft-kv's parser. A stream must give the same requests and the same error
 * however it is cut up, and its requests must survive being written out and parsed again.
 */
#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

#include "kv/reply.h"
#include "kv/request.h"

enum { LIMIT = 1024 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void write_request(struct replies *out, const struct parser *parser)
{
    const struct text *words = parser_words(parser);
    int64_t integer;
    char digits[INTEGER_SIZE];

    reply_array(out, parser_word_count(parser));
    for (size_t i = 0; i < parser_word_count(parser); i++) {
        reply_string(out, words[i]);
        if (text_to_integer(words[i], &integer))
            assert(text_equal(words[i], (struct text){digits, integer_to_text(integer, digits)}));
        if (text_matches(words[0], words[i]) && !text_equal(words[0], words[i]))
            assert(strpbrk(strndupa(words[i].data, words[i].size), "*?[\\") ||
                   memchr(words[i].data, 0, words[i].size));
    }
}

/* Writes out the requests, as they arrive `step` bytes at a time. The caller frees the result. */
static struct bytes rewrite(struct parser *parser, struct text stream, size_t step)
{
    struct replies out = {.limit = SIZE_MAX};
    struct progress progress = {0};
    ssize_t result = 0;

    for (size_t taken = 0, arrived = 0; result > 0 || (result == 0 && arrived < stream.size);) {
        if (result == 0)
            arrived = MIN(arrived + step, stream.size);

        /* In memory of its exact size, so that a read past its end shows. */
        const size_t size = arrived - taken;
        char *input = size > 0 ? memcpy(malloc(size), stream.data + taken, size) : NULL;

        result = input ? request_parse(parser, (struct text){input, size}, &progress) : 0;
        assert(result <= (ssize_t)size && (result > 0 || parser_word_count(parser) == 0));
        if (result > 0) {
            write_request(&out, parser);
            taken += (size_t)result;
        }
        parser->words.size = 0;
        free(input);
    }
    assert((result < 0) == (parser->error[0] != '\0'));
    parser_free(parser);
    bytes_reserve(&out.bytes, 1);
    return out.bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;

    const struct text stream = {(const char *)data + 1, size - 1};
    struct parser parsers[] = {{LIMIT}, {LIMIT}, {SIZE_MAX}};
    struct bytes whole = rewrite(&parsers[0], stream, size);
    struct bytes in_pieces = rewrite(&parsers[1], stream, (size_t)data[0] + 1);
    struct bytes again = rewrite(&parsers[2], bytes_text(&whole), whole.size);

    assert(text_equal(bytes_text(&whole), bytes_text(&in_pieces)));
    assert(strcmp(parsers[0].error, parsers[1].error) == 0);
    assert(text_equal(bytes_text(&whole), bytes_text(&again)) && !parsers[2].error[0]);
    bytes_free(&whole);
    bytes_free(&in_pieces);
    bytes_free(&again);
    return 0;
}
