/* The frame parser, the UTF-8 check and the handshake's fields, with no connection. */
#include "http/websocket/handshake.h"
#include "support/support.h"
#include "transcript.h"

enum { FRAMES = 12, LONGEST = 66000, ROOM = FRAMES * (WS_MAX_HEADER + LONGEST) };

static uint8_t stream[ROOM];
static uint8_t expected[5 * ROOM];
static uint8_t got[5 * ROOM];

static size_t random_size(uint64_t *seed)
{
    static const size_t edges[] = {0, 1, 125, 126, 127, 65535, 65536};

    return random_below(seed, 8) ? random_below(seed, 300) : edges[random_below(seed, 7)];
}

static unsigned random_first_byte(uint64_t *seed, bool *unfinished)
{
    if (random_below(seed, 4) == 0)
        return WS_FIN | (WS_CLOSE + random_below(seed, 3));

    const unsigned start =
        (WS_TEXT + random_below(seed, 2)) | WS_COMPRESSED * random_below(seed, 2);
    const unsigned opcode = *unfinished ? WS_CONTINUATION : start;

    *unfinished = random_below(seed, 2);
    return opcode | (*unfinished ? 0 : WS_FIN);
}

/* Fills `stream` and `expected`, and returns the size of the first. */
static size_t make_stream(uint64_t *seed, bool masked, size_t *expected_size)
{
    uint8_t *at = stream;
    uint8_t *entry = expected;
    bool unfinished = false;

    for (int i = 0; i < FRAMES; i++) {
        const unsigned first = random_first_byte(seed, &unfinished);
        const size_t size = random_size(seed) % (first & WS_CLOSE ? WS_MAX_CONTROL + 1 : LONGEST);
        const uint32_t mask = masked ? (uint32_t)random_next(seed) : 0;

        entry = pattern_fill(transcribe_header(entry, first, size), *seed, size);
        at = ws_put_header(at, first, size, masked ? &mask : NULL);
        for (size_t byte = 0; byte < size; byte++)
            *at++ = *entry++ ^ ((const uint8_t *)&mask)[byte % 4];
    }
    *expected_size = (size_t)(entry - expected);
    return (size_t)(at - stream);
}

TEST(frames_survive_any_cutting)
{
    for (uint64_t round = 0; round < 1000; round++) {
        uint64_t seed = round << 32;
        const struct ws_parser parser = {round % 2, true};
        const char *fault;
        size_t wanted;
        const size_t size = make_stream(&seed, parser.expects_mask, &wanted);
        const size_t step = 1 + random_below(&seed, round % 3 ? 20 : 5000);

        if (transcribe(parser, stream, size, step, got, &fault) != wanted || fault ||
            memcmp(got, expected, wanted) != 0)
            fail_msg("round %u", (unsigned)round);
    }
}

TEST(damage_has_one_outcome_however_it_is_cut)
{
    unsigned refused = 0;

    for (uint64_t round = 0; round < 1000; round++) {
        uint64_t seed = round << 32;
        const struct ws_parser parser = {round % 2, true};
        const char *faults[2];
        size_t whole;
        const size_t size = make_stream(&seed, parser.expects_mask, &whole);

        stream[random_below(&seed, 4)] ^= (uint8_t)(1U << random_below(&seed, 8));
        whole = transcribe(parser, stream, size, size, expected, &faults[0]);
        if (transcribe(parser, stream, size, 1 + round % 17, got, &faults[1]) != whole ||
            faults[0] != faults[1] || memcmp(got, expected, whole) != 0)
            fail_msg("round %u", (unsigned)round);
        refused += faults[0] != NULL;
    }
    assert_in_range(refused, 100, 900);
}

#define FAULT(masked, compression, bytes, why)                                                     \
    check_fault((struct ws_parser){masked, compression}, bytes, sizeof(bytes) - 1, why)

static void check_fault(struct ws_parser parser, const char *bytes, size_t size, const char *why)
{
    const char *fault;

    transcribe(parser, (const uint8_t *)bytes, size, 1, got, &fault);
    assert_string_equal(fault ?: "none", why);
}

