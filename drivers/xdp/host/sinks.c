/* Opening the sockets that take admitted packets, and attaching the program that picks them. */
#include <bpf/bpf.h>
#include <fcntl.h>
#include <unistd.h>

#include "kernel/skeleton.h"
#include "xdp/host/link.h"

#include "claim.skel.h"

/*
 * The kernel assigns a packet only to a socket that is bound, and for TCP listening. The filter
 * drops everything, so nothing can connect. One of IPv6 serves both families.
 */
static int open_sink(int type, const struct bpf_program *filter)
{
    const int program = bpf_program__fd(filter);
    const union ip_address loopback = ip_from_v4(htonl(INADDR_LOOPBACK));
    weft_address address = {.v6.sin6_family = AF_INET6};
    int fd = socket(AF_INET6, type | SOCK_CLOEXEC, 0);

    if (fd >= 0) {
        memcpy(&address.v6.sin6_addr, &loopback, sizeof loopback);
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    } else {
        address = address_of(&loopback, 0, 0);
        fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);
    }
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program) == 0 &&
        setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address.any, address_size(&address.any)) == 0 &&
        (type == SOCK_DGRAM || listen(fd, 1) == 0))
        return fd;

    const int error = -errno;

    if (fd >= 0)
        close(fd);
    return error;
}

/* Changing a map of maps waits for a grace period, so this is put off until the host has rules. */
static int add_rings(struct sinks *sinks, const struct xdp_device *device)
{
    __u32 count = device->request.reactor_count;
    __u32 reactors[CLAIM_MAX_REACTORS];
    int rings[CLAIM_MAX_REACTORS];

    if (sinks->has_rings)
        return 0;
    for (__u32 id = 0; id < count; id++) {
        reactors[id] = id;
        rings[id] = device->host.links[id]->admitted_fd;
    }

    const int error = bpf_map_update_batch(bpf_map__fd(device->program->maps.rings), reactors,
                                           rings, &count, NULL);

    sinks->has_rings = !error;
    return error;
}

static int attach_lookup(const struct claim_bpf *program)
{
    const int namespace = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

    if (namespace < 0)
        return -errno;

    const int link = bpf_link_create(bpf_program__fd(program->progs.weft_pick_sink), namespace,
                                     BPF_SK_LOOKUP, NULL);

    close(namespace);
    return link;
}

static int add_sink(struct sinks *sinks, const struct claim_bpf *program, __u32 protocol)
{
    const int fd = sinks->sockets[protocol] =
        protocol == CLAIM_TCP ? open_sink(SOCK_STREAM, program->progs.weft_tcp_sink)
                              : open_sink(SOCK_DGRAM, program->progs.weft_udp_sink);

    return fd < 0 ? fd
                  : bpf_map_update_elem(bpf_map__fd(program->maps.sinks), &protocol,
                                        &(__u64){(__u64)fd}, BPF_ANY);
}

int sinks_open(struct sinks *sinks, const struct xdp_device *device)
{
    if (sinks->open)
        return 0;
    *sinks = (struct sinks){true, sinks->has_rings, {-1, -1}, -1};

    int error = add_rings(sinks, device);

    if (!error)
        error = add_sink(sinks, device->program, CLAIM_TCP);
    if (!error)
        error = add_sink(sinks, device->program, CLAIM_UDP);
    if (!error)
        error = sinks->lookup_link = attach_lookup(device->program);
    if (error < 0)
        sinks_close(sinks);
    return MIN(error, 0);
}

void sinks_close(struct sinks *sinks)
{
    const int fds[] = {sinks->lookup_link, sinks->sockets[CLAIM_TCP], sinks->sockets[CLAIM_UDP]};

    for (size_t i = 0; sinks->open && i < COUNT_OF(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    sinks->open = false;
}
