/* connect, for TCP. Whatever the stack refuses at once is left to the kernel. */
#include "preload/lifecycle.h"
#include "preload/socket.h"

bool stack_reaches(const weft_address *address)
{
    if (address_is_host_only(address) || address_is_wildcard(address) ||
        address_is_group(address) || address->v4.sin_port == 0)
        return false;
    lifecycle_start();
    if (!running_net)
        return false;
    lifecycle_announce(NULL);

    struct stream_driver *driver = running_net->drivers[BYPASS];

    /* On DPDK, only the stack has its own addresses. */
    if (driver->bypass_ops->owns(driver, address))
        return !driver->shares_addresses;
    return route_to(running_net, address, PATH_BY_ROUTE) == BYPASS;
}

static bool connect_on_stack(struct file *file, int fd, const weft_address *peer, weft_conn **out)
{
    struct stream_driver *driver = running_net->drivers[BYPASS];
    struct socket_options options = {0};
    const struct endpoint to = {.ip = *peer, .path = PATH_BYPASS, .options = &options};

    if (peer->any.sa_family != file->family && file_option(fd, IPPROTO_IPV6, IPV6_V6ONLY))
        return false;
    options_for_stack(file, fd, &options);
    getsockname(fd, &options.source.any, &(socklen_t){sizeof options.source});
    address_unmap(&options.source);
    /* The stack would have to bind the port in the kernel, where this socket has it. */
    if (options.source.v4.sin_port != 0 && driver->shares_addresses)
        return false;
    return driver->conn_ops->connect(driver, &to, out) == 0;
}

int connect_begin(struct file *file, int fd, const struct sockaddr *to, socklen_t size)
{
    weft_address peer;
    weft_conn *conn;

    if (!address_import(file, &peer, to, size) || !stack_reaches(&peer) ||
        !connect_on_stack(file, fd, &peer, &conn)) {
        file_move_to_kernel(file, false);
        return FOR_KERNEL;
    }
    conn_await_handshake(conn);
    running_net->scheduler->counters.connected++;
    stream_attach(file, conn);
    stepper_turn();
    return -EAGAIN;
}

int connect_finish(struct file *file)
{
    if (file->connect_reported)
        return -EISCONN;
    if (file->conn->error) {
        const int error = stream_take_error(file) ?: -ECONNABORTED;
        const bool is_watched = !list_empty(&file->interests);

        /* It may be connected again, by the stack too unless the kernel's epoll now has it. */
        file_move_to_kernel(file, true);
        file->error_reported = file->input_shut = false;
        if (!is_watched)
            file->place = UNDECIDED;
        return error;
    }
    if (file->conn->connecting)
        return -EAGAIN;
    file->connect_reported = true;
    return 0;
}
