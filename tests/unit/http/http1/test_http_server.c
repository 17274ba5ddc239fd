/* What a handler can do with a request: streams, fields, upgrades, and noticing a client leave. */
#include "unit/http/dialogue.h"

#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"

struct script {
    int status;
    uint64_t length;
    int result;
    int write_result; /* of the last write */
};

static int stream(weft_request *request, void *argument)
{
    struct script *script = argument;

    assert_int_equal(weft_http_write(request, "early", 5), -EINVAL);
    assert_int_equal(weft_http_begin(request, script->status, NULL, script->length), 0);
    assert_int_equal(weft_http_begin(request, 200, NULL, 0), -EALREADY);
    assert_int_equal(weft_http_reply_status(request, 200), -EALREADY);
    assert_int_equal(weft_http_add_header(request, "Late", "yes"), -EALREADY);
    weft_http_write(request, "sixteen letters,", 16);
    weft_http_write(request, "", 0);
    script->write_result = weft_http_write(request, "two", 3);
    return script->result;
}

TEST(a_stream_is_framed_for_its_length_its_client_and_its_status)
{
    struct script unknown = {200, WEFT_HTTP_UNKNOWN_LENGTH};
    struct script known = {200, 19, -EIO};
    struct script empty = {204, WEFT_HTTP_UNKNOWN_LENGTH, -ENODATA};

    assert_string_equal(ask(stream, &unknown, GET("/") "HEAD /" FIELDS "\r\n"),
                        OK CHUNKED "10\r\nsixteen letters,\r\n3\r\ntwo\r\n0\r\n\r\n" OK CHUNKED);
    assert_int_equal(unknown.write_result, -ENODATA);
    assert_string_equal(
        ask(stream, &unknown, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" GET("/")),
        OK "Connection: close\r\n\r\nsixteen letters,two");
    assert_string_equal(
        ask(stream, &known, "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n" GET("/")),
        OK "Content-Length: 19\r\nConnection: keep-alive\r\n\r\nsixteen letters,two" OK
           "Content-Length: 19\r\n\r\nsixteen letters,two");
    assert_string_equal(ask(stream, &empty, GET("/") GET("/")),
                        "HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n");
}

TEST(a_stream_that_is_cut_short_cannot_pass_for_whole)
{
    struct script failing = {200, WEFT_HTTP_UNKNOWN_LENGTH, -EIO};
    struct script overlong = {200, 18};

    assert_string_equal(ask(stream, &failing, GET("/") GET("/")),
                        OK CHUNKED "10\r\nsixteen letters,\r\n3\r\ntwo\r\n");
    assert_non_null(strstr(ask(stream, &failing, "GET / HTTP/1.0\r\n\r\n"), "<reset>"));
    assert_string_equal(ask(stream, &overlong, GET("/") GET("/")),
                        OK "Content-Length: 18\r\n\r\nsixteen letters,");
    assert_int_equal(overlong.write_result, -EMSGSIZE);
}

static int relay(weft_request *request, void *arg)
{
    char piece[64];
    ssize_t size = weft_http_begin(request, 200, NULL, WEFT_HTTP_UNKNOWN_LENGTH);

    while (size == 0 && (size = weft_http_read(request, piece, sizeof piece)) > 0)
        size = weft_http_write(request, piece, (size_t)size);

    const weft_span sum = weft_http_trailer(request, "sum");

    return size < 0 ? (int)size : weft_http_write(request, sum.data, sum.size);
}

TEST(bodies_stream_both_ways_at_once)
{
    weft_http_config config = {relay};
    weft_conn *client = dial(&config);

    say(client, "PUT /" FIELDS "Expect: 100-continue\r\n" CHUNKED);
    hear(client, "HTTP/1.1 100 Continue\r\n\r\n");
    hear_head(client, OK);
    say(client, "1\r\na\r\n");
    hear(client, "1\r\na\r\n");
    say(client, "0\r\nSum: 97\r\n\r\nPUT /" FIELDS CHUNKED "1\r\nb\r\nwrong\r\n");
    assert_string_equal(transcript(client), "2\r\n97\r\n0\r\n\r\n" OK CHUNKED "1\r\nb\r\n");
}

static int forbid(weft_request *request, void *arg)
{
    return weft_http_reply(request, 403, NULL, NULL, 0);
}

TEST(a_body_that_is_not_wanted_is_not_invited)
{
    assert_string_equal(
        ask(forbid, NULL, "PUT /" FIELDS "Expect: 100-continue\r\nContent-Length: 9\r\n\r\n"),
        "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
}

static int flood(weft_request *request, void *result)
{
    static const char piece[1000];
    int error = weft_http_begin(request, 200, NULL, WEFT_HTTP_UNKNOWN_LENGTH);

    for (int i = 0; i < 100000 && !error; i++)
        error = weft_http_write(request, piece, sizeof piece);
    *(_Atomic int *)result = error;
    return error;
}

TEST(a_client_that_does_not_read_holds_the_writer_back_until_the_timeout)
{
    _Atomic int result = 1;
    weft_http_config config = {flood, &result, .idle_timeout = 50 * WEFT_MILLISECOND};
    weft_conn *client = dial(&config);

    say(client, GET("/"));
    await_value(&result, -ETIMEDOUT);
    weft_abort(client);
}

static int take_body(weft_request *request, void *arg)
{
    weft_span body;

    return weft_http_body(request, &body) < 0 ? 0 : weft_http_reply(request, 200, NULL, NULL, 0);
}

/* Sends a body of 400 bytes, one each millisecond or so, for as long as there is no reply. */
static const char *trickle(weft_http_config *config)
{
    weft_conn *client = dial(config);

    say(client, "PUT /" FIELDS "Connection: close\r\nContent-Length: 400\r\n\r\n");
    for (int i = 0; i < 400 && weft_available(client) == 0; i++) {
        say(client, "x");
        weft_sleep(WEFT_MILLISECOND);
    }
    return transcript(client);
}

TEST(a_body_must_keep_up_its_rate)
{
    weft_http_config config = {take_body, .idle_timeout = 300 * WEFT_MILLISECOND,
                               .min_body_rate = 1000000};

    assert_non_null(strstr(trickle(&config), "408 Request Timeout"));
    config.min_body_rate = 1;
    assert_non_null(strstr(trickle(&config), OK));
}

static int add_fields(weft_request *request, void *arg)
{
    const char *const refused[][2] = {{"A", "b\r\nC: d"},
                                      {"A", "b\n"},
                                      {"A\r\nB", "c"},
                                      {"A:", "b"},
                                      {"", "b"},
                                      {"Transfer-Encoding", "chunked"},
                                      {"connection", "keep-alive"}};
    static char large[8 * KIB];

    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_int_equal(weft_http_add_header(request, refused[i][0], refused[i][1]), -EINVAL);
    assert_int_equal(weft_http_add_field(request, (weft_http_field){{"A", 1}, {"b\0c", 3}}),
                     -EINVAL);
    assert_int_equal(weft_http_add_header(request, "A", memset(large, 'a', sizeof large - 1)),
                     -EMSGSIZE);
    assert_int_equal(weft_http_begin(request, 200, "a\r\nB: c", 0), -EINVAL);
    assert_int_equal(weft_http_upgrade(request, "a\r\nB: c", NULL, NULL), -EINVAL);
    assert_int_equal(weft_http_reply_status(request, INT32_MIN), -EINVAL);
    weft_http_add_header(request, "server", "mine");
    weft_http_add_header(request, "Date", "today");
    weft_http_add_header(request, "Content-Type", "a/b");
    weft_http_add_header(request, "Connection", "Close");
    return arg ? 0 : weft_http_reply(request, 299, "c/d", NULL, 0);
}

TEST(added_fields_replace_the_servers_own_and_split_nothing)
{
    assert_string_equal(ask(add_fields, NULL, GET("/") GET("/")),
                        "HTTP/1.1 299 \r\nserver: mine\r\nDate: today\r\nContent-Type: a/b\r\n"
                        "Content-Length: 0\r\nConnection: close\r\n\r\n");
    assert_string_equal(
        ask(add_fields, state, GET("/")),
        "HTTP/1.1 500 Internal Server Error\r\nContent-Type: text/plain\r\n"
        "Content-Length: 26\r\nConnection: close\r\n\r\n500 Internal Server Error\n");
}

static int echo_raw(weft_conn *conn, void *arg)
{
    if (weft_available(conn) > 0)
        assert_true(weft_forward(conn, conn, SOON) > 0);
    return weft_idle(conn, SOON);
}

static int upgrade(weft_request *request, void *arg)
{
    return weft_http_upgrade(request, "echo", echo_raw, NULL);
}

TEST(an_upgraded_connection_loses_no_byte_and_may_go_idle)
{
    weft_http_config config = {upgrade};
    weft_conn *client = dial(&config);

    say(client, "GET /" FIELDS "Connection: keep-alive, Upgrade\r\nUpgrade: h2c, ECHO\r\n"
                "Expect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    hear(client, "HTTP/1.1 100 Continue\r\n\r\n");
    say(client, "body\r\nearly");
    hear_head(client, "HTTP/1.1 101 Switching Protocols\r\n");
    hear(client, "\r\nearly");
    say(client, GET("/"));
    hear(client, GET("/"));
    weft_shutdown(client);
    assert_string_equal(transcript(client), "");
    assert_string_equal(
        ask(upgrade, NULL, "GET /" FIELDS "Connection: upgrade\r\nUpgrade: echo\r\n\r\nraw"),
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\n"
        "Connection: upgrade\r\n\r\nraw");
}

TEST(an_upgrade_that_was_not_offered_is_not_made)
{
    const char *const requests[] = {
        "GET /" FIELDS "Upgrade: echo\r\n\r\n",
        "GET /" FIELDS "Connection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        "GET / HTTP/1.0\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n"};

    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_non_null(
            strstr(ask(upgrade, NULL, requests[i]),
                   "426 Upgrade Required\r\nContent-Type: text/plain\r\nUpgrade: echo\r\n"));
}

static int wait_watchfully(weft_request *request, void *argument)
{
    const size_t fibers = weft_fiber_count();
    _Atomic int *step = argument;

    assert_int_equal(weft_http_cancel_on_leave(request), 0);
    assert_int_equal(weft_http_cancel_on_leave(request), 0);
    assert_int_equal(weft_fiber_count(), fibers);
    if (weft_span_is(request->path, "/quick"))
        return reply_text(request, "");
    if (weft_span_is(request->path, "/slow"))
        return weft_sleep(WEFT_MILLISECOND) < 0 ? 0 : reply_text(request, "");
    assert_false(weft_http_client_left(request));
    *step = 1;
    assert_int_equal(weft_sleep(10 * WEFT_SECOND), -ECANCELED);
    assert_true(weft_http_client_left(request));
    *step = 2;
    return 0;
}

TEST(a_handler_is_cancelled_when_its_client_leaves_and_not_by_more_input)
{
    for (int resets = 0; resets < 2; resets++) {
        _Atomic int step = 0;
        weft_http_config config = {wait_watchfully, &step};
        weft_conn *client = dial(&config);

        say(client, GET("/quick") GET("/slow") GET("/"));
        hear_head(client, OK);
        hear_head(client, OK);
        await_value(&step, 1);
        say(client, "GET /next");
        weft_sleep(5 * WEFT_MILLISECOND);
        assert_int_equal(step, 1);
        if (resets)
            weft_abort(client);
        else
            weft_close(client, SOON);
        await_value(&step, 2);
    }
}

TEST(a_watch_ends_with_its_request)
{
    assert_string_equal(ask(wait_watchfully, NULL, GET("/quick")), OK "Content-Length: 0\r\n\r\n");
}

static int reply_with_file(weft_request *request, void *file)
{
    assert_int_equal(weft_http_reply_file(request, file, "text/plain\r\nSplit: yes"), -EINVAL);
    assert_int_equal(weft_http_reply_file(request, file, "text/plain"), 0);
    assert_int_equal(weft_http_reply_file(request, file, NULL), -EALREADY);
    return 0;
}

TEST(a_handlers_own_file_is_sent_whole_or_in_part_and_stays_open)
{
    weft_file *file;

    assert_int_equal(weft_file_open(&file, P_tmpdir, O_TMPFILE | O_RDWR, 0600, SOON), 0);
    assert_int_equal(weft_file_write(file, "0123456789", 10, 0, SOON), 10);

    const char *whole = ask(reply_with_file, file, GET("/"));

    assert_true(strstr(whole, OK) == whole && strstr(whole, "Content-Type: text/plain\r\n"));
    assert_string_equal(strstr(whole, "\r\n\r\n"), "\r\n\r\n0123456789");

    const char *part = ask(reply_with_file, file, "GET /" FIELDS "Range: bytes=2-4\r\n\r\n");

    assert_true(strstr(part, "HTTP/1.1 206 ") == part && strstr(part, "bytes 2-4/10"));
    assert_string_equal(strstr(part, "\r\n\r\n"), "\r\n\r\n234");
    assert_int_equal(weft_file_close(file), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_is_framed_for_its_length_its_client_and_its_status),
        cmocka_unit_test(a_stream_that_is_cut_short_cannot_pass_for_whole),
        cmocka_unit_test(bodies_stream_both_ways_at_once),
        cmocka_unit_test(a_body_that_is_not_wanted_is_not_invited),
        cmocka_unit_test(a_client_that_does_not_read_holds_the_writer_back_until_the_timeout),
        cmocka_unit_test(a_body_must_keep_up_its_rate),
        cmocka_unit_test(added_fields_replace_the_servers_own_and_split_nothing),
        cmocka_unit_test(an_upgraded_connection_loses_no_byte_and_may_go_idle),
        cmocka_unit_test(an_upgrade_that_was_not_offered_is_not_made),
        cmocka_unit_test(a_handler_is_cancelled_when_its_client_leaves_and_not_by_more_input),
        cmocka_unit_test(a_watch_ends_with_its_request),
        cmocka_unit_test(a_handlers_own_file_is_sent_whole_or_in_part_and_stays_open),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
