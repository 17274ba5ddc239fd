/* WebSocket's calls, with a server and its clients on simulated hosts. */
#include <weft/websocket.h>

#include "config.h"
#include "support/in_sim.h"

#define NEVER WEFT_FOREVER

enum { LARGE = 3 * 1024 * 1024, MEMBERS = 4 };

static weft_ws_config server_config;
static weft_ws_handler *server_handler;
static weft_sim_host *server;
static uint8_t pattern[LARGE];
static char prose[LARGE];

static int upgrade(weft_request *request, void *arg)
{
    return weft_ws_upgrade(request, &server_config, server_handler, NULL);
}

static int serve(void *arg)
{
    return weft_http_serve(":80", upgrade, NULL);
}

static void run_with(weft_ws_handler *handler, weft_ws_config config, int (*client)(void *),
                     size_t memory)
{
    server_handler = handler;
    server_config = config;
    server = HOST(1, serve, .memory = memory);
    CHECK(weft_sim_run(sim, WEFT_MILLISECOND) == 0);
    CHECK(weft_sim_wait(HOST(2, client), HOUR) == 0);
}

static void run(weft_ws_handler *handler, int (*client)(void *))
{
    run_with(handler, (weft_ws_config){.compress = true}, client, 0);
}

static weft_ws *open_socket(bool compress)
{
    weft_ws *ws;

    CHECK(weft_ws_connect(&ws, "ws://" SERVER, &(weft_ws_config){.compress = compress}, NEVER) ==
          0);
    CHECK(ws->compressed == (compress && HAVE_ZLIB));
    return ws;
}

static int send_text(weft_ws *ws, int kind, const char *text)
{
    return weft_ws_send(ws, kind, text, strlen(text), NEVER);
}

static void expect(weft_ws *ws, int kind, const void *data, size_t size)
{
    weft_span got;

    CHECK(weft_ws_receive(ws, &got, NEVER) == kind);
    CHECK(got.size == size && memcmp(got.data, data, size) == 0 && got.data[size] == '\0');
}

static void expect_text(weft_ws *ws, const char *text)
{
    expect(ws, WEFT_WS_TEXT, text, strlen(text));
}

static void expect_close(weft_ws *ws, int code)
{
    CHECK(weft_ws_receive(ws, &(weft_span){0}, NEVER) == 0 && ws->close_code == code);
    CHECK(send_text(ws, WEFT_WS_TEXT, "late") == -EPIPE);
    CHECK(weft_ws_close(ws, 0, NULL, NEVER) == 0);
}

static int echo_by(int (*take)(weft_ws *, weft_span *, weft_time), weft_ws *ws)
{
    weft_span got;
    int kind;

    while ((kind = take(ws, &got, 0)) > 0)
        if (weft_ws_send(ws, kind, got.data, got.size, NEVER) < 0)
            return -EIO;
    return kind == -ETIMEDOUT ? weft_idle(ws->conn, weft_after(MINUTE)) : kind;
}

static int echo_messages(weft_ws *ws, void *arg)
{
    return echo_by(weft_ws_receive, ws);
}

static int echo_pieces(weft_ws *ws, void *arg)
{
    return echo_by(weft_ws_read, ws);
}

struct sending {
    weft_ws *ws;
    int kind;
    const void *data;
    size_t size;
};

static int send_it(void *argument)
{
    const struct sending *job = argument;

    CHECK(weft_ws_send(job->ws, job->kind, job->data, job->size, NEVER) == 0);
    return 0;
}

static void check_echo(struct sending job)
{
    weft_fiber *sender;

    CHECK(weft_spawn(&sender, send_it, &job) == 0);
    expect(job.ws, job.kind, job.data, job.size);
    CHECK(weft_join(sender, NULL, NEVER) == 0);
}

static int send_every_size(void *arg)
{
    static const size_t sizes[] = {0, 3, 126, 129, 15360, 61440, 61443, 65538, 900000};

    for (int compress = 0; compress < 2; compress++) {
        weft_ws *ws = open_socket(compress);

        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            check_echo((struct sending){ws, WEFT_WS_BINARY, pattern, sizes[i]});
            check_echo((struct sending){ws, WEFT_WS_TEXT, prose, sizes[i]});
        }
        CHECK(weft_ws_close(ws, 4000, "done", NEVER) == 0);
    }
    return 0;
}

TEST(whole_messages_come_back)
{
    run(echo_messages, send_every_size);
}

