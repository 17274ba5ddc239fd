/* UDP. The kernel's socket stays bound, and carries what is not for the device. */
#include "bypass/host.h"
#include "net/udp.h"
#include "preload/lifecycle.h"
#include "preload/socket.h"

/* IPv6's least MTU, less the headers. */
enum { FITS_EVERY_PATH = 1232 };

int datagram_open_on_stack(struct file *file)
{
    struct bound bound;
    int error = file_bind_on_stack(file, SOCK_DGRAM, &bound);

    if (!error)
        error = udp_open(&file->udp, running_net, &bound, false);
    if (error)
        bound_release(&bound, running_net);
    return error;
}

static bool is_connected(const struct file *file)
{
    return file->peer.any.sa_family != AF_UNSPEC;
}

/* Binds it as the kernel does at the first send. */
static void bind_anywhere(struct file *file, int fd)
{
    const weft_address any = {.any.sa_family = file->family};

    if (file->place == UNDECIDED && listener_bind(file, fd, &any.any, address_size(&any.any)) == 0)
        file_prepare(file);
}

/* The stack reports no ICMP error to UDP, so a kernel that can reach the peer does better. */
int datagram_connect(struct file *file, int fd, const struct sockaddr *to, socklen_t size)
{
    weft_address peer;

    if (address_import(file, &peer, to, size) && lifecycle_uses_dpdk() && stack_reaches(&peer)) {
        bind_anywhere(file, fd);
        if (file->place == ON_STACK) {
            file->peer = peer;
            return 0;
        }
    }
    file->peer = (weft_address){0};
    file_move_to_kernel(file, false);
    return FOR_KERNEL;
}

static bool is_same(const weft_address *a, const weft_address *b)
{
    const union ip_address ips[] = {ip_of(a), ip_of(b)};

    return a->v4.sin_port == b->v4.sin_port && memcmp(&ips[0], &ips[1], sizeof *ips) == 0;
}

/* The next datagram stays on loan from the driver until it has been read. */
static bool has_datagram(struct file *file)
{
    struct port *port = file->udp->ports[BYPASS];
    struct counters *counters = &running_net->scheduler->counters;

    while (!file->has_datagram && port->driver->datagram_ops->receive(port, &file->datagram, 1)) {
        file->has_datagram = !is_connected(file) || is_same(&file->datagram.peer, &file->peer);
        counters->udp_received++;
        counters->bytes_received += file->datagram.size;
    }
    return file->has_datagram;
}

static bool kernel_has_datagram(struct file *file)
{
    /* The kernel does not know of the peer, so it lets others in. */
    while (is_connected(file) && file_kernel_has_input(file))
        recv(file->fd, NULL, 0, MSG_DONTWAIT);
    return file_kernel_has_input(file);
}

uint32_t datagram_events(struct file *file)
{
    return (has_datagram(file) || kernel_has_datagram(file) ? READABLE : 0) |
           (file->output_full ? 0 : WRITABLE | EPOLLWRBAND);
}

int datagram_next_size(struct file *file)
{
    file->kernel_goes_first = false;
    return has_datagram(file) ? (int)file->datagram.size : FOR_KERNEL;
}

static void add_control(struct msghdr *message, size_t room, int level, int type, const void *data,
                        size_t size)
{
    if (!message->msg_control || room - message->msg_controllen < CMSG_LEN(size)) {
        message->msg_flags |= MSG_CTRUNC;
        return;
    }

    struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

    *header = (struct cmsghdr){CMSG_LEN(size), level, type};
    memcpy(CMSG_DATA(header), data, size);
    message->msg_controllen = MIN(room, message->msg_controllen + CMSG_SPACE(size));
}

