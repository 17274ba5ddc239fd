/* The system calls on a connection's socket that are the same under both drivers. */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "os/raw_call.h"

int socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value);
}

struct kernel_conn *kernel_conn_new(struct stream_driver *driver, int fd)
{
    weft_conn *base = conn_new(driver);

    if (!base) {
        socket_reset(fd);
        return NULL;
    }

    struct kernel_conn *conn = container_of(base, struct kernel_conn, conn);

    conn->fd = fd;
    conn->limits_unsent = conn->sent_first_syn = false;
    return conn;
}

bool kernel_finish_connect(struct kernel_conn *conn)
{
    int error = 0;

    getsockopt(conn->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error)
        conn_failed(&conn->conn, -error);
    else
        conn_connected(&conn->conn);
    return !error;
}

static void limit_unsent(struct kernel_conn *conn, int size)
{
    if (!conn->limits_unsent && !conn->conn.output_limit_bits)
        socket_set(conn->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, size);
    conn->limits_unsent = true;
}

void kernel_sent(struct kernel_conn *conn, size_t size)
{
    weft_conn *base = &conn->conn;

    base->net->scheduler->counters.bytes_sent += size;
    queue_drop(&base->output, size);
    /* Or the socket would take megabytes of replies for a client that reads none. */
    if (unlikely(base->paused))
        limit_unsent(conn, 128 * KIB);
    if (unlikely(base->output_ended) && base->output.bytes == 0 &&
        !(base->closed && base->input_ended))
        shutdown(conn->fd, SHUT_WR);
    conn_sent(base);
}

ssize_t kernel_send_now(weft_conn *conn, const void *data, size_t size)
{
    enum { MOST_QUEUED_PARTS = 8 };

    struct iovec parts[MOST_QUEUED_PARTS + 1];
    const size_t queued = conn->output.bytes;
    const size_t count = queue_to_iovec(&conn->output, parts, COUNT_OF(parts));

    if (count > MOST_QUEUED_PARTS)
        return 0;
    parts[count] = (struct iovec){(void *)data, size};

    const ssize_t sent = raw_sendmsg(container_of(conn, struct kernel_conn, conn)->fd,
                                     &(struct msghdr){.msg_iov = parts, .msg_iovlen = count + 1},
                                     MSG_NOSIGNAL | MSG_DONTWAIT);

    if (sent < 0)
        return errno == EAGAIN ? 0 : -errno;
    conn->net->scheduler->counters.bytes_sent += (size_t)sent;
    queue_drop(&conn->output, MIN((size_t)sent, queued));
    return MAX(sent - (ssize_t)queued, 0);
}

/* sendfile has no MSG_NOSIGNAL, and what the program does with SIGPIPE is its own affair. */
ssize_t kernel_send_file(weft_conn *conn, int fd, int64_t offset, size_t size)
{
    sigset_t broken_pipe;
    sigset_t before;
    const int socket = container_of(conn, struct kernel_conn, conn)->fd;

    /* Unsent megabytes would be sent as ACKs come, by whichever core takes those and not this. */
    limit_unsent(container_of(conn, struct kernel_conn, conn), 32 * KIB);
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);

    const ssize_t sent = sendfile(socket, fd, &(off_t){offset}, size);
    const ssize_t result = sent >= 0 ? sent : errno == EAGAIN ? 0 : -errno;

    if (sent != (ssize_t)size)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

void socket_reset(int fd)
{
    static const struct linger no_linger = {.l_onoff = 1, .l_linger = 0};

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &no_linger, sizeof no_linger);
    close(fd);
}

void kernel_close(struct kernel_conn *conn, bool reset)
{
    if (reset)
        socket_reset(conn->fd);
    else
        close(conn->fd);
    conn_unref(&conn->conn);
}

size_t kernel_undelivered(weft_conn *conn)
{
    int count = 0;

    ioctl(container_of(conn, struct kernel_conn, conn)->fd, SIOCOUTQ, &count);
    /* The FIN counts as one. */
    return (size_t)MAX(count - (conn->output_ended && !conn->sending), 0);
}

void kernel_check(weft_conn *conn)
{
    int error = 0;

    getsockopt(container_of(conn, struct kernel_conn, conn)->fd, SOL_SOCKET, SO_ERROR, &error,
               &(socklen_t){sizeof error});
    if (error)
        conn_send_failed(conn, -error);
}

int kernel_keep_alive(weft_conn *conn, struct keep_alive setting)
{
    const int fd = container_of(conn, struct kernel_conn, conn)->fd;

    if (setting.idle_s > 0 && (socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, setting.idle_s) < 0 ||
                               socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, setting.interval_s) < 0 ||
                               socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, setting.probes) < 0))
        return -errno;
    return socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, setting.idle_s > 0) < 0 ? -errno : 0;
}

int kernel_user_timeout(weft_conn *conn, uint32_t timeout_ms)
{
    const int fd = container_of(conn, struct kernel_conn, conn)->fd;

    return socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)timeout_ms) < 0 ? -errno : 0;
}

int kernel_address(weft_conn *conn, bool peer, weft_address *out)
{
    const int fd = container_of(conn, struct kernel_conn, conn)->fd;
    socklen_t size = sizeof *out;

    if (getsockname(fd, &out->any, &size) < 0)
        return -errno;
    if (out->any.sa_family == AF_UNIX) {
        *out = (weft_address){.any.sa_family = AF_UNIX};
        return 0;
    }
    /* Unlike getpeername this still answers after a reset, which is when a log wants the peer. */
    if (peer && getsockopt(fd, SOL_SOCKET, SO_PEERNAME, out, &size) < 0)
        return -errno;
    address_unmap(out);
    return 0;
}
