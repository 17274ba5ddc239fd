/* Servers on every reactor: handlers, idle connections and their state, and stopping. */
#include "fiber/scheduler.h"
#include "support/in_runtime.h"

static _Atomic int calls;
static _Atomic int destroyed;

static weft_server *serve(weft_handler *handler, void *argument)
{
    weft_server *server;

    calls = destroyed = 0;
    assert_int_equal(weft_server_start(&server, any_port, handler, argument), 0);
    return server;
}

static void stop(weft_server *server)
{
    weft_server_stop(server);
    assert_int_equal(weft_server_wait(server), 0);
}

static void expect_end(weft_conn *conn, int result)
{
    assert_int_equal(weft_read(conn, &(char){0}, 1, SOON), result);
    weft_abort(conn);
}

static void destroy_count(void *count)
{
    free(count);
    destroyed++;
}

/* Answers one whole pair of bytes a call with how many it has seen. */
static int count_pairs(weft_conn *conn, void *patience)
{
    char pair[2];

    calls++;
    if (!weft_state(conn))
        weft_set_state(conn, calloc(1, sizeof(int)), destroy_count);
    if (weft_available(conn) >= sizeof pair) {
        weft_read(conn, pair, sizeof pair, SOON);
        say(conn, WEFT_TEXT("%d;", ++*(int *)weft_state(conn)));
    }
    return weft_idle(conn, patience ? weft_after(*(weft_time *)patience) : WEFT_FOREVER);
}

static int count_other_fibers(void *argument)
{
    return (int)current_scheduler->live - 1 - (weft_reactor_id() == 0);
}

TEST(idle_connections_hold_no_fiber_and_keep_their_state)
{
    weft_server *server = serve(count_pairs, NULL);
    weft_conn *conns[300];
    int fibers;

    for (size_t i = 0; i < COUNT_OF(conns); i++) {
        conns[i] = connect_to(weft_server_address(server));
        say(conns[i], "aabbc");
        hear(conns[i], "1;2;");
    }
    weft_sleep(20 * WEFT_MILLISECOND);
    assert_int_equal(weft_call_on_all(count_other_fibers, NULL, &fibers, SOON), 0);
    assert_int_equal(fibers, 0);
    assert_true(calls <= 4 * (int)COUNT_OF(conns)); /* half a pair is not offered again and again */

    for (size_t i = 0; i < COUNT_OF(conns); i++) {
        say(conns[i], "c");
        hear(conns[i], "3;");
    }
    for (size_t i = 0; i < 100; i++)
        i % 2 ? weft_abort(conns[i]) : (void)weft_close(conns[i], SOON);
    await_value(&destroyed, 100);
    stop(server);
    assert_int_equal(destroyed, COUNT_OF(conns));
    for (size_t i = 100; i < COUNT_OF(conns); i++)
        expect_end(conns[i], 0);
}

TEST(a_connection_that_was_made_here_can_be_served_and_go_idle)
{
    const struct pair pair = pair_open();
    const size_t live = current_scheduler->live;
    weft_time patience = 10 * WEFT_SECOND;

    calls = destroyed = 0;
    assert_int_equal(weft_attend(pair.client, count_pairs, &patience), 0);
    say(pair.server, "ab");
    hear(pair.server, "1;");
    say(pair.server, "cd");
    hear(pair.server, "2;");
    assert_int_equal(current_scheduler->live, live);
    patience = WEFT_MILLISECOND;
    say(pair.server, "ef");
    hear(pair.server, "3;");
    expect_end(pair.server, 0);
    assert_int_equal(destroyed, 1);
}

static int say_called(weft_conn *conn, void *arg)
{
    say(conn, "called");
    weft_wake(conn);
    return weft_idle(conn, WEFT_FOREVER);
}

TEST(waking_calls_an_idle_handler_once)
{
    const struct pair pair = pair_open();

    assert_int_equal(weft_attend(pair.server, say_called, NULL), 0);
    hear(pair.client, "called");
    weft_wake(pair.server);
    weft_wake(pair.server);
    hear(pair.client, "called");
    assert_int_equal(weft_read(pair.client, &(char){0}, 1, BRIEFLY), -ETIMEDOUT);
    pair_abort(pair);
}

TEST(an_idle_connection_closes_at_its_deadline)
{
    weft_server *server = serve(count_pairs, &(weft_time){5 * WEFT_MILLISECOND});

    expect_end(connect_to(weft_server_address(server)), 0);
    await_value(&destroyed, 1);
    stop(server);
}

static int await_too_much(weft_conn *conn, void *argument)
{
    static char buffer[MIB];

    calls++;
    assert_true(weft_read_exact(conn, buffer, sizeof buffer, 0) < 0);
    return weft_idle(conn, WEFT_FOREVER);
}

TEST(a_read_that_takes_nothing_does_not_wake_an_idle_handler)
{
    static const char zeroes[200000];
    weft_server *server = serve(await_too_much, NULL);
    weft_conn *conn = connect_to(weft_server_address(server));

    weft_write(conn, zeroes, sizeof zeroes, SOON);
    weft_sleep(200 * WEFT_MILLISECOND);
    assert_in_range(calls, 1, sizeof zeroes / 1000);
    weft_abort(conn);
    stop(server);
}

static int close_and_go_on(weft_conn *conn, void *argument)
{
    say(conn, "bye");
    assert_int_equal(weft_close(conn, SOON), 0);
    assert_int_equal(weft_read(conn, &(char){0}, 1, SOON), -EBADF);
    assert_int_equal(weft_write(conn, "a", 1, SOON), -EBADF);
    assert_int_equal(weft_close(conn, SOON), -EBADF);
    return -EIO;
}

