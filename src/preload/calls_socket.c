/* libc's calls that make, name and configure sockets. */
#include <linux/sockios.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "preload/relay.h"
#include "preload/socket.h"

/* The arguments of whichever call is being made. */
struct arguments {
    int number;
    int name;
    void *data;
    socklen_t size;
    socklen_t *size_at;
};

INTERPOSE(int, socket, int family, int type, int protocol)
{
    const int fd = LIBC(socket)(family, type, protocol);

    if (this_thread.inside)
        table_mark_own(fd);
    else
        socket_created(fd, family, type, protocol);
    return fd;
}

static int do_bind(struct file *file, int fd, void *argument)
{
    const struct arguments *given = argument;

    return listener_bind(file, fd, given->data, given->size);
}

INTERPOSE(int, bind, int fd, const struct sockaddr *address, socklen_t size)
{
    struct arguments given = {.data = (void *)address, .size = size};

    return OR_KERNEL(socket_act(fd, do_bind, &given), LIBC(bind)(fd, address, size));
}

static int do_listen(struct file *file, int fd, void *backlog)
{
    return listener_listen(file, fd, *(int *)backlog);
}

INTERPOSE(int, listen, int fd, int backlog)
{
    return OR_KERNEL(socket_act(fd, do_listen, &backlog), LIBC(listen)(fd, backlog));
}

INTERPOSE(int, accept4, int fd, struct sockaddr *peer, socklen_t *size, int flags)
{
    return OR_KERNEL(socket_accept(fd, peer, size, flags), LIBC(accept4)(fd, peer, size, flags));
}

INTERPOSE(int, accept, int fd, struct sockaddr *peer, socklen_t *size)
{
    return OR_KERNEL(socket_accept(fd, peer, size, 0), LIBC(accept)(fd, peer, size));
}

INTERPOSE(int, connect, int fd, const struct sockaddr *to, socklen_t size)
{
    return OR_KERNEL(socket_connect(fd, to, size), LIBC(connect)(fd, to, size));
}

static int do_shutdown(struct file *file, int fd, void *how)
{
    if (file->conn)
        return stream_shutdown(file, *(int *)how);
    if (file->kind != FILE_STREAM && (file->udp || *(int *)how != SHUT_WR))
        file_move_to_kernel(file, false);
    return FOR_KERNEL;
}

INTERPOSE(int, shutdown, int fd, int how)
{
    return OR_KERNEL(socket_act(fd, do_shutdown, &how), LIBC(shutdown)(fd, how));
}

static int give_address(const struct file *file, const weft_address *address,
                        const struct arguments *given)
{
    if (!given->size_at || !given->data)
        return -EFAULT;
    if ((int)*given->size_at < 0)
        return -EINVAL;
    address_export(file, address, given->data, given->size_at);
    return 0;
}

/* The kernel's answer, unless that is a relay's loopback address. */
static int ask_kernel(long call, int fd, struct sockaddr *address, socklen_t *size)
{
    const socklen_t room = size ? *size : 0;
    const int own_errno = errno;
    weft_address true_one;

    if (syscall(call, fd, address, size) < 0)
        return -1;
    if (!this_thread.inside && address && relay_address(fd, call == SYS_getpeername, &true_one))
        memcpy(address, &true_one, MIN(room, address_size(&true_one.any)));
    errno = own_errno;
    return 0;
}

static int do_getsockname(struct file *file, int fd, void *given)
{
    return file->conn ? give_address(file, &file->local, given) : FOR_KERNEL;
}

INTERPOSE(int, getsockname, int fd, struct sockaddr *address, socklen_t *size)
{
    struct arguments given = {.data = address, .size_at = size};

    return OR_KERNEL(socket_act(fd, do_getsockname, &given),
                     ask_kernel(SYS_getsockname, fd, address, size));
}

static int do_getpeername(struct file *file, int fd, void *given)
{
    if (file->conn && (file->conn->connecting || stream_is_over(file)))
        return -ENOTCONN;
    if (file->place != ON_STACK || file->peer.any.sa_family == AF_UNSPEC)
        return FOR_KERNEL;
    return give_address(file, &file->peer, given);
}

INTERPOSE(int, getpeername, int fd, struct sockaddr *address, socklen_t *size)
{
    struct arguments given = {.data = address, .size_at = size};

    return OR_KERNEL(socket_act(fd, do_getpeername, &given),
                     ask_kernel(SYS_getpeername, fd, address, size));
}

static int do_setsockopt(struct file *file, int fd, void *argument)
{
    const struct arguments *given = argument;

    return options_set(file, fd, given->number, given->name, given->data, given->size);
}

INTERPOSE(int, setsockopt, int fd, int level, int name, const void *value, socklen_t size)
{
    struct arguments given = {level, name, (void *)value, size};

    return OR_KERNEL(socket_act(fd, do_setsockopt, &given),
                     LIBC(setsockopt)(fd, level, name, value, size));
}

static int do_getsockopt(struct file *file, int fd, void *argument)
{
    const struct arguments *given = argument;

    return options_get(file, given->number, given->name, given->data, given->size_at);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through `given` */
INTERPOSE(int, getsockopt, int fd, int level, int name, void *value, socklen_t *size)
{
    struct arguments given = {level, name, value, .size_at = size};

    return OR_KERNEL(socket_act(fd, do_getsockopt, &given),
                     LIBC(getsockopt)(fd, level, name, value, size));
}

/* A program may ask in a loop, with no other call. */
static int count_queued(struct file *file, int fd, void *argument)
{
    const struct arguments *given = argument;

    if (!file->conn && !file->udp)
        return FOR_KERNEL;
    if (given->number != SIOCINQ || !file->conn || file->conn->input.bytes == 0)
        stepper_turn();
    if (!file->conn)
        return file->udp && given->number == SIOCINQ ? datagram_next_size(file) : FOR_KERNEL;
    if (given->number == SIOCINQ)
        return (int)stream_unread(file);
    return (int)(given->number == SIOCOUTQ ? conn_backlog(file->conn) : conn_unsent(file->conn));
}

INTERPOSE(int, ioctl, int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);

    int *argument = va_arg(arguments, int *);
    const bool counts = request == SIOCINQ || request == SIOCOUTQ || request == SIOCOUTQNSD;
    const int count = counts && argument
                          ? socket_act(fd, count_queued, &(struct arguments){(int)request})
                          : FOR_KERNEL;

    va_end(arguments);
    if (count == FOR_KERNEL)
        return LIBC(ioctl)(fd, request, argument);
    *argument = count;
    return 0;
}
