/* The calls that may block, as attempts with waits between them. */
#include "preload/socket.h"

#include <limits.h>

#include "net/conn_write.h"
#include "preload/relay.h"

enum { FILE_CHUNK = 64 * 1024 };

struct call {
    struct wait wait;
    ssize_t (*attempt)(struct call *call, struct file *file);
    int fd;
    int timeout_option;
    uint64_t id;
    struct transfer transfer;
    union {
        struct {
            struct sockaddr *address;
            socklen_t *size;
        } peer;
        struct {
            const struct sockaddr *address;
            socklen_t size;
            bool begun;
        } target;
        struct {
            int fd;
            off_t offset;
        } source;
    };
};

/* Another thread may have closed it, and opened something else with its number. */
static ssize_t attempt_again(struct wait *wait, bool ask_kernel)
{
    struct call *call = container_of(wait, struct call, wait);
    struct file *file = table_find(call->fd);

    if (!file || file->id != call->id)
        return -EBADF;
    wait->recheck_at = file_prepare(file);
    wait->needs_stack = file->place == ON_STACK;
    return call->attempt(call, file);
}

static weft_time deadline_of(const struct call *call)
{
    struct timeval timeout = {0};

    getsockopt(call->fd, SOL_SOCKET, call->timeout_option, &timeout, &(socklen_t){sizeof timeout});
    if ((timeout.tv_sec == 0 && timeout.tv_usec == 0) || timeout.tv_sec > INT32_MAX)
        return WEFT_FOREVER;
    return weft_after(timeout.tv_sec * WEFT_SECOND + timeout.tv_usec * WEFT_MICROSECOND);
}

SLOW_PATH static ssize_t after_refusal(struct call *call, struct file *file)
{
    struct pollfd fds[WAIT_OWN_FDS];

    call->id = file->id;
    if (!(call->transfer.flags & MSG_DONTWAIT) && file_is_blocking(call->fd)) {
        this_thread.has_loop = false;
        call->wait = (struct wait){attempt_again, deadline_of(call), file,
                                   true,          .fds = fds,        .fd_count = COUNT_OF(fds)};

        const ssize_t result = stepper_wait(&call->wait);

        call->wait.fds = NULL;
        return result;
    }
    /* A program that asks again without a wait is polling, and only a turn lets anything in. */
    if (call->transfer.done > 0 || (this_thread.has_loop && !file->starved)) {
        file->starved = true;
        return -EAGAIN;
    }
    stepper_turn();
    return attempt_again(&call->wait, true);
}

HOT_PATH ssize_t make_call(struct call *call)
{
    for (;;) {
        stepper_enter();

        struct file *file = table_find(call->fd);

        if (unlikely(file && file->place != ON_STACK && file->kind != FILE_EPOLL))
            file_prepare(file);

        ssize_t result = file && file->kind != FILE_EPOLL ? call->attempt(call, file) : FOR_KERNEL;

        if (result == -EAGAIN)
            result = after_refusal(call, file);
        else if (file)
            file->starved = false;

        const bool restarts = stepper_leave();

        if (result < 0 && call->transfer.done > 0)
            return (ssize_t)call->transfer.done;
        if (result != -EINTR || !restarts || call->wait.deadline != WEFT_FOREVER)
            return result;
    }
}

static ssize_t attempt_receive(struct call *call, struct file *file)
{
    if (file->place != ON_STACK || file->kind == FILE_LISTENER)
        return FOR_KERNEL;
    return likely(file->conn) ? stream_receive(file, &call->transfer)
                              : datagram_receive(file, &call->transfer);
}

static ssize_t attempt_send(struct call *call, struct file *file)
{
    if (file->kind == FILE_DATAGRAM)
        return datagram_send(file, call->fd, &call->transfer);
    return file->place == ON_STACK && file->conn ? stream_send(file, &call->transfer) : FOR_KERNEL;
}

/* Returns false for a message that the kernel refuses before it looks at the socket. */
static inline bool measure(struct transfer *transfer)
{
    const struct msghdr *message = transfer->message;

    if (!message || message->msg_iovlen > IOV_MAX || (!message->msg_iov && message->msg_iovlen))
        return false;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        const struct iovec *part = &message->msg_iov[i];

        if (__builtin_add_overflow(transfer->size, part->iov_len, &transfer->size) ||
            transfer->size > SSIZE_MAX)
            return false;
    }
    return true;
}

static inline bool is_kernels(int fd)
{
    const struct file *file = file_tracked(fd);

    return !file || file->place == IN_KERNEL;
}

ssize_t socket_receive(int fd, struct msghdr *message, int flags)
{
    if (is_kernels(fd))
        return FOR_KERNEL;

    struct call call = {.attempt = attempt_receive, fd, SO_RCVTIMEO, .transfer = {message, flags}};

    return measure(&call.transfer) ? make_call(&call) : FOR_KERNEL;
}

static ssize_t signal_broken_pipe(ssize_t result, int flags)
{
    if (unlikely(result == -EPIPE) && !(flags & MSG_NOSIGNAL))
        raise(SIGPIPE);
    return result;
}

ssize_t socket_send(int fd, const struct msghdr *message, int flags)
{
    if (is_kernels(fd))
        return FOR_KERNEL;

    struct call call = {
        .attempt = attempt_send, fd, SO_SNDTIMEO, .transfer = {(struct msghdr *)message, flags}};

    return measure(&call.transfer) ? signal_broken_pipe(make_call(&call), flags) : FOR_KERNEL;
}