TEST(a_handler_keeps_its_handle_after_closing)
{
    weft_server *server = serve(close_and_go_on, NULL);
    weft_conn *conn = connect_to(weft_server_address(server));

    hear(conn, "bye");
    expect_end(conn, 0);
    stop(server);
}

static int answer_when_asked(weft_conn *conn, void *argument)
{
    calls++;
    if (weft_read(conn, &(char){0}, 1, WEFT_FOREVER) > 0)
        say(conn, "answer");
    return 0;
}

static int wait_for_server(void *server)
{
    return weft_server_wait(server);
}

TEST(a_stopped_server_lets_its_handlers_finish)
{
    weft_server *server = serve(answer_when_asked, NULL);
    weft_conn *conn = connect_to(weft_server_address(server));
    weft_fiber *waiter = spawn(wait_for_server, server);

    await_value(&calls, 1);
    weft_server_stop(server);
    assert_int_equal(weft_join(waiter, NULL, BRIEFLY), -ETIMEDOUT);
    say(conn, "?");
    hear(conn, "answer");
    expect_end(conn, 0);
    assert_int_equal(join(waiter), 0);
}

TEST(a_cancelled_server_resets_its_connections)
{
    weft_server *server = serve(answer_when_asked, NULL);
    weft_conn *conn = connect_to(weft_server_address(server));
    weft_fiber *waiter = spawn(wait_for_server, server);

    await_value(&calls, 1);
    weft_cancel(waiter);
    assert_int_equal(join(waiter), -ECANCELED);
    expect_end(conn, -ECONNRESET);
}

enum { HOARDED = 40000 };

/* Holds the driver's buffers while it sleeps. */
static int echo_slowly(weft_conn *conn, void *argument)
{
    const void *data;
    ssize_t size;

    for (bool first = true; (size = weft_peek(conn, &data, 1, SOON)) > 0; first = false) {
        if (first)
            weft_sleep(50 * WEFT_MILLISECOND);
        assert_int_equal(weft_write(conn, data, (size_t)size, SOON), size);
        weft_consume(conn, (size_t)size);
    }
    assert_int_equal(size, 0);
    return 0;
}

static int check_echo(void *address)
{
    weft_conn *conn = connect_to(address);
    uint8_t bytes[HOARDED];
    const uint64_t position = (uintptr_t)bytes;

    assert_int_equal(weft_write(conn, pattern_fill(bytes, position, HOARDED), HOARDED, SOON),
                     HOARDED);
    memset(bytes, 0, sizeof bytes);
    assert_int_equal(weft_read_exact(conn, bytes, HOARDED, SOON), HOARDED);
    pattern_check(bytes, position, HOARDED);
    return weft_close(conn, SOON);
}

/* The kernel drivers also run this and the next with 4 buffers, and so room for 16 completions. */
TEST(slow_handlers_do_not_starve_the_buffer_pool)
{
    weft_server *server = serve(echo_slowly, NULL);
    weft_fiber *clients[200];

    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = spawn(check_echo, (void *)weft_server_address(server));
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        assert_int_equal(join(clients[i]), 0);
    stop(server);
}

TEST(two_thousand_connections_that_are_ready_together_each_wake_once)
{
    static weft_conn *conns[2000];
    weft_server *server = serve(count_pairs, NULL);

    for (size_t i = 0; i < COUNT_OF(conns); i++)
        conns[i] = connect_to(weft_server_address(server));
    await_value(&calls, COUNT_OF(conns));
    for (size_t i = 0; i < COUNT_OF(conns); i++)
        say(conns[i], "aa");
    for (size_t i = 0; i < COUNT_OF(conns); i++)
        hear(conns[i], "1;");
    assert_int_equal(calls, 2 * COUNT_OF(conns));

    weft_conn *later = connect_to(weft_server_address(server));

    say(later, "aa");
    hear(later, "1;");
    weft_abort(later);
    for (size_t i = 0; i < COUNT_OF(conns); i++)
        weft_abort(conns[i]);
    stop(server);
}

static void say_goodbye(void *conn)
{
    say(conn, "goodbye");
}

static int leave_goodbye_to_a_key(weft_conn *conn, void *argument)
{
    static const weft_key key = {say_goodbye};

    return weft_key_set(&key, conn);
}

TEST(a_handlers_values_are_destroyed_while_it_still_has_its_connection)
{
    const struct pair pair = pair_open();

    assert_int_equal(weft_attend(pair.server, leave_goodbye_to_a_key, NULL), 0);
    hear(pair.client, "goodbye");
    weft_abort(pair.client);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idle_connections_hold_no_fiber_and_keep_their_state),
        cmocka_unit_test(a_connection_that_was_made_here_can_be_served_and_go_idle),
        cmocka_unit_test(waking_calls_an_idle_handler_once),
        cmocka_unit_test(an_idle_connection_closes_at_its_deadline),
        cmocka_unit_test(a_read_that_takes_nothing_does_not_wake_an_idle_handler),
        cmocka_unit_test(a_handler_keeps_its_handle_after_closing),
        cmocka_unit_test(a_stopped_server_lets_its_handlers_finish),
        cmocka_unit_test(a_cancelled_server_resets_its_connections),
        cmocka_unit_test(slow_handlers_do_not_starve_the_buffer_pool),
        cmocka_unit_test(two_thousand_connections_that_are_ready_together_each_wake_once),
        cmocka_unit_test(a_handlers_values_are_destroyed_while_it_still_has_its_connection),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
