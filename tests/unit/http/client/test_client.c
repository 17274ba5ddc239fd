/* The HTTP client, against a server that says exactly what each test needs. */
#include "http/http1/parser.h"
#include "unit/upstream/mock.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define EMPTY OK "Content-Length: 0\r\n\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"
#define HEAD_OF(line, rest) line " HTTP/1.1\r\nHost: a\r\n" rest "\r\n"
#define AGENT "User-Agent: weft\r\n"
#define FIELD(name, value) ((weft_http_field){span_of(name), span_of(value)})

static struct mock mock;
static weft_client *client;
static weft_conn *served;
static const char *why;

static int set_up(void **state)
{
    mock = mock_open();
    served = NULL;
    return weft_client_new(
        &client, &(weft_client_config){{mock.address}, .max_origins = 2, .max_body_size = MIB});
}

static int tear_down(void **state)
{
    if (served)
        weft_abort(served);
    weft_client_free(client);
    mock_close(&mock);
    return 0;
}

static weft_fetch *begin(weft_fetch_request request)
{
    weft_fetch *fetch;

    request.url = request.url ?: "http://a/";
    request.why = &why;
    assert_int_equal(weft_client_start(client, &fetch, &request, SOON), 0);
    return fetch;
}

static void hear_a_head(void)
{
    char head[1024];

    served = served ?: mock_accept(&mock);
    assert_true(weft_read_until(served, head, sizeof head, "\r\n\r\n", SOON) > 0);
}

static void hear_exactly(const char *text)
{
    served = served ?: mock_accept(&mock);
    hear(served, text);
}

static void hang_up(void)
{
    assert_int_equal(weft_close(served, SOON), 0);
    served = NULL;
}

static void expect_end(int result)
{
    await_end(served, result);
    served = NULL;
}

static weft_fetch *answered_by(const char *reply)
{
    weft_fetch *fetch = begin((weft_fetch_request){0});

    hear_a_head();
    say(served, reply);
    return fetch;
}

static void finish(weft_fetch *fetch, int status, const char *body)
{
    assert_int_equal(weft_fetch_gather(fetch, SOON), 0);
    assert_int_equal(fetch->status, status);
    assert_int_equal(fetch->body.size, strlen(body));
    assert_string_equal(fetch->body.data, body);
    weft_fetch_free(fetch);
}

static void expect_failure(weft_fetch *fetch, int error, const char *cause)
{
    for (int again = 0; again <= 1; again++) {
        why = "";
        assert_int_equal(weft_fetch_gather(fetch, SOON), error);
        if (!strstr(why, cause))
            fail_msg("the cause is: %s", why);
    }
    weft_fetch_free(fetch);
}

TEST(requests_are_written_as_asked_on_one_connection)
{
    const weft_http_field fields[] = {FIELD("host", "b"), FIELD("user-agent", "c")};
    const struct {
        weft_fetch_request request;
        const char *text;
    } cases[] = {
        {{" HTTP://a?b c=\xc3\xa9%20#d\r\n"}, HEAD_OF("GET /?b%20c=%C3%A9%20", AGENT)},
        {{"A:80/b"}, "GET /b HTTP/1.1\r\nHost: A:80\r\n" AGENT "\r\n"},
        {{.fields = fields, 2}, "GET / HTTP/1.1\r\nhost: b\r\nuser-agent: c\r\n\r\n"},
        {{.body = "ab", 2}, HEAD_OF("POST /", AGENT "Content-Length: 2\r\n") "ab"},
        {{.method = "PUT"}, HEAD_OF("PUT /", AGENT "Content-Length: 0\r\n")},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        weft_fetch *fetch = begin(cases[i].request);

        hear_exactly(cases[i].text);
        say(served, EMPTY);
        finish(fetch, 200, "");
    }
}

