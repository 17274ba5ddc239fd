/* What a handler can do with a request, on HTTP/1.1 and on HTTP/2, as Weft's client sees it. */
#include <weft/client.h>
#include <zlib.h>

#include "http/http1/parser.h"
#include "net/net.h"
#include "support/in_runtime.h"

#define FIELD(name, value) ((weft_http_field){span_of(name), span_of(value)})
#define ASK(...) ask(&(weft_fetch_request){__VA_ARGS__})
#define START(...) start(&(weft_fetch_request){__VA_ARGS__})

static unsigned version;
static weft_http_config config;
static weft_server *server;
static weft_client *client;
static char origin[WEFT_ADDRESS_TEXT_SIZE];
static _Atomic int step;
static char large[3 * MIB];

static int serve_on(void **state)
{
    version = (unsigned)(uintptr_t)*state;
    config = (weft_http_config){0};
    step = 0;
    assert_int_equal(weft_server_start(&server, any_port, weft_http_connection, &config), 0);
    weft_address_format(weft_server_address(server), origin);
    return weft_client_new(&client,
                           &(weft_client_config){{origin}, .prior_knowledge = version == 2});
}

static int stop_serving(void **state)
{
    weft_client_free(client);
    weft_server_stop(server);
    return weft_server_wait(server);
}

static weft_fetch *start(weft_fetch_request *request)
{
    weft_fetch *fetch;

    request->url = request->url ?: "a/";
    assert_int_equal(weft_client_start(client, &fetch, request, SOON), 0);
    return fetch;
}

/* The reply lasts until the next call, or to the end of the run. */
static const weft_fetch *ask(weft_fetch_request *request)
{
    static weft_fetch *last;

    weft_fetch_free(last);
    last = request ? start(request) : NULL;
    if (last) {
        assert_int_equal(weft_fetch_gather(last, SOON), 0);
        assert_int_equal(last->version, version);
    }
    return last;
}

static void hear_piece(weft_fetch *fetch, const char *text)
{
    char piece[64] = "";

    for (size_t done = 0; done < strlen(text);) {
        const ssize_t size = weft_fetch_read(fetch, piece + done, strlen(text) - done, SOON);

        REQUIRE(size > 0);
        done += (size_t)size;
    }
    assert_string_equal(piece, text);
}

static int describe(weft_request *request, void *arg)
{
    const weft_span host = weft_http_header(request, "Host");
    const weft_span cookie = weft_http_header(request, "COOKIE");
    const char *text =
        WEFT_TEXT("%u %.*s %s %s %.*s %.*s", request->version, (int)request->method.size,
                  request->method.data, weft_http_path(request), weft_http_query(request, "q"),
                  (int)host.size, host.data, (int)cookie.size, cookie.data);

    weft_http_add_header(request, "Server", "  mine ");
    weft_http_add_header(request, "Keep-Alive", "timeout=5");
    return weft_http_reply(request, 201, "a/b", text, strlen(text));
}

TEST(a_handler_sees_the_request_and_its_fields_reach_the_client)
{
    config.handler = describe;

    const weft_fetch *reply =
        ASK("b.example:81/x/../%79?q=a+b", "PATCH", &FIELD("Cookie", "k=v"), 1);

    assert_string_equal(reply->body.data, WEFT_TEXT("%u PATCH /y a b b.example:81 k=v", version));
    assert_true(reply->status == 201 && weft_span_is(reply->reason, "Created"));
    assert_true(weft_span_is(weft_fetch_header(reply, "Server"), "mine"));
    assert_true(weft_span_is(weft_fetch_header(reply, "Content-Type"), "a/b"));
    assert_int_equal(weft_fetch_header(reply, "Keep-Alive").data != NULL, version == 1);
    reply = ASK("a/?q", "HEAD", &FIELD("Cookie", "k"), 1);
    assert_true(reply->length > 0 && reply->body.size == 0);
}

struct script {
    int status;
    uint64_t length;
    int result;
};

static int stream(weft_request *request, void *argument)
{
    const struct script *script = argument;

    assert_int_equal(weft_http_write(request, "early", 5), -EINVAL);
    assert_int_equal(weft_http_add_trailer(request, "Early", "yes"), -EINVAL);
    assert_int_equal(weft_http_begin(request, script->status, NULL, script->length), 0);
    assert_int_equal(weft_http_reply_status(request, 200), -EALREADY);
    weft_http_write(request, "sixteen letters,", 16);
    weft_http_write(request, "two", 3);
    return script->result;
}