TEST(pieces_come_back_over_a_bad_link_and_the_run_repeats)
{
    uint64_t digests[2];

    for (int i = 0; i < 2; i++) {
        CHECK(end_now() == 0 && weft_sim_new(&sim, 1) == 0);
        set_links((weft_sim_link){.delay = WEFT_MILLISECOND, .loss = 0.01, .reorder = 0.05});
        run(echo_pieces, send_every_size);
        digests[i] = weft_sim_digest(sim);
    }
    assert_int_equal(digests[0], digests[1]);
}

static int misuse_calls(void *arg)
{
    weft_ws *ws = open_socket(true);
    const weft_http_field key = {{"Sec-WebSocket-Key", 17}, {"x", 1}};
    const char *why = NULL;

    CHECK(send_text(ws, 0, "") == -EINVAL && send_text(ws, WEFT_WS_CONTINUATION, "") == -EINVAL);
    CHECK(send_text(ws, WEFT_WS_PING | WEFT_WS_MORE, "") == -EINVAL);
    CHECK(weft_ws_send(ws, WEFT_WS_PING, pattern, 126, NEVER) == -EMSGSIZE);
    CHECK(send_text(ws, WEFT_WS_TEXT, "\xc3") == -EILSEQ);
    CHECK(send_text(ws, WEFT_WS_TEXT | WEFT_WS_MORE, "caf\xc3") == 0);
    CHECK(send_text(ws, WEFT_WS_CONTINUATION, "e") == -EILSEQ);
    CHECK(weft_ws_send(ws, WEFT_WS_BINARY, NULL, 0, weft_after(WEFT_SECOND)) == -ETIMEDOUT);
    CHECK(send_text(ws, WEFT_WS_PING, "between") == 0);
    CHECK(weft_ws_receive(ws, &(weft_span){0}, weft_after(WEFT_SECOND)) == -ETIMEDOUT);
    CHECK(ws->pongs == 1 && send_text(ws, WEFT_WS_CONTINUATION | WEFT_WS_MORE, "\xa9") == 0);
    CHECK(weft_ws_send(ws, WEFT_WS_CONTINUATION, NULL, 0, NEVER) == 0);
    expect_text(ws, "caf\xc3\xa9");
    CHECK(weft_ws_broadcast(&ws, 1, WEFT_WS_TEXT, "x", 1, 0, NULL) == 1);
    CHECK(weft_ws_close(ws, 1005, NULL, NEVER) == -EINVAL);

    CHECK(weft_ws_connect(&ws, "http://" SERVER, &(weft_ws_config){.why = &why}, NEVER) == -EINVAL);
    CHECK(strstr(why, "ws or wss") &&
          weft_ws_connect(&ws, "ws://http://a", NULL, NEVER) == -EINVAL);
    CHECK(weft_ws_connect(&ws, "ws://" SERVER, &(weft_ws_config){.protocols = "a b"}, NEVER) ==
          -EINVAL);
    CHECK(weft_ws_connect(&ws, "ws://" SERVER, &(weft_ws_config){.fields = &key, .field_count = 1},
                          NEVER) == -EINVAL);
    return 0;
}

TEST(a_bad_call_is_refused_and_spoils_nothing)
{
    run(echo_messages, misuse_calls);
}

static int status_from(const char *origin, const char *protocols, const char *agreed)
{
    const weft_http_field field = {{"Origin", 6}, {origin, strlen(origin)}};
    int status;
    weft_ws *ws;
    const weft_ws_config config = {protocols, .fields = &field, .field_count = 1,
                                   .status = &status};
    const int error = weft_ws_connect(&ws, "ws://" SERVER "/a b?c", &config, NEVER);

    CHECK(error == (status == 101 ? 0 : -EPROTONOSUPPORT));
    if (!error) {
        CHECK(strcmp(ws->protocol ?: "none", agreed) == 0);
        CHECK(weft_ws_close(ws, 0, NULL, NEVER) == 0);
    }
    return status;
}

static int negotiate(void *arg)
{
    CHECK(status_from("http://" SERVER, "v1, v2", "v2") == 101);
    CHECK(status_from("https://app.test", "v1", "v1") == 101);
    CHECK(status_from("http://" SERVER ":80", "V1, v3", "none") == 101);
    CHECK(status_from("http://app.test", NULL, "") == 403);
    CHECK(status_from("http://" SERVER ":81", NULL, "") == 403);
    CHECK(status_from("null", NULL, "") == 403);
    return 0;
}