TEST(a_request_that_could_be_misread_is_never_sent)
{
    const weft_fetch_request wrong[] = {
        {NULL},
        {"ftp://a/"},
        {"http://"},
        {"http://b@a/"},
        {"http://a\\b/"},
        {"http://a,b/"},
        {"http://a:0/"},
        {"http://a:65536/"},
        {"http://a:b/"},
        {"http://[::g]/"},
        {"http://[::1/"},
        {"http://a/\r\nB: c"},
        {"a", "GET /b"},
        {"a", "CONNECT"},
        {"a", .fields = &FIELD("B", "c\r\nD: e"), 1},
        {"a", .fields = &FIELD("B: c\nD", "e"), 1},
        {"a", .fields = &FIELD("content-length", "1"), 1},
        {"a", .fields = &FIELD("Host", "b/c"), 1},
        {"a", .body = "b", WEFT_HTTP_UNKNOWN_LENGTH},
        {"a", .length = 1},
    };
    weft_fetch *fetch;

    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        if (weft_client_fetch(client, &fetch, &wrong[i], SOON) != -EINVAL)
            fail_msg("took request %zu", i);
}

TEST(a_url_cannot_name_a_unix_socket)
{
    weft_fetch *fetch;
    weft_client *direct;

    assert_int_equal(weft_client_new(&direct, NULL), 0);
    assert_int_equal(
        weft_client_fetch(direct, &fetch, &(weft_fetch_request){"http://Unix:7/"}, SOON), -EINVAL);
    weft_client_free(direct);

    /* With the pool's own address, it is only a name. */
    fetch = begin((weft_fetch_request){"http://unix/"});
    hear_a_head();
    say(served, EMPTY);
    finish(fetch, 200, "");
}

static void note_interim(const weft_fetch *reply, void *sum)
{
    *(int *)sum += reply->status + (int)weft_fetch_header(reply, "link").size;
}

TEST(a_reply_may_stop_at_any_byte_and_time_out_with_nothing_lost)
{
    const char *reply = "HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\nHTTP/1.1 100\r\n\r\n" OK
                        "A: b\r\n c\r\ntransfer-encoding:Chunked \n\r\n"
                        "2;d\r\nab\r\nA\r\ncdefghijkl\r\n0\r\nSum: 12\r\n\r\n";
    int interim_sum = 0;
    weft_fetch *fetch = begin((weft_fetch_request){.interim = note_interim, &interim_sum});

    hear_a_head();
    for (const char *at = reply; *at; at++) {
        assert_int_equal(weft_fetch_gather(fetch, weft_after(100 * WEFT_MICROSECOND)), -ETIMEDOUT);
        assert_int_equal(weft_write(served, at, 1, SOON), 1);
    }
    assert_int_equal(weft_fetch_gather(fetch, SOON), 0);
    assert_int_equal(interim_sum, 103 + 3 + 100);
    assert_true(weft_span_is(weft_fetch_header(fetch, "a"), "b   c"));
    assert_true(weft_span_is(weft_fetch_trailer(fetch, "sum"), "12"));
    assert_true(weft_span_is(fetch->reason, "OK") && fetch->length == WEFT_HTTP_UNKNOWN_LENGTH);
    finish(answered_by(EMPTY), 200, ""); /* the first no longer holds the connection */
    finish(fetch, 200, "abcdefghijkl");
}

TEST(each_kind_of_reply_ends_where_it_should)
{
    weft_fetch *fetch = begin((weft_fetch_request){.method = "HEAD"});

    hear_a_head();
    say(served, OK "Content-Length: 99999999\r\n\r\n");
    finish(fetch, 200, "");
    finish(answered_by("HTTP/1.1 204 No Content\r\n\r\n"), 204, "");
    finish(answered_by("HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n"), 304, "");
    finish(answered_by("HTTP/1.0 500 Oh\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\na"),
           500, "a");
    finish(answered_by(OK "Connection: close\r\nContent-Length: 1\r\n\r\na"), 200, "a");
    expect_end(0);
    finish(answered_by(EMPTY OK), 200, ""); /* the extra must not answer the next request */
    expect_end(0);
    fetch = answered_by("HTTP/1.0 200 OK\r\n\r\nto the end");
    hang_up();
    finish(fetch, 200, "to the end");
}