TEST(a_stream_is_whole_or_cannot_pass_for_whole)
{
    struct script whole[] = {{200, WEFT_HTTP_UNKNOWN_LENGTH}, {200, 19, -EIO}};
    struct script cut[] = {{200, WEFT_HTTP_UNKNOWN_LENGTH, -EIO}, {200, 18}};

    config.handler = stream;
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        config.arg = &whole[i];
        assert_string_equal(ASK(NULL)->body.data, "sixteen letters,two");
        assert_int_equal(ASK(NULL, "HEAD")->length, whole[i].length);
        config.arg = &cut[i];

        weft_fetch *fetch = START(NULL);

        hear_piece(fetch, "sixteen letters,");
        assert_true(weft_fetch_gather(fetch, SOON) < 0);
        weft_fetch_free(fetch);
    }
    config.arg = &(struct script){204, WEFT_HTTP_UNKNOWN_LENGTH, -ENODATA};
    assert_int_equal(ASK(NULL)->status, 204);
}

static int relay(weft_request *request, void *arg)
{
    char piece[4096];
    ssize_t size = weft_http_begin(request, 200, NULL, WEFT_HTTP_UNKNOWN_LENGTH);

    while (size == 0 && (size = weft_http_read(request, piece, sizeof piece)) > 0)
        size = weft_http_write(request, piece, (size_t)size);
    if (size < 0)
        return (int)size;

    const weft_span sum = weft_http_trailer(request, "sum");

    assert_int_equal(weft_http_add_trailer(request, "A", "b\r\nC: d"), -EINVAL);
    return sum.data
               ? weft_http_add_trailer(request, "Sum", WEFT_TEXT("%.*s", (int)sum.size, sum.data))
               : 0;
}

TEST(bodies_and_trailers_stream_both_ways_at_once)
{
    config.handler = relay;

    weft_fetch *fetch =
        START(NULL, "PUT", &FIELD("Expect", "100-continue"), 1, .length = WEFT_HTTP_UNKNOWN_LENGTH);

    assert_int_equal(weft_fetch_write(fetch, "a", 1, SOON), 0);
    hear_piece(fetch, "a");
    assert_int_equal(weft_fetch_end(fetch, &FIELD("Sum", "97"), 1, SOON), 0);
    assert_int_equal(weft_fetch_gather(fetch, SOON), 0);
    assert_true(weft_span_is(weft_fetch_trailer(fetch, "SUM"), "97"));
    weft_fetch_free(fetch);

    const weft_fetch *reply = ASK(.body = large, .length = sizeof large);

    assert_int_equal(reply->body.size, sizeof large);
    assert_memory_equal(reply->body.data, large, sizeof large);
}

static int take_body(weft_request *request, void *arg)
{
    weft_span body;

    if (weft_span_is(request->path, "/forbidden"))
        return weft_http_reply_status(request, 403);
    return weft_http_body(request, &body)
               ?: weft_http_reply(request, 200, NULL, body.data, body.size);
}

static int status_of(weft_fetch *fetch)
{
    assert_int_equal(weft_fetch_wait(fetch, SOON), 0);

    const int status = fetch->status;

    weft_fetch_free(fetch);
    return status;
}

TEST(a_body_that_is_unwanted_too_long_or_too_slow_gets_its_status)
{
    config = (weft_http_config){take_body, .max_body_size = 100 * KIB};

    weft_fetch *fetch =
        START("a/forbidden", "PUT", &FIELD("Expect", "100-continue"), 1, .length = 9);

    assert_int_equal(status_of(fetch), 403);
    assert_int_equal(status_of(START("a/forbidden", .body = large, .length = 100 * KIB)), 403);
    assert_int_equal(ASK(.body = large, .length = 100 * KIB)->body.size, 100 * KIB);
    assert_int_equal(status_of(START(.length = 100 * KIB + 1)), 413);
    fetch = START(.length = WEFT_HTTP_UNKNOWN_LENGTH);
    assert_int_equal(weft_fetch_write(fetch, large, 100 * KIB + 1, SOON), 0);
    assert_int_equal(status_of(fetch), 413);
    config.idle_timeout = 300 * WEFT_MILLISECOND;
    assert_int_equal(status_of(START(.length = 10)), 408);
}

