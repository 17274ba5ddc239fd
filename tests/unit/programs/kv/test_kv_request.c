/* weft-kv's parser, and its integers and patterns. */
#include <fnmatch.h>

#include "kv/request.h"
#include "support/support.h"

/* Feeds it a byte more each time. Returns the words with a bar after each, or the error. */
static const char *parse(const char *request, size_t limit)
{
    static char shown[256];
    struct parser parser = {limit};
    struct progress progress = {0};
    ssize_t result = 0;
    size_t size = 0;

    while (result == 0 && size < strlen(request))
        result = request_parse(&parser, (struct text){request, ++size}, &progress);
    assert_true(result < 0 || result == (ssize_t)strlen(request));

    char *at = stpcpy(shown, parser.error);

    for (size_t i = 0; i < parser_word_count(&parser); i++)
        at += sprintf(at, "%.*s|", TEXT_START(parser_words(&parser)[i], 64));
    parser_free(&parser);
    return shown;
}

TEST(requests_give_their_words_or_their_fault_however_they_arrive)
{
    static const char *const cases[][2] = {
        {"*2\r\n$3\r\nGET\r\n$10\r\n01234\r\n789\r\n", "GET|01234\r\n789|"},
        {"*1\r\n$0\r\n\r\n", "|"},
        {"*0\r\n", ""},
        {"*-1\r\n", ""},
        {" \t\r\n", ""},
        {"  get\t key \n", "get|key|"},
        {"a \"b \\x41\\n\\\"\\xzz\" 'c\\'\\n' \"\" d\"e f\"\r\n", "a|b A\n\"xzz|c'\\n||de f|"},
        {"a \"b\r\n", "unbalanced quotes in request"},
        {"a 'b'c\r\n", "unbalanced quotes in request"},
        {"*x\r\n", "invalid multibulk length"},
        {"*01\r\n", "invalid multibulk length"},
        {"*4194305\r\n", "invalid multibulk length"},
        {"*111111111111111111111", "invalid multibulk length"},
        {"*1\r\n:1\r\n", "expected '$', got ':'"},
        {"*1\r\n$-1\r\n", "invalid bulk length"},
        {"*1\r\n$1\rx", "invalid bulk length"},
        {"*1\r\n$9223372036854775807\r\n", "invalid bulk length"},
        {"*1\r\n$1\r\nab\r\n", "invalid CRLF in request"},
        {"*1\r\n$90\r\n", "the request is larger than --client-buffer"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(parse(cases[i][0], 100), cases[i][1]);
}

TEST(an_inline_request_has_a_limit)
{
    static char line[MAX_INLINE + 1];

    memset(line, ' ', MAX_INLINE);
    assert_string_equal(parse(line, SIZE_MAX), "too big inline request");
    line[MAX_INLINE - 1] = '\n';
    assert_string_equal(parse(line, SIZE_MAX), "");
}

TEST(integers_are_written_as_printf_does_and_read_back)
{
    static const char *const refused[] = {"",
                                          "-",
                                          "-0",
                                          "00",
                                          "+1",
                                          " 1",
                                          "1 ",
                                          "1.0",
                                          "9223372036854775808",
                                          "-9223372036854775809"};
    uint64_t seed = 1;
    char own[INTEGER_SIZE];
    char expected[INTEGER_SIZE + 1];
    int64_t read;

    for (unsigned i = 0; i < 10000; i++) {
        const int64_t value = i < 2 ? (int64_t)((uint64_t)INT64_MAX + i)
                                    : (int64_t)random_next(&seed) >> random_below(&seed, 64);
        const struct text text = {own, integer_to_text(value, own)};

        sprintf(expected, "%lld", (long long)value);
        assert_true(text_equal(text, text_of(expected)));
        assert_true(text_to_integer(text, &read) && read == value);
    }
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(text_to_integer(text_of(refused[i]), &read));
}

TEST(patterns_agree_with_fnmatch)
{
    static const char *const elements[] = {"a", "b", "*", "*", "?", "[ab]", "[^a]", "[b-c]", "\\*"};
    uint64_t seed = 2;
    unsigned matches = 0;

    for (unsigned i = 0; i < 50000; i++) {
        char pattern[64] = "";
        char text[8] = "";
        char *end = pattern;

        for (uint32_t left = random_below(&seed, 6); left > 0; left--)
            end = stpcpy(end, elements[random_below(&seed, COUNT_OF(elements))]);
        for (uint32_t left = random_below(&seed, sizeof text); left > 0; left--)
            text[left - 1] = "abc*"[random_below(&seed, 4)];
        matches += fnmatch(pattern, text, 0) == 0;
        if (text_matches(text_of(text), text_of(pattern)) != (fnmatch(pattern, text, 0) == 0))
            fail_msg("'%s' against '%s'", text, pattern);
    }
    assert_in_range(matches, 1000, 49000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_give_their_words_or_their_fault_however_they_arrive),
        cmocka_unit_test(an_inline_request_has_a_limit),
        cmocka_unit_test(integers_are_written_as_printf_does_and_read_back),
        cmocka_unit_test(patterns_agree_with_fnmatch),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
