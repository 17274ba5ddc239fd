/* Loading bpf/claim.bpf.c, and attaching it. */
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

int program_socket_map(const struct xdp_device *device)
{
    return bpf_map__fd(device->program->maps.sockets);
}

int program_group_map(const struct xdp_device *device)
{
    return bpf_map__fd(device->program->maps.groups);
}

int program_claims_map(const struct xdp_device *device)
{
    return bpf_map__fd(device->program->maps.bss);
}

int program_load(struct xdp_device *device, struct problem *problem)
{
    /* A failure is reported in one line, here or by the caller. */
    libbpf_set_print(NULL);
    libxdp_set_print(NULL);
    device->program = claim_bpf__open();

    int error = device->program ? 0 : -errno;

    /* A driver refuses any other program at such an MTU. */
    if (!error && device->carrier_is_jumbo)
        error = bpf_program__set_flags(device->program->progs.weft_claim, BPF_F_XDP_HAS_FRAGS);
    if (!error)
        error = claim_bpf__load(device->program);
    /* Where its probe of the kernel fails for want of memory, libbpf maps no data and goes on. */
    if (!error && !device->program->bss)
        error = -ENOMEM;
    if (error)
        return problem_set(problem, error, XDP_CAPABILITY_FIX, "cannot load the XDP program: %s",
                           strerror(-error));
    device->claims = &device->program->bss->claims;
    device->claims->vlan = device->vlan;
    return 0;
}

/* The kernel never lets a link replace a program, whoever attached that. */
static int attach_in_mode(struct xdp_device *device, __u32 mode)
{
    const struct bpf_link_create_opts options = {.sz = sizeof options, .flags = mode};
    const int link = bpf_link_create(bpf_program__fd(device->program->progs.weft_claim),
                                     device->carrier_index, BPF_XDP, &options);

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
    const char *name = device->carrier;
    int error = attach_in_mode(device, XDP_FLAGS_DRV_MODE);

    if (error && !is_taken(error))
        error = attach_in_mode(device, XDP_FLAGS_SKB_MODE);
    if (is_taken(error))
        return problem_set(problem, -EBUSY,
                           "stop what attached it (bpftool net shows it), use --driver auto, or "
                           "pass --takeover if it is Weft",
                           "%s already has an XDP program", name);
    if (error)
        return problem_set(problem, error, XDP_CAPABILITY_FIX,
                           "cannot attach the XDP program to %s: %s", name, strerror(-error));
    return 0;
}

int program_replace(const struct xdp_device *device)
{
    return bpf_link_update(device->link, bpf_program__fd(device->program->progs.weft_claim), NULL);
}

void program_unload(struct xdp_device *device)
{
    if (device->link >= 0)
        close(device->link);
    claim_bpf__destroy(device->program);
}