TEST(a_head_over_its_limits_is_refused)
{
    static weft_http_field many[HTTP_MAX_FIELDS + 1];
    static char long_value[HTTP_MAX_HEAD + 1];

    config.handler = take_body;
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i] = FIELD("A", "b");
    memset(long_value, 'a', HTTP_MAX_HEAD);
    assert_int_equal(status_of(START(.fields = many, .field_count = COUNT_OF(many))), 431);
    assert_int_equal(status_of(START(.fields = &FIELD("A", long_value), .field_count = 1)), 431);
    assert_int_equal(status_of(START(.fields = &FIELD("Cookie", long_value), .field_count = 1)),
                     431);
    assert_int_equal(status_of(START(.fields = &FIELD("Expect", "more"), .field_count = 1)), 417);
    assert_int_equal(ASK(NULL)->status, 200);
}

static int flood(weft_request *request, void *arg)
{
    if (weft_span_is(request->path, "/small"))
        return weft_http_reply(request, 200, NULL, large, 200 * KIB);

    int error = weft_http_begin(request, 200, NULL, WEFT_HTTP_UNKNOWN_LENGTH);

    while (!error)
        error = weft_http_write(request, large, 10000);
    step = error;
    return error;
}

TEST(a_client_that_does_not_read_times_out_and_holds_nobody_up)
{
    config = (weft_http_config){flood, .idle_timeout = 500 * WEFT_MILLISECOND};

    weft_fetch *stalled = START(NULL);

    assert_int_equal(weft_fetch_wait(stalled, SOON), 0);
    for (int i = 0; i < 100; i++)
        assert_int_equal(ASK("a/small")->body.size, 200 * KIB);
    await_value(&step, -ETIMEDOUT);
    weft_fetch_free(stalled);
}

static int wait_watchfully(weft_request *request, void *arg)
{
    assert_int_equal(weft_http_cancel_on_leave(request), 0);
    step++;
    while (weft_span_is(request->path, "/stay") && step != 3)
        assert_int_equal(weft_sleep(WEFT_MILLISECOND), 0);
    if (weft_span_is(request->path, "/stay"))
        return weft_http_reply_status(request, 200);
    assert_int_equal(weft_sleep(10 * WEFT_SECOND), -ECANCELED);
    assert_true(weft_http_client_left(request));
    step++;
    return 0;
}

TEST(a_client_that_leaves_cancels_its_own_handler_alone)
{
    config.handler = wait_watchfully;

    weft_fetch *stays = START("a/stay");
    weft_fetch *leaves = START(NULL);

    await_value(&step, 2);
    weft_fetch_free(leaves);
    assert_int_equal(status_of(stays), 200);
}

static int await_the_rest(weft_request *request, void *count)
{
    for (step++; step < *(const int *)count;)
        weft_sleep(WEFT_MILLISECOND);
    return weft_http_reply(request, 200, NULL, request->query.data, request->query.size);
}

static int ask_by_number(void *number)
{
    const char *text = WEFT_TEXT("%d", (int)(intptr_t)number);
    weft_fetch *fetch = START(WEFT_TEXT("a/?%s", text));

    assert_int_equal(weft_fetch_gather(fetch, SOON), 0);
    assert_string_equal(fetch->body.data, text);
    weft_fetch_free(fetch);
    return 0;
}

TEST(many_requests_at_once_share_connections_on_http2)
{
    const struct counters *counters = &current_scheduler->counters;
    const uint64_t connects_before = counters->upstream_connects;
    weft_fiber *fibers[200];

    config = (weft_http_config){await_the_rest, &(int){COUNT_OF(fibers)}};
    for (size_t i = 0; i < COUNT_OF(fibers); i++)
        fibers[i] = spawn(ask_by_number, (void *)i); /* NOLINT(performance-no-int-to-ptr) */
    for (size_t i = 0; i < COUNT_OF(fibers); i++)
        join(fibers[i]);
    assert_int_equal(counters->upstream_connects - connects_before,
                     version == 2 ? 2 : COUNT_OF(fibers));
}

static int close_or_upgrade(weft_request *request, void *arg)
{
    if (weft_span_is(request->path, "/upgrade"))
        return weft_http_upgrade(request, "echo", NULL, NULL);
    weft_http_add_header(request, "Connection", "close");
    return weft_http_reply_status(request, 200);
}

