/* Waiting on descriptors. */
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/in_runtime.h"

struct wish {
    int fd;
    short events;
};

static int wait_for(void *argument)
{
    const struct wish *wish = argument;

    return weft_wait_fd(wish->fd, wish->events, SOON);
}

static weft_fiber *park(struct wish *wish)
{
    weft_fiber *fiber = spawn(wait_for, wish);

    assert_int_equal(weft_join(fiber, NULL, BRIEFLY), -ETIMEDOUT);
    return fiber;
}

static void open_sockets(int ends[2])
{
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
}

TEST(readiness_lasts_until_it_is_used)
{
    const int fd = eventfd(0, EFD_NONBLOCK);
    weft_fiber *waiter = park(&(struct wish){fd, POLLIN});

    eventfd_write(fd, 1);
    assert_int_equal(join(waiter), POLLIN);
    assert_int_equal(weft_wait_fd(fd, POLLIN, 0), POLLIN);
    eventfd_read(fd, &(eventfd_t){0});
    assert_int_equal(weft_wait_fd(fd, POLLIN, BRIEFLY), -ETIMEDOUT);
    close(fd);
}

TEST(readers_and_a_writer_share_a_descriptor)
{
    char bytes[4096] = "";
    int ends[2];

    open_sockets(ends);
    while (write(ends[0], bytes, sizeof bytes) > 0)
        continue;

    weft_fiber *readers[] = {park(&(struct wish){ends[0], POLLIN}),
                             park(&(struct wish){ends[0], POLLIN})};
    weft_fiber *writer = park(&(struct wish){ends[0], POLLOUT});

    assert_int_equal(write(ends[1], "x", 1), 1);
    assert_int_equal(join(readers[0]), POLLIN);
    assert_int_equal(join(readers[1]), POLLIN);
    assert_int_equal(weft_join(writer, NULL, BRIEFLY), -ETIMEDOUT);
    while (read(ends[1], bytes, sizeof bytes) > 0)
        continue;
    assert_int_equal(join(writer), POLLOUT);
    close(ends[0]);
    close(ends[1]);
}

TEST(a_hang_up_is_reported_unasked)
{
    int ends[2];

    REQUIRE(pipe(ends) == 0);

    weft_fiber *waiter = park(&(struct wish){ends[0], 0});

    close(ends[1]);
    assert_int_equal(join(waiter), POLLHUP);
    close(ends[0]);
}

/* io_uring reports a half-close to every poll, asked for or not. */
TEST(a_half_close_does_not_make_a_writer_spin)
{
    char bytes[4096] = "";
    int ends[2];

    open_sockets(ends);
    while (write(ends[0], bytes, sizeof bytes) > 0)
        continue;
    shutdown(ends[1], SHUT_WR);

    const int64_t sleeps = weft_counter("sleeps");
    weft_fiber *writer = park(&(struct wish){ends[0], POLLOUT});

    weft_sleep(100 * WEFT_MILLISECOND);
    assert_true(weft_counter("sleeps") > sleeps);
    while (read(ends[1], bytes, sizeof bytes) > 0)
        continue;
    assert_int_equal(join(writer), POLLOUT);
    close(ends[0]);
    close(ends[1]);
}

TEST(a_file_is_ready_and_a_closed_descriptor_is_an_error)
{
    const int fd = open("/proc/self/exe", O_RDONLY);

    assert_int_equal(weft_wait_fd(fd, POLLIN, SOON), POLLIN);
    close(fd);
    assert_int_equal(weft_wait_fd(fd, POLLIN, SOON), -EBADF);
    assert_int_equal(weft_wait_fd(-1, POLLIN, SOON), -EBADF);
}

TEST(a_cancelled_wait_lets_go_of_a_number_that_is_used_again)
{
    int old[2];
    int new[2];

    open_sockets(old);

    weft_fiber *cancelled = park(&(struct wish){old[0], POLLIN});

    close(old[0]);
    open_sockets(new);
    assert_int_equal(new[0], old[0]);

    weft_fiber *waiter = park(&(struct wish){new[0], POLLIN});

    weft_cancel(cancelled);
    assert_int_equal(join(cancelled), -ECANCELED);
    assert_true(weft_wait_fd(old[1], POLLIN, SOON) & POLLHUP);
    assert_int_equal(write(new[1], "x", 1), 1);
    assert_int_equal(join(waiter), POLLIN);
    close(old[1]);
    close(new[0]);
    close(new[1]);
}

static int signal_later(void *argument)
{
    weft_sleep(100 * WEFT_MICROSECOND);
    return eventfd_write(*(const int *)argument, 1);
}

TEST(poll_names_the_one_of_many_that_is_ready)
{
    struct pollfd fds[100];
    uint64_t seed = 3;

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fds[i] = (struct pollfd){i % 2 ? -1 : eventfd(0, EFD_NONBLOCK), POLLIN};
    assert_int_equal(weft_poll(fds, COUNT_OF(fds), BRIEFLY), -ETIMEDOUT);
    assert_int_equal(weft_poll(NULL, 0, BRIEFLY), -ETIMEDOUT);
    for (unsigned round = 0; round < 50; round++) {
        const size_t count = 1 + random_below(&seed, COUNT_OF(fds));
        const size_t chosen = random_below(&seed, count) & ~1U;
        weft_fiber *signaller = spawn(signal_later, &fds[chosen].fd);

        assert_int_equal(weft_poll(fds, count, SOON), 1);
        assert_int_equal(fds[chosen].revents, POLLIN);
        eventfd_read(fds[chosen].fd, &(eventfd_t){0});
        join(signaller);
    }
    for (size_t i = 0; i < COUNT_OF(fds); i += 2)
        close(fds[i].fd);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readiness_lasts_until_it_is_used),
        cmocka_unit_test(readers_and_a_writer_share_a_descriptor),
        cmocka_unit_test(a_hang_up_is_reported_unasked),
        cmocka_unit_test(a_half_close_does_not_make_a_writer_spin),
        cmocka_unit_test(a_file_is_ready_and_a_closed_descriptor_is_an_error),
        cmocka_unit_test(a_cancelled_wait_lets_go_of_a_number_that_is_used_again),
        cmocka_unit_test(poll_names_the_one_of_many_that_is_ready),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
