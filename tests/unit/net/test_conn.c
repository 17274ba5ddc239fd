/* The connection calls, with Weft at both ends. */
#include "support/in_runtime.h"

#define LARGE (32 * MIB) /* more than any driver's buffers hold */

static uint8_t sent[LARGE];
static uint8_t received[LARGE];

static int note_run(void *flag)
{
    return *(bool *)flag = true;
}

TEST(a_read_with_no_time_does_not_park_and_a_loop_of_them_gets_input)
{
    const struct pair pair = pair_open();
    bool has_run = false;
    weft_fiber *other = spawn(note_run, &has_run);
    const weft_time give_up_at = SOON;
    ssize_t result;

    assert_int_equal(weft_read(pair.server, received, 1, 0), -ETIMEDOUT);
    assert_false(has_run);
    say(pair.client, "a");
    while ((result = weft_read(pair.server, received, 1, 0)) == -ETIMEDOUT)
        assert_true(weft_now() < give_up_at);
    assert_int_equal(result, 1);
    assert_int_equal(join(other), true);
    pair_abort(pair);
}

TEST(both_ends_agree_on_the_addresses)
{
    const struct pair pair = pair_open();
    char texts[2][WEFT_ADDRESS_TEXT_SIZE];
    weft_address local;
    weft_address peer;

    assert_int_equal(weft_local_address(pair.client, &local), 0);
    weft_abort(pair.client);
    assert_int_equal(weft_read(pair.server, received, 1, SOON), -ECONNRESET);
    assert_int_equal(weft_peer_address(pair.server, &peer), 0);
    assert_string_equal(weft_address_format(&local, texts[0]),
                        weft_address_format(&peer, texts[1]));
    assert_int_equal(weft_write(pair.server, "a", 1, SOON), -ECONNRESET);
    assert_int_equal(weft_close(pair.server, SOON), -ECONNRESET);
}

struct relay {
    weft_conn *from;
    weft_conn *to;
};

static int forward_all(void *argument)
{
    const struct relay *relay = argument;
    ssize_t result;

    do
        result = weft_forward(relay->from, relay->to, SOON);
    while (result > 0);
    return (int)result;
}

TEST(forwarding_keeps_the_stream_whole_whatever_the_sizes)
{
    static uint8_t block[200 * KIB];
    const struct pair first = pair_open();
    const struct pair second = pair_open();
    struct relay relay = {first.server, second.client};
    weft_fiber *forwarder = spawn(forward_all, &relay);
    uint64_t seed = 1;

    for (uint64_t position = 0, size; position < 8 * MIB; position += size) {
        size = 1 + random_below(&seed, sizeof block >> random_below(&seed, 16));
        assert_int_equal(weft_write(first.client, pattern_fill(block, position, size), size, SOON),
                         size);
        assert_int_equal(weft_read_exact(second.server, block, size, SOON), size);
        pattern_check(block, position, size);
    }
    weft_shutdown(first.client);
    assert_int_equal(join(forwarder), 0);
    pair_abort(first);
    pair_abort(second);
}

TEST(forwarding_survives_either_connection_being_closed_while_it_waits)
{
    for (int close_target = 0; close_target < 2; close_target++) {
        const struct pair first = pair_open();
        const struct pair second = pair_open();
        struct relay relay = {first.server, second.client};
        weft_fiber *forwarder = spawn(forward_all, &relay);

        weft_yield();
        weft_abort(close_target ? relay.to : relay.from);
        weft_write(first.client, "x", 1, SOON);
        assert_int_equal(join(forwarder), -EBADF);
        pair_abort((struct pair){first.client, second.server});
        weft_abort(close_target ? relay.from : relay.to);
    }
}

static int write_in_random_sizes(void *conn)
{
    uint64_t seed = 3;

    for (size_t done = 0, size; done < LARGE; done += size) {
        size = 1 + random_below(&seed, 600 * KIB >> random_below(&seed, 12));
        size = MIN(size, LARGE - done);
        assert_int_equal(weft_write(conn, sent + done, size, SOON), size);
    }
    return weft_close(conn, SOON);
}

TEST(short_and_long_writes_keep_their_order_however_slow_the_reader)
{
    const struct pair pair = pair_open();
    weft_fiber *writer = spawn(write_in_random_sizes, pair.client);
    uint64_t seed = 4;
    size_t done = 0;

    for (ssize_t count; (count = weft_read(pair.server, received, MIB, SOON)) != 0;
         done += (size_t)count) {
        REQUIRE(count > 0 && done + (size_t)count <= LARGE);
        assert_int_equal(memcmp(received, sent + done, (size_t)count), 0);
        if (random_below(&seed, 64) == 0)
            weft_sleep(WEFT_MILLISECOND);
    }
    assert_int_equal(done, LARGE);
    assert_int_equal(weft_close(pair.server, SOON) + join(writer), 0);
}

