/* Loading bpf/claim.bpf.c, and attaching it. */
#include <bpf/bpf.h>
#include <linux/if_link.h>
#include <unistd.h>

#include "claim_abi.h"
#include "kernel/skeleton.h"
#include "xdp/device.h"
#include "xdp/quirks.h"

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
    device->program = claim_bpf__open();

    int error = device->program ? 0 : -errno;

    /* A driver refuses any other program at such an MTU. */
    if (!error && device->carrier.is_jumbo)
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

/* The kernel never lets a link replace a program, whoever attached that. A link, or -errno. */
static int attach_link(int program, int ifindex, __u32 flags)
{
    const struct bpf_link_create_opts options = {.sz = sizeof options, .flags = flags};

    return bpf_link_create(program, ifindex, BPF_XDP, &options);
}

/*
 * The kernel does no GRO on an interface that has a generic program, so these get one that passes
 * everything. Unlike ethtool's switch, it goes when the process does. The kernel refuses it once an
 * upper interface has a program. If one is refused, the supervisor will see any merged frames.
 */
static void stop_merging(struct xdp_device *device, const struct xdp_layout *layout)
{
    static const struct bpf_insn pass[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0, .imm = XDP_PASS},
        {.code = BPF_JMP | BPF_EXIT},
    };
    struct bpf_prog_load_opts options = {.sz = sizeof options, .prog_flags = BPF_F_XDP_HAS_FRAGS};
    const int program =
        layout->merger_count == 0
            ? -1
            : bpf_prog_load(BPF_PROG_TYPE_XDP, "weft_no_gro", "", pass, COUNT_OF(pass), &options);

    if (program < 0)
        return;
    for (unsigned i = 0; i < layout->merger_count; i++)
        device->merger_links[i] = attach_link(program, layout->mergers[i], XDP_FLAGS_SKB_MODE);
    close(program);
}

static _Thread_local char kernel_message[256];

__attribute__((format(printf, 2, 0))) static int
keep_kernel_message(enum libbpf_print_level level, const char *format, va_list arguments)
{
    if (strstr(format, "Kernel error message"))
        weft_format(kernel_message, sizeof kernel_message, "%s", va_arg(arguments, const char *));
    return 0;
}

/* A link's refusal is only an errno. The driver's own words come with an attachment by netlink. */
static const char *explain_refusal(const struct xdp_device *device, int program, int error)
{
    const __u32 flags = XDP_FLAGS_DRV_MODE;

    kernel_message[0] = '\0';
    libbpf_set_print(keep_kernel_message);
    if (!bpf_xdp_attach(device->carrier.ifindex, program, flags | XDP_FLAGS_UPDATE_IF_NOEXIST,
                        NULL))
        bpf_xdp_detach(device->carrier.ifindex, flags, NULL);
    libbpf_set_print(NULL);
    return kernel_message[0] ? kernel_message : strerror(-error);
}

int program_attach(struct xdp_device *device, const struct xdp_layout *layout,
                   struct problem *problem)
{
    const char *name = device->carrier.name;
    const int program = bpf_program__fd(device->program->progs.weft_claim);
    const bool native = layout->mode != XDP_MODE_GENERIC;

    stop_merging(device, layout);

    const int link = attach_link(program, device->carrier.ifindex,
                                 native ? XDP_FLAGS_DRV_MODE : XDP_FLAGS_SKB_MODE);

    if (link >= 0) {
        device->link = link;
        return 0;
    }
    program_detach(device);
    if (link == -EBUSY || link == -EEXIST)
        return problem_set(problem, -EBUSY,
                           "stop what attached it (bpftool net shows it), use --driver auto, or "
                           "pass --takeover if it is Weft",
                           "%s already has an XDP program", name);
    if (native && link != -EPERM)
        return problem_set(problem, -EOPNOTSUPP, xdp_quirks_of(name)->native_fix,
                           "%s refuses native XDP: %s", name,
                           explain_refusal(device, program, link));
    return problem_set(problem, link, XDP_CAPABILITY_FIX, "cannot attach the XDP program to %s: %s",
                       name, strerror(-link));
}

static void close_link(int *link)
{
    if (*link >= 0)
        close(*link);
    *link = -1;
}

void program_detach(struct xdp_device *device)
{
    close_link(&device->link);
    for (unsigned i = 0; i < CLAIM_MAX_MEMBERS; i++)
        close_link(&device->merger_links[i]);
}

int program_replace(const struct xdp_device *device)
{
    return bpf_link_update(device->link, bpf_program__fd(device->program->progs.weft_claim), NULL);
}

void program_unload(struct xdp_device *device)
{
    claim_bpf__destroy(device->program);
}