TEST(origins_and_subprotocols_follow_the_config)
{
    run_with(echo_messages,
             (weft_ws_config){"v2, v1", .origins = "https://a.test, https://app.test"}, negotiate,
             0);
    assert_int_equal(weft_sim_counter(server, "ws_refusals"), 3);
}

static int send_from_two_fibers(void *arg)
{
    weft_ws *ws = open_socket(false);
    struct sending jobs[] = {{ws, WEFT_WS_BINARY, pattern, LARGE}, {ws, WEFT_WS_TEXT, "second", 6}};
    weft_fiber *senders[2];

    for (int i = 0; i < 2; i++)
        CHECK(weft_spawn(&senders[i], send_it, &jobs[i]) == 0);
    expect(ws, WEFT_WS_BINARY, pattern, LARGE);
    expect_text(ws, "second");
    for (int i = 0; i < 2; i++)
        CHECK(weft_join(senders[i], NULL, NEVER) == 0);
    return weft_ws_close(ws, 0, NULL, NEVER);
}

TEST(messages_of_two_fibers_do_not_interleave)
{
    run(echo_messages, send_from_two_fibers);
}

static int receive_once(void *ws)
{
    return weft_ws_receive(ws, &(weft_span){0}, NEVER);
}

static int close_under_a_receiver(void *arg)
{
    weft_ws *ws = open_socket(false);
    weft_fiber *receiver;
    int result;

    CHECK(weft_spawn(&receiver, receive_once, ws) == 0 && weft_sleep(WEFT_SECOND) == 0);
    CHECK(receive_once(ws) == -EBUSY && weft_ws_close(ws, 0, NULL, NEVER) == 0);
    CHECK(weft_join(receiver, &result, NEVER) == 0 && result == -EBADF);
    return 0;
}

TEST(a_close_wakes_a_receiver)
{
    run(echo_messages, close_under_a_receiver);
}

/* The first message says how to end. */
static int end_as_told(weft_ws *ws, void *arg)
{
    weft_span how;

    CHECK(weft_ws_receive(ws, &how, NEVER) == WEFT_WS_TEXT);
    if (weft_span_is(how, "close")) {
        CHECK(weft_ws_close(ws, 4321, "because", NEVER) == 0 && ws->close_code == 4321);
        return 0;
    }
    if (weft_span_is(how, "idle"))
        return weft_idle(ws->conn, weft_after(MINUTE));
    if (weft_span_is(how, "abort"))
        weft_abort(ws->conn);
    return weft_span_is(how, "fail") ? -EIO : 0;
}

static weft_ws *open_and_say(const char *text)
{
    weft_ws *ws = open_socket(false);

    CHECK(send_text(ws, WEFT_WS_TEXT, text) == 0);
    return ws;
}

static int watch_each_ending(void *arg)
{
    weft_ws *ws = open_and_say("close");

    CHECK(send_text(ws, WEFT_WS_TEXT, "dropped") == 0);
    CHECK(receive_once(ws) == 0 && strcmp(ws->close_reason, "because") == 0);
    expect_close(ws, 4321);
    expect_close(open_and_say("return"), 1000);
    expect_close(open_and_say("fail"), 1011);
    expect_close(open_and_say("idle"), 1001);
    ws = open_and_say("abort");
    CHECK(receive_once(ws) == -ECONNRESET && ws->close_code == 1006);
    weft_abort(ws->conn);
    return 0;
}

TEST(each_ending_has_its_code)
{
    run(end_as_told, watch_each_ending);
}

static int exceed_the_limit(void *arg)
{
    for (int compress = 0; compress < 2; compress++) {
        weft_ws *ws = open_socket(compress);

        check_echo((struct sending){ws, WEFT_WS_TEXT, prose, 99999});
        CHECK(weft_ws_send(ws, WEFT_WS_BINARY, prose, 100000, NEVER) == 0);
        expect_close(ws, 1009);
    }
    return 0;
}

TEST(the_size_limit_is_exact_and_counts_inflated_bytes)
{
    run_with(echo_messages, (weft_ws_config){.max_message_size = 99999, .compress = true},
             exceed_the_limit, 0);
    assert_int_equal(weft_sim_counter(server, "ws_message_overflows"), 2);
}

