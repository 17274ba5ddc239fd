/* Shared buffers on real connections. Reactor 0 runs the tests. */
#include <errno.h>

#include "net/net.h"
#include "support/in_runtime.h"

static weft_buffer *patterned(uint64_t position, size_t size)
{
    weft_buffer *buffer = NULL;

    REQUIRE(weft_buffer_new(&buffer, size) == 0);
    pattern_fill(buffer->data, position, size);
    return buffer;
}

static void hear_pattern(weft_conn *conn, uint64_t position, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        const void *data;
        const ssize_t count = weft_peek(conn, &data, 1, SOON);

        REQUIRE(count > 0);
        part = MIN((size_t)count, size - done);
        pattern_check(data, position + done, part);
        weft_consume(conn, part);
    }
}

static size_t counted_bytes(void)
{
    return reactor_for(__func__)->group->memory.shared;
}

/* Every connection must let go of it, and the budget must then be rid of it. */
static void release_last(weft_buffer *buffer)
{
    for (const weft_time deadline = SOON; weft_buffer_is_shared(buffer) && weft_now() < deadline;)
        weft_sleep(WEFT_MILLISECOND);
    assert_false(weft_buffer_is_shared(buffer));
    assert_int_equal(counted_bytes(), 0);
    weft_buffer_release(buffer);
}

TEST(bad_sizes_and_ranges_are_refused_and_queue_nothing)
{
    const struct pair pair = pair_open();
    weft_buffer *buffer = patterned(0, 1000);
    weft_buffer *none = NULL;
    int result = 1;

    assert_int_equal(weft_buffer_new(&none, WEFT_BUFFER_MAX + 1), -EMSGSIZE);
    weft_buffer_release(none);
    assert_int_equal(weft_write_buffer(pair.server, buffer, 1, 1000, SOON), -EINVAL);
    assert_int_equal(weft_write_buffer(pair.server, buffer, SIZE_MAX, 2, SOON), -EINVAL);
    assert_int_equal(weft_broadcast(&pair.server, 1, buffer, 2, SIZE_MAX, 0, &result), -EINVAL);
    assert_int_equal(result, 1);
    assert_int_equal(weft_write_buffer(pair.server, buffer, 1000, 0, SOON), 0);
    assert_int_equal(weft_broadcast(NULL, 0, buffer, 0, 1000, 0, NULL), 0);
    assert_int_equal(weft_broadcast(&pair.server, 1, buffer, 0, 0, 0, &result), 0);
    assert_int_equal(result, 0);
    say(pair.server, "first");
    hear(pair.client, "first");
    release_last(buffer);
    pair_abort(pair);
}

TEST(a_broadcast_says_which_connections_are_slow_or_ended)
{
    const struct pair pairs[] = {pair_open(), pair_open(), pair_open()};
    weft_conn *const conns[] = {pairs[0].server, pairs[1].server, pairs[2].server};
    weft_buffer *buffer = patterned(0, 300 * KIB);
    const int64_t skips = weft_counter("broadcast_skips");
    int results[3];

    assert_int_equal(weft_shutdown(conns[2]), 0);
    assert_int_equal(weft_broadcast(conns, 1, buffer, 0, 8 * KIB, 0, NULL), 0);
    assert_int_equal(weft_broadcast(conns, 3, buffer, 0, 300 * KIB, 8 * KIB, results), 2);
    assert_memory_equal(results, ((int[]){-ENOBUFS, 0, -EPIPE}), sizeof results);
    assert_int_equal(weft_broadcast(conns, 3, buffer, 8 * KIB, KIB, 0, results), 2);
    assert_memory_equal(results, ((int[]){0, -ENOBUFS, -EPIPE}), sizeof results);
    assert_int_equal(weft_counter("broadcast_skips"), skips + 2);
    hear_pattern(pairs[0].client, 0, 9 * KIB);
    hear_pattern(pairs[1].client, 0, 300 * KIB);
    say(conns[1], "next");
    hear(pairs[1].client, "next");
    release_last(buffer);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        pair_abort(pairs[i]);
}