/* The file is read straight into the connection's output. */
static ssize_t attempt_send_file(struct call *call, struct file *file)
{
    struct transfer *transfer = &call->transfer;

    if (file->place != ON_STACK || !file->conn)
        return FOR_KERNEL;
    while (transfer->done < transfer->size) {
        const off_t offset = call->source.offset + (off_t)transfer->done;

        /* The file's end comes before the socket's error. */
        if (conn_write_status(file->conn) && pread(call->source.fd, &(char){0}, 1, offset) == 0)
            break;

        const ssize_t room = transfer->done && file->conn->error ? -EPIPE : stream_room(file);

        if (room < 0)
            return room;

        const size_t size = MIN(MIN(transfer->size - transfer->done, (size_t)room), FILE_CHUNK);
        struct buffer *chunk = heap_alloc(&running_net->heap, size);

        if (!chunk)
            return -ENOMEM;

        const ssize_t count = or_errno(pread(call->source.fd, chunk->data, size, offset));

        if (count <= 0) {
            buffer_release(chunk);
            return count ?: (ssize_t)transfer->done;
        }
        queue_push(&file->conn->output, chunk);
        queue_commit(&file->conn->output, (size_t)count);
        conn_send(file->conn);
        transfer->done += (size_t)count;
        stream_note_output(file);
        if (!file->conn)
            break;
    }
    return (ssize_t)transfer->done;
}

ssize_t socket_send_file(int fd, int source, off_t *offset, size_t size)
{
    if (is_kernels(fd))
        return FOR_KERNEL;

    const off_t start = offset ? *offset : lseek(source, 0, SEEK_CUR);
    struct call call = {.attempt = attempt_send_file,
                        fd,
                        SO_SNDTIMEO,
                        .transfer.size = MIN(size, INT32_MAX),
                        .source = {source, start}};

    if (start < 0) {
        socket_expose(fd);
        return FOR_KERNEL;
    }

    const ssize_t result = make_call(&call);

    if (result > 0 && offset)
        *offset += result;
    else if (result > 0)
        lseek(source, start + result, SEEK_SET);
    return signal_broken_pipe(result, 0);
}

static ssize_t attempt_accept(struct call *call, struct file *file)
{
    if (file->kind != FILE_LISTENER || file->place != ON_STACK)
        return FOR_KERNEL;
    return listener_accept(file, call->peer.address, call->peer.size, (int)call->transfer.size);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through `call` */
int socket_accept(int fd, struct sockaddr *peer, socklen_t *size, int flags)
{
    struct call call = {.attempt = attempt_accept,
                        fd,
                        SO_RCVTIMEO,
                        .transfer.size = (size_t)flags,
                        .peer = {peer, size}};

    if (is_kernels(fd) || flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))
        return FOR_KERNEL;
    return peer && !size ? -EFAULT : (int)make_call(&call);
}

static ssize_t attempt_connect(struct call *call, struct file *file)
{
    if (file->kind == FILE_DATAGRAM)
        return datagram_connect(file, call->fd, call->target.address, call->target.size);
    if (file->place == UNDECIDED) {
        const int result = connect_begin(file, call->fd, call->target.address, call->target.size);

        call->target.begun = true;
        return result == -EAGAIN && !file_is_blocking(call->fd) ? -EINPROGRESS : result;
    }
    return file->place == ON_STACK && file->conn ? connect_finish(file) : FOR_KERNEL;
}

int socket_connect(int fd, const struct sockaddr *to, socklen_t size)
{
    struct call call = {.attempt = attempt_connect, fd, SO_SNDTIMEO, .target = {to, size}};
    const int result = is_kernels(fd) ? FOR_KERNEL : (int)make_call(&call);

    return result != -EAGAIN ? result : call.target.begun ? -EINPROGRESS : -EALREADY;
}

int socket_act(int fd, int (*act)(struct file *file, int fd, void *arg), void *arg)
{
    if (!file_tracked(fd))
        return FOR_KERNEL;
    stepper_enter();

    struct file *file = table_find(fd);

    if (file && file->kind == FILE_STREAM)
        file_prepare(file);

    const int result = file && file->kind != FILE_EPOLL ? act(file, fd, arg) : FOR_KERNEL;

    stepper_leave();
    return result;
}

void socket_created(int fd, int family, int type, int protocol)
{
    const int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    const bool is_tcp = kind == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
    const bool is_udp = kind == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);

    if (fd < 0 || (family != AF_INET && family != AF_INET6) || !(is_tcp || is_udp))
        return;
    stepper_enter();
    file_new(fd, is_tcp ? FILE_STREAM : FILE_DATAGRAM, (sa_family_t)family);
    stepper_leave();
}

void address_export(const struct file *file, const weft_address *address, void *out,
                    socklen_t *size)
{
    weft_address shown = *address;

    if (file->family == AF_INET6 && address->any.sa_family == AF_INET) {
        shown.v6 = (struct sockaddr_in6){AF_INET6, address->v4.sin_port};
        shown.v6.sin6_addr.s6_addr32[2] = htonl(UINT16_MAX);
        shown.v6.sin6_addr.s6_addr32[3] = address->v4.sin_addr.s_addr;
    }
    memcpy(out, &shown, MIN(*size, address_size(&shown.any)));
    *size = address_size(&shown.any);
}

bool address_import(const struct file *file, weft_address *out, const void *address, socklen_t size)
{
    const socklen_t whole = address_size(&(struct sockaddr){file->family});

    *out = (weft_address){0};
    if (!address || size < whole)
        return false;
    memcpy(out, address, whole);
    if (out->any.sa_family != file->family)
        return false;
    address_unmap(out);
    return true;
}

bool address_is_host_only(const weft_address *address)
{
    return address->any.sa_family == AF_INET
               ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}
