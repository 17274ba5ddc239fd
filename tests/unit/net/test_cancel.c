/* A cancelled fiber stops, even where its peer keeps it from ever having to wait. */
#include <unistd.h>

#include "support/in_runtime.h"

enum { KIBIBYTE = 1024, ENDLESS = 64 * 1024 * 1024 };

static char bytes[64 * KIBIBYTE];

/* Runs it in a fiber that is cancelled from the start. */
static int cancelled(int (*function)(void *), void *argument)
{
    weft_fiber *fiber = spawn(function, argument);

    weft_cancel(fiber);
    return join(fiber);
}

static int read_in_each_way(void *conn)
{
    const void *data;

    assert_int_equal(weft_read(conn, bytes, 1, SOON), -ECANCELED);
    assert_int_equal(weft_read_exact(conn, bytes, 2, SOON), -ECANCELED);
    assert_int_equal(weft_read_until(conn, bytes, 8, "\n", SOON), -ECANCELED);
    assert_int_equal(weft_peek(conn, &data, 1, SOON), -ECANCELED);
    assert_int_equal(weft_forward(conn, conn, SOON), -ECANCELED);
    return 0;
}

static int hear_the_line(void *conn)
{
    hear(conn, "line\n");
    return 0;
}

static int read_under_a_shield(void *conn)
{
    return weft_shielded(hear_the_line, conn);
}

TEST(reads_fail_with_input_at_hand_and_lose_none_of_it)
{
    const struct pair pair = pair_open();
    const void *data;

    say(pair.client, "line\n");
    assert_int_equal(weft_peek(pair.server, &data, 5, SOON), 5);
    cancelled(read_in_each_way, pair.server);
    cancelled(read_under_a_shield, pair.server);
    pair_abort(pair);
}

static int flood(void *conn)
{
    while (weft_write(conn, bytes, sizeof bytes, WEFT_FOREVER) > 0)
        continue;
    return 0;
}

static int drain(void *conn)
{
    const void *data;

    for (ssize_t size; (size = weft_peek(conn, &data, 1, WEFT_FOREVER)) > 0;)
        weft_consume(conn, (size_t)size);
    return 0;
}

static int read_slowly(weft_scope *scope, void *conn)
{
    char byte;

    for (size_t count = 0; count < ENDLESS; count++)
        if (weft_read(conn, &byte, 1, WEFT_FOREVER) < 0)
            return 0;
    fail_msg("it read on");
    return 0;
}

TEST(a_scopes_deadline_ends_a_reader_whose_input_stays_full)
{
    const struct pair pair = pair_open();
    weft_fiber *writer = spawn(flood, pair.client);

    assert_int_equal(weft_scope_run(read_slowly, pair.server, weft_after(20 * WEFT_MILLISECOND)),
                     -ETIMEDOUT);
    pair_abort(pair);
    join(writer);
}

struct writing {
    weft_conn *conn;
    size_t size;
};

/* Returns how much it wrote. Each write outlasts a slice, so that any that may yield does. */
static int write_on(void *argument)
{
    const struct writing *writing = argument;
    ssize_t result = 0;
    size_t total = 0;

    for (; total < ENDLESS / 16 && result >= 0; total += (size_t)result) {
        usleep(1100);
        if ((result = weft_write(writing->conn, bytes, writing->size, SOON)) < 0)
            break;
    }
    assert_int_equal(result, -ECANCELED);
    return (int)total;
}

TEST(a_last_message_is_written_and_an_endless_one_is_not)
{
    for (size_t size = (size_t)8 * KIBIBYTE; size <= sizeof bytes; size *= 8) {
        const struct pair pair = pair_open();
        weft_fiber *reader = spawn(drain, pair.server);

        assert_int_equal(cancelled(write_on, &(struct writing){pair.client, size}), 256 * KIBIBYTE);
        assert_int_equal(weft_close(pair.client, SOON), 0);
        join(reader);
        weft_abort(pair.server);
    }
}

static int accept_one(void *listener)
{
    weft_conn *conn;

    return weft_accept(listener, &conn, SOON);
}

TEST(an_accept_fails_with_a_connection_at_hand_and_leaves_it)
{
    const int64_t before = weft_counter("accepted");
    weft_listener *listener;
    struct pair pair;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    pair.client = connect_to(weft_listener_address(listener));
    while (weft_counter("accepted") == before)
        weft_sleep(WEFT_MILLISECOND);
    assert_int_equal(cancelled(accept_one, listener), -ECANCELED);
    assert_int_equal(weft_accept(listener, &pair.server, SOON), 0);
    pair_abort(pair);
    weft_listener_close(listener);
}

static int receive_one(void *udp)
{
    return (int)weft_udp_read(udp, bytes, sizeof bytes, NULL, SOON);
}

TEST(a_receive_fails_with_a_datagram_at_hand_and_leaves_it)
{
    weft_udp *udp;

    assert_int_equal(weft_udp_open(&udp, any_port), 0);
    for (size_t size = 1; size <= 2; size++)
        assert_int_equal(weft_udp_send(udp, weft_udp_address(udp), "ab", size, SOON), 0);
    assert_int_equal(receive_one(udp), 1);
    assert_int_equal(cancelled(receive_one, udp), -ECANCELED);
    assert_int_equal(receive_one(udp), 2);
    weft_udp_close(udp);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_fail_with_input_at_hand_and_lose_none_of_it),
        cmocka_unit_test(a_scopes_deadline_ends_a_reader_whose_input_stays_full),
        cmocka_unit_test(a_last_message_is_written_and_an_endless_one_is_not),
        cmocka_unit_test(an_accept_fails_with_a_connection_at_hand_and_leaves_it),
        cmocka_unit_test(a_receive_fails_with_a_datagram_at_hand_and_leaves_it),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
