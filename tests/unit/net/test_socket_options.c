/* Socket options, a connection's state, and adopted sockets, on whichever driver is named. */
#include <fcntl.h>
#include <unistd.h>

#include "net/stream.h"
#include "support/in_runtime.h"

#define OPTIONS(...) (&(weft_socket_options){__VA_ARGS__})

static uint8_t bytes[200 * KIB];

static const char *text_of(const weft_address *address)
{
    static char text[WEFT_ADDRESS_TEXT_SIZE];

    return weft_address_format(address, text);
}

static struct pair pair_with(const weft_socket_options *listening,
                             const weft_socket_options *connecting)
{
    weft_listener *listener;
    struct pair pair;

    assert_int_equal(weft_listen_with(&listener, any_port, listening), 0);
    assert_int_equal(
        weft_connect_with(&pair.client, text_of(weft_listener_address(listener)), connecting, SOON),
        0);
    assert_int_equal(weft_accept(listener, &pair.server, SOON), 0);
    weft_listener_close(listener);
    return pair;
}

static weft_conn_info info_of(weft_conn *conn)
{
    weft_conn_info info;

    assert_int_equal(weft_conn_describe(conn, &info), 0);
    return info;
}

static weft_conn_info await_acknowledged(weft_conn *conn, uint64_t size)
{
    const weft_time deadline = SOON;

    while (info_of(conn).acknowledged < size && weft_now() < deadline)
        weft_sleep(WEFT_MILLISECOND);
    return info_of(conn);
}

TEST(a_bad_option_is_refused_by_its_kind)
{
    const struct {
        weft_socket_options options;
        int connect;
        int listen;
        int udp;
        int open;
    } cases[] = {
        {{.dscp = 65}, -EINVAL, -EINVAL, -EINVAL, -EINVAL},
        {{.ttl = 256}, -EINVAL, -EINVAL, -EINVAL, -EINVAL},
        {{.receive_queue = 2048 * MIB}, -EINVAL, -EINVAL, -EINVAL, -EINVAL},
        {{.send_queue = 2048 * MIB}, -EINVAL, -EINVAL, -ENOTSUP, -EINVAL},
        {{.mss = 87}, -EINVAL, -EINVAL, -ENOTSUP, -ENOTSUP},
        {{.source = "here"}, -EINVAL, -ENOTSUP, -ENOTSUP, -ENOTSUP},
        {{.source = "239.1.1.1"}, -EINVAL, -ENOTSUP, -ENOTSUP, -ENOTSUP},
        {{.interface = "absent0"}, -ENODEV, -ENODEV, -ENODEV, -ENOTSUP},
        {{.congestion = ""}, -EINVAL, -EINVAL, -ENOTSUP, -EINVAL},
        {{.congestion = "fastest"}, -ENOTSUP, -ENOTSUP, -ENOTSUP, -ENOTSUP},
    };
    const struct pair pair = pair_open();
    weft_address server;
    weft_listener *listener;
    weft_conn *conn;
    weft_udp *udp;

    assert_int_equal(weft_peer_address(pair.client, &server), 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const weft_socket_options *options = &cases[i].options;

        assert_int_equal(weft_connect_with(&conn, text_of(&server), options, SOON),
                         cases[i].connect);
        assert_int_equal(weft_listen_with(&listener, any_port, options), cases[i].listen);
        assert_int_equal(weft_udp_open_with(&udp, any_port, options), cases[i].udp);
        assert_int_equal(weft_conn_configure(pair.client, options), cases[i].open);
    }
    say(pair.client, "unharmed");
    hear(pair.server, "unharmed");
    pair_abort(pair);
}

TEST(a_connect_takes_the_source_port_that_it_is_given_and_only_once)
{
    weft_listener *listener;
    weft_conn *second;
    weft_address seen;
    char source[WEFT_ADDRESS_TEXT_SIZE];

    assert_int_equal(weft_listen(&listener, any_port), 0);
    weft_address_format(weft_listener_address(listener), source);
    weft_listener_close(listener);

    const struct pair pair = pair_with(NULL, OPTIONS(.source = source));

    assert_int_equal(weft_peer_address(pair.server, &seen), 0);
    assert_string_equal(text_of(&seen), source);
    say(pair.server, "back");
    hear(pair.client, "back");
    assert_int_equal(weft_local_address(pair.server, &seen), 0);
    assert_int_equal(weft_connect_with(&second, text_of(&seen), OPTIONS(.source = source), SOON),
                     -EADDRINUSE);
    pair_abort(pair);
}