TEST(a_handler_can_end_the_connection_and_no_later_request_is_lost)
{
    const struct counters *counters = &current_scheduler->counters;
    const uint64_t connects_before = counters->upstream_connects;

    config.handler = close_or_upgrade;
    assert_int_equal(ASK("a/upgrade")->status, 426);
    for (int i = 0; i < 20; i++)
        assert_int_equal(ASK(NULL, "POST")->status, 200);
    assert_true(counters->upstream_connects - connects_before > 5);
}

static int reply_with_file(weft_request *request, void *file)
{
    weft_http_compress(request);
    return weft_http_reply_file(request, file, "text/plain");
}

TEST(a_file_is_sent_whole_or_in_part)
{
    weft_file *file;

    assert_int_equal(weft_file_open(&file, P_tmpdir, O_TMPFILE | O_RDWR, 0600, SOON), 0);
    assert_int_equal(weft_file_write(file, large, sizeof large, 0, SOON), sizeof large);
    config = (weft_http_config){reply_with_file, file};

    const weft_fetch *reply = ASK(NULL, NULL, &FIELD("Accept-Encoding", "gzip"), 1);

    assert_int_equal(reply->body.size, sizeof large);
    assert_memory_equal(reply->body.data, large, sizeof large);
    reply = ASK(NULL, NULL, &FIELD("Range", "bytes=7-99999"), 1);
    assert_true(reply->status == 206 && reply->body.size == 99993);
    assert_memory_equal(reply->body.data, large + 7, reply->body.size);
    assert_int_equal(weft_file_close(file), 0);
}

static int inner(weft_request *request, void *arg)
{
    weft_span body;

    assert_null(weft_http_state(request, "absent"));
    weft_http_add_header(request, "Inner", "yes");
    if (weft_span_is(request->path, "/silent"))
        return -EIO;
    if (weft_span_is(request->path, "/slow"))
        return weft_sleep(10 * WEFT_SECOND);
    return weft_http_body(request, &body)
               ?: weft_http_reply(request, 202, NULL, weft_http_state(request, "user"), 5);
}

static int outer(weft_request *request, void *timeout)
{
    const weft_time deadline = weft_after(*(const weft_time *)timeout);

    assert_true(request->reply_status == 0 && request->deadline == WEFT_FOREVER);
    weft_http_add_header(request, "Outer", "yes");
    weft_http_keep_fields(request);
    assert_int_equal(weft_http_set_state(request, "user", (char[]){"first"}), 0);
    assert_int_equal(weft_http_set_state(request, "user", (char[]){"guest"}), 0);
    weft_http_set_deadline(request, deadline);
    weft_http_set_deadline(request, deadline + WEFT_SECOND);
    assert_int_equal(request->deadline, deadline);

    const int result = inner(request, NULL);

    step = request->reply_status * 10 + (int)request->reply_size;
    return result;
}

static void check_wrapped(weft_fetch *fetch, int status)
{
    assert_int_equal(weft_fetch_wait(fetch, SOON), 0);
    assert_int_equal(fetch->status, status);
    assert_true(weft_span_is(weft_fetch_header(fetch, "Outer"), "yes"));
    assert_int_equal(weft_fetch_header(fetch, "Inner").data != NULL, status == 202);
    weft_fetch_free(fetch);
}

TEST(a_wrapper_sees_the_reply_keeps_its_fields_and_bounds_the_request)
{
    weft_time timeout = 10 * WEFT_SECOND;

    config = (weft_http_config){outer, &timeout};
    assert_string_equal(ASK(NULL)->body.data, "guest");
    await_value(&step, 2025);
    check_wrapped(START(NULL), 202);
    check_wrapped(START("a/silent"), 500);
    timeout = 20 * WEFT_MILLISECOND;
    check_wrapped(START("a/slow"), 503);
    check_wrapped(START(.length = 10), 408);
    timeout = 10 * WEFT_SECOND;
    check_wrapped(START(NULL), 202);
}

struct text_reply {
    const char *type;
    size_t size;
    bool streams;
    uint64_t declared;
};

static int reply_compressibly(weft_request *request, void *argument)
{
    const struct text_reply *reply = argument;

    weft_http_add_header(request, "ETag", "\"1\"");
    weft_http_compress(request);
    if (!reply->streams)
        return weft_http_reply(request, 200, reply->type, large, reply->size);

    int error = weft_http_begin(request, 200, reply->type, reply->declared);

    for (size_t done = 0; done < reply->size && !error; done += 70000)
        error = weft_http_write(request, large + done, MIN(reply->size - done, 70000));
    return error;
}

