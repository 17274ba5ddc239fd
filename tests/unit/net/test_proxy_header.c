/* The parser of PROXY headers. */
#include <errno.h>

#include "net/proxy_header.h"
#include "support/support.h"

#define BYTES(text) (const uint8_t *)(text), sizeof(text) - 1
#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define V4_BLOCK "\xc0\x00\x02\x01\xc6\x33\x64\x02\x30\x39\x01\xbb"
#define IP6(last) "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0" last
#define MAPPED(last) "\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\x00\x02" last
#define LONGEST_IP6 "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
#define LONGEST_FIELDS LONGEST_IP6 " " LONGEST_IP6 " 65535 65535"

static const struct {
    const uint8_t *data;
    size_t size;
    const char *source; /* NULL where the connection keeps its own */
    const char *destination;
} valid[] = {
    {BYTES("PROXY TCP4 192.0.2.1 198.51.100.2 12345 443\r\n"), "192.0.2.1:12345",
     "198.51.100.2:443"},
    {BYTES("PROXY TCP4 0.0.0.0 255.255.255.255 0 65535\r\n"), "0.0.0.0:0", "255.255.255.255:65535"},
    {BYTES("PROXY TCP6 2001:DB8::1 ::1 1 2\r\n"), "[2001:db8::1]:1", "[::1]:2"},
    {BYTES("PROXY TCP6 ::ffff:192.0.2.1 ::1 1 2\r\n"), "192.0.2.1:1", "[::1]:2"},
    {BYTES("PROXY TCP6 " LONGEST_FIELDS "\r\n"), "[" LONGEST_IP6 "]:65535",
     "[" LONGEST_IP6 "]:65535"},
    {BYTES("PROXY UNKNOWN\r\n")},
    {BYTES("PROXY UNKNOWN " LONGEST_FIELDS "\r\n")},
    {BYTES(V2 "\x21\x11\0\x0c" V4_BLOCK), "192.0.2.1:12345", "198.51.100.2:443"},
    {BYTES(V2 "\x21\x12\0\x0c" V4_BLOCK), "192.0.2.1:12345", "198.51.100.2:443"},
    {BYTES(V2 "\x21\x11\0\x11" V4_BLOCK "\x01\0\x02h2"), "192.0.2.1:12345", "198.51.100.2:443"},
    {BYTES(V2 "\x21\x21\0\x24" IP6("\1") IP6("\2") "\0\3\0\4"), "[2001:db8::1]:3",
     "[2001:db8::2]:4"},
    {BYTES(V2 "\x21\x21\0\x24" MAPPED("\1") MAPPED("\2") "\0\3\0\4"), "192.0.2.1:3", "192.0.2.2:4"},
    {BYTES(V2 "\x20\0\0\0")},
    {BYTES(V2 "\x20\xff\0\x0c" V4_BLOCK)},
    {BYTES(V2 "\x21\0\0\0")},
    {BYTES(V2 "\x21\x10\0\x0c" V4_BLOCK)},
};

static const struct {
    const uint8_t *data;
    size_t size;
    const char *cause;
} invalid[] = {
    {BYTES("G"), "does not begin with"},
    {BYTES("\x16"), "does not begin with"},
    {BYTES("PROXY\r"), "does not begin with"},
    {BYTES("\r\n\r\nG"), "does not begin with"},
    {BYTES("PROXY \n"), "CRLF"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1 2\n"), "CRLF"},
    {BYTES("PROXY \r\n"), "not TCP4"},
    {BYTES("PROXY tcp4 1.1.1.1 2.2.2.2 1 2\r\n"), "not TCP4"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1\r\n"), "two ports"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1 2 \r\n"), "two ports"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1 2\0\r\n"), "NUL"},
    {BYTES("PROXY TCP4 1.1.1.01 2.2.2.2 1 2\r\n"), "an address"},
    {BYTES("PROXY TCP4 1.1.1.1 ::1 1 2\r\n"), "an address"},
    {BYTES("PROXY TCP6 1.1.1.1 ::1 1 2\r\n"), "an address"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 01 2\r\n"), "a port"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 +1 2\r\n"), "a port"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1 65536\r\n"), "a port"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1 4294967297\r\n"), "a port"},
    {BYTES("PROXY TCP4 1.1.1.1 2.2.2.2 1 \r\n"), "a port"},
    {BYTES("PROXY UNKNOWN  " LONGEST_FIELDS "\r\n"), "107"},
    {BYTES(V2 "\x11\x11\0\x0c"), "version"},
    {BYTES(V2 "\x22\x11\0\x0c"), "command"},
    {BYTES(V2 "\x21\x41\0\0"), "family"},
    {BYTES(V2 "\x21\x13\0\0"), "transport"},
    {BYTES(V2 "\x21\x11\0\x0b" V4_BLOCK), "too short"},
    {BYTES(V2 "\x21\x21\0\x0c" V4_BLOCK), "too short"},
    {BYTES(V2 "\x21\x11\x0f\xf1"), "4096"},
};

