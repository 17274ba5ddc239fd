/* Conditions, ranges, dates and media types. */
#include <inttypes.h>
#include <time.h>

#include "http/files/selection.h"
#include "unit/http/dialogue.h"

#define BEFORE "Sun, 06 Nov 1994 08:49:36 GMT"
#define MODIFIED "Sun, 06 Nov 1994 08:49:37 GMT"
#define NOW "Mon, 05 Jan 2026 00:00:00 GMT"

/* The status and the ranges, of a file of 100 bytes. */
static const char *selected(const char *method, const char *fields)
{
    static char text[512];
    const struct version version = {100, span_of("\"v1\""), span_of(MODIFIED), span_of(NOW)};
    struct selection selection;
    struct http_head head;

    snprintf(text, sizeof text, "%s /" FIELDS "%s\r\n\r\n", method, fields);
    assert_int_equal(http_parse_head(&head, text, strlen(text)), HTTP_COMPLETE);
    http_select(&selection, &head.request, &version);

    int size = snprintf(text, sizeof text, "%d", selection.status);

    for (size_t i = 0; selection.status < 300 && i < selection.count; i++)
        size += snprintf(text + size, sizeof text - (size_t)size, " %" PRIu64 "+%" PRIu64,
                         selection.ranges[i].start, selection.ranges[i].size);
    return text;
}

#define WHOLE "200 0+100"

TEST(conditions_are_weighed_in_the_order_of_the_rfc)
{
    const char *const cases[][2] = {
        {"if-none-match: \"v0\" ,W/\"v1\"", "304"},
        {"If-None-Match: \"v1\"\r\nIf-None-Match: \"v0\"", "304"},
        {"If-None-Match: *\r\nRange: bytes=0-0", "304"},
        {"If-None-Match: v1", WHOLE},
        {"If-None-Match: \"v0\"\r\nIf-Modified-Since: " NOW, WHOLE},
        {"If-Modified-Since: " MODIFIED, "304"},
        {"If-Modified-Since: Sunday, 06-Nov-94 08:49:37 GMT", "304"},
        {"If-Modified-Since: " NOW, "304"},
        {"If-Modified-Since: " BEFORE, WHOLE},
        {"If-Modified-Since: tomorrow", WHOLE},
        {"If-Modified-Since: " NOW "\r\nIf-Modified-Since: " NOW, WHOLE},
        {"If-Match: \"v1\"\r\nIf-Unmodified-Since: " BEFORE, WHOLE},
        {"If-Match: *", WHOLE},
        {"If-Match: W/\"v1\"\r\nIf-None-Match: \"v1\"", "412"},
        {"If-Unmodified-Since: " BEFORE, "412"},
        {"If-Unmodified-Since: " MODIFIED, WHOLE},
        {"If-Unmodified-Since: yesterday", WHOLE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(selected("GET", cases[i][0]), cases[i][1]);
    assert_string_equal(selected("HEAD", "If-None-Match: *"), "304");
    assert_string_equal(selected("POST", "If-None-Match: *"), "412");
    assert_string_equal(selected("POST", "If-Modified-Since: " NOW), WHOLE);
}

TEST(ranges_are_clipped_refused_or_ignored)
{
    const char *const cases[][2] = {
        {"bytes=0-0", "206 0+1"},
        {"Bytes=99-", "206 99+1"},
        {"bytes=-10", "206 90+10"},
        {"bytes=-1000", "206 0+100"},
        {"bytes=5-99999999999999999999999", "206 5+95"},
        {"bytes= 50-59 ,,200-, 0-1", "206 50+10 0+2"},
        {"bytes=100-", "416"},
        {"bytes=99999999999999999999999-", "416"},
        {"bytes=-0", "416"},
        {"bytes=", WHOLE},
        {"bytes=-", WHOLE},
        {"bytes=5", WHOLE},
        {"bytes=5-4", WHOLE},
        {"bytes=0-1,x-", WHOLE},
        {"bytes=1-2-3", WHOLE},
        {"lines=0-1", WHOLE},
        {"bytes=0-,0-", WHOLE},
        {"bytes=-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1", WHOLE},
        {"bytes=1-2\r\nIf-Range: \"v1\"", "206 1+2"},
        {"bytes=1-2\r\nIf-Range: " MODIFIED, "206 1+2"},
        {"bytes=1-2\r\nIf-Range: W/\"v1\"", WHOLE},
        {"bytes=100-\r\nIf-Range: " NOW, WHOLE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(selected("GET", WEFT_TEXT("Range: %s", cases[i][0])), cases[i][1]);
    assert_string_equal(selected("HEAD", "Range: bytes=0-0"), WHOLE);
}

static const char *by_libc(char text[64], const char *form, time_t moment)
{
    struct tm parts;

    strftime(text, 64, form, gmtime_r(&moment, &parts));
    return text;
}

/* From 1977 to 2075, which is where a two-digit year is sure to mean what it did. */
TEST(dates_in_each_form_are_read_as_libc_wrote_them)
{
    const char *const forms[] = {"%a, %d %b %Y %T GMT", "%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"};
    const char *const wrong[] = {"",
                                 ",",
                                 "Sun, 06 Nov 1994 08:49:37 GMT ",
                                 "Sun, 06 Nov 1994 24:00:00 GMT",
                                 "Sun, 06 Now 1994 08:49:37 GMT",
                                 "Sun, 00 Nov 1994 08:49:37 GMT",
                                 "Sun, 06 Nov 1994 08:49:37 CET",
                                 "Sun, 06 Nov 19x4 08:49:37 GMT"};
    uint64_t seed = 1;
    char text[64];

    for (size_t i = 0; i < 3000; i++) {
        const time_t moment = 230000000 + (time_t)random_below(&seed, 3100000000);
        const int64_t order = strtoll(by_libc(text, "%Y%m%d%H%M%S", moment), NULL, 10);

        assert_int_equal(
            http_date_order(span_of(by_libc(text, forms[i % 3], moment)), span_of(NOW)), order);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(http_date_order(span_of(wrong[i]), span_of(NOW)), -1);
}

TEST(a_media_type_follows_the_last_extension_in_any_case)
{
    const char *const unknown[] = {"", "png", "a.", "a.png/b", "a.png~", "a.webmanifestos"};

    assert_string_equal(weft_http_media_type("a.b/INDEX.Html"), "text/html; charset=utf-8");
    assert_string_equal(weft_http_media_type("a.tar.7z"), "application/x-7z-compressed");
    assert_string_equal(weft_http_media_type("a.webmanifest"), "application/manifest+json");
    assert_string_equal(weft_http_media_type("a.zst"), "application/zstd");
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        assert_string_equal(weft_http_media_type(unknown[i]), "application/octet-stream");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conditions_are_weighed_in_the_order_of_the_rfc),
        cmocka_unit_test(ranges_are_clipped_refused_or_ignored),
        cmocka_unit_test(dates_in_each_form_are_read_as_libc_wrote_them),
        cmocka_unit_test(a_media_type_follows_the_last_extension_in_any_case),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
