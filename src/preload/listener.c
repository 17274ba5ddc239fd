/* bind, listen and accept. A listener stays open in the kernel, which serves local clients. */
#include "net/listener.h"

#include "preload/epoll.h"
#include "preload/lifecycle.h"
#include "preload/socket.h"

static void await_first_use(struct file *file, int fd)
{
    weft_address local;

    getsockname(fd, &local.any, &(socklen_t){sizeof local});
    address_unmap(&local);
    if (address_is_host_only(&local) || address_is_group(&local)) {
        file_move_to_kernel(file, false);
        return;
    }
    file->place = PENDING;
    file->shared = false;
    epoll_follow_move(file);
}

int listener_bind(struct file *file, int fd, const struct sockaddr *address, socklen_t size)
{
    weft_address local;

    if (file->conn)
        return -EINVAL;
    /* The kernel does not have a DPDK device's addresses. */
    if (address_import(file, &local, address, size) && lifecycle_is_given_address(&local))
        setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int));
    if (bind(fd, address, size) < 0)
        return -errno;
    if (file->kind == FILE_DATAGRAM && file->place == UNDECIDED)
        await_first_use(file, fd);
    return 0;
}

int listener_listen(struct file *file, int fd, int backlog)
{
    if (file->conn)
        return -EINVAL;
    if (listen(fd, backlog) < 0)
        return -errno;
    if (file->place == UNDECIDED) {
        file->kind = FILE_LISTENER;
        await_first_use(file, fd);
    }
    return 0;
}

int listener_open_on_stack(struct file *file)
{
    struct bound bound;
    int error = file_bind_on_stack(file, SOCK_STREAM, &bound);

    if (!error)
        error = listener_open(&file->listener, running_net, &bound, NULL, NULL);
    if (error)
        bound_release(&bound, running_net);
    else
        file->listener->bound = bound;
    return error;
}

static int accept_from_stack(struct file *listener, struct sockaddr *peer, socklen_t *size,
                             int flags)
{
    const int fd = socket(listener->family, SOCK_STREAM | flags, 0);

    if (fd < 0)
        return -errno;

    struct file *file = file_new(fd, FILE_STREAM, listener->family);
    weft_conn *conn;

    if (!file) {
        close(fd);
        return fd < TABLE_SIZE ? -ENOMEM : -EMFILE;
    }
    if (weft_accept(listener->listener, &conn, 0) < 0) {
        file_remove_descriptor(fd);
        close(fd);
        return -ECONNABORTED;
    }
    file->connect_reported = true;
    options_inherit(file, listener);
    stream_attach(file, conn);
    if (peer)
        address_export(file, &file->peer, peer, size);
    return fd;
}

int listener_accept(struct file *file, struct sockaddr *peer, socklen_t *size, int flags)
{
    const bool stack_has_one = file->listener->conn_count > 0;

    file->kernel_goes_first = !file->kernel_goes_first;
    file->kernel_may_have_input |= !stack_has_one;
    if ((file->kernel_goes_first || !stack_has_one) && file_kernel_has_input(file))
        return (int)or_errno(accept4(file->fd, peer, size, flags));
    return stack_has_one ? accept_from_stack(file, peer, size, flags) : -EAGAIN;
}