static bool is_gzip_of_large(const weft_fetch *reply, size_t size)
{
    static uint8_t plain[sizeof large + 1];
    z_stream zlib = {(Bytef *)reply->body.data, (uInt)reply->body.size, 0, plain, sizeof plain};

    assert_int_equal(inflateInit2(&zlib, MAX_WBITS + 16), Z_OK);

    const bool is_whole = inflate(&zlib, Z_FINISH) == Z_STREAM_END && zlib.avail_in == 0 &&
                          zlib.total_out == size && memcmp(plain, large, size) == 0;

    inflateEnd(&zlib);
    return is_whole && weft_span_is(weft_fetch_header(reply, "Content-Encoding"), "gzip") &&
           weft_span_is(weft_fetch_header(reply, "Vary"), "Accept-Encoding") &&
           weft_span_is(weft_fetch_header(reply, "ETag"), "W/\"1\"");
}

TEST(text_is_compressed_for_a_client_that_accepts_it)
{
    struct text_reply compressed[] = {{"text/html; charset=utf-8", 256},
                                      {"Application/Problem+JSON", 20000},
                                      {"text/plain", MIB},
                                      {"text/plain", 200000, true, 200000},
                                      {"text/plain", 0, true, WEFT_HTTP_UNKNOWN_LENGTH}};
    struct text_reply plain[] = {{"text/plain", 255}, {"image/png", 1000}, {NULL, 1000}};
    const char *const refusals[] = {"br", "gzip;q=0", "*, GZIP ; q=0.000", "*;q=0", "gzipped"};

    config.handler = reply_compressibly;
    for (size_t i = 0; i < COUNT_OF(compressed); i++) {
        config.arg = &compressed[i];
        assert_true(is_gzip_of_large(
            ASK(NULL, NULL, &FIELD("Accept-Encoding", i % 2 ? "br, Gzip;q=0.5" : "*"), 1),
            compressed[i].size));
        assert_int_equal(ASK(NULL, "HEAD", &FIELD("Accept-Encoding", "gzip"), 1)->status, 200);
    }
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        config.arg = &plain[i];
        assert_int_equal(ASK(NULL, NULL, &FIELD("Accept-Encoding", "gzip"), 1)->body.size,
                         plain[i].size);
    }
    config.arg = &compressed[1];
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_int_equal(ASK(NULL, NULL, &FIELD("Accept-Encoding", refusals[i]), 1)->body.size,
                         compressed[1].size);
    config.arg = &(struct text_reply){"text/plain", 1000, true, 1001};

    weft_fetch *cut = START(NULL, NULL, &FIELD("Accept-Encoding", "gzip"), 1);

    assert_true(weft_fetch_gather(cut, SOON) < 0);
    weft_fetch_free(cut);
}

static int end_test(void **state)
{
    ask(NULL);
    return stop_serving(state);
}

#define ON_BOTH(name)                                                                              \
    {#name " (HTTP/1.1)", name, serve_on, end_test, (void *)1},                                    \
    {                                                                                              \
#name " (HTTP/2)", name, serve_on, end_test, (void *)2                                     \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_handler_sees_the_request_and_its_fields_reach_the_client),
        ON_BOTH(a_stream_is_whole_or_cannot_pass_for_whole),
        ON_BOTH(bodies_and_trailers_stream_both_ways_at_once),
        ON_BOTH(a_body_that_is_unwanted_too_long_or_too_slow_gets_its_status),
        ON_BOTH(a_head_over_its_limits_is_refused),
        ON_BOTH(a_client_that_does_not_read_times_out_and_holds_nobody_up),
        ON_BOTH(a_client_that_leaves_cancels_its_own_handler_alone),
        ON_BOTH(many_requests_at_once_share_connections_on_http2),
        ON_BOTH(a_handler_can_end_the_connection_and_no_later_request_is_lost),
        ON_BOTH(a_file_is_sent_whole_or_in_part),
        ON_BOTH(a_wrapper_sees_the_reply_keeps_its_fields_and_bounds_the_request),
        ON_BOTH(text_is_compressed_for_a_client_that_accepts_it),
    };
    uint64_t random = 1;

    for (size_t i = 0; i < sizeof large; i++) {
        random = random * UINT64_C(6364136223846793005) + 1;
        large[i] = (char)('a' + (random >> 60));
    }
    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
