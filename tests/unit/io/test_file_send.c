/* Sending files to connections. */
#include <signal.h>

#include "scratch.h"

enum { LARGE = 24 * MIB };

static weft_file *file;

struct range {
    weft_conn *conn;
    size_t offset;
    size_t size;
    weft_time stall_timeout;
};

static int send_range(void *argument)
{
    const struct range *range = argument;
    const int64_t offset = (int64_t)range->offset;

    return (int)(range->stall_timeout
                     ? weft_file_stream(file, range->conn, offset, range->size,
                                        range->stall_timeout, WEFT_FOREVER)
                     : weft_file_send(file, range->conn, offset, range->size, SOON));
}

static void expect(weft_conn *conn, size_t offset, size_t size)
{
    for (size_t done = 0; done < size;) {
        const void *data;
        const ssize_t count = weft_peek(conn, &data, 1, SOON);

        REQUIRE(count > 0);

        const size_t part = MIN((size_t)count, size - done);

        pattern_check(data, offset + done, part);
        weft_consume(conn, part);
        done += part;
    }
}

static int send_between_writes(void *argument)
{
    const struct range *range = argument;

    say(range->conn, "head");
    assert_int_equal(send_range(argument), range->size);
    say(range->conn, "tail");
    return 0;
}

static void check_range(struct pair pair, size_t offset, size_t size)
{
    weft_fiber *sender = spawn(send_between_writes, &(struct range){pair.server, offset, size});

    hear(pair.client, "head");
    expect(pair.client, offset, size);
    hear(pair.client, "tail");
    join(sender);
}

static bool is_on_kernel(void)
{
    return strncmp(any_port, "127.", 4) == 0;
}

static int set_up(void **state)
{
    static struct pair pair;

    if (!file)
        file = make_file("large", LARGE);
    pair = pair_open();
    *state = &pair;
    return 0;
}

TEST(any_range_keeps_its_place_among_writes)
{
    static const size_t edges[] = {0, 1, 4064, 4065, 65504, 65505, 65536, 65537, 2 * MIB + 1};
    const struct pair pair = *(struct pair *)*state;
    uint64_t seed = 11;

    for (size_t i = 0; i < COUNT_OF(edges); i++)
        check_range(pair, LARGE - edges[i], edges[i]);
    for (unsigned i = 0; i < 60; i++) {
        const size_t size = random_below(&seed, (size_t)1 << random_below(&seed, 22));

        check_range(pair, random_below(&seed, LARGE - size), size);
    }
    pair_abort(pair);
}

TEST(what_is_cached_goes_to_a_kernel_socket_uncopied)
{
    const struct pair pair = *(struct pair *)*state;
    const int64_t before = weft_counter("file_bytes_uncopied");
    const int64_t waits = weft_counter("file_waits");

    check_range(pair, 0, LARGE);
    if (is_on_kernel())
        assert_in_range(weft_counter("file_bytes_uncopied") - before, LARGE * 0.9, LARGE);
    else
        assert_int_equal(weft_counter("file_bytes_uncopied"), 0);
    assert_int_equal(weft_counter("file_waits"), waits);
    pair_abort(pair);
}

TEST(another_fibers_write_comes_after_the_whole_range)
{
    const struct pair pair = *(struct pair *)*state;
    weft_fiber *first = spawn(send_range, &(struct range){pair.server, 0, LARGE});
    weft_fiber *second = spawn(send_between_writes, &(struct range){pair.server, 5, 100});

    expect(pair.client, 0, LARGE);
    hear(pair.client, "head");
    expect(pair.client, 5, 100);
    assert_int_equal(join(first), LARGE);
    join(second);
    pair_abort(pair);
}

static ssize_t read_to_the_end(weft_conn *conn)
{
    static char bytes[64 * KIB];
    ssize_t count;

    while ((count = weft_read(conn, bytes, sizeof bytes, SOON)) > 0)
        continue;
    return count;
}

TEST(a_range_past_the_end_never_passes_for_a_whole_one)
{
    const struct pair pair = *(struct pair *)*state;

    assert_int_equal(weft_file_send(file, pair.server, -1, 1, SOON), -EINVAL);
    assert_int_equal(weft_file_send(file, pair.server, LARGE - 1, 2, SOON), -ENODATA);
    check_range(pair, 0, 10);

    weft_fiber *sender = spawn(send_range, &(struct range){pair.server, LARGE - 3 * MIB, 4 * MIB});

    assert_int_equal(read_to_the_end(pair.client), -ECONNRESET);
    assert_int_equal(join(sender), -ENODATA);
    pair_abort(pair);
}

