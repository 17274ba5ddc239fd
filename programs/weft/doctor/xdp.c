/* Examining AF_XDP. The program is loaded but not attached, and no socket is bound. */
#include <bpf/libbpf.h>
#include <string.h>
#include <sys/syscall.h>

#include "doctor.h"
#include "xdp/queue.h"

static void check_link(struct exam *exam, const struct xdp_device *device)
{
    const char *name = device->request.interface;

    if (!layout_sender(&device->layout)) {
        report(exam, WARNING, "%s is down, or has no carrier", name);
        suggest(exam, AS_ROOT, "ip link set dev %s up", QUOTED(name));
    }
}

static void report_mode(struct exam *exam, const struct xdp_device *device)
{
    const struct problem *reason = device->packet.mode_reason ? &device->mode_reason : NULL;
    const bool is_slow = reason && device->layout.mode == XDP_MODE_GENERIC;
    const bool is_sure =
        device->layout.mode == XDP_MODE_GENERIC || link_xdp_features(device->carrier.ifindex).known;

    report(exam, is_slow ? WARNING : NOTE, "the mode will be %s%s%s%s", device->packet.mode,
           is_sure ? "" : " at best (Linux 6.3 and later can tell)", reason ? ", since " : "",
           reason ? reason->cause : "");
    if (device->carrier.stripper[0] && reason)
        suggest(exam, AS_ROOT, "ethtool -K %s rxvlan off", QUOTED(device->carrier.stripper));
    else if (reason && reason->fix)
        suggest(exam, ADVICE, "%s", reason->fix);
}

/* Returns whether there is one. */
static bool check_for_program(struct exam *exam, const struct xdp_device *device)
{
    struct bpf_xdp_query_opts attached = {.sz = sizeof attached};

    if (bpf_xdp_query(device->carrier.ifindex, 0, &attached) ||
        !(attached.drv_prog_id || attached.skb_prog_id))
        return false;
    if (exam->settings->takeover) {
        report(exam, NOTE, "%s has an XDP program, which must be Weft's for --takeover",
               device->carrier.name);
        return true;
    }
    report(exam, PROBLEM, "%s already has an XDP program, with id %u", device->carrier.name,
           MAX(attached.drv_prog_id, attached.skb_prog_id));
    suggest(exam, ADVICE,
            "stop what attached it, or pass --takeover if that is Weft; failing both:");
    suggest(exam, AS_ROOT, "ip link set dev %s %s off", QUOTED(device->carrier.name),
            attached.drv_prog_id ? "xdpdrv" : "xdpgeneric");
    return true;
}

/* Returns whether the sizes of its frames and queues are known. */
static bool survey(struct exam *exam, struct xdp_device *device)
{
    const char *name = device->request.interface;
    struct problem problem;

    if (!name) {
        report(exam, NOTE, "no interface was examined: name one with --device");
    } else if (!(device->ifindex = (int)if_nametoindex(name))) {
        report(exam, PROBLEM, "there is no interface named %s", name);
        suggest(exam, ADVICE, "choose one that ip link lists");
        return false;
    }

    const int error = xdp_survey(device, &problem);

    if (error == -EMSGSIZE) {
        report(exam, PROBLEM, "%s", problem.cause);
        suggest(exam, AS_ROOT, "ip link set dev %s mtu %d", QUOTED(name),
                xdp_has_multi_buffer() ? 9000 : 1500);
    } else if (error) {
        report_problem(exam, PROBLEM, &problem);
    } else if (name) {
        check_link(exam, device);
        report_mode(exam, device);
        check_queues(exam, device, check_for_program(exam, device));
    }
    return !error;
}

/* Returns an AF_XDP socket, or -1. */
static int check_permission(struct exam *exam, struct xdp_device *device)
{
    struct problem problem;

    if (!check_capabilities(exam, PROBLEM, "AF_XDP",
                            CAPABILITY(NET_ADMIN) | CAPABILITY(NET_RAW) | CAPABILITY(BPF)) ||
        !check_call(exam, PROBLEM, SYS_bpf, "bpf"))
        return -1;
    if (program_load(device, &problem))
        report_problem(exam, PROBLEM, &problem);

    const int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

    if (fd < 0) {
        report(exam, PROBLEM, "cannot open an AF_XDP socket: %s", strerror(errno));
        suggest(exam, ADVICE, "use a kernel with CONFIG_XDP_SOCKETS, and allow the address family");
        suggest(exam, SYSTEMD,
                "RestrictAddressFamilies=AF_XDP AF_NETLINK AF_INET AF_INET6 AF_UNIX");
    }
    return fd;
}

/* The limit is on all of a user's processes together, and only the kernel knows their sum. */
static bool can_lock(int fd, size_t bytes)
{
    const size_t limit = lockable_bytes();
    struct pages pages = {0};
    struct problem problem;

    if (fd < 0 || limit == SIZE_MAX || bytes > limit ||
        pages_map(&pages, bytes, HUGEPAGES_OFF, &problem))
        return bytes <= limit;

    const struct xdp_umem_reg umem = {
        .addr = (uintptr_t)pages.base, .len = bytes, .chunk_size = CHUNK_SIZE};

    return setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof umem) == 0 || errno != ENOBUFS;
}

static void check_memory(struct exam *exam, const struct xdp_device *device, int fd)
{
    size_t bytes = 0;
    size_t huge_bytes = 0;

    for (unsigned id = 0; id < device->request.reactor_count; id++) {
        const size_t size = xdp_memory_size(device, id);

        bytes += size;
        huge_bytes += roundup(size, HUGEPAGE_SIZE);
    }
    check_hugepages(exam, huge_bytes, false);
    if (gets_hugepages(exam, huge_bytes, HUGEPAGE_SIZE))
        bytes = huge_bytes;
    /* The kernel's driver runs beside this one, and its rings count too. */
    if (!can_lock(fd, bytes + ring_memory(exam)))
        report_locked_memory(exam, "AF_XDP", bytes + ring_memory(exam));
}

void examine_xdp(struct exam *exam)
{
    static struct xdp_device device;

    device.request = (struct xdp_request){
        .interface = exam->settings->device,
        .reactor_count = exam->placement->count,
        .reactor_cpus = exam->placement->cpus,
        .mode = exam->settings->xdp_mode,
        .ring_size = (unsigned)exam->settings->ring_size,
    };

    const bool surveyed = survey(exam, &device);
    const int fd = check_permission(exam, &device);

    if (surveyed)
        check_memory(exam, &device, fd);
}