TEST(a_bad_or_short_reply_is_an_error_with_its_cause)
{
    const struct {
        const char *reply;
        int error;
        const char *cause;
    } cases[] = {
        {"", -ECONNRESET, "without a reply"},
        {OK, -ENODATA, "cut short"},
        {OK "Content-Length: 2\r\n\r\na", -ENODATA, "cut short"},
        {CHUNKED "1\r\na\r\n", -ENODATA, "cut short"},
        {CHUNKED "z\r\n", -EBADMSG, "chunks"},
        {"220 mail\r\n", -EBADMSG, "not HTTP"},
        {OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", -EBADMSG, "ambiguous"},
        {"HTTP/1.1 101 Switching\r\n\r\n", -EBADMSG, "switched"},
        {OK "Content-Length: 1048577\r\n\r\n", -EMSGSIZE, "max_body_size"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        weft_fetch *fetch = answered_by(cases[i].reply);

        hang_up();
        expect_failure(fetch, cases[i].error, cases[i].cause);
    }
}

static int repeat(void *text)
{
    while (weft_write(served, text, strlen(text), SOON) > 0) {
    }
    return 0;
}

TEST(a_reply_with_no_end_meets_a_limit)
{
    const char *cases[][3] = {{"", "HTTP/1.1 102 Wait\r\n\r\n", "interim"},
                              {OK, "A: b\r\n", "100 fields"},
                              {OK "A: ", "bbbbbbbb", "32 KiB"},
                              {CHUNKED, "10\r\n0123456789abcdef\r\n", "max_body_size"}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        weft_fetch *fetch = answered_by(cases[i][0]);
        weft_fiber *flood = spawn(repeat, (char *)cases[i][1]);

        expect_failure(fetch, -EMSGSIZE, cases[i][2]);
        join(flood);
        weft_abort(served);
        served = NULL;
    }
}

/* The server closes a pooled connection just as this request reaches it. */
static weft_fetch *begin_on_stale(weft_fetch_request request, const char *last_words)
{
    finish(answered_by(EMPTY), 200, "");

    weft_fetch *fetch = begin(request);

    hear_a_head();
    say(served, last_words);
    hang_up();
    return fetch;
}

static int gather(void *fetch)
{
    return weft_fetch_gather(fetch, SOON);
}

TEST(what_may_happen_twice_is_sent_again_on_a_new_connection)
{
    const weft_fetch_request safe[] = {
        {0}, {.method = "PUT", .body = "ab", 2}, {.body = "ab", 2, .idempotent = true}};
    const int64_t retries = weft_counter("http_client_retries");

    for (size_t i = 0; i < COUNT_OF(safe); i++) {
        weft_fetch *fetch = begin_on_stale(safe[i], "");
        weft_fiber *reader = spawn(gather, fetch);

        hear_a_head();
        hear(served, safe[i].body ?: "");
        say(served, EMPTY);
        assert_int_equal(join(reader), 0);
        finish(fetch, 200, "");
    }
    assert_int_equal(weft_counter("http_client_retries") - retries, COUNT_OF(safe));
}

TEST(nothing_else_is_and_nothing_a_third_time)
{
    expect_failure(begin_on_stale((weft_fetch_request){.body = "ab", 2}, ""), -ECONNRESET,
                   "without");
    expect_failure(begin_on_stale((weft_fetch_request){.method = "PUT", .length = 2}, ""),
                   -ECONNRESET, "without");
    expect_failure(begin_on_stale((weft_fetch_request){0}, "HTTP"), -ENODATA, "cut short");

    weft_fetch *fetch = begin_on_stale((weft_fetch_request){0}, "");
    weft_fiber *reader = spawn(gather, fetch);

    hear_a_head();
    hang_up();
    assert_int_equal(join(reader), -ECONNRESET);
    weft_fetch_free(fetch);
}

static int stall_when_told(weft_conn *conn, void *stall, weft_time deadline)
{
    return *(const bool *)stall ? -ETIMEDOUT : 0;
}

TEST(a_resend_that_times_out_ends_the_fetch)
{
    bool stall = false;
    const weft_client_config config = {{mock.address, .prepare = stall_when_told, .arg = &stall}};

    weft_client_free(client);
    assert_int_equal(weft_client_new(&client, &config), 0);

    weft_fetch *fetch = begin_on_stale((weft_fetch_request){0}, "");

    stall = true;
    assert_int_equal(weft_fetch_wait(fetch, SOON), -ETIMEDOUT);
    expect_failure(fetch, -ECONNRESET, "prepared");
    weft_listener_close(mock.listener);
    mock = mock_open();
}

TEST(a_streamed_body_is_framed_and_held_to_its_length)
{
    weft_fetch *fetch = begin((weft_fetch_request){.length = WEFT_HTTP_UNKNOWN_LENGTH});
    char piece[4];

    assert_true(fetch->wants_body);
    assert_int_equal(weft_fetch_write(fetch, "0123456789abcdefg", 17, SOON), 0);
    assert_int_equal(weft_fetch_write(fetch, "", 0, SOON), 0);
    hear_exactly(
        HEAD_OF("POST /", AGENT "Transfer-Encoding: chunked\r\n") "11\r\n0123456789abcdefg\r\n");
    say(served, OK "Content-Length: 2\r\n\r\nab"); /* before the request has ended */
    assert_int_equal(weft_fetch_read(fetch, piece, sizeof piece, SOON), 2);
    assert_int_equal(weft_fetch_read(fetch, piece, sizeof piece, SOON), 0);
    assert_int_equal(weft_fetch_end(fetch, &FIELD("A", "b\r\n"), 1, SOON), -EINVAL);
    assert_int_equal(weft_fetch_end(fetch, &FIELD("A", "b"), 1, SOON), 0);
    hear(served, "0\r\nA: b\r\n\r\n");
    weft_fetch_free(fetch);

    fetch = begin((weft_fetch_request){.length = 3});
    assert_int_equal(weft_fetch_write(fetch, "ab", 2, SOON), 0);
    assert_int_equal(weft_fetch_write(fetch, "cd", 2, SOON), -EMSGSIZE);
    assert_int_equal(weft_fetch_end(fetch, NULL, 0, SOON), -ENODATA);
    hear(served, HEAD_OF("POST /", AGENT "Content-Length: 3\r\n") "ab");
    weft_fetch_free(fetch);
    expect_end(-ECONNRESET);
}

static int answer_head(void *reply)
{
    hear_a_head();
    say(served, reply);
    return 0;
}

static weft_fetch *begin_expecting(const char *answer)
{
    weft_fiber *server = spawn(answer_head, (char *)answer);
    weft_fetch *fetch =
        begin((weft_fetch_request){.fields = &FIELD("expect", "100-Continue"), 1, "ab", 2});

    join(server);
    return fetch;
}

TEST(a_body_waits_to_be_invited_but_not_for_ever)
{
    finish(begin_expecting("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"), 413, "");
    expect_end(-ECONNRESET);
    for (int invited = 0; invited <= 1; invited++) {
        weft_fetch *fetch = begin_expecting(invited ? "HTTP/1.1 100 Continue\r\n\r\n" : "");

        hear(served, "ab");
        say(served, EMPTY);
        finish(fetch, 200, "");
    }
}

enum { LONG_SIZE = 16 * 1024 * 1024 };

static int echo_at_once(void *unused)
{
    ssize_t size = 0;

    hear_a_head();
    say(served, WEFT_TEXT(OK "Content-Length: %d\r\n\r\n", LONG_SIZE));
    for (ssize_t left = LONG_SIZE; left > 0; left -= size)
        assert_in_range(size = weft_forward(served, served, SOON), 1, LONG_SIZE);
    return 0;
}

TEST(a_long_body_is_sent_while_its_reply_is_read_or_refused)
{
    uint8_t *body = pattern_fill(malloc(LONG_SIZE), 0, LONG_SIZE);
    weft_fiber *server = spawn(echo_at_once, NULL);
    weft_fetch *fetch = begin((weft_fetch_request){.body = body, LONG_SIZE});
    const void *piece;
    size_t total = 0;

    for (ssize_t size; (size = weft_fetch_next(fetch, &piece, SOON)) > 0; total += (size_t)size)
        pattern_check(piece, total, (size_t)size);
    assert_int_equal(total, LONG_SIZE);
    weft_fetch_free(fetch);
    join(server);

    const size_t fibers = weft_fiber_count();

    fetch = begin((weft_fetch_request){.body = body, LONG_SIZE});
    assert_int_equal(weft_fiber_count(), fibers);
    answer_head((char *)"HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno");
    finish(fetch, 413, "no");
    free(body);
}

static int answer_in_chunks(void *body)
{
    answer_head((char *)CHUNKED);
    for (const char *at = body; *at; at += 1000) {
        say(served, "3e8\r\n");
        assert_int_equal(weft_write(served, at, 1000, SOON), 1000);
        say(served, "\r\n");
    }
    say(served, "0\r\n\r\n");
    return 0;
}

TEST(a_body_is_intact_in_memory_that_another_was_gathered_in)
{
    static char body[400 * 1000 + 1];
    uint64_t seed = 9;

    for (unsigned round = 0; round < 20; round++) {
        const size_t size = 1000 * (size_t)random_below(&seed, 400);

        for (size_t i = 0; i < size; i++)
            body[i] = (char)(pattern_at(round + i) | 1);
        body[size] = '\0';

        weft_fiber *server = spawn(answer_in_chunks, body);

        finish(begin((weft_fetch_request){0}), 200, body);
        join(server);
    }
}

TEST(an_unwanted_body_costs_the_connection_only_if_more_is_to_come)
{
    for (int more = 0; more <= 1; more++) {
        weft_fetch *fetch =
            answered_by(more ? CHUNKED "1\r\na\r\n" : CHUNKED "1\r\na\r\n0\r\n\r\n");

        assert_int_equal(weft_fetch_wait(fetch, SOON), 0);
        weft_fetch_free(fetch);
    }
    expect_end(-ECONNRESET);
}

TEST(the_least_recently_used_origin_makes_way)
{
    const char *urls[] = {"a", "b", "c"};
    weft_conn *conns[COUNT_OF(urls)] = {NULL};

    for (const char *order = "01020"; *order; order++) {
        weft_fetch *fetch = begin((weft_fetch_request){urls[*order - '0']});

        served = conns[*order - '0'];
        answer_head((char *)EMPTY);
        finish(fetch, 200, "");
        conns[*order - '0'] = served;
    }
    await_end(conns[1], 0);
    weft_abort(conns[2]);
}

#define CLIENT_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(requests_are_written_as_asked_on_one_connection),
        CLIENT_TEST(a_request_that_could_be_misread_is_never_sent),
        CLIENT_TEST(a_url_cannot_name_a_unix_socket),
        CLIENT_TEST(a_reply_may_stop_at_any_byte_and_time_out_with_nothing_lost),
        CLIENT_TEST(each_kind_of_reply_ends_where_it_should),
        CLIENT_TEST(a_bad_or_short_reply_is_an_error_with_its_cause),
        CLIENT_TEST(a_reply_with_no_end_meets_a_limit),
        CLIENT_TEST(what_may_happen_twice_is_sent_again_on_a_new_connection),
        CLIENT_TEST(nothing_else_is_and_nothing_a_third_time),
        CLIENT_TEST(a_resend_that_times_out_ends_the_fetch),
        CLIENT_TEST(a_streamed_body_is_framed_and_held_to_its_length),
        CLIENT_TEST(a_body_waits_to_be_invited_but_not_for_ever),
        CLIENT_TEST(a_long_body_is_sent_while_its_reply_is_read_or_refused),
        CLIENT_TEST(a_body_is_intact_in_memory_that_another_was_gathered_in),
        CLIENT_TEST(an_unwanted_body_costs_the_connection_only_if_more_is_to_come),
        CLIENT_TEST(the_least_recently_used_origin_makes_way),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
