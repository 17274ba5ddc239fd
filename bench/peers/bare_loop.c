/* The floor for any server on kernel sockets: an epoll or io_uring loop that parses nothing. */
#include <err.h>
#include <liburing.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "canned.h"

enum { BATCH = 256, RING_ENTRIES = 4096, BUFFERS = 512, BUFFER_GROUP = 0, MAX_PAGE = 65536 };

/* A completion's tag is the socket that received, or one of these. */
enum { ACCEPTED = -1, SENT = -2 };

static char inputs[BUFFERS][CANNED_INPUT_SIZE];
static struct io_uring ring;
static _Alignas(MAX_PAGE) struct io_uring_buf buffer_slots[BUFFERS];
static struct io_uring_buf_ring *const buffer_ring = (struct io_uring_buf_ring *)buffer_slots;

static void watch(int set, int fd)
{
    epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void answer_readable(int fd)
{
    const ssize_t size = recv(fd, inputs[0], sizeof inputs[0], 0);

    if (size > 0)
        send(fd, canned_replies, canned_size_for(inputs[0], (size_t)size), MSG_NOSIGNAL);
    else
        close(fd);
}

static _Noreturn void loop_on_epoll(int listener, bool spins)
{
    const int set = epoll_create1(0);

    watch(set, listener);
    for (struct epoll_event events[BATCH];;) {
        const int count = epoll_wait(set, events, BATCH, spins ? 0 : -1);

        for (int i = 0; i < count; i++) {
            if (events[i].data.fd == listener)
                watch(set, accept(listener, NULL, NULL));
            else
                answer_readable(events[i].data.fd);
        }
    }
}

static struct io_uring_sqe *next_sqe(void)
{
    if (io_uring_sq_space_left(&ring) == 0)
        io_uring_submit(&ring);
    return io_uring_get_sqe(&ring);
}

static void offer_buffer(unsigned short id)
{
    io_uring_buf_ring_add(buffer_ring, inputs[id], sizeof inputs[id], id, BUFFERS - 1, 0);
    io_uring_buf_ring_advance(buffer_ring, 1);
}

static void start_accepting(int listener)
{
    struct io_uring_sqe *sqe = next_sqe();

    io_uring_prep_multishot_accept(sqe, listener, NULL, NULL, 0);
    io_uring_sqe_set_data64(sqe, (uint64_t)ACCEPTED);
}

static void start_receiving(int fd)
{
    struct io_uring_sqe *sqe = next_sqe();

    io_uring_prep_recv_multishot(sqe, fd, NULL, 0, 0);
    io_uring_sqe_set_data64(sqe, (uint64_t)fd);
    sqe->flags = IOSQE_BUFFER_SELECT;
    sqe->buf_group = BUFFER_GROUP;
}

static void answer_received(int fd, const struct io_uring_cqe *cqe)
{
    if (cqe->res > 0) {
        const unsigned short id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;
        struct io_uring_sqe *sqe = next_sqe();

        io_uring_prep_send(sqe, fd, canned_replies, canned_size_for(inputs[id], (size_t)cqe->res),
                           MSG_NOSIGNAL);
        io_uring_sqe_set_data64(sqe, (uint64_t)SENT);
        sqe->flags = IOSQE_CQE_SKIP_SUCCESS;
        offer_buffer(id);
    }
    if (cqe->res <= 0 && cqe->res != -ENOBUFS)
        close(fd);
    else if (!(cqe->flags & IORING_CQE_F_MORE))
        start_receiving(fd);
}

static _Noreturn void loop_on_io_uring(int listener, bool spins)
{
    struct io_uring_buf_reg buffers = {(uintptr_t)buffer_ring, BUFFERS, BUFFER_GROUP};
    int error = io_uring_queue_init(RING_ENTRIES, &ring,
                                    IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);

    if (error || (error = io_uring_register_buf_ring(&ring, &buffers, 0)))
        errx(1, "cannot use io_uring: %s", strerror(-error));
    io_uring_register_ring_fd(&ring);
    for (unsigned id = 0; id < BUFFERS; id++)
        offer_buffer((unsigned short)id);
    start_accepting(listener);
    for (struct io_uring_cqe *cqe;;) {
        if (spins)
            io_uring_submit_and_get_events(&ring);
        else
            io_uring_submit_and_wait(&ring, 1);
        for (; io_uring_peek_cqe(&ring, &cqe) == 0; io_uring_cqe_seen(&ring, cqe)) {
            const int tag = (int)cqe->user_data;

            if (tag >= 0)
                answer_received(tag, cqe);
            if (tag == ACCEPTED && cqe->res >= 0)
                start_receiving(cqe->res);
            if (tag == ACCEPTED && !(cqe->flags & IORING_CQE_F_MORE))
                start_accepting(listener);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "epoll") != 0 && strcmp(argv[1], "io_uring") != 0) ||
        (strcmp(argv[2], "spin") != 0 && strcmp(argv[2], "sleep") != 0))
        errx(2, "usage: bare-loop epoll|io_uring spin|sleep PORT");

    const bool spins = strcmp(argv[2], "spin") == 0;
    const struct sockaddr_in address = {
        AF_INET, htons((uint16_t)strtoul(argv[3], NULL, 10)), {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);

    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (bind(listener, &address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
        err(1, "cannot listen");
    canned_prepare();
    if (strcmp(argv[1], "epoll") == 0)
        loop_on_epoll(listener, spins);
    loop_on_io_uring(listener, spins);
}
