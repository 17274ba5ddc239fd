/*
 * Multicast socket options. Each membership has a socket of its own, bound to the group and its
 * port, so the kernel's limit of 20 groups for a socket does not matter.
 */
#include <unistd.h>

#include "kernel/kernel.h"
#include "kernel/port_sharing.h"

static int subscribe(int fd, const struct membership *membership)
{
    const weft_address *group = &membership->group;
    const int level = group->any.sa_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
    struct group_req any = {.gr_interface = membership->interface};
    struct group_source_req one = {.gsr_interface = membership->interface};

    memcpy(&any.gr_group, group, sizeof *group);
    one.gsr_group = any.gr_group;
    for (unsigned i = 0; i < membership->source_count; i++) {
        memcpy(&one.gsr_source, &membership->sources[i], sizeof *group);
        if (setsockopt(fd, level, MCAST_JOIN_SOURCE_GROUP, &one, sizeof one) < 0)
            return -errno;
    }
    if (membership->source_count == 0 &&
        setsockopt(fd, level, MCAST_JOIN_GROUP, &any, sizeof any) < 0)
        return -errno;
    return 0;
}

static int bind_group(int fd, const struct membership *membership)
{
    const weft_address *group = &membership->group;

    if (!kernel_set_options(fd, group->any.sa_family, SOCK_DGRAM, false))
        return -errno;
    /* Other processes may join too. */
    socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    /* IPv6 would let in what another socket has joined on another interface. */
    if (setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &membership->interface, sizeof(int)) < 0)
        return -errno;
    return port_sharing_bind(fd, group);
}

static const char *fix_for(int error)
{
    switch (error) {
    case -ENODEV:
    case -EINVAL:
        return "name an interface: no route chooses one for this group";
    case -EADDRINUSE:
        return "another socket has the port on every address; ss -lnup shows which";
    case -ENOBUFS:
        return "raise net.ipv4.igmp_max_msf, net.ipv6.mld_max_msf or net.core.optmem_max";
    case -EMFILE:
        return "raise the open-file limit (ulimit -n)";
    default:
        return NULL;
    }
}

int kernel_group_socket(const struct membership *membership, struct problem *problem)
{
    const int fd = kernel_socket(membership->group.any.sa_family, SOCK_DGRAM);
    int error = fd < 0 ? -errno : bind_group(fd, membership);

    if (!error)
        error = subscribe(fd, membership);
    if (!error)
        return fd;
    if (fd >= 0)
        close(fd);
    return problem_set(problem, error, fix_for(error), "%s", strerror(-error));
}

int kernel_aim_socket(int fd, int family, unsigned interface, uint8_t hop_limit)
{
    const struct ip_mreqn v4 = {.imr_ifindex = (int)interface};

    if (setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &v4, sizeof v4) < 0)
        return -errno;
    socket_set(fd, IPPROTO_IP, IP_MULTICAST_TTL, hop_limit);
    /* A bypass driver could not give the host's other processes a copy, so none does. */
    socket_set(fd, IPPROTO_IP, IP_MULTICAST_LOOP, 0);
    if (family == AF_INET6) {
        socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, (int)interface);
        socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, hop_limit);
        socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0);
    }
    return 0;
}