/* The kernel reports a reset once, to whichever call comes first. */
TEST(a_long_write_that_meets_a_reset_leaves_it_for_the_reader_too)
{
    const struct pair pair = pair_open();
    ssize_t result;

    weft_abort(pair.server);
    while ((result = weft_write(pair.client, sent, 64 * KIB, SOON)) > 0) {
    }
    assert_int_equal(result, -ECONNRESET);
    assert_int_equal(weft_read(pair.client, received, 1, SOON), -ECONNRESET);
    weft_abort(pair.client);
}

TEST(a_user_timeout_breaks_a_connection_whose_peer_takes_nothing)
{
    static char block[64 * KIB];
    const struct pair pair = pair_open();
    ssize_t result;

    assert_int_equal(weft_keep_alive(pair.client, WEFT_SECOND, 0, 3), -EINVAL);
    assert_int_equal(weft_keep_alive(pair.client, WEFT_SECOND, WEFT_SECOND, 128), -EINVAL);
    assert_int_equal(weft_keep_alive(pair.client, WEFT_FOREVER, WEFT_SECOND, 3), -EINVAL);
    assert_int_equal(weft_user_timeout(pair.client, -1), -EINVAL);
    assert_int_equal(weft_keep_alive(pair.client, 1, 1, 127), 0);
    assert_int_equal(weft_keep_alive(pair.client, 0, 0, 0), 0);
    assert_int_equal(weft_user_timeout(pair.client, 100 * WEFT_MILLISECOND), 0);
    do
        result = weft_write(pair.client, block, sizeof block, SOON);
    while (result > 0);
    assert_int_equal(result, -ECONNABORTED);
    pair_abort(pair);
}

static int set_flag(void *flag)
{
    *(bool *)flag = true;
    return 0;
}

TEST(try_write_lets_nobody_run_and_refuses_whole_when_full)
{
    const struct pair pair = pair_open();
    bool other_ran = false;
    weft_fiber *other = spawn(set_flag, &other_ran);
    const weft_time several_slices = weft_after(5 * WEFT_MILLISECOND);
    size_t done = 0;
    ssize_t result;

    assert_int_equal(weft_try_write(pair.client, sent, 256 * KIB + 1), -EMSGSIZE);
    while (weft_now() < several_slices) {
    }
    while ((result = weft_try_write(pair.client, sent + done, 7)) > 0)
        done += (size_t)result;
    assert_int_equal(result, -EAGAIN);
    assert_false(other_ran);
    assert_true(done >= 256 * KIB);
    weft_shutdown(pair.client);
    assert_int_equal(weft_try_write(pair.client, sent, 1), -EPIPE);
    assert_int_equal(weft_read_exact(pair.server, received, done, SOON), done);
    pattern_check(received, 0, done);
    assert_int_equal(weft_read(pair.server, received, 1, SOON) + join(other), 0);
    pair_abort(pair);
}

TEST(a_connect_fails_with_its_cause)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_listener *listener;
    weft_conn *conn;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    weft_address_format(weft_listener_address(listener), text);
    weft_listener_close(listener);
    assert_int_equal(weft_connect(&conn, text, SOON), -ECONNREFUSED);
    assert_int_equal(weft_connect(&conn, "nonsense", SOON), -EINVAL);
    assert_int_equal(weft_connect(&conn, "unix:/no/such/socket", SOON), -ENOENT);
}

TEST(read_until_and_read_exact_take_all_or_nothing)
{
    const struct pair pair = pair_open();
    char line[16] = "";

    say(pair.client, "one\r");
    assert_int_equal(weft_read_until(pair.server, line, sizeof line, "\r\n", BRIEFLY), -ETIMEDOUT);
    assert_int_equal(weft_read_exact(pair.server, line, 5, BRIEFLY), -ETIMEDOUT);
    say(pair.client, "\nmuch too long for the buffer\r\nrest");
    assert_int_equal(weft_shutdown(pair.client), 0);
    assert_int_equal(weft_read_until(pair.server, line, sizeof line, "\r\n", SOON), 5);
    assert_string_equal(line, "one\r\n");
    assert_int_equal(weft_read_until(pair.server, line, sizeof line, "\r\n", SOON), -EMSGSIZE);
    hear(pair.server, "much too long for the buffer\r\n");
    assert_int_equal(weft_read_until(pair.server, line, sizeof line, "\r\n", SOON), -ENODATA);
    assert_int_equal(weft_read_exact(pair.server, line, 5, SOON), -ENODATA);
    hear(pair.server, "rest");
    assert_int_equal(weft_read_exact(pair.server, line, 5, SOON), 0);
    assert_int_equal(weft_write(pair.client, "a", 1, SOON), -EPIPE);
    say(pair.server, "still open");
    hear(pair.client, "still open");
    pair_abort(pair);
}