static int send_without_end(void *arg)
{
    weft_ws *ws = open_socket(true);
    int kind = WEFT_WS_BINARY;

    for (int i = 0; i < 30 && weft_ws_send(ws, kind | WEFT_WS_MORE, prose, LARGE, NEVER) == 0; i++)
        kind = WEFT_WS_CONTINUATION;

    const int result = receive_once(ws);

    CHECK((result == 0 && ws->close_code == 1013) || result == -ECONNRESET);
    weft_abort(ws->conn);
    ws = open_and_say("still there");
    expect_text(ws, "still there");
    return weft_ws_close(ws, 0, NULL, NEVER);
}

TEST(an_unfinished_message_counts_against_the_budget)
{
    run_with(echo_messages, (weft_ws_config){.max_message_size = UINT64_MAX, .compress = true},
             send_without_end, 16 * MIB);
    assert_true(weft_sim_counter(server, "memory_refusals") +
                    weft_sim_counter(server, "memory_evictions") >
                0);
}

static int ping_without_reading(void *arg)
{
    weft_ws *ws = open_socket(false);

    for (int i = 0; i < 100000; i++)
        CHECK(weft_ws_send(ws, WEFT_WS_PING, pattern, 125, NEVER) == 0);
    CHECK(send_text(ws, WEFT_WS_TEXT, "end") == 0 && weft_sleep(WEFT_SECOND) == 0);
    expect_text(ws, "end");
    CHECK(ws->pongs + (uint64_t)weft_sim_counter(server, "ws_pong_drops") == 100000);
    return weft_ws_close(ws, 0, NULL, NEVER);
}

TEST(pongs_do_not_pile_up)
{
    run(echo_messages, ping_without_reading);
    assert_true(weft_sim_counter(server, "ws_pong_drops") > 50000);
}

static weft_ws *members[MEMBERS];
static size_t member_count;

/* The last to join broadcasts, while it is part-way through a message of its own. */
static int join_and_broadcast(weft_ws *ws, void *arg)
{
    int results[MEMBERS];

    if (weft_state(ws->conn))
        return echo_messages(ws, NULL);
    weft_set_state(ws->conn, ws, NULL);
    members[member_count++] = ws;
    if (member_count == MEMBERS) {
        CHECK(send_text(ws, WEFT_WS_TEXT | WEFT_WS_MORE, "own") == 0);
        CHECK(weft_ws_broadcast(members, MEMBERS, WEFT_WS_TEXT, "\xff", 1, 0, NULL) == -EILSEQ);
        CHECK(weft_ws_broadcast(members, MEMBERS, WEFT_WS_TEXT, prose, 90000, 0, results) == 1);
        CHECK(!results[0] && !results[1] && !results[2] && results[3] == -ENOBUFS);
        CHECK(send_text(ws, WEFT_WS_CONTINUATION, "") == 0);
        CHECK(weft_ws_broadcast(members, MEMBERS, WEFT_WS_BINARY, pattern, 200, 0, NULL) == 0);
        CHECK(weft_ws_broadcast(members, MEMBERS, WEFT_WS_TEXT, NULL, 0, 0, NULL) == 0);
    }
    return echo_messages(ws, NULL);
}

static int subscribe(void *arg)
{
    weft_ws *sockets[MEMBERS];

    for (int i = 0; i < MEMBERS; i++)
        sockets[i] = open_socket(i != 1);
    for (int i = 0; i < MEMBERS; i++) {
        expect(sockets[i], WEFT_WS_TEXT, i < 3 ? prose : "own", i < 3 ? 90000 : 3);
        expect(sockets[i], WEFT_WS_BINARY, pattern, 200);
        expect_text(sockets[i], "");
        CHECK(weft_ws_close(sockets[i], 0, NULL, NEVER) == 0);
    }
    return 0;
}

TEST(a_broadcast_is_shared_in_each_form)
{
    run(join_and_broadcast, subscribe);
    assert_true(weft_sim_counter(server, "bytes_shared") > 90000);
    assert_true(weft_sim_counter(server, "bytes_sent") < (HAVE_ZLIB ? 2 : 4) * 90000L);
}

/* The first message says what to be doing at shutdown. */
static int wait_as_told(weft_ws *ws, void *arg)
{
    weft_span how;
    const int kind = weft_ws_receive(ws, &how, 0);

    if (kind == -ETIMEDOUT && weft_stopping())
        CHECK(send_text(ws, WEFT_WS_TEXT, "goodbye") == 0);
    if (kind > 0 && weft_span_is(how, "receive"))
        return receive_once(ws);
    if (kind > 0 && weft_span_is(how, "silent"))
        CHECK(receive_once(ws) == -ESHUTDOWN);
    if (kind > 0 && weft_span_is(how, "sleep"))
        return weft_sleep(5 * WEFT_SECOND);
    return weft_idle(ws->conn, NEVER);
}