static int write_long(void *conn)
{
    static const char bytes[32 * MIB];

    return (int)weft_write(conn, bytes, sizeof bytes, WEFT_FOREVER);
}

TEST(a_broadcast_does_not_cut_into_a_write)
{
    const struct pair pair = pair_open();
    weft_fiber *writer = spawn(write_long, pair.server);
    weft_buffer *buffer = patterned(0, KIB);

    assert_int_equal(weft_read(pair.client, &(char){0}, 1, SOON), 1);
    assert_int_equal(weft_broadcast(&pair.server, 1, buffer, 0, KIB, SIZE_MAX, NULL), 1);
    assert_int_equal(weft_write_buffer(pair.server, buffer, 0, KIB, BRIEFLY), -ETIMEDOUT);
    pair_abort(pair);
    assert_int_equal(join(writer), -EBADF);
    release_last(buffer);
}

enum { MIXED_BYTES = 8 << 20 };

static int write_mixed(void *conn)
{
    weft_buffer *whole = patterned(0, MIXED_BYTES);
    uint64_t seed = 1;

    for (size_t at = 0, size; at < MIXED_BYTES; at += size) {
        const size_t wanted = 1 + random_below(&seed, (size_t)1 << random_below(&seed, 20));

        size = MIN(wanted, MIXED_BYTES - at);
        assert_int_equal(random_below(&seed, 3) == 0
                             ? weft_write(conn, (uint8_t *)whole->data + at, size, SOON)
                             : weft_write_buffer(conn, whole, at, size, SOON),
                         size);
    }

    const int error = weft_close(conn, SOON);

    release_last(whole);
    return error;
}

TEST(copied_and_shared_writes_arrive_in_order_before_the_end)
{
    const struct pair pair = pair_open();
    weft_fiber *writer = spawn(write_mixed, pair.server);

    hear_pattern(pair.client, 0, MIXED_BYTES);
    assert_int_equal(weft_read(pair.client, &(char){0}, 1, SOON), 0);
    weft_abort(pair.client);
    assert_int_equal(join(writer), 0);
}

TEST(a_reset_from_either_end_at_any_stage_lets_go_of_the_buffer)
{
    weft_buffer *buffer = patterned(0, 16 * MIB);

    for (unsigned round = 0; round < 12; round++) {
        const struct pair pair = pair_open();

        assert_int_equal(weft_broadcast(&pair.server, 1, buffer, 0, buffer->size, 0, NULL), 0);
        for (unsigned turns = 0; turns < round / 2 * (round / 2); turns++)
            weft_sleep(1);
        weft_abort(round % 2 ? pair.client : pair.server);
        if (round % 2)
            assert_true(weft_flush(pair.server, SOON) < 0);
        weft_abort(round % 2 ? pair.server : pair.client);
    }
    release_last(buffer);
}

static int exchange_here(void *argument)
{
    weft_buffer *buffer = argument;
    const struct pair pair = pair_open();

    for (unsigned round = 0; round < 200; round++) {
        assert_int_equal(weft_broadcast(&pair.server, 1, buffer, round, 40 * KIB, 0, NULL), 0);
        assert_in_range(counted_bytes(), 0, 2 * (buffer->size + 100));
        hear_pattern(pair.client, round, 40 * KIB);
    }
    pair_abort(pair);
    return 0;
}

TEST(every_reactor_sends_one_buffer_at_once)
{
    weft_buffer *buffer = patterned(0, 64 * KIB);

    assert_int_equal(weft_call_on_all(exchange_here, buffer, NULL, WEFT_FOREVER), 0);
    release_last(buffer);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_sizes_and_ranges_are_refused_and_queue_nothing),
        cmocka_unit_test(a_broadcast_says_which_connections_are_slow_or_ended),
        cmocka_unit_test(a_broadcast_does_not_cut_into_a_write),
        cmocka_unit_test(a_reset_from_either_end_at_any_stage_lets_go_of_the_buffer),
        cmocka_unit_test(every_reactor_sends_one_buffer_at_once),
        cmocka_unit_test(copied_and_shared_writes_arrive_in_order_before_the_end),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
