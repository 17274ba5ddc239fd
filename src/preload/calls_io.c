/* libc's reads and writes. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

#include "preload/relay.h"
#include "preload/socket.h"

static inline ssize_t receive_into(int fd, void *data, size_t size, int flags,
                                   struct sockaddr *from, socklen_t *from_size)
{
    if (!table_find(fd))
        return FOR_KERNEL;

    struct msghdr message = {from_size ? from : NULL, from && from_size ? *from_size : 0,
                             &(struct iovec){data, size}, 1};
    const ssize_t result = socket_receive(fd, &message, flags);

    if (result >= 0 && from && from_size)
        *from_size = message.msg_namelen;
    return result;
}

static inline ssize_t send_from(int fd, const void *data, size_t size, int flags,
                                const struct sockaddr *to, socklen_t to_size)
{
    if (!table_find(fd))
        return FOR_KERNEL;
    /* TCP Fast Open connects the kernel's socket. */
    if (unlikely(flags & MSG_FASTOPEN))
        socket_expose(fd);
    return socket_send(
        fd, &(struct msghdr){(void *)to, to_size, &(struct iovec){(void *)data, size}, 1}, flags);
}

static bool is_empty(const struct iovec *parts, int count)
{
    while (parts && count > 0 && parts[count - 1].iov_len == 0)
        count--;
    return count <= 0;
}

/* Unlike a receive, a read of nothing returns at once. */
INTERPOSE(ssize_t, read, int fd, void *data, size_t size)
{
    return OR_KERNEL(size ? receive_into(fd, data, size, 0, NULL, NULL) : FOR_KERNEL,
                     LIBC(read)(fd, data, size));
}

INTERPOSE(ssize_t, readv, int fd, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

    return OR_KERNEL(!table_find(fd) || is_empty(parts, count) ? FOR_KERNEL
                                                               : socket_receive(fd, &message, 0),
                     LIBC(readv)(fd, parts, count));
}

INTERPOSE(ssize_t, recv, int fd, void *data, size_t size, int flags)
{
    return OR_KERNEL(receive_into(fd, data, size, flags, NULL, NULL),
                     LIBC(recv)(fd, data, size, flags));
}

INTERPOSE(ssize_t, recvfrom, int fd, void *data, size_t size, int flags, struct sockaddr *from,
          socklen_t *from_size)
{
    return OR_KERNEL(receive_into(fd, data, size, flags, from, from_size),
                     LIBC(recvfrom)(fd, data, size, flags, from, from_size));
}

INTERPOSE(ssize_t, recvmsg, int fd, struct msghdr *message, int flags)
{
    return OR_KERNEL(socket_receive(fd, message, flags), LIBC(recvmsg)(fd, message, flags));
}

INTERPOSE(ssize_t, __read_chk, int fd, void *data, size_t size, size_t room)
{
    check_room(size, room);
    return interposed_read(fd, data, size);
}

INTERPOSE(ssize_t, __recv_chk, int fd, void *data, size_t size, size_t room, int flags)
{
    check_room(size, room);
    return interposed_recv(fd, data, size, flags);
}

INTERPOSE(ssize_t, __recvfrom_chk, int fd, void *data, size_t size, size_t room, int flags,
          struct sockaddr *from, socklen_t *from_size)
{
    check_room(size, room);
    return interposed_recvfrom(fd, data, size, flags, from, from_size);
}

static int take_error(struct file *file, int fd, void *unused)
{
    return file->conn ? stream_take_error(file) : 0;
}

/* As in Linux, an error comes before any input, and the timeout counts only after each message. */
static ssize_t receive_many(int fd, struct mmsghdr *messages, unsigned count, int flags,
                            const struct timespec *timeout)
{
    const weft_time deadline = timeout ? weft_after(time_from_timespec(*timeout)) : WEFT_FOREVER;
    const int error = socket_act(fd, take_error, NULL);
    unsigned done = 0;

    if (error)
        return error;
    while (done < MIN(count, UIO_MAXIOV)) {
        const ssize_t size = socket_receive(fd, &messages[done].msg_hdr, flags & ~MSG_WAITFORONE);

        if (size < 0)
            return done > 0 ? done : size;
        messages[done++].msg_len = (unsigned)size;
        flags |= flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
        if (timeout && weft_now() >= deadline)
            break;
    }
    return done;
}