static void describe_arrival(const struct file *file, struct msghdr *message)
{
    struct stream_driver *driver = running_net->drivers[BYPASS];
    const unsigned interface = driver->bypass_ops->interface(driver);
    const weft_address *local = &file->datagram.local;
    const size_t room = message->msg_controllen;

    message->msg_controllen = 0;
    if (file->wants_pktinfo6) {
        const union ip_address ip = ip_of(local);
        struct in6_pktinfo info = {.ipi6_ifindex = interface};

        memcpy(&info.ipi6_addr, &ip, sizeof ip);
        add_control(message, room, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
    }
    if (file->wants_pktinfo && local->any.sa_family == AF_INET) {
        const struct in_pktinfo info = {(int)interface, local->v4.sin_addr, local->v4.sin_addr};

        add_control(message, room, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
    }
}

static ssize_t receive_from_stack(struct file *file, const struct transfer *transfer)
{
    const weft_datagram *datagram = &file->datagram;
    struct msghdr *message = transfer->message;
    const size_t size = MIN(datagram->size, transfer->size);
    const struct iovec *part = message->msg_iov;

    for (size_t done = 0; done < size; done += part++->iov_len) {
        if (part->iov_len > 0 && !part->iov_base)
            return -EFAULT;
        if (part->iov_len > 0)
            memcpy(part->iov_base, (const char *)datagram->data + done,
                   MIN(part->iov_len, size - done));
    }
    message->msg_flags = size < datagram->size ? MSG_TRUNC : 0;
    if (message->msg_name)
        address_export(file, &datagram->peer, message->msg_name, &message->msg_namelen);
    describe_arrival(file, message);
    file->has_datagram = transfer->flags & MSG_PEEK;
    return (ssize_t)(transfer->flags & MSG_TRUNC ? datagram->size : size);
}

ssize_t datagram_receive(struct file *file, struct transfer *transfer)
{
    if (transfer->flags & MSG_ERRQUEUE)
        return FOR_KERNEL;

    const bool from_kernel =
        (file->kernel_goes_first || !has_datagram(file)) && kernel_has_datagram(file);

    /* They take turns, but what was peeked at is read next. */
    file->kernel_goes_first = transfer->flags & MSG_PEEK ? from_kernel : !from_kernel;
    if (from_kernel)
        return or_errno(recvmsg(file->fd, transfer->message, transfer->flags | MSG_DONTWAIT));
    return has_datagram(file) ? receive_from_stack(file, transfer) : -EAGAIN;
}

/* Returns false if the message asks for more than a source address. */
static bool read_source(struct msghdr *message, weft_address *source)
{
    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
        if (at->cmsg_level == IPPROTO_IP && at->cmsg_type == IP_PKTINFO &&
            at->cmsg_len == CMSG_LEN(sizeof(struct in_pktinfo))) {
            *source =
                address_v4(((struct in_pktinfo *)(void *)CMSG_DATA(at))->ipi_spec_dst.s_addr, 0);
        } else if (at->cmsg_level == IPPROTO_IPV6 && at->cmsg_type == IPV6_PKTINFO &&
                   at->cmsg_len == CMSG_LEN(sizeof(struct in6_pktinfo))) {
            source->v6 = (struct sockaddr_in6){AF_INET6};
            memcpy(&source->v6.sin6_addr, CMSG_DATA(at), sizeof source->v6.sin6_addr);
            address_unmap(source);
        } else {
            return false;
        }
    }
    return true;
}

/* NULL for a part with no address. The result lasts until the next call. */
static const void *gather(const struct transfer *transfer)
{
    static char whole[UINT16_MAX];
    const struct msghdr *message = transfer->message;
    char *end = whole;

    if (message->msg_iovlen == 1 && transfer->size > 0)
        return message->msg_iov->iov_base;
    for (const struct iovec *part = message->msg_iov; end < whole + transfer->size; part++) {
        if (part->iov_len > 0 && !part->iov_base)
            return NULL;
        if (part->iov_len > 0)
            end = mempcpy(end, part->iov_base, part->iov_len);
    }
    return whole;
}

static ssize_t send_on_stack(struct file *file, const weft_address *from, const weft_address *to,
                             const struct transfer *transfer)
{
    struct port *port = file->udp->ports[BYPASS];

    if (transfer->size > UINT16_MAX)
        return -EMSGSIZE;
    if (unlikely(file->controls_fragments) && transfer->size > FITS_EVERY_PATH) {
        if (port->driver->shares_addresses)
            return FOR_KERNEL;
        log_unsupported("a datagram of over 1,232 bytes with the program's own MTU discovery");
        return -EMSGSIZE;
    }

    const void *data = gather(transfer);
    const int error =
        data ? port->driver->datagram_ops->send(port, from, to, data, transfer->size) : -EFAULT;

    file->output_full = error == -EAGAIN;
    if (error == -EAGAIN)
        file_announce(file);
    if (error)
        return error == -EAGAIN || !port->driver->shares_addresses ? error : FOR_KERNEL;
    running_net->scheduler->counters.bytes_sent += transfer->size;
    stepper_note_output();
    return (ssize_t)transfer->size;
}

ssize_t datagram_send(struct file *file, int fd, const struct transfer *transfer)
{
    struct msghdr *message = transfer->message;
    weft_address to = file->peer;
    weft_address from = {0};

    if (file->place == IN_KERNEL)
        return FOR_KERNEL;
    if (transfer->flags & MSG_MORE) {
        file_leave_to_kernel(file, "the program sends datagrams with MSG_MORE");
        return FOR_KERNEL;
    }

    const bool has_target = message->msg_name
                                ? address_import(file, &to, message->msg_name, message->msg_namelen)
                                : is_connected(file);

    if (has_target && stack_reaches(&to))
        bind_anywhere(file, fd);
    if (file->place == UNDECIDED)
        file_move_to_kernel(file, false);
    if (!has_target || file->place != ON_STACK || transfer->flags & MSG_OOB ||
        !read_source(message, &from) || !stack_reaches(&to))
        return FOR_KERNEL;

    struct stream_driver *driver = running_net->drivers[BYPASS];
    const bool has_source = from.any.sa_family != AF_UNSPEC && !address_is_wildcard(&from);

    if (has_source && !driver->bypass_ops->owns(driver, &from))
        return FOR_KERNEL;
    return send_on_stack(file, has_source ? &from : NULL, &to, transfer);
}
