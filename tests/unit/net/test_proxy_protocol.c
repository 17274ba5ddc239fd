/* A server that requires the PROXY protocol, in a simulation, where 10 s cost nothing. */
#include "net/conn.h"
#include "support/in_sim.h"

#define HEADER "PROXY TCP4 192.0.2.1 198.51.100.2 12345 443\r\n"
#define GREETING "192.0.2.1:12345 198.51.100.2:443\n"

static const weft_socket_options proxied = {.proxy_protocol = true};
static weft_sim_host *server_host;
static unsigned greetings;

static void say(weft_conn *conn, const char *text)
{
    CHECK(weft_write(conn, text, strlen(text), WEFT_FOREVER) >= 0);
}

static void hear(weft_conn *conn, const char *text)
{
    char heard[128] = "";

    CHECK(weft_read_exact(conn, heard, strlen(text), WEFT_FOREVER) > 0);
    CHECK(strcmp(heard, text) == 0);
}

/* Returns 0 for a clean end, or the error. */
static int await_end(weft_conn *conn)
{
    const ssize_t result = weft_read(conn, &(char){0}, 1, WEFT_FOREVER);

    weft_abort(conn);
    return (int)result;
}

/* It speaks first, with both addresses, and then echoes. */
static int greet_and_echo(weft_conn *conn, void *count)
{
    char peer_text[WEFT_ADDRESS_TEXT_SIZE], local_text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address peer, local;

    CHECK(conn->serve == greet_and_echo && !timer_running(&conn->timer));
    CHECK(weft_peer_address(conn, &peer) == 0 && weft_local_address(conn, &local) == 0);
    ++*(unsigned *)count;
    say(conn, WEFT_TEXT("%s %s\n", weft_address_format(&peer, peer_text),
                        weft_address_format(&local, local_text)));
    return echo(conn, NULL);
}

static int serve(void *arg)
{
    weft_server *server;
    const int error = weft_server_start_with(&server, ":7", &proxied, greet_and_echo, &greetings);

    return error ? error : weft_server_wait(server);
}

static void run_client(int (*client)(void *), unsigned served, int errors, int timeouts)
{
    greetings = 0;
    server_host = HOST(1, serve);
    assert_int_equal(weft_sim_wait(HOST(2, client), HOUR), 0);
    assert_int_equal(greetings, served);
    assert_int_equal(weft_sim_counter(server_host, "proxy_header_errors"), errors);
    assert_int_equal(weft_sim_counter(server_host, "proxy_header_timeouts"), timeouts);
}

static int split_at_each_byte(void *arg)
{
    for (int split = 0; split <= (int)strlen(HEADER); split++) {
        weft_conn *conn = dial();

        say(conn, WEFT_TEXT("%.*s", split, HEADER));
        weft_sleep(9 * WEFT_SECOND);
        say(conn, WEFT_TEXT("%sdata", &HEADER[split]));
        hear(conn, GREETING "data");
        CHECK(weft_close(conn, WEFT_FOREVER) == 0);
    }
    return 0;
}

TEST(the_handler_gets_the_addresses_and_what_follows_the_header)
{
    run_client(split_at_each_byte, strlen(HEADER) + 1, 0, 0);
}

static int send_only_the_header(void *arg)
{
    weft_conn *conn = dial();

    say(conn, HEADER);
    hear(conn, GREETING);
    weft_sleep(MINUTE);
    say(conn, HEADER);
    hear(conn, HEADER);
    return weft_close(conn, WEFT_FOREVER);
}

TEST(the_handler_may_speak_first_and_only_one_header_is_read)
{
    run_client(send_only_the_header, 1, 0, 0);
}

static int send_unknown(void *arg)
{
    weft_conn *conn;

    CHECK(weft_connect_with(&conn, SERVER ":7", &(weft_socket_options){.source = ":5000"},
                            WEFT_FOREVER) == 0);
    say(conn, "PROXY UNKNOWN\r\n");
    hear(conn, "10.0.0.2:5000 " SERVER ":7\n");
    return weft_close(conn, WEFT_FOREVER);
}

TEST(a_header_with_no_addresses_keeps_the_connections_own)
{
    run_client(send_unknown, 1, 0, 0);
}

static int send_bad_headers(void *arg)
{
    static const char *const texts[] = {"G", "PROXY TCP4 nonsense\r\n", "PROXY TCP4 192", ""};
    const weft_time began = weft_now();

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        weft_conn *conn = dial();

        say(conn, texts[i]);
        if (i >= 2)
            CHECK(weft_shutdown(conn) == 0);
        CHECK(await_end(conn) == (*texts[i] ? -ECONNRESET : 0));
    }
    CHECK(weft_now() - began < WEFT_SECOND);
    return 0;
}

TEST(a_bad_header_resets_at_once_but_an_empty_connection_is_no_error)
{
    run_client(send_bad_headers, 0, 3, 0);
}

static int be_late(void *arg)
{
    for (int bytes = 0; bytes <= 3; bytes += 3) {
        weft_conn *conn = dial();
        const weft_time began = weft_now();

        for (int i = 0; i < bytes; i++) {
            weft_sleep(3 * WEFT_SECOND);
            say(conn, WEFT_TEXT("%c", HEADER[i]));
        }
        CHECK(await_end(conn) == 0);
        CHECK(is_about(weft_now() - began, 10 * WEFT_SECOND, 100 * WEFT_MILLISECOND));
    }
    return 0;
}

TEST(a_header_has_ten_seconds_however_it_trickles)
{
    run_client(be_late, 0, 0, 2);
}

static int connect_before_a_stop(void *arg)
{
    weft_conn *silent = dial();
    weft_conn *conn = dial();

    weft_sleep(100 * WEFT_MILLISECOND);

    const weft_time began = weft_now();

    weft_sim_stop(server_host);
    weft_sleep(WEFT_SECOND);
    say(conn, HEADER);
    hear(conn, GREETING);
    CHECK(await_end(silent) == 0 && weft_now() - began < 3 * WEFT_SECOND);
    return weft_close(conn, WEFT_FOREVER);
}

TEST(shutdown_waits_for_a_header_as_for_a_first_request)
{
    run_client(connect_before_a_stop, 1, 0, 0);
}

static int ask_where_it_does_not_apply(void *arg)
{
    weft_listener *listener;
    weft_conn *conn;
    weft_udp *udp;

    CHECK(weft_listen_with(&listener, ":7", &proxied) == -ENOTSUP);
    CHECK(weft_udp_open_with(&udp, ":7", &proxied) == -ENOTSUP);
    CHECK(weft_connect_with(&conn, SERVER ":7", &proxied, WEFT_FOREVER) == -ENOTSUP);
    return 0;
}

TEST(only_a_server_takes_the_option)
{
    run_client(ask_where_it_does_not_apply, 0, 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(the_handler_gets_the_addresses_and_what_follows_the_header),
        SIM_TEST(the_handler_may_speak_first_and_only_one_header_is_read),
        SIM_TEST(a_header_with_no_addresses_keeps_the_connections_own),
        SIM_TEST(a_bad_header_resets_at_once_but_an_empty_connection_is_no_error),
        SIM_TEST(a_header_has_ten_seconds_however_it_trickles),
        SIM_TEST(shutdown_waits_for_a_header_as_for_a_first_request),
        SIM_TEST(only_a_server_takes_the_option),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