TEST(a_stream_ends_at_its_deadline_whatever_its_stall_timeout)
{
    const struct pair pair = *(struct pair *)*state;

    assert_int_equal(weft_file_stream(file, pair.server, 0, LARGE, 3600 * WEFT_SECOND, BRIEFLY),
                     -ETIMEDOUT);
    assert_int_equal(read_to_the_end(pair.client), -ECONNRESET);
    pair_abort(pair);
}

TEST(a_peer_that_stops_reading_is_reset)
{
    const struct pair pair = *(struct pair *)*state;
    const struct pair other = pair_open();

    assert_int_equal(weft_file_send(file, pair.server, 0, LARGE, weft_after(50 * WEFT_MILLISECOND)),
                     -ETIMEDOUT);
    assert_int_equal(read_to_the_end(pair.client), -ECONNRESET);
    assert_int_equal(
        weft_file_stream(file, other.server, 0, LARGE, 50 * WEFT_MILLISECOND, WEFT_FOREVER),
        -ETIMEDOUT);
    assert_int_equal(read_to_the_end(other.client), -ECONNRESET);
    pair_abort(pair);
    pair_abort(other);
}

TEST(a_slow_peer_may_take_longer_than_the_patience)
{
    const struct pair pair = *(struct pair *)*state;
    const size_t piece = 128 * KIB;
    weft_fiber *sender =
        spawn(send_range, &(struct range){pair.server, 0, LARGE, 400 * WEFT_MILLISECOND});
    size_t done = 0;

    for (; done < 10 * piece; done += piece) {
        expect(pair.client, done, piece);
        weft_sleep(50 * WEFT_MILLISECOND);
    }
    expect(pair.client, done, LARGE - done);
    assert_int_equal(join(sender), LARGE);
    pair_abort(pair);
}

TEST(closing_the_connection_ends_the_send)
{
    const struct pair pair = *(struct pair *)*state;
    weft_fiber *sender = spawn(send_range, &(struct range){pair.server, 0, LARGE});

    expect(pair.client, 0, 1);
    weft_abort(pair.server);
    assert_int_equal(join(sender), -EBADF);
    weft_abort(pair.client);
}

/* After an end of stream, a reset makes the kernel's next send raise SIGPIPE. */
TEST(a_peer_that_has_left_raises_no_signal)
{
    const struct pair pair = *(struct pair *)*state;
    sigset_t blocked;

    weft_shutdown(pair.client);
    assert_int_equal(read_to_the_end(pair.server), 0);
    weft_abort(pair.client);
    weft_sleep(5 * WEFT_MILLISECOND);

    const ssize_t result = weft_file_send(file, pair.server, 0, LARGE, SOON);

    assert_true(result == -EPIPE || result == -ECONNRESET);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    assert_false(sigismember(&blocked, SIGPIPE));
    weft_abort(pair.server);
}

TEST(what_is_not_cached_is_read_off_the_reactor)
{
    const struct pair pair = *(struct pair *)*state;
    weft_file *const large = file;

    /* A new file, since a socket may still hold the other's pages. */
    file = make_file("cold", 2 * MIB);
    evict(file, 0, 0);

    const int64_t before = weft_counter("file_bytes_uncopied");

    check_range(pair, 0, 2 * MIB);
    assert_int_equal(weft_counter("file_bytes_uncopied"), before);
    weft_file_close(file);
    file = large;
    pair_abort(pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(any_range_keeps_its_place_among_writes, set_up),
        cmocka_unit_test_setup(what_is_cached_goes_to_a_kernel_socket_uncopied, set_up),
        cmocka_unit_test_setup(another_fibers_write_comes_after_the_whole_range, set_up),
        cmocka_unit_test_setup(a_range_past_the_end_never_passes_for_a_whole_one, set_up),
        cmocka_unit_test_setup(a_stream_ends_at_its_deadline_whatever_its_stall_timeout, set_up),
        cmocka_unit_test_setup(a_peer_that_stops_reading_is_reset, set_up),
        cmocka_unit_test_setup(a_slow_peer_may_take_longer_than_the_patience, set_up),
        cmocka_unit_test_setup(closing_the_connection_ends_the_send, set_up),
        cmocka_unit_test_setup(a_peer_that_has_left_raises_no_signal, set_up),
        cmocka_unit_test_setup(what_is_not_cached_is_read_off_the_reactor, set_up),
    };

    signal(SIGPIPE, SIG_DFL);
    scratch_enter();

    const int status = run_in_runtime(argc, argv, tests, COUNT_OF(tests));

    return file ? status | weft_file_close(file) : status;
}