struct transfer {
    weft_conn *conn;
    const uint8_t *data;
    size_t size;
};

static int write_all(void *argument)
{
    const struct transfer *transfer = argument;

    return (int)weft_write(transfer->conn, transfer->data, transfer->size, SOON);
}

TEST(a_long_read_exact_that_times_out_loses_nothing)
{
    const struct pair pair = pair_open();
    weft_fiber *writer = spawn(write_all, &(struct transfer){pair.client, sent, MIB});

    while (weft_available(pair.server) < MIB)
        assert_int_equal(weft_read_exact(pair.server, received, MIB + 1, BRIEFLY), -ETIMEDOUT);
    assert_int_equal(join(writer), MIB);
    assert_int_equal(weft_write(pair.client, sent + MIB, 1, SOON), 1);
    assert_int_equal(weft_read_exact(pair.server, received, MIB + 1, SOON), MIB + 1);
    pattern_check(received, 0, MIB + 1);
    pair_abort(pair);
}

TEST(peeked_bytes_stay_put_while_more_are_gathered)
{
    const struct pair pair = pair_open();
    const void *first;
    const void *all;

    weft_write(pair.client, sent, 10, SOON);
    assert_int_equal(weft_peek(pair.server, &first, 10, SOON), 10);
    weft_write(pair.client, sent + 10, WEFT_PEEK_MAX, SOON);
    assert_true(weft_peek(pair.server, &all, WEFT_PEEK_MAX, SOON) >= (ssize_t)WEFT_PEEK_MAX);
    pattern_check(first, 0, 10);
    pattern_check(all, 0, WEFT_PEEK_MAX);
    assert_int_equal(weft_peek(pair.server, &all, WEFT_PEEK_MAX + 1, SOON), -EMSGSIZE);
    weft_consume(pair.server, 7);
    assert_int_equal(weft_read(pair.server, received, 3, SOON), 3);
    pattern_check(received, 7, 3);
    pair_abort(pair);
}

TEST(a_write_that_timed_out_at_the_high_water_mark_can_be_retried)
{
    const struct pair pair = pair_open();
    const size_t piece = 50000;
    size_t written = 0;

    while (weft_write(pair.client, sent + written, piece, weft_after(50 * WEFT_MILLISECOND)) > 0)
        REQUIRE((written += piece) + 2 * piece < LARGE);
    assert_int_equal(weft_flush(pair.client, BRIEFLY), -ETIMEDOUT);

    weft_fiber *writer = spawn(write_all, &(struct transfer){pair.client, sent + written, piece});

    assert_int_equal(weft_read_exact(pair.server, received, written + piece, SOON),
                     written + piece);
    pattern_check(received, 0, written + piece);
    assert_int_equal(join(writer), piece);
    assert_int_equal(weft_flush(pair.client, SOON), 0);
    pair_abort(pair);
}

static void expect_reset_after_data(weft_conn *conn)
{
    ssize_t result;

    while ((result = weft_read(conn, received, LARGE, SOON)) > 0) {
    }
    assert_int_equal(result, -ECONNRESET);
}

TEST(a_peer_that_has_half_closed_may_be_slow_to_read)
{
    static char piece[64 * KIB];
    const struct pair pair = pair_open();
    size_t unread = 0;
    ssize_t result;

    weft_shutdown(pair.client);
    while ((result = weft_write(pair.server, piece, sizeof piece,
                                weft_after(50 * WEFT_MILLISECOND))) > 0)
        unread += sizeof piece;
    assert_int_equal(result, -ETIMEDOUT);
    for (; unread > 0; unread -= sizeof piece)
        assert_int_equal(weft_read_exact(pair.client, piece, sizeof piece, SOON), sizeof piece);
    pair_abort(pair);
}

TEST(a_write_that_fails_part_way_breaks_the_connection)
{
    const struct pair pair = pair_open();

    assert_int_equal(weft_write(pair.client, sent, LARGE, BRIEFLY), -ETIMEDOUT);
    assert_int_equal(weft_write(pair.client, sent, 1, SOON), -ECONNABORTED);
    expect_reset_after_data(pair.server);
    pair_abort(pair);
}

