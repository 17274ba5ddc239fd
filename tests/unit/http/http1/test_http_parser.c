/* The parser of heads, and of what frames a body. */
#include <weft/log.h>

#include "http/core/body.h"
#include "support/support.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n"

static struct http_head head;

/* From a copy of the exact size, so that ASan sees a read past the end. */
static int parse_copy(const char *text, size_t size)
{
    char *copy = malloc(MAX(size, 1));

    REQUIRE(copy);

    const int result = http_parse_head(&head, memcpy(copy, text, size), size);

    free(copy);
    return result;
}

static const char sample[] = "POST /a%20b?x=1&y HTTP/1.1\r\nhOST:example\nContent-Length: \t12 \r\n"
                             "X-Empty:\r\nX-Text: caf\xc3\xa9\tau lait, s'il vous "
                             "pla\xc3\xaet\r\nConnection: TE , Close\r\n\r\n";

TEST(a_request_is_taken_apart)
{
    assert_int_equal(http_parse_head(&head, sample, strlen(sample)), HTTP_COMPLETE);
    assert_int_equal(head.size, strlen(sample));
    assert_true(weft_span_is(head.request.method, "POST"));
    assert_true(weft_span_is(head.request.path, "/a%20b"));
    assert_true(weft_span_is(head.request.query, "x=1&y"));
    assert_true(weft_span_is(weft_http_header(&head.request, "Host"), "example"));
    assert_true(weft_span_is(weft_http_header(&head.request, "x-empty"), ""));
    assert_null(weft_http_header(&head.request, "X-Absent").data);
    assert_int_equal(head.content_length, 12);
    assert_false(head.keep_alive);
}

TEST(every_prefix_is_incomplete)
{
    for (size_t size = 0; size < strlen(sample); size++)
        assert_int_equal(parse_copy(sample, size), HTTP_INCOMPLETE);
}

TEST(an_absolute_target_gives_its_path)
{
    const char *text =
        "GET http://example:80?q HTTP/1.0\r\nHost: b\r\nConnection: Keep-Alive\r\n\r\n";

    assert_int_equal(http_parse_head(&head, text, strlen(text)), HTTP_COMPLETE);
    assert_true(weft_span_is(head.request.path, "/") && weft_span_is(head.request.query, "q"));
    assert_true(weft_span_is(weft_http_header(&head.request, "Host"), "example:80"));
    assert_true(head.keep_alive);
}