static int await_going_away(void *arg)
{
    weft_ws *idle = open_and_say("idle");
    weft_ws *receiving = open_and_say("receive");
    weft_ws *sleeping = open_and_say("sleep");

    open_and_say("silent");
    open_and_say("idle and silent");
    CHECK(weft_sleep(WEFT_SECOND) == 0);

    const weft_time began = weft_now();

    CHECK(weft_ws_receive(sleeping, &(weft_span){0}, NEVER) == 0 && sleeping->close_code == 1001);
    CHECK(weft_now() - began < 2 * WEFT_SECOND);
    expect_text(idle, "goodbye");
    expect_close(idle, 1001);
    expect_close(receiving, 1001);
    return weft_sleep(MINUTE);
}

TEST(shutdown_closes_every_socket_and_does_not_wait_for_silent_peers)
{
    server_handler = wait_as_told;
    server_config = (weft_ws_config){0};
    server = HOST(1, serve);
    CHECK(weft_sim_run(sim, WEFT_MILLISECOND) == 0);

    weft_sim_host *client = HOST(2, await_going_away);

    CHECK(weft_sim_run(sim, 2 * WEFT_SECOND) == 0);
    weft_sim_stop(server);
    assert_int_equal(weft_sim_wait(server, 10 * WEFT_SECOND), 0);
    assert_int_equal(weft_sim_counter(server, "ws_close_timeouts"), 2);
    assert_int_equal(weft_sim_wait(client, HOUR), 0);
}

static int code_seen;

static int note_code(weft_ws *ws, void *arg)
{
    const int result = echo_messages(ws, NULL);

    code_seen = ws->close_code;
    return result;
}

static int leave_a_socket_open(void *arg)
{
    return send_text(open_socket(true), WEFT_WS_TEXT | WEFT_WS_MORE, "unfinished");
}

TEST(a_client_that_exits_says_so)
{
    run(note_code, leave_a_socket_open);
    CHECK(weft_sim_run(sim, WEFT_SECOND) == 0);
    assert_int_equal(code_seen, 1001);
}

static int hold_a_socket(void *arg)
{
    weft_ws *ws = open_socket(true);

    CHECK(send_text(ws, WEFT_WS_TEXT | WEFT_WS_MORE, "unfinished") == 0);
    CHECK(weft_sleep(2 * WEFT_SECOND) == 0 && send_text(ws, WEFT_WS_PING, "") == 0);
    CHECK(receive_once(ws) == -ECONNRESET);
    weft_abort(ws->conn);
    return 0;
}

TEST(a_crash_sends_no_close_frame)
{
    server_handler = echo_messages;
    server_config = (weft_ws_config){.compress = true};
    server = HOST(1, serve);
    CHECK(weft_sim_run(sim, WEFT_MILLISECOND) == 0);

    weft_sim_host *client = HOST(2, hold_a_socket);

    CHECK(weft_sim_run(sim, WEFT_SECOND) == 0);
    weft_sim_crash(server);
    CHECK(weft_sim_restart(server) == 0);
    assert_int_equal(weft_sim_wait(client, HOUR), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(whole_messages_come_back),
        SIM_TEST(pieces_come_back_over_a_bad_link_and_the_run_repeats),
        SIM_TEST(a_bad_call_is_refused_and_spoils_nothing),
        SIM_TEST(origins_and_subprotocols_follow_the_config),
        SIM_TEST(messages_of_two_fibers_do_not_interleave),
        SIM_TEST(a_close_wakes_a_receiver),
        SIM_TEST(each_ending_has_its_code),
        SIM_TEST(the_size_limit_is_exact_and_counts_inflated_bytes),
        SIM_TEST(an_unfinished_message_counts_against_the_budget),
        SIM_TEST(pongs_do_not_pile_up),
        SIM_TEST(a_broadcast_is_shared_in_each_form),
        SIM_TEST(shutdown_closes_every_socket_and_does_not_wait_for_silent_peers),
        SIM_TEST(a_client_that_exits_says_so),
        SIM_TEST(a_crash_sends_no_close_frame),
    };
    uint64_t seed = 0;

    /* The first does not compress. The second is euro signs, which most cuts split. */
    for (size_t i = 0; i < LARGE; i++) {
        pattern[i] = (uint8_t)random_next(&seed);
        prose[i] = "\xe2\x82\xac"[i % 3];
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
