/*
 * The epoll driver. Sockets are edge-triggered and registered once. Work that a turn's budget cuts
 * short, and sends, wait on a list for the end of the turn.
 */
#include <poll.h>
#include <sys/ioctl.h>

#include "kernel/busy_poll.h"
#include "kernel/kernel.h"
#include "os/raw_call.h"

enum {
    EVENT_BATCH = 256,
    READ_BUFFERS = 4, /* a read's worth */
    SEND_PARTS = 16,
};

/* Beside a bypass driver most turns are short and epoll has nothing, so it is asked less often. */
#define SIDE_POLL_INTERVAL (50 * WEFT_MICROSECOND)

/* Linux 6.9's struct epoll_params and EPIOCSPARAMS, which older headers lack. */
struct busy_poll_parameters {
    uint32_t microseconds;
    uint16_t budget; /* 0 for the kernel's default */
    uint8_t prefer_busy_poll;
    uint8_t padding;
};

#define SET_BUSY_POLL _IOW(0x8a, 0x01, struct busy_poll_parameters)

struct epoll_driver {
    struct kernel_driver kernel;
    int fd;
    struct buffer *free_buffers; /* last in, first out */
    struct list unfinished;      /* connections with sending or reading to do */
    weft_time next_poll;
    size_t watched; /* descriptors */
    bool batch_was_full;
    int event_count; /* fetched and not yet handled */
    struct epoll_event events[EVENT_BATCH];
};

struct epoll_conn {
    struct kernel_conn kernel;
    struct watch watch;
    struct list link; /* in the driver's `unfinished` */
    bool readable;
    bool writable;
    bool bulk;    /* its last read filled a buffer */
    bool hung_up; /* so a short read does not show that there is no more to learn */
};

static struct epoll_driver *driver_of(struct stream_driver *stream)
{
    return container_of(stream, struct epoll_driver, kernel.stream);
}

static struct epoll_conn *conn_of(weft_conn *conn)
{
    return container_of(conn, struct epoll_conn, kernel.conn);
}

static int subscribe(struct epoll_driver *driver, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = watch};

    if (epoll_ctl(driver->fd, EPOLL_CTL_ADD, watch->fd, &event) < 0)
        return -errno;
    driver->watched++;
    return 0;
}

static int watch(struct stream_driver *stream, struct watch *watch)
{
    if (!watch->poll_events)
        return subscribe(driver_of(stream), watch, EPOLLIN);

    /* epoll takes each descriptor once, and the program may close its own at any time. */
    watch->fd = fcntl(watch->fd, F_DUPFD_CLOEXEC, 0);
    if (watch->fd < 0)
        return -errno;

    const int error = subscribe(driver_of(stream), watch, watch->poll_events);

    if (error)
        close(watch->fd);
    return error;
}

/* Closing alone would not do: a forked child may hold the socket open, and events keep coming. */
static void unwatch(struct stream_driver *stream, struct watch *watch)
{
    struct epoll_driver *driver = driver_of(stream);

    driver->watched -= epoll_ctl(driver->fd, EPOLL_CTL_DEL, watch->fd, NULL) == 0;
    if (watch->poll_events)
        close(watch->fd);
    for (int i = 0; i < driver->event_count; i++)
        if (driver->events[i].data.ptr == watch)
            driver->events[i].data.ptr = NULL;
}

static void put_buffer(struct epoll_driver *driver, struct buffer *buffer)
{
    buffer->next = driver->free_buffers;
    driver->free_buffers = buffer;
}

static void release_buffer(struct buffer_pool *pool, struct buffer *buffer)
{
    pool->lendable++;
    put_buffer(container_of(pool, struct epoll_driver, kernel.pool), buffer);
}

static bool can_read(struct epoll_conn *conn)
{
    weft_conn *base = &conn->kernel.conn;

    return conn->readable && !base->detached && conn_may_receive(base);
}

static bool can_send(const struct epoll_conn *conn)
{
    const weft_conn *base = &conn->kernel.conn;

    return base->sending && (conn->writable || base->output.bytes == 0) && !base->error &&
           !base->detached;
}

static void finish_later(weft_conn *base)
{
    struct epoll_conn *conn = conn_of(base);

    if (!list_linked(&conn->link))
        list_append(&driver_of(base->driver)->unfinished, &conn->link);
}