TEST(a_close_that_cannot_flush_resets)
{
    const struct pair pair = pair_open();

    /* On a slow machine, a write can time out before the buffers on the way are full. */
    do {
        while (weft_write(pair.client, sent, 50000, weft_after(50 * WEFT_MILLISECOND)) > 0) {
        }
    } while (weft_flush(pair.client, weft_after(200 * WEFT_MILLISECOND)) == 0);
    assert_int_equal(weft_close(pair.client, BRIEFLY), -ETIMEDOUT);
    expect_reset_after_data(pair.server);
    weft_abort(pair.server);
}

TEST(large_writes_of_two_fibers_do_not_interleave)
{
    const struct pair pair = pair_open();
    weft_fiber *first = spawn(write_all, &(struct transfer){pair.client, sent, LARGE / 2});
    weft_fiber *second =
        spawn(write_all, &(struct transfer){pair.client, sent + LARGE / 2, LARGE / 2});

    assert_int_equal(weft_read_exact(pair.server, received, LARGE, SOON), LARGE);
    assert_memory_equal(received, sent, LARGE);
    assert_int_equal(join(first) + join(second), LARGE);
    pair_abort(pair);
}

static int read_one(void *conn)
{
    return (int)weft_read(conn, &(char){0}, 1, SOON);
}

TEST(close_wakes_a_reader_and_ends_the_stream)
{
    const struct pair pair = pair_open();
    weft_fiber *reader = spawn(read_one, pair.server);

    weft_yield();
    say(pair.server, "last words");
    assert_int_equal(weft_close(pair.server, SOON), 0);
    assert_int_equal(join(reader), -EBADF);
    hear(pair.client, "last words");
    assert_int_equal(read_one(pair.client), 0);
    assert_int_equal(weft_close(pair.client, SOON), 0);
}

static int accept_one(void *listener)
{
    weft_conn *conn;

    return weft_accept(listener, &conn, SOON);
}

TEST(closing_a_listener_wakes_its_waiter_and_frees_the_port_at_once)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_listener *listener;
    weft_listener *rival;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    weft_address_format(weft_listener_address(listener), text);
    assert_int_equal(weft_listen(&rival, text), -EADDRINUSE);
    for (int i = 0; i < 50; i++) {
        weft_fiber *waiter = spawn(accept_one, listener);

        weft_sleep(100 * WEFT_MICROSECOND);
        weft_listener_close(listener);
        assert_int_equal(weft_listen(&listener, text), 0);
        assert_int_equal(join(waiter), -EBADF);
        pair_abort(pair_through(listener));
    }
    weft_listener_close(listener);
}

TEST(ports_are_free_at_once_however_much_else_is_ready)
{
    char texts[2][WEFT_ADDRESS_TEXT_SIZE];
    struct pair pairs[200];
    weft_listener *listener;
    weft_udp *udp;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    assert_int_equal(weft_udp_open(&udp, any_port), 0);
    weft_address_format(weft_listener_address(listener), texts[0]);
    weft_address_format(weft_udp_address(udp), texts[1]);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        pairs[i] = pair_through(listener);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            say(pairs[i].client, "a");
        round ? weft_udp_close(udp) : weft_listener_close(listener);
        assert_int_equal(round ? weft_udp_open(&udp, texts[1]) : weft_listen(&listener, texts[0]),
                         0);
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            hear(pairs[i].server, "a");
    }
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        pair_abort(pairs[i]);
    weft_listener_close(listener);
    weft_udp_close(udp);
}

TEST(a_send_error_does_not_overtake_what_had_arrived)
{
    const struct pair pair = pair_open();
    size_t size = 0;
    ssize_t result;

    while (weft_write(pair.client, sent + size, 50000, weft_after(50 * WEFT_MILLISECOND)) > 0)
        size += 50000;
    weft_abort(pair.client);
    while (weft_write(pair.server, "a", 1, SOON) > 0)
        weft_sleep(WEFT_MILLISECOND);

    const size_t queued = weft_available(pair.server);

    for (size = 0; (result = weft_read(pair.server, received + size, 100000, SOON)) > 0;)
        size += (size_t)result;
    /* A kernel holds more than the runtime had taken from it, and Weft's own stack nothing. */
    assert_true(weft_counter("frames_received") > 0 ? size == queued : size > queued);
    pattern_check(received, 0, size);
    weft_sleep(WEFT_MILLISECOND);
    assert_int_equal(weft_read(pair.server, received, 1, SOON), result);
    assert_true(result == -ECONNRESET || result == -EPIPE);
    weft_abort(pair.server);
}

