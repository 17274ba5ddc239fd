/* Each of Weft's socket options as the kernel's. An accepted socket inherits them all. */
#include "kernel/socket_options.h"

#include <netinet/tcp.h>

#include "kernel/kernel.h"

int socket_family(int fd)
{
    int family = AF_UNSPEC;

    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family;
}

/* The kernel doubles it. Without CAP_NET_ADMIN, net.core.rmem_max is the most. */
void socket_limit_receive_queue(int fd, uint32_t size)
{
    if (size && socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, (int)(size / 2)) < 0)
        socket_set(fd, SOL_SOCKET, SO_RCVBUF, (int)(size / 2));
}

static int set_congestion(int fd, const char *name, struct problem *problem)
{
    const char *known_as = strcmp(name, "newreno") == 0 ? "reno" : name;

    if (setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, known_as, (socklen_t)strlen(known_as)) == 0)
        return 0;
    if (errno == ENOENT)
        return problem_set(problem, -ENOTSUP,
                           "load its module, or see net.ipv4.tcp_available_congestion_control",
                           "the kernel has no congestion controller '%s'", name);
    return problem_set(problem, -ENOTSUP,
                       "add it to net.ipv4.tcp_allowed_congestion_control, and check that the "
                       "route does not lock another",
                       "the kernel refuses the congestion controller '%s': %s", name,
                       strerror(errno));
}

static int configure_ip(int fd, bool v6, const struct socket_options *options,
                        struct problem *problem)
{
    /* An IPv6 socket takes IPv4's options too, for its IPv4 peers. */
    const struct {
        const char *name;
        bool is_set;
        int level;
        int option;
        int value;
    } settings[] = {
        {"interface", options->interface, SOL_SOCKET, SO_BINDTOIFINDEX, (int)options->interface},
        {"dscp", options->sets_traffic_class, IPPROTO_IP, IP_TOS, options->traffic_class},
        {"dscp", options->sets_traffic_class && v6, IPPROTO_IPV6, IPV6_TCLASS,
         options->traffic_class},
        {"ttl", options->ttl, IPPROTO_IP, IP_TTL, options->ttl},
        {"ttl", options->ttl && v6, IPPROTO_IPV6, IPV6_UNICAST_HOPS, options->ttl},
        {"mss", options->mss, IPPROTO_TCP, TCP_MAXSEG, options->mss},
        /* Or the socket would queue megabytes behind Weft's own queue. */
        {"send_queue", options->send_queue_bits, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
         1 << options->send_queue_bits},
    };

    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].is_set &&
            socket_set(fd, settings[i].level, settings[i].option, settings[i].value) < 0)
            return problem_set(problem, -errno, NULL, "the kernel refuses the option %s: %s",
                               settings[i].name, strerror(errno));
    if (options->pacing_rate)
        setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &options->pacing_rate,
                   sizeof options->pacing_rate);
    return options->congestion[0] ? set_congestion(fd, options->congestion, problem) : 0;
}

int socket_configure(int fd, int family, const struct socket_options *options,
                     struct problem *problem)
{
    if (family != AF_UNIX) {
        socket_limit_receive_queue(fd, options->receive_queue);
        return configure_ip(fd, family == AF_INET6, options, problem);
    }
    if (options->source.any.sa_family || options->interface || options->sets_traffic_class ||
        options->ttl || options->mss || options->pacing_rate || options->congestion[0] ||
        options->receive_queue)
        return problem_set(problem, -ENOTSUP, "leave the others unset",
                           "a Unix socket takes only the options backlog and send_queue");
    return 0;
}

int kernel_configure(weft_conn *conn, const struct socket_options *options, struct problem *problem)
{
    const int fd = container_of(conn, struct kernel_conn, conn)->fd;

    return socket_configure(fd, socket_family(fd), options, problem);
}