static void read_once(struct epoll_driver *driver, struct epoll_conn *conn)
{
    struct buffer *buffers[READ_BUFFERS];
    struct iovec parts[READ_BUFFERS];
    const size_t wanted = conn->bulk && !conn_reads_short(&conn->kernel.conn) ? READ_BUFFERS : 1;
    size_t count = 0;

    for (; count < wanted && driver->free_buffers; count++) {
        struct buffer *buffer = buffers[count] = driver->free_buffers;

        driver->free_buffers = buffer->next;
        buffer->data = kernel_buffer_memory(&driver->kernel, buffer);
        parts[count] = (struct iovec){buffer->data, RECEIVE_BUFFER_SIZE};
    }

    /*
     * A message costs the kernel more to read, and is worth it only for a stream that fills
     * buffers.
     */
    const ssize_t result =
        count == 1 ? raw_recv(conn->kernel.fd, parts[0].iov_base, parts[0].iov_len, 0)
                   : raw_recvmsg(conn->kernel.fd,
                                 &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, 0);
    const int error = errno;
    const size_t size = (size_t)MAX(result, 0);
    const size_t filled = MIN(howmany(size, RECEIVE_BUFFER_SIZE), count);

    conn->bulk = size >= RECEIVE_BUFFER_SIZE;
    conn->readable = size == count * RECEIVE_BUFFER_SIZE || (size > 0 && conn->hung_up);
    for (size_t i = count; i-- > filled;)
        put_buffer(driver, buffers[i]);
    for (size_t i = 0; i < filled; i++) {
        buffers[i]->size = (uint32_t)MIN(size - i * RECEIVE_BUFFER_SIZE, RECEIVE_BUFFER_SIZE);
        buffers[i]->next = i + 1 < filled ? buffers[i + 1] : NULL;
    }
    if (filled > 0)
        conn_received(&conn->kernel.conn, buffers[0]);
    if (result == 0)
        conn_input_ended(&conn->kernel.conn);
    else if (result < 0 && error != EAGAIN)
        conn_failed(&conn->kernel.conn, -error);
}

static void send_once(struct epoll_conn *conn)
{
    const struct queue *output = &conn->kernel.conn.output;
    struct iovec parts[SEND_PARTS];
    const struct msghdr message = {.msg_iov = parts,
                                   .msg_iovlen = queue_to_iovec(output, parts, SEND_PARTS)};
    ssize_t sent = 0;

    if (message.msg_iovlen == 1)
        sent = raw_send(conn->kernel.fd, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL);
    else if (message.msg_iovlen > 1)
        sent = raw_sendmsg(conn->kernel.fd, &message, MSG_NOSIGNAL);
    if (sent >= 0)
        kernel_sent(&conn->kernel, (size_t)sent);
    else if (errno == EAGAIN)
        conn->writable = false;
    else
        conn_send_failed(&conn->kernel.conn, -errno);
}

static void make_progress(struct epoll_driver *driver, struct epoll_conn *conn)
{
    weft_conn *base = &conn->kernel.conn;

    base->references++; /* a report may close it */
    if (can_read(conn))
        read_once(driver, conn);
    if (can_send(conn))
        send_once(conn);
    if (can_read(conn) || can_send(conn))
        finish_later(base);
    conn_unref(base);
}

static void on_conn_event(struct watch *watch, uint32_t events)
{
    struct epoll_conn *conn = container_of(watch, struct epoll_conn, watch);
    weft_conn *base = &conn->kernel.conn;

    if (unlikely(base->connecting) && !kernel_finish_connect(&conn->kernel))
        return;
    /* A read also stops short at urgent data. */
    conn->hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI)) != 0;
    conn->readable |=
        (events & EPOLLIN || conn->hung_up) && (!base->input_ended || events & EPOLLERR);
    conn->writable |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
    make_progress(driver_of(base->driver), conn);
}

/* Closes the socket if it fails. */
static int register_conn(struct epoll_driver *driver, struct epoll_conn *conn)
{
    conn->watch = (struct watch){.fd = conn->kernel.fd, .ready = on_conn_event};
    conn->readable = conn->hung_up = conn->bulk = false;
    conn->writable = true;
    list_init(&conn->link);

    const int error = subscribe(driver, &conn->watch, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI);

    if (error)
        kernel_close(&conn->kernel, true);
    return error;
}

static int connect_to(struct stream_driver *stream, const struct endpoint *to, weft_conn **out)
{
    struct kernel_conn *conn;
    const int error = kernel_conn_connect(stream, to, &conn);

    if (error)
        return error;
    *out = &conn->conn;
    return register_conn(driver_of(stream), conn_of(*out));
}

static void close_conn(weft_conn *base, bool reset)
{
    struct epoll_conn *conn = conn_of(base);

    list_remove(&conn->link);
    unwatch(base->driver, &conn->watch);
    kernel_close(&conn->kernel, reset);
}

static void admit(struct kernel_conn *conn, weft_listener *listener)
{
    if (register_conn(driver_of(conn->conn.driver), conn_of(&conn->conn)) == 0)
        listener_accepted(listener, &conn->conn);
}

static struct epoll_driver *driver_polled_by(struct poller *poller)
{
    return container_of(poller, struct epoll_driver, kernel.stream.poller);
}

static bool poll_events(struct poller *poller)
{
    struct epoll_driver *driver = driver_polled_by(poller);
    const struct net *net = driver->kernel.stream.net;

    if (net->scheduler->now < driver->next_poll)
        return false;
    if (driver->event_count <= 0)
        driver->event_count = raw_epoll_poll(driver->fd, driver->events, EVENT_BATCH);
    driver->batch_was_full = driver->event_count == EVENT_BATCH;
    if (driver->event_count <= 0) {
        driver->next_poll = net->drivers[BYPASS] ? net->scheduler->now + SIDE_POLL_INTERVAL : 0;
        return false;
    }
    for (int i = 0; i < driver->event_count; i++) {
        struct watch *watch = driver->events[i].data.ptr;

        if (watch)
            watch->ready(watch, driver->events[i].events);
    }
    driver->event_count = 0;
    return true;
}