TEST(a_connection_never_gets_what_was_meant_for_the_one_before)
{
    weft_listener *listener;
    weft_fiber *reader = NULL;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    for (int i = 0; i < 10000; i++) {
        const struct pair pair = pair_through(listener);
        const char *tag = WEFT_TEXT("tag %d", i);

        if (reader)
            assert_int_equal(join(reader), -EBADF);
        say(pair.client, tag);
        hear(pair.server, tag);
        reader = spawn(read_one, pair.server);
        weft_yield();
        say(pair.client, "too late");
        weft_abort(pair.server);
        if (i % 2)
            weft_flush(pair.client, SOON);
        weft_abort(pair.client);
    }
    assert_int_equal(join(reader), -EBADF);
    weft_listener_close(listener);
}

enum { RACERS = 200, RACE_BYTES = 3000 };

static int dribble(void *address)
{
    static unsigned racers;
    weft_conn *conn = connect_to(address);

    /* On a slow machine, each of the other pauses is shorter than a turn. */
    if (racers++ == 0)
        weft_sleep(50 * WEFT_MILLISECOND);
    for (size_t done = 0; done < RACE_BYTES; done += 100) {
        assert_int_equal(weft_write(conn, sent + done, 100, SOON), 100);
        weft_sleep((weft_time)done * 10);
    }
    return weft_close(conn, SOON);
}

TEST(short_timeouts_lose_no_connection_and_no_byte)
{
    weft_listener *listener;
    uint64_t seed = 2;
    unsigned timeouts = 0;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    for (int i = 0; i < RACERS; i++) {
        weft_fiber *client = spawn(dribble, (void *)weft_listener_address(listener));
        weft_conn *conn;
        size_t done = 0;
        ssize_t result;

        while ((result = weft_accept(listener, &conn, weft_after(random_below(&seed, 10000)))) ==
               -ETIMEDOUT) {
        }
        assert_int_equal(result, 0);
        while ((result = weft_read(conn, received + done, LARGE,
                                   weft_after(random_below(&seed, 20000)))) != 0) {
            REQUIRE(result > 0 || result == -ETIMEDOUT);
            timeouts += result < 0;
            done += (size_t)MAX(result, 0);
        }
        assert_int_equal(done, RACE_BYTES);
        pattern_check(received, 0, done);
        assert_int_equal(weft_close(conn, SOON) + join(client), 0);
    }
    assert_true(timeouts > 0);
    weft_listener_close(listener);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_with_no_time_does_not_park_and_a_loop_of_them_gets_input),
        cmocka_unit_test(both_ends_agree_on_the_addresses),
        cmocka_unit_test(forwarding_keeps_the_stream_whole_whatever_the_sizes),
        cmocka_unit_test(forwarding_survives_either_connection_being_closed_while_it_waits),
        cmocka_unit_test(short_and_long_writes_keep_their_order_however_slow_the_reader),
        cmocka_unit_test(a_long_write_that_meets_a_reset_leaves_it_for_the_reader_too),
        cmocka_unit_test(a_user_timeout_breaks_a_connection_whose_peer_takes_nothing),
        cmocka_unit_test(try_write_lets_nobody_run_and_refuses_whole_when_full),
        cmocka_unit_test(a_connect_fails_with_its_cause),
        cmocka_unit_test(read_until_and_read_exact_take_all_or_nothing),
        cmocka_unit_test(a_long_read_exact_that_times_out_loses_nothing),
        cmocka_unit_test(peeked_bytes_stay_put_while_more_are_gathered),
        cmocka_unit_test(a_write_that_timed_out_at_the_high_water_mark_can_be_retried),
        cmocka_unit_test(a_peer_that_has_half_closed_may_be_slow_to_read),
        cmocka_unit_test(a_write_that_fails_part_way_breaks_the_connection),
        cmocka_unit_test(a_close_that_cannot_flush_resets),
        cmocka_unit_test(large_writes_of_two_fibers_do_not_interleave),
        cmocka_unit_test(close_wakes_a_reader_and_ends_the_stream),
        cmocka_unit_test(closing_a_listener_wakes_its_waiter_and_frees_the_port_at_once),
        cmocka_unit_test(ports_are_free_at_once_however_much_else_is_ready),
        cmocka_unit_test(a_send_error_does_not_overtake_what_had_arrived),
        cmocka_unit_test(a_connection_never_gets_what_was_meant_for_the_one_before),
        cmocka_unit_test(short_timeouts_lose_no_connection_and_no_byte),
    };

    pattern_fill(sent, 0, sizeof sent);
    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
