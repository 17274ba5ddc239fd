/* Loading bpf/claim.bpf.c, attaching it, and telling it what is Weft's. */
#include <bpf/bpf.h>
#include <linux/if_link.h>
#include <unistd.h>
#include <xdp/libxdp.h>

#include "claim_abi.h"
#include "kernel/skeleton.h"
#include "xdp/device.h"

#include "claim.skel.h"

_Static_assert(CLAIM_MAX_ADDRESSES == MAX_ADDRESS_RANGES && CLAIM_MAX_QUEUES == MAX_QUEUES,
               "the program has room for what the device may have");

static __u64 *word_for(struct shared_host *host, int type, in_port_t port)
{
    const struct xdp_device *device = container_of(host, struct xdp_device, host);

    return &device->program->bss->claims
                .ports[type == SOCK_STREAM ? CLAIM_TCP : CLAIM_UDP][ntohs(port)];
}

/* Claims on one port for different addresses widen to all of them, until the last has gone. */
static void claim(struct shared_host *host, int type, const struct sockaddr_in *address)
{
    __u64 *word = word_for(host, type, address->sin_port);
    __u64 before = __atomic_load_n(word, __ATOMIC_RELAXED);
    __u64 after;

    do {
        const bool agrees =
            CLAIM_COUNT(before) == 0 || CLAIM_ADDRESS(before) == address->sin_addr.s_addr;

        after = (__u64)(agrees ? address->sin_addr.s_addr : INADDR_ANY) << 32 |
                (CLAIM_COUNT(before) + 1);
    } while (!__atomic_compare_exchange_n(word, &before, after, true, __ATOMIC_SEQ_CST,
                                          __ATOMIC_RELAXED));
}

static void release(struct shared_host *host, int type, in_port_t port)
{
    __atomic_fetch_sub(word_for(host, type, port), 1, __ATOMIC_SEQ_CST);
}

void program_set_addresses(struct xdp_device *device, const struct ip_config *ip)
{
    volatile __u32 *addresses = device->program->bss->claims.addresses;

    for (unsigned i = 0; i < CLAIM_MAX_ADDRESSES; i++)
        addresses[i] = i < ip->range_count ? ip->ranges[i].first : 0;
}

int program_socket_map(const struct xdp_device *device)
{
    return bpf_map__fd(device->program->maps.sockets);
}

int program_load(struct xdp_device *device, struct problem *problem)
{
    /* A failure is reported in one line, here or by the caller. */
    libbpf_set_print(NULL);
    libxdp_set_print(NULL);
    device->host.claim = claim;
    device->host.release = release;
    device->program = claim_bpf__open_and_load();
    if (device->program)
        return 0;
    return problem_set(problem, -errno, XDP_CAPABILITY_FIX, "cannot load the XDP program: %s",
                       strerror(errno));
}

/* The kernel never lets a link replace a program, whoever attached that. */
static int attach_in_mode(struct xdp_device *device, __u32 mode)
{
    const struct bpf_link_create_opts options = {.sz = sizeof options, .flags = mode};
    const int link = bpf_link_create(bpf_program__fd(device->program->progs.weft_claim),
                                     device->ifindex, BPF_XDP, &options);

    device->link = MAX(link, -1);
    device->native = mode == XDP_FLAGS_DRV_MODE;
    return MIN(link, 0);
}

static bool is_taken(int error)
{
    return error == -EBUSY || error == -EEXIST;
}

int program_attach(struct xdp_device *device, struct problem *problem)
{
    const char *name = device->request.interface;
    int error = attach_in_mode(device, XDP_FLAGS_DRV_MODE);

    if (error && !is_taken(error))
        error = attach_in_mode(device, XDP_FLAGS_SKB_MODE);
    if (is_taken(error))
        return problem_set(problem, error,
                           "stop what attached it (bpftool net shows it), or use --driver auto",
                           "%s already has an XDP program", name);
    if (error)
        return problem_set(problem, error, XDP_CAPABILITY_FIX,
                           "cannot attach the XDP program to %s: %s", name, strerror(-error));
    return 0;
}

void program_unload(struct xdp_device *device)
{
    if (device->link >= 0)
        close(device->link);
    claim_bpf__destroy(device->program);
}