/* Ready descriptors are reported in turn, and a connection that stays readable is read each turn.
 */
static size_t backlog(struct poller *poller)
{
    const struct epoll_driver *driver = driver_polled_by(poller);
    const size_t reads = howmany(CONN_INPUT_LIMIT, READ_BUFFERS * RECEIVE_BUFFER_SIZE) + 1;

    if (driver->batch_was_full)
        return driver->watched / EVENT_BATCH + reads;
    return list_empty(&driver->unfinished) ? 0 : reads;
}

static void flush(struct poller *poller)
{
    struct epoll_driver *driver = driver_polled_by(poller);
    struct list due;

    list_init(&due);
    list_splice(&due, &driver->unfinished);
    while (!list_empty(&due))
        make_progress(driver, list_pop(&due, struct epoll_conn, link));
    kernel_udp_flush(&driver->kernel);
}

static weft_time prepare_sleep(struct poller *poller)
{
    return list_empty(&driver_polled_by(poller)->unfinished) ? WEFT_FOREVER : 0;
}

/* epoll_wait counts in milliseconds, and older seccomp profiles refuse epoll_pwait2. */
static void wait_for_events(struct poller *poller, weft_time timeout)
{
    struct epoll_driver *driver = driver_polled_by(poller);
    const struct timespec span = time_to_timespec(timeout);

    ppoll(&(struct pollfd){driver->fd, POLLIN}, 1, &span, NULL);
    driver->next_poll = 0;
}

int epoll_driver_descriptor(struct stream_driver *stream)
{
    return driver_of(stream)->fd;
}

void epoll_driver_poll_soon(struct stream_driver *stream)
{
    driver_of(stream)->next_poll = 0;
}

/* Only a call that would block polls the NIC, so this one fetches the next turn's events. */
static int fetch_events(struct epoll_driver *driver, weft_time timeout)
{
    const struct timespec span = time_to_timespec(timeout);

    return driver->event_count = (int)syscall(SYS_epoll_pwait2, driver->fd, driver->events,
                                              EVENT_BATCH, &span, NULL, 0L);
}

/* The shortest timeout gets a whole busy poll too, and adds no sleep to it. */
static void busy_poll_for_events(struct poller *poller, weft_time timeout)
{
    fetch_events(driver_polled_by(poller), timeout > poller->busy_poll ? timeout : 1);
}

static int start_busy_polling(struct epoll_driver *driver, struct problem *problem)
{
    const struct busy_poll_parameters parameters = {BUSY_POLL_US, .prefer_busy_poll = true};
    struct poller *poller = &driver->kernel.stream.poller;

    if (ioctl(driver->fd, SET_BUSY_POLL, &parameters) < 0 || fetch_events(driver, 0) < 0)
        return busy_poll_refused("epoll", -errno, problem);
    poller->wait = busy_poll_for_events;
    poller->busy_poll = BUSY_POLL_US * WEFT_MICROSECOND;
    return 0;
}

static void destroy(struct stream_driver *stream)
{
    struct epoll_driver *driver = driver_of(stream);

    if (driver->fd >= 0)
        close(driver->fd);
    kernel_driver_destroy(&driver->kernel);
    free(driver);
}

static const struct conn_ops conn_ops = {
    KERNEL_SHARED_CONN_OPS, .connect = connect_to, .send = finish_later,
    .resume = finish_later, .close = close_conn,
};

static const struct kernel_ops kernel_ops = {
    .watch = watch,
    .unwatch = unwatch,
    .send_now = kernel_send_now,
    .send_file = kernel_send_file,
    .check = kernel_check,
};

static const struct accept_ops accepting = {admit};

int epoll_driver_open(struct net *net, struct kernel_config *config, struct problem *problem)
{
    struct epoll_driver *driver = calloc(1, sizeof *driver);

    if (!driver)
        return problem_no_memory(problem);
    driver->kernel = (struct kernel_driver){
        .stream = {.poller = {poll_events, flush, prepare_sleep, wait_for_events, backlog},
                   .conn_ops = &conn_ops,
                   .kernel_ops = &kernel_ops,
                   .destroy = destroy},
        .accepting = &accepting,
        .pool.release = release_buffer,
    };
    driver->fd = -1;
    list_init(&driver->unfinished);
    net_add_driver(net, KERNEL, &driver->kernel.stream);

    int error =
        kernel_driver_init(&driver->kernel, net, config, sizeof(struct epoll_conn), problem);

    if (error)
        return error;
    for (unsigned i = config->buffer_count; i-- > 0;)
        put_buffer(driver, &driver->kernel.buffers[i]);
    driver->fd = epoll_create1(EPOLL_CLOEXEC);
    error = driver->fd < 0 ? -errno : kernel_watch_doorbell(&driver->kernel);
    if (error)
        return problem_set(problem, error, "raise the open-file limit (ulimit -n)",
                           "cannot start epoll: %s", strerror(-error));
    return config->busy_poll ? start_busy_polling(driver, problem) : 0;
}
