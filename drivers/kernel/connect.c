/* Making the socket for a connect, from a source address that has a port left, or adopting one. */
#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "kernel/socket_options.h"

/* With nothing listening there, the kernel may pick the port that is asked for as the source. */
static bool connects_to_itself(int fd, const weft_address *to)
{
    weft_address local = {0};
    weft_address peer = {0};
    socklen_t size = sizeof local;

    return to->any.sa_family != AF_UNIX && getsockname(fd, &local.any, &size) == 0 &&
           weft_address_port(&local) == weft_address_port(to) &&
           getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &size) == 0 &&
           memcmp(&local, &peer, size) == 0;
}

static int bind_source(int fd, sa_family_t family, weft_address source)
{
    const uint16_t port = weft_address_port(&source);

    if (address_is_wildcard(&source)) {
        source = (weft_address){.v6.sin6_family = family};
        address_set_port(&source, port);
    }
    if (source.any.sa_family != family)
        return -EAFNOSUPPORT;
    /* TIME-WAIT must not keep a port that was asked for. Any other is chosen by destination. */
    if (port)
        socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    else
        socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return bind(fd, &source.any, address_size(&source.any)) < 0 ? -errno : 0;
}

static int configure(int fd, const struct endpoint *to)
{
    struct problem problem;
    const int error = socket_configure(fd, to->ip.any.sa_family, to->options, &problem);

    if (error)
        log_problem(WEFT_WARNING, &problem);
    return error;
}

/* Returns a socket whose connect has begun, or a negative errno. `source` may be NULL. */
static int connect_from(const weft_address *source, const struct endpoint *to)
{
    const struct sockaddr *address = &to->ip.any;
    const int fd = kernel_socket(address->sa_family, SOCK_STREAM);

    if (fd < 0)
        return -errno;
    /* Writes are corked above the seam, so Nagle's algorithm could only add delay. */
    if (address->sa_family != AF_UNIX)
        socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);

    int error = to->options ? configure(fd, to) : 0;

    if (!error && source)
        error = bind_source(fd, address->sa_family, *source);
    if (!error && connect(fd, address, address_size(address)) < 0 && errno != EINPROGRESS)
        error =
            errno == EADDRNOTAVAIL && source && weft_address_port(source) ? -EADDRINUSE : -errno;
    if (!error && connects_to_itself(fd, &to->ip))
        error = -ECONNREFUSED;
    if (!error)
        return fd;
    socket_reset(fd);
    return error;
}

/* A UDP socket's connect asks the routes, and sends nothing. */
static bool find_usual_source(const struct endpoint *to, weft_address *out)
{
    const int fd = kernel_socket(to->ip.any.sa_family, SOCK_DGRAM);

    if (fd < 0)
        return false;
    if (to->options)
        socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)to->options->interface);

    const bool found = connect(fd, &to->ip.any, address_size(&to->ip.any)) == 0 &&
                       getsockname(fd, &out->any, &(socklen_t){sizeof *out}) == 0;

    close(fd);
    return found;
}

static const uint8_t *ip_bytes(const struct sockaddr *address)
{
    const weft_address *typed = (const weft_address *)address;

    return address->sa_family == AF_INET ? (const uint8_t *)&typed->v4.sin_addr
                                         : typed->v6.sin6_addr.s6_addr;
}

/* Whether it is another address of the network that `usual` is on. */
static bool is_alternative(const struct ifaddrs *own, const struct sockaddr *usual)
{
    if (!own->ifa_addr || !own->ifa_netmask || own->ifa_addr->sa_family != usual->sa_family)
        return false;

    const size_t size = usual->sa_family == AF_INET ? sizeof(in_addr_t) : sizeof(struct in6_addr);
    const uint8_t *ip = ip_bytes(own->ifa_addr);

    for (size_t i = 0; i < size; i++)
        if ((ip[i] ^ ip_bytes(usual)[i]) & ip_bytes(own->ifa_netmask)[i])
            return false;
    return memcmp(ip, ip_bytes(usual), size) != 0;
}

/* The kernel gives up when the route's one source address has no port left for the destination. */
SLOW_PATH static int connect_from_alternatives(const struct endpoint *to)
{
    weft_address usual = {0};
    struct ifaddrs *all;
    int fd = -EADDRNOTAVAIL;

    if (!find_usual_source(to, &usual) || getifaddrs(&all) < 0)
        return fd;
    for (const struct ifaddrs *own = all; own && fd == -EADDRNOTAVAIL; own = own->ifa_next) {
        weft_address source = {0};

        if (!is_alternative(own, &usual.any))
            continue;
        memcpy(&source, own->ifa_addr, address_size(own->ifa_addr));
        fd = connect_from(&source, to);
    }
    freeifaddrs(all);
    return fd;
}

static int begin_connect(const struct endpoint *to)
{
    const weft_address *source = to->options ? &to->options->source : NULL;

    if (source && source->any.sa_family != AF_UNSPEC)
        return connect_from(source, to);

    const int fd = connect_from(NULL, to);

    return fd == -EADDRNOTAVAIL ? connect_from_alternatives(to) : fd;
}

/* Returns the socket, or closes it and returns a negative errno. */
static int adopt(int fd)
{
    weft_address peer;
    socklen_t size = socket_family(fd) == AF_INET6  ? sizeof peer.v6
                     : socket_family(fd) == AF_INET ? sizeof peer.v4
                                                    : sizeof peer.any.sa_family;

    /* Unlike getpeername, this answers while the handshake is still going on. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &size) < 0) {
        close(fd);
        return -ENOTCONN;
    }
    socket_take_over(fd);
    socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

void socket_take_over(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
}

int kernel_conn_connect(struct stream_driver *driver, const struct endpoint *to,
                        struct kernel_conn **out)
{
    const int fd = unlikely(to->is_adopted) ? adopt(to->fd) : begin_connect(to);

    if (fd < 0)
        return fd;
    *out = kernel_conn_new(driver, fd);
    if (!*out)
        return -ENOMEM;
    (*out)->sent_first_syn = !to->is_adopted || socket_sent_first_syn(fd);
    return 0;
}