TEST(either_ends_mss_bounds_both_directions)
{
    enum { MSS = 600, MOST_OPTION_BYTES = 12 };

    for (int is_listeners = 0; is_listeners <= 1; is_listeners++) {
        const struct pair pair = is_listeners ? pair_with(OPTIONS(.mss = MSS), NULL)
                                              : pair_with(NULL, OPTIONS(.mss = MSS));

        assert_in_range(info_of(pair.client).mss, MSS - MOST_OPTION_BYTES, MSS);
        assert_in_range(info_of(pair.server).mss, MSS - MOST_OPTION_BYTES, MSS);
        pair_abort(pair);
    }
}

TEST(a_controller_is_inherited_and_can_be_changed_with_data_in_flight)
{
    const struct pair pair = pair_with(OPTIONS(.congestion = "NewReno"), NULL);

    assert_string_equal(info_of(pair.server).congestion, "newreno");
    assert_int_equal(weft_write(pair.client, bytes, sizeof bytes, SOON), sizeof bytes);
    weft_yield();
    assert_int_equal(weft_conn_configure(pair.client, OPTIONS(.congestion = "reno")), 0);
    assert_string_equal(info_of(pair.client).congestion, "newreno");
    assert_int_equal(weft_read_exact(pair.server, bytes, sizeof bytes, SOON), sizeof bytes);
    pair_abort(pair);
}

TEST(every_written_byte_is_queued_in_flight_or_acknowledged)
{
    const struct pair pair = pair_open();
    weft_conn *const ends[] = {pair.client, pair.server};

    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        assert_int_equal(weft_try_write(ends[i], bytes, sizeof bytes), sizeof bytes);

        weft_conn_info info = info_of(ends[i]);

        assert_int_equal(info.queued + info.in_flight + info.acknowledged, sizeof bytes);
        assert_int_equal(weft_read_exact(ends[!i], bytes, sizeof bytes, SOON), sizeof bytes);
        info = await_acknowledged(ends[i], sizeof bytes);
        assert_int_equal(info.acknowledged, sizeof bytes);
        assert_int_equal(info.queued + info.in_flight, 0);
        assert_true(info.min_rtt <= info.rtt && info.rtt > 0);
        assert_true(info.congestion_window >= info.mss && info.peer_window > 0);
    }
    pair_abort(pair);
}

static size_t fill(weft_conn *conn)
{
    size_t size = 0;

    while (weft_try_write(conn, bytes, KIB) > 0)
        size += KIB;
    return size;
}

TEST(the_send_queue_sets_how_much_a_write_may_leave_unsent)
{
    const struct pair pair = pair_with(OPTIONS(.send_queue = 20 * KIB), OPTIONS(.send_queue = MIB));

    assert_int_equal(fill(pair.server), 32 * KIB);
    assert_int_equal(fill(pair.client), MIB);
    assert_int_equal(weft_conn_configure(pair.server, OPTIONS(.send_queue = 64 * KIB)), 0);
    assert_int_equal(fill(pair.server), 32 * KIB);
    pair_abort(pair);
}

TEST(connections_past_the_backlog_are_not_kept)
{
    enum { BACKLOG = 2 };

    weft_listener *listener;
    weft_conn *conns[BACKLOG];
    weft_conn *extra;

    assert_int_equal(weft_listen_with(&listener, any_port, OPTIONS(.backlog = BACKLOG)), 0);
    for (size_t i = 0; i < BACKLOG; i++) {
        conns[i] = connect_to(weft_listener_address(listener));
        weft_sleep(10 * WEFT_MILLISECOND);
    }

    ssize_t result = weft_connect_to(&extra, weft_listener_address(listener), SOON);

    if (result == 0) {
        result = weft_read(extra, bytes, 1, SOON);
        weft_abort(extra);
    }
    assert_int_equal(result, -ECONNRESET);
    for (size_t i = 0; i < BACKLOG; i++)
        weft_abort(conns[i]);
    weft_listener_close(listener);
}