INTERPOSE(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags,
          struct timespec *timeout)
{
    return OR_KERNEL(file_tracked(fd) && messages
                         ? receive_many(fd, messages, count, flags, timeout)
                         : FOR_KERNEL,
                     LIBC(recvmmsg)(fd, messages, count, flags, timeout));
}

INTERPOSE(ssize_t, write, int fd, const void *data, size_t size)
{
    return OR_KERNEL(send_from(fd, data, size, 0, NULL, 0), LIBC(write)(fd, data, size));
}

INTERPOSE(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

    return OR_KERNEL(!table_find(fd) || is_empty(parts, count) ? FOR_KERNEL
                                                               : socket_send(fd, &message, 0),
                     LIBC(writev)(fd, parts, count));
}

INTERPOSE(ssize_t, send, int fd, const void *data, size_t size, int flags)
{
    return OR_KERNEL(send_from(fd, data, size, flags, NULL, 0), LIBC(send)(fd, data, size, flags));
}

INTERPOSE(ssize_t, sendto, int fd, const void *data, size_t size, int flags,
          const struct sockaddr *to, socklen_t to_size)
{
    return OR_KERNEL(send_from(fd, data, size, flags, to, to_size),
                     LIBC(sendto)(fd, data, size, flags, to, to_size));
}

static void expose_passed_descriptors(struct msghdr *message)
{
    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
        if (at->cmsg_level != SOL_SOCKET || at->cmsg_type != SCM_RIGHTS ||
            at->cmsg_len > message->msg_controllen)
            continue;
        for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= at->cmsg_len; i++)
            socket_expose(((const int *)(void *)CMSG_DATA(at))[i]);
    }
}

INTERPOSE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
    if (message && message->msg_control)
        expose_passed_descriptors((struct msghdr *)message);
    if (unlikely(flags & MSG_FASTOPEN))
        socket_expose(fd);
    return OR_KERNEL(socket_send(fd, message, flags), LIBC(sendmsg)(fd, message, flags));
}

/* Each message may be the kernel's or the stack's. */
INTERPOSE(int, sendmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    const struct file *file = file_tracked(fd);
    unsigned done = 0;

    if (!file || file->place == IN_KERNEL || !messages)
        return LIBC(sendmmsg)(fd, messages, count, flags);
    while (done < MIN(count, UIO_MAXIOV)) {
        const struct msghdr *message = &messages[done].msg_hdr;
        const ssize_t size = interposed_sendmsg(fd, message, flags);
        size_t whole = 0;

        if (size < 0)
            return done > 0 ? (int)done : -1;
        messages[done++].msg_len = (unsigned)size;
        for (size_t i = 0; i < message->msg_iovlen; i++)
            whole += message->msg_iov[i].iov_len;
        if ((size_t)size < whole)
            break;
    }
    return (int)done;
}

INTERPOSE(ssize_t, sendfile, int fd, int source, off_t *offset, size_t size)
{
    socket_expose(source);
    return OR_KERNEL(socket_send_file(fd, source, offset, size),
                     LIBC(sendfile)(fd, source, offset, size));
}

INTERPOSE(ssize_t, sendfile64, int fd, int source, off_t *offset, size_t size)
{
    return interposed_sendfile(fd, source, offset, size);
}

/* The kernel, or libc from within, does the reading and writing of the rest. */

INTERPOSE(ssize_t, splice, int from, off_t *from_offset, int to, off_t *to_offset, size_t size,
          unsigned flags)
{
    socket_expose(from);
    socket_expose(to);
    return LIBC(splice)(from, from_offset, to, to_offset, size, flags);
}

INTERPOSE(FILE *, fdopen, int fd, const char *mode)
{
    socket_expose(fd);
    return LIBC(fdopen)(fd, mode);
}

INTERPOSE(int, __vdprintf_chk, int fd, int strictness, const char *format, va_list arguments)
{
    socket_expose(fd);
    return LIBC(__vdprintf_chk)(fd, strictness, format, arguments);
}

INTERPOSE(int, vdprintf, int fd, const char *format, va_list arguments)
{
    return interposed___vdprintf_chk(fd, 0, format, arguments);
}

INTERPOSE(int, __dprintf_chk, int fd, int strictness, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);

    const int result = interposed___vdprintf_chk(fd, strictness, format, arguments);

    va_end(arguments);
    return result;
}

INTERPOSE(int, dprintf, int fd, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);

    const int result = interposed_vdprintf(fd, format, arguments);

    va_end(arguments);
    return result;
}