struct outcome {
    ssize_t result;
    const char *why;
    char source[WEFT_ADDRESS_TEXT_SIZE];
    char destination[WEFT_ADDRESS_TEXT_SIZE];
};

/* From a copy of the exact size, so that ASan sees a read past the end. */
static struct outcome parse(const uint8_t *data, size_t size)
{
    uint8_t *copy = malloc(size ?: 1);
    struct outcome outcome = {.why = ""};
    struct proxy_header header;

    REQUIRE(copy);
    outcome.result = proxy_header_parse(&header, memcpy(copy, data, size), size, &outcome.why);
    free(copy);
    if (outcome.result > 0 && header.source.any.sa_family != AF_UNSPEC) {
        weft_address_format(&header.source, outcome.source);
        weft_address_format(&header.destination, outcome.destination);
    }
    return outcome;
}

TEST(valid_headers_give_their_addresses)
{
    for (size_t i = 0; i < COUNT_OF(valid); i++) {
        const struct outcome outcome = parse(valid[i].data, valid[i].size);

        assert_int_equal(outcome.result, valid[i].size);
        assert_string_equal(outcome.source, valid[i].source ?: "");
        assert_string_equal(outcome.destination, valid[i].destination ?: "");
    }
}

TEST(each_refusal_names_its_cause)
{
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        const struct outcome outcome = parse(invalid[i].data, invalid[i].size);

        if (outcome.result != -EBADMSG || !strstr(outcome.why, invalid[i].cause))
            fail_msg("row %zu gave %zd, '%s'", i, outcome.result, outcome.why);
    }
}

TEST(unix_addresses_are_skipped_in_a_header_of_the_largest_size)
{
    static const uint8_t header[PROXY_HEADER_MAX] = V2 "\x21\x31\x0f\xf0/run/client";
    const struct outcome outcome = parse(header, sizeof header);

    assert_int_equal(outcome.result, PROXY_HEADER_MAX);
    assert_string_equal(outcome.source, "");
    assert_int_equal(parse(header, sizeof header - 1).result, 0);
}

static bool is_same(const struct outcome *a, const struct outcome *b)
{
    return a->result == b->result && strcmp(a->why, b->why) == 0 &&
           strcmp(a->source, b->source) == 0 && strcmp(a->destination, b->destination) == 0;
}

/* Every prefix asks for more until one decides, and from there on each decides as the whole does.
 */
static ssize_t check_every_split(const uint8_t *data, size_t size, uint64_t seed)
{
    const struct outcome whole = parse(data, size);
    bool decided = false;

    for (size_t prefix = 0; prefix <= size; prefix++) {
        const struct outcome part = parse(data, prefix);
        const bool ends_the_header = whole.result > 0 && prefix == (size_t)whole.result;

        decided |= part.result != 0 || ends_the_header;
        if (part.result > (ssize_t)prefix || (decided && !is_same(&part, &whole)))
            fail_msg("seed %ju: %zu bytes gave %zd, and all gave %zd", (uintmax_t)seed, prefix,
                     part.result, whole.result);
    }
    return whole.result;
}

/* Random bytes, most often behind a valid header, or a part of one, with up to two bytes changed.
 */
static void make_input(uint8_t *data, size_t size, uint64_t *seed)
{
    static const char likely_bytes[] = "0159.: \r\n\x11\x20\x21\x31";
    const size_t row = random_below(seed, COUNT_OF(valid));
    const size_t kept =
        random_below(seed, 4) ? valid[row].size : random_below(seed, valid[row].size);

    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)random_next(seed);
    memcpy(data, valid[row].data, kept);
    for (unsigned changes = random_below(seed, 3); changes > 0; changes--) {
        const size_t at = random_below(seed, valid[row].size);

        data[at] = random_below(seed, 2)
                       ? (uint8_t)random_next(seed)
                       : (uint8_t)likely_bytes[random_below(seed, sizeof likely_bytes)];
    }
}

TEST(any_split_of_any_input_gives_the_same_result)
{
    enum { RUNS = 4000 };
    unsigned accepted = 0;
    unsigned refused = 0;

    for (uint64_t run = 0; run < RUNS; run++) {
        uint64_t seed = run << 32;
        uint8_t data[128];

        make_input(data, sizeof data, &seed);

        const ssize_t result = check_every_split(data, sizeof data, run << 32);

        accepted += result > 0;
        refused += result < 0;
    }
    assert_true(accepted > RUNS / 5 && refused > RUNS / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(valid_headers_give_their_addresses),
        cmocka_unit_test(each_refusal_names_its_cause),
        cmocka_unit_test(unix_addresses_are_skipped_in_a_header_of_the_largest_size),
        cmocka_unit_test(any_split_of_any_input_gives_the_same_result),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