static int kernel_listener(int type, weft_address *address)
{
    const int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);

    assert_int_equal(weft_address_parse(address, "127.0.0.1:0"), 0);
    assert_int_equal(bind(fd, &address->any, sizeof address->v4), 0);
    assert_int_equal(getsockname(fd, &address->any, &(socklen_t){sizeof *address}), 0);
    assert_true(type == SOCK_DGRAM || listen(fd, 1) == 0);
    return fd;
}

TEST(a_listening_socket_and_a_connected_one_are_adopted)
{
    weft_address address;
    const int listening = kernel_listener(SOCK_STREAM, &address);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    weft_listener *listener;
    struct pair pair;

    assert_int_equal(connect(fd, &address.any, sizeof address.v4), 0);
    assert_int_equal(write(fd, "early", 5), 5);
    assert_int_equal(weft_listen(&listener, WEFT_TEXT("fd://%d", listening)), 0);
    close(listening);
    assert_int_equal(weft_address_port(weft_listener_address(listener)),
                     weft_address_port(&address));
    assert_int_equal(weft_adopt(&pair.client, fd, SOON), 0);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(weft_accept(listener, &pair.server, SOON), 0);
    say(pair.client, ", late");
    hear(pair.server, "early, late");
    assert_int_equal(await_acknowledged(pair.client, 11).acknowledged, 11);
    pair_abort(pair);
    weft_listener_close(listener);
}

TEST(a_unix_socket_is_adopted_and_takes_no_tcp_option)
{
    int fds[2];
    struct pair pair;

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    assert_int_equal(weft_adopt(&pair.client, fds[0], SOON), 0);
    assert_int_equal(weft_adopt(&pair.server, fds[1], SOON), 0);
    assert_int_equal(weft_conn_configure(pair.client, OPTIONS(.ttl = 3)), -ENOTSUP);
    assert_int_equal(weft_conn_describe(pair.client, &(weft_conn_info){0}), -ENOTSUP);
    say(pair.client, "local");
    hear(pair.server, "local");
    pair_abort(pair);
}

TEST(a_descriptor_of_the_wrong_kind_is_refused)
{
    weft_address address;
    const int datagrams = kernel_listener(SOCK_DGRAM, &address);
    const struct {
        int fd;
        int error;
    } cases[] = {{open("/dev/null", O_RDONLY | O_CLOEXEC), -ENOTSOCK},
                 {kernel_listener(SOCK_STREAM, &address), -EPROTOTYPE},
                 {socket(AF_INET, SOCK_STREAM, 0), -ENOTCONN},
                 {datagrams, -EPROTOTYPE}};
    weft_listener *listener;
    weft_conn *conn;
    weft_udp *udp;

    assert_int_equal(weft_listen(&listener, WEFT_TEXT("fd://%d", datagrams)), -EPROTOTYPE);
    assert_int_equal(weft_listen(&listener, "fd://web"), -ENOENT);
    assert_int_equal(weft_udp_open(&udp, WEFT_TEXT("fd://%d", datagrams)), 0);
    weft_udp_close(udp);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(weft_adopt(&conn, cases[i].fd, SOON), cases[i].error);
        assert_int_equal(fcntl(cases[i].fd, F_GETFD), -1);
    }
    assert_int_equal(weft_adopt(&conn, -1, SOON), -EBADF);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_option_is_refused_by_its_kind),
        cmocka_unit_test(a_connect_takes_the_source_port_that_it_is_given_and_only_once),
        cmocka_unit_test(either_ends_mss_bounds_both_directions),
        cmocka_unit_test(a_controller_is_inherited_and_can_be_changed_with_data_in_flight),
        cmocka_unit_test(every_written_byte_is_queued_in_flight_or_acknowledged),
        cmocka_unit_test(the_send_queue_sets_how_much_a_write_may_leave_unsent),
        cmocka_unit_test(connections_past_the_backlog_are_not_kept),
        cmocka_unit_test(a_listening_socket_and_a_connected_one_are_adopted),
        cmocka_unit_test(a_unix_socket_is_adopted_and_takes_no_tcp_option),
        cmocka_unit_test(a_descriptor_of_the_wrong_kind_is_refused),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