TEST(doubtful_requests_are_refused)
{
    const struct {
        int status;
        const char *text;
    } cases[] = {
        {400, "GET / HTTP/1.1\r\n\r\n"},
        {400, "GET / HTTP/1.1\r\nHost: a/b@c\r\n\r\n"},
        {400, GET "Host: b\r\n\r\n"},
        {400, GET "Name : value\r\n\r\n"},
        {400, GET "Name: a\r\n folded\r\n\r\n"},
        {400, GET "Name: a\rb\r\n\r\n"},
        {400, GET "Name: a long value with \x7f in it\r\n\r\n"},
        {400, GET "Content-Length: 1\r\nContent-Length: 2\r\n\r\n"},
        {400, GET "Content-Length: +1\r\n\r\n"},
        {400, GET "Content-Length:\r\n\r\n"},
        {400, GET "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {400, "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {400, GET "Transfer-Encoding: chunked, gzip\r\n\r\n"},
        {400, GET "Transfer-Encoding: chunked,\r\n\r\n"},
        {400, GET "Transfer-Encoding: gzip\r\n\r\n"},
        {400, GET "Transfer-Encoding:\r\n\r\n"},
        {400, GET "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {400, GET "Transfer-Encoding: chunked\r\nTransfer-Encoding:\r\n\r\n"},
        {400, "GET * HTTP/1.1\r\n"},
        {400, "GET /a#b HTTP/1.1\r\n"},
        {400, "GET ftp://a/ HTTP/1.1\r\n"},
        {400, "GET http:///a HTTP/1.1\r\n"},
        {400, "GET http://user@a/ HTTP/1.0\r\n"},
        {501, "CONNECT a:443 HTTP/1.1\r\n"},
        {400, "GET /\r\n"},
        {400, "GET nowhere HTTP/1.1\r\n"},
        {400, "\x16\x03\x01"},
        {413, GET "Content-Length: 18446744073709551617\r\n\r\n"},
        {417, GET "Expect: more\r\n\r\n"},
        {501, GET "Transfer-Encoding: gzip, chunked\r\n\r\n"},
        {505, "GET / HTTP/2.0\r\n\r\n"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (parse_copy(cases[i].text, strlen(cases[i].text)) != cases[i].status)
            fail_msg("expected %d for %s", cases[i].status, cases[i].text);
}

TEST(each_byte_in_a_value_is_judged_alike_at_any_offset)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        for (size_t offset = 0; offset < 20; offset++) {
            char text[20];

            memset(text, 0xe9, sizeof text);
            text[offset] = (char)byte;
            for (size_t size = 0; size <= sizeof text; size++)
                assert_int_equal(http_is_field_text((weft_span){text, size}),
                                 size <= offset || byte == '\t' || (byte >= ' ' && byte != 0x7f));
        }
    }
}

TEST(a_damaged_request_never_yields_a_line_break_in_a_field)
{
    uint64_t seed = 3;
    unsigned accepted = 0;

    for (unsigned round = 0; round < 50000; round++) {
        char text[sizeof sample];

        memcpy(text, sample, sizeof text);
        for (unsigned i = 0; i <= round % 3; i++)
            text[random_below(&seed, sizeof text)] = "\r\n :\t\0a?/"[random_below(&seed, 9)];
        if (parse_copy(text, sizeof text) != HTTP_COMPLETE)
            continue;
        http_parse_head(&head, text, sizeof text);
        accepted++;
        for (size_t i = 0; i < head.request.field_count; i++)
            assert_true(http_is_token(head.fields[i].name) &&
                        http_is_field_text(head.fields[i].value));
    }
    assert_in_range(accepted, 1000, 49000);
}

TEST(chunk_sizes_are_strict_hexadecimal)
{
    const char *wrong[] = {
        "", " 1", "0x1", "-1", "1 2", "0 ", "1;a=\"x", "1;a\rb", "fffffffffffffffff"};
    uint64_t size;

    assert_true(http_parse_chunk_size(span_of("0aF ;name=value"), &size));
    assert_int_equal(size, 0xaf);
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(http_parse_chunk_size(span_of(wrong[i]), &size));
}

TEST(the_limits_on_a_head_are_exact)
{
    static char text[HTTP_MAX_HEAD + 1];
    char *at = stpcpy(text, GET);

    for (unsigned i = 1; i < HTTP_MAX_FIELDS; i++)
        at = stpcpy(at, "A: b\r\n");
    assert_int_equal(parse_copy(text, (size_t)(stpcpy(at, "\r\n") - text)), HTTP_COMPLETE);
    assert_int_equal(parse_copy(text, (size_t)(stpcpy(at, "A: b\r\n\r\n") - text)), 431);
    for (size_t size = HTTP_MAX_HEAD; size <= sizeof text; size++) {
        memset(text, 'a', size);
        *stpcpy(text, GET "A:") = ' ';
        text[size - 2] = text[size - 1] = '\n';
        assert_int_equal(parse_copy(text, size), size == HTTP_MAX_HEAD ? HTTP_COMPLETE : 431);
    }
}

TEST(a_folded_reply_is_mended_and_taken_apart)
{
    char text[] = "HTTP/1.0 404  Not here \ncontent-LENGTH:\r\n\t7\r\nA: b\n c\r\n"
                  "Connection: Keep-Alive\r\n\r\n next";
    struct http_reply_head reply;

    assert_int_equal(http_parse_reply_head(&reply, text, strlen(text)), HTTP_FOLDED);
    http_unfold(text, reply.size);
    assert_int_equal(http_parse_reply_head(&reply, text, strlen(text)), HTTP_COMPLETE);
    assert_string_equal(text + reply.size, " next");
    assert_true(reply.status == 404 && weft_span_is(reply.reason, "Not here"));
    assert_true(reply.has_length && reply.content_length == 7 && reply.keep_alive);
    assert_true(weft_span_is(http_find_field(reply.fields, reply.field_count, "a"), "b  c"));
}

TEST(a_reply_may_have_100_folds)
{
    char text[1024];
    char *end = stpcpy(text, "HTTP/1.1 200 OK\r\nA: b\r\n");
    struct http_reply_head reply;

    for (int folds = 1; folds <= 101; folds++) {
        end = stpcpy(end, " c\r\n");
        stpcpy(end, "\r\n");
        assert_int_equal(http_parse_reply_head(&reply, text, (size_t)(end - text)),
                         folds <= 100 ? HTTP_INCOMPLETE : -EMSGSIZE);
        assert_int_equal(http_parse_reply_head(&reply, text, strlen(text)),
                         folds <= 100 ? HTTP_FOLDED : -EMSGSIZE);
    }
}

TEST(doubtful_replies_are_refused)
{
    const char *cases[] = {
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/2.0 200 OK\r\n\r\n",
        "HTTP/1.1 20 OK\r\n\r\n",
        "HTTP/1.1 2000\r\n\r\n",
        "HTTP/1.1 099 Low\r\n\r\n",
        "HTTP/1.1 200 OK\r\n A: b\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length : 1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 99999999999999999999\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
    };
    struct http_reply_head reply;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (http_parse_reply_head(&reply, cases[i], strlen(cases[i])) != -EBADMSG)
            fail_msg("took %s", cases[i]);
}

/* Returns 1 if that is a whole body of at most 5 bytes, 0 for a part of one, or an error. */
static ssize_t decode(const char *text)
{
    struct http_reader reader = http_reader_for(HTTP_BY_CHUNKS, 5);
    ssize_t used = 1;

    for (; used > 0 && http_reader_pending(&reader); text += MAX(used, 0) + reader.left) {
        reader.left = 0;
        used = http_reader_decode(&reader, span_of(text));
    }
    free(reader.trailers);
    return MIN(used, 1);
}

TEST(the_lines_round_chunks_are_strict)
{
    assert_int_equal(decode("2\r\nab\r\n3\r\ncde\r\n0\r\nA: b\r\n\r\n"), 1);
    assert_int_equal(decode("2\r\nab\r\n0\r\nA: b\r\n\r"), 0);
    assert_int_equal(decode("2\r\nab\r\n4\r\n"), -EMSGSIZE);
    assert_int_equal(decode("2\nab\r\n"), -EBADMSG);
    assert_int_equal(decode("2\r\nab\n"), -EBADMSG);
    assert_int_equal(decode("2\r\nabc"), -EBADMSG);
    assert_int_equal(decode("0\r\n\n"), -EBADMSG);
    assert_int_equal(decode("0\r\nA : b\r\n\r\n"), -EBADMSG);
    assert_int_equal(decode("0\r\nGET / HTTP/1.1\r\n\r\n"), -EBADMSG);
}

/* How many such chunks are taken, up to 10,000. */
static int count_taken(size_t line_size, unsigned content_size)
{
    struct http_reader reader = http_reader_for(HTTP_BY_CHUNKS, UINT64_MAX);
    char line[HTTP_MAX_CHUNK_LINE + 1];
    int count = 0;

    weft_format(line, sizeof line, "%04x;%0*d\r\n", content_size, (int)line_size - 7, 0);
    for (; count < 10000 && http_reader_decode(&reader, span_of(line)) > 0; count++) {
        reader.left = 0;
        assert_int_equal(http_reader_decode(&reader, span_of("\r\n")), 2);
    }
    return count;
}

TEST(extensions_may_be_16_kib_ahead_of_content)
{
    assert_int_equal(count_taken(19, 1), 10000);
    assert_int_equal(count_taken(100, 8192), 10000); /* as signed uploads are */
    assert_int_equal(count_taken(19 + 1024, 1), 16);
    assert_int_equal(count_taken(HTTP_MAX_CHUNK_LINE, 1), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_taken_apart),
        cmocka_unit_test(every_prefix_is_incomplete),
        cmocka_unit_test(an_absolute_target_gives_its_path),
        cmocka_unit_test(doubtful_requests_are_refused),
        cmocka_unit_test(each_byte_in_a_value_is_judged_alike_at_any_offset),
        cmocka_unit_test(a_damaged_request_never_yields_a_line_break_in_a_field),
        cmocka_unit_test(chunk_sizes_are_strict_hexadecimal),
        cmocka_unit_test(the_limits_on_a_head_are_exact),
        cmocka_unit_test(a_folded_reply_is_mended_and_taken_apart),
        cmocka_unit_test(a_reply_may_have_100_folds),
        cmocka_unit_test(doubtful_replies_are_refused),
        cmocka_unit_test(the_lines_round_chunks_are_strict),
        cmocka_unit_test(extensions_may_be_16_kib_ahead_of_content),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