TEST(each_rule_is_enforced)
{
    FAULT(true, false, "\x81\x00", "unmasked frame from a client");
    FAULT(false, false, "\x81\x80", "masked frame from a server");
    FAULT(false, false, "\xc1\x00", "reserved bit is set");
    FAULT(false, true, "\xa1\x00", "reserved bit is set");
    FAULT(false, true, "\x91\x00", "reserved bit is set");
    FAULT(false, false, "\x83\x00", "unknown opcode");
    FAULT(false, false, "\x8b\x00", "unknown opcode");
    FAULT(false, false, "\x09\x00", "fragmented control frame");
    FAULT(false, true, "\xc9\x00", "compressed control frame");
    FAULT(false, false, "\x89\x7e", "control frame over 125 bytes");
    FAULT(false, false, "\x80\x00", "continuation of no message");
    FAULT(false, false, "\x01\x00\x81\x00", "new message inside a fragmented one");
    FAULT(false, true, "\x41\x00\xc0\x00", "compression bit on a continuation");
    FAULT(false, false, "\x82\x7e\x00\x7d", "badly encoded length");
    FAULT(false, false, "\x82\x7f\0\0\0\0\0\0\xff\xff", "badly encoded length");
    FAULT(false, false, "\x82\x7f\x80\0\0\0\0\0\0\0", "badly encoded length");
    FAULT(false, true, "\x41\x00\x89\x00\x80\x00", "none");
}

TEST(the_masked_example_of_the_rfc_is_read)
{
    const char *fault;
    const uint8_t frame[] = {0x81, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58};

    assert_int_equal(transcribe((struct ws_parser){true}, frame, sizeof frame, 3, got, &fault), 14);
    assert_memory_equal(got + 9, "Hello", 5);
}

TEST(utf8_agrees_with_a_decoder)
{
    static const uint8_t edges[] = {0x00, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0,
                                    0xbf, 0xc0, 0xc1, 0xc2, 0xdf, 0xe0, 0xe1,
                                    0xed, 0xef, 0xf0, 0xf1, 0xf4, 0xf5, 0xff};
    const size_t count = sizeof edges;
    unsigned valid = 0;

    for (size_t number = 0; number < count * count * count * count; number++) {
        uint8_t text[48];
        const size_t at = number % 41;

        memset(text, 'a', sizeof text);
        for (size_t i = 0, rest = number; i < 4; i++, rest /= count)
            text[at + i] = edges[rest % count];

        const size_t size = number % 5 ? sizeof text : at + 4;

        valid += decodes_as_utf8(text, size);
        assert_int_equal(passes_as_utf8(text, size, 1 + number % 47), decodes_as_utf8(text, size));
    }
    assert_true(valid > 1000);
}

TEST(a_key_is_answered_as_in_the_rfc)
{
    char key[WS_KEY_SIZE + 1];
    char accept[WS_ACCEPT_SIZE + 1];

    ws_make_key(key, "the sample nonce");
    assert_true(ws_is_key(span_of(key)) && ws_make_accept(accept, key));
    assert_string_equal(accept, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    assert_false(ws_is_key(span_of("dGhlIHNhbXBsZSBub25jZQ=")));
    assert_false(ws_is_key(span_of("dGhlIHNhbXBsZSBub25jZ!==")));
}

TEST(compression_parameters_are_checked)
{
    static const char *const wrong[] = {
        "server_max_window_bits",
        "server_max_window_bits=7",
        "client_max_window_bits=16",
        "client_max_window_bits=09",
        "client_max_window_bits=",
        "server_no_context_takeover=1",
        "client_no_context_takeover; client_no_context_takeover",
        "other",
        "",
    };
    struct ws_deflate_terms terms;
    char text[100];

    assert_true(ws_parse_deflate(
        span_of("permessage-deflate ;client_max_window_bits; server_max_window_bits = \"10\""),
        &terms));
    assert_true(terms.client_window_bits == 15 && terms.server_window_bits == 10);
    assert_false(ws_parse_deflate(span_of("x-webkit-deflate-frame"), &terms));
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        *stpcpy(stpcpy(text, "permessage-deflate; "), wrong[i]) = '\0';
        assert_false(ws_parse_deflate(span_of(text), &terms));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_survive_any_cutting),
        cmocka_unit_test(damage_has_one_outcome_however_it_is_cut),
        cmocka_unit_test(each_rule_is_enforced),
        cmocka_unit_test(the_masked_example_of_the_rfc_is_read),
        cmocka_unit_test(utf8_agrees_with_a_decoder),
        cmocka_unit_test(a_key_is_answered_as_in_the_rfc),
        cmocka_unit_test(compression_parameters_are_checked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
