/* The table of the runtime's options, their parsers, and the rules between them. */
#include "runtime/settings.h"

#include "runtime/cpus.h"
#include "runtime/pod.h"

const char *const driver_names[] = {"auto", "io_uring", "epoll", "xdp", "dpdk", NULL};

static const char *parse_driver(const char *text, void *target)
{
    const int choice = option_choose(text, driver_names);

    *(enum driver *)target = (enum driver)MAX(choice, 0);
    return choice < 0 ? "auto, io_uring, epoll, xdp or dpdk" : NULL;
}

static const char *parse_log_level(const char *text, void *target)
{
    const int choice = option_choose(text, log_level_names);

    if (choice < 0)
        return "debug, info, warning or error";
    *(weft_log_level *)target = (weft_log_level)choice;
    return NULL;
}

static const char *parse_hugepages(const char *text, void *target)
{
    bool on;

    if (strcasecmp(text, "auto") == 0)
        *(enum hugepages *)target = HUGEPAGES_AUTO;
    else if (!weft_parse_switch(text, &on))
        *(enum hugepages *)target = on ? HUGEPAGES_ON : HUGEPAGES_OFF;
    else
        return "auto, on or off";
    return NULL;
}

static const char *parse_steering(const char *text, void *target)
{
    static const char *const names[] = {"local", "queue", "hash", "source", "least", NULL};
    const int choice = option_choose(text, names);

    *(enum steering_policy *)target = (enum steering_policy)MAX(choice, 0);
    return choice < 0 ? "local, queue, hash, source or least" : NULL;
}

static bool read_power_of_two(const char *text, uint64_t *count, uint64_t least, uint64_t most)
{
    return !weft_parse_size(text, count) && powerof2(*count) && *count >= least && *count <= most;
}

static const char *parse_buffers(const char *text, void *target)
{
    return read_power_of_two(text, target, 4, 16384) ? NULL : "a power of two from 4 to 16384";
}

static const char *parse_spin(const char *text, void *target)
{
    *(weft_time *)target = WEFT_FOREVER;
    if (strcasecmp(text, "forever") == 0 || !weft_parse_duration(text, target))
        return NULL;
    return "a duration such as 50us, or forever";
}

static const char *parse_slice(const char *text, void *target)
{
    return !weft_parse_duration(text, target) && *(weft_time *)target >= 50 * WEFT_MICROSECOND
               ? NULL
               : "a duration of 50us or more";
}

static const char *parse_threads(const char *text, void *target)
{
    uint64_t count;

    if (weft_parse_count(text, &count) || count > WEFT_MAX_POOL_THREADS)
        return "a number from 1 to 4096";
    *(unsigned *)target = (unsigned)count;
    return NULL;
}

static const char *parse_queues(const char *text, void *target)
{
    return !weft_parse_count(text, target) && *(uint64_t *)target <= MAX_QUEUES
               ? NULL
               : "a number from 1 to 256";
}

static const char *parse_ring_size(const char *text, void *target)
{
    return read_power_of_two(text, target, 64, 8192) ? NULL : "a power of two from 64 to 8192";
}

static const char *parse_mtu(const char *text, void *target)
{
    const uint64_t *mtu = target;

    return !weft_parse_count(text, target) && *mtu >= 1280 && *mtu <= MAX_MTU
               ? NULL
               : "a number from 1280 to 9216";
}

static const char *parse_vlan(const char *text, void *target)
{
    return !weft_parse_count(text, target) && *(uint64_t *)target < VLAN_ID_BITS
               ? NULL
               : "a number from 1 to 4094";
}

static const char *parse_congestion(const char *text, void *target)
{
    static const char *const names[] = {"cubic", "newreno", "reno", "bbr", NULL};
    const int choice = option_choose(text, names);

    *(const struct congestion_ops **)target =
        choice < 0 ? NULL : tcp_find_controller(names[choice]);
    return choice < 0 ? "cubic, newreno or bbr" : NULL;
}

static const char *parse_bond(const char *text, void *target)
{
    static const char *const names[] = {"active-backup", "lacp", "802.3ad", NULL};
    const int choice = option_choose(text, names);

    *(enum bond_mode *)target = choice > 0 ? BOND_LACP : BOND_ACTIVE_BACKUP;
    return choice < 0 ? "active-backup or lacp" : NULL;
}

static const char *parse_xdp_mode(const char *text, void *target)
{
    static const char *const names[] = {"auto", "zero-copy", "copy", "generic", NULL};
    const int choice = option_choose(text, names);

    *(enum xdp_mode *)target = (enum xdp_mode)MAX(choice, 0);
    return choice < 0 ? "auto, zero-copy, copy or generic" : NULL;
}

static const char *parse_firewall(const char *text, void *target)
{
    bool on;

    if (weft_parse_switch(text, &on))
        return "on or off";
    *(enum firewall *)target = on ? FIREWALL_ON : FIREWALL_OFF;
    return NULL;
}

static const char *parse_budget(const char *text, void *target)
{
    return !weft_parse_size(text, target) && *(uint64_t *)target >= MIB ? NULL
                                                                        : "a size of 1MiB or more";
}

static const char *parse_memory(const char *text, void *target)
{
    return !weft_parse_size(text, target) && *(uint64_t *)target >= 8 * MIB
               ? NULL
               : "a size of 8MiB or more";
}

static int check_dpdk(struct settings *settings, struct problem *problem)
{
    struct ip_config *ip = &settings->ip;
    int error = settings->device ? 0 : pod_find_device(&settings->device, problem);

    if (error)
        return error;
    if (!settings->device)
        return problem_set(
            problem, -EINVAL,
            "pass --device with a PCI address, or a virtual device such as net_memif0",
            "--driver dpdk needs a device");
    if (ip->range_count == 0)
        return problem_set(problem, -EINVAL, "pass --ip, such as --ip 198.18.0.1/16",
                           "--driver dpdk needs an address");
    if (settings->network_status &&
        (error = pod_read_addresses(settings->network_status, settings->device, ip, problem)))
        return error;
    if (!routes_add(ip, &settings->routes))
        return problem_set(problem, -EINVAL, "check both, and the prefix length",
                           "a --route has no address of its family in --ip, or its gateway is not "
                           "on a network of --ip");
    if (!gateways_add(ip, &settings->gateways))
        return problem_set(problem, -EINVAL, "check both, and the prefix length",
                           "--gateway is not on a network of --ip");
    ip->vlan = (uint16_t)settings->vlan;
    return 0;
}

/* Ignoring one would leave a user believing that it is in force. */
static const char *misplaced_option(const struct settings *settings)
{
    const bool xdp = settings->driver == DRIVER_XDP;
    const bool dpdk = settings->driver == DRIVER_DPDK;
    const struct {
        const char *name;
        bool misplaced;
    } rules[] = {
        {"--device", settings->device && !xdp && !dpdk},
        {"--second-device", settings->second_device && !xdp && !dpdk},
        {"--promiscuous", settings->promiscuous && !xdp && !dpdk},
        {"--ring-size", settings->ring_size && !xdp && !dpdk},
        {"--xdp-mode", settings->xdp_mode != XDP_MODE_AUTO && !xdp},
        {"--firewall", settings->firewall != FIREWALL_NOT_GIVEN && !xdp},
        {"--busy-poll", settings->busy_poll && dpdk},
        {"--udp-gro", settings->udp_gro && (xdp || dpdk)},
        {"--ip", settings->ip.range_count > 0 && !dpdk},
        {"--gateway", settings->gateways.count > 0 && !dpdk},
        {"--route", settings->routes.count > 0 && !dpdk},
        {"--bond", settings->bond && !dpdk},
        {"--network-status", settings->network_status && !dpdk},
        {"--mtu", settings->mtu && !dpdk},
        {"--vlan", settings->vlan && !dpdk},
        {"--congestion", settings->congestion && !xdp && !dpdk},
        {"--buffer-budget", settings->buffer_budget && !xdp && !dpdk},
        {"--queues", settings->queues && !dpdk},
        {"--dpdk-args", settings->dpdk_args && !dpdk},
    };

    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].misplaced)
            return rules[i].name;
    return NULL;
}

/* A space in a device's own arguments, as in a path, does not begin another. */
static bool names_several_devices(const char *device)
{
    return strstr(device, " net_") || device[strcspn(device, " =")] == ' ';
}

static int check(struct settings *settings, struct problem *problem)
{
    const char *misplaced = misplaced_option(settings);

    if (misplaced)
        return problem_set(
            problem, -EINVAL, "leave it out, or choose the driver that --help names for it",
            "%s does not apply to --driver %s", misplaced, driver_names[settings->driver]);
    if (settings->pool.max_threads && settings->pool.max_threads < settings->pool.threads)
        return problem_set(problem, -EINVAL, "raise it, or leave it out",
                           "--pool-max-threads is less than --pool-threads");
    if (settings->driver == DRIVER_XDP && !settings->device)
        return problem_set(problem, -EINVAL, "pass --device with an interface, such as eth0",
                           "--driver xdp needs a device");
    if (settings->device && !settings->bond && names_several_devices(settings->device))
        return problem_set(problem, -EINVAL, "give one, or with --driver dpdk add --bond",
                           "--device names more than one device");
    if (settings->device && settings->second_device &&
        strcmp(settings->device, settings->second_device) == 0)
        return problem_set(problem, -EINVAL, "leave it out, or name another",
                           "--second-device is the same as --device");
    return settings->driver == DRIVER_DPDK ? check_dpdk(settings, problem) : 0;
}

int settings_parse(struct settings *settings, struct option_source source,
                   const weft_program *program, struct problem *problem)
{
    /* clang-format off */
    const weft_option table[] = {
        {"driver", "NAME", "auto",
         "io_uring, epoll, xdp or dpdk. auto tries io_uring, then epoll",
         parse_driver, &settings->driver},
        {"cpus", "LIST", NULL,
         "Run a reactor on each of these CPUs, such as 2-5,8. Default: the CPUs in\n"
         "the affinity mask, within the NUMA node of any --device. If the cgroup's\n"
         "CPU quota is smaller, as many unpinned reactors as it allows",
         cpus_parse, &settings->cpus},
        {"spin", "TIME", "100us",
         "The longest that a busy reactor polls before it sleeps, or forever",
         parse_spin, &settings->spin},
        {"shutdown-delay", "TIME", "0s",
         "How long shutdown goes on accepting after it reports not ready",
         weft_parse_duration, &settings->shutdown_delay},
        {"drain", "TIME", "30s",
         "How long shutdown waits for requests to finish",
         weft_parse_duration, &settings->drain},
        {"admin", "ADDRESS", NULL,
         "Serve /metrics, /healthz and /readyz on this kernel socket, to anyone\n"
         "who can reach it. /fibers is served only to this host",
         weft_parse_address, &settings->admin},
        {"control", "MODE", "on",
         "Whether to open the socket that the weft command uses: on or off",
         weft_parse_switch, &settings->control},
        {"takeover", NULL, NULL,
         "Take the listeners over from the running instance",
         weft_parse_switch, &settings->takeover},
        {"slice", "TIME", "1ms",
         "How long fibers run before they must yield and the reactor polls",
         parse_slice, &settings->slice},
        {"stall", "TIME", "250ms",
         "Report a reactor that has not polled for this long; 0 for never",
         weft_parse_duration, &settings->stall},
        {"memory", "SIZE", NULL,
         "The process's budget for connections, their buffers, TLS and bodies.\n"
         "Default: a quarter of the cgroup's memory limit, or of the RAM",
         parse_memory, &settings->memory},
        {"max-connections", "COUNT", NULL,
         "The most accepted connections on each reactor. Further ones are reset",
         weft_parse_count, &settings->limits.max_connections},
        {"max-fibers", "COUNT", NULL,
         "The most fibers on each reactor. At the limit, spawns, connections and\n"
         "requests are refused",
         weft_parse_count, &settings->limits.max_fibers},
        {"shed-after", "TIME", NULL,
         "Refuse a request that has waited this long for its core. HTTP answers\n"
         "503. Default: 0, which means never",
         weft_parse_duration, &settings->limits.shed_after},
        {"pool-threads", "COUNT", NULL,
         "How many tasks the default pool runs at once. Default: one for each CPU\n"
         "without a reactor, or for each CPU if all have a reactor",
         parse_threads, &settings->pool.threads},
        {"pool-max-threads", "COUNT", NULL,
         "The most threads in the default pool, including spares for tasks that\n"
         "block. Default: 256 more than --pool-threads",
         parse_threads, &settings->pool.max_threads},
        {"pool-queue", "COUNT", "4096",
         "The most tasks that the default pool queues. Further tasks wait for\n"
         "room",
         weft_parse_count, &settings->pool.queue_limit},
        {"hugepages", "MODE", "auto",
         "Whether buffers and connections use hugepages: on, off, or auto, which\n"
         "uses them if there are enough",
         parse_hugepages, &settings->hugepages},
        {"log-level", "LEVEL", "info",
         "The lowest level that is logged: debug, info, warning or error",
         parse_log_level, &settings->log_level},
        {"freelists", "MODE", WITH_ASAN ? "off" : "on",
         "off takes each connection and buffer from malloc, for sanitizers\n"
         "and heap profilers",
         weft_parse_switch, &settings->freelists},
        {"steering", "POLICY", "local",
         "Which reactor gets a kernel connection: local (the receiving CPU's,\n"
         "unless overloaded), queue (always the receiving CPU's), hash (by flow),\n"
         "source (by the peer's address) or least (the least loaded)",
         parse_steering, &settings->steering},
        {"require-ebpf", NULL, NULL,
         "Fail to start if steering cannot use eBPF",
         weft_parse_switch, &settings->require_ebpf},
        {"buffers", "COUNT", "512",
         "Receive buffers of 16 KiB for each reactor's kernel sockets",
         parse_buffers, &settings->buffers},
        {"device", "DEVICE", NULL,
         "xdp: an interface. dpdk: a PCI address, a vmbus UUID, or a virtual\n"
         "device such as net_memif0,role=server. Default on dpdk: the device in\n"
         "PCIDEVICE_*. Several devices need --bond",
         weft_parse_text, &settings->device, .separator = ' '},
        {"second-device", "DEVICE", NULL,
         "xdp, dpdk: a second device, which carries only raw frames",
         weft_parse_text, &settings->second_device},
        {"promiscuous", NULL, NULL,
         "xdp, dpdk: receive frames for every MAC address",
         weft_parse_switch, &settings->promiscuous},
        {"ring-size", "COUNT", NULL,
         "xdp, dpdk: frames in each queue's rings. Default: 1024, but 2048 for\n"
         "receiving on xdp",
         parse_ring_size, &settings->ring_size},
        {"xdp-mode", "MODE", "auto",
         "xdp: zero-copy, copy, generic, or auto: the fastest that works",
         parse_xdp_mode, &settings->xdp_mode},
        {"busy-poll", NULL, NULL,
         "io_uring, epoll, xdp: run the NIC driver's poll from the reactors",
         weft_parse_switch, &settings->busy_poll},
        {"udp-gro", NULL, NULL,
         "io_uring, epoll: let the kernel merge a flow's datagrams. It is faster,\n"
         "but a merged run that is dropped counts as one drop",
         weft_parse_switch, &settings->udp_gro},
        {"firewall", "MODE", NULL,
         "xdp: whether the host's nftables and iptables rules apply to new flows:\n"
         "on or off. Default: on",
         parse_firewall, &settings->firewall},
        {"congestion", "NAME", NULL,
         "xdp, dpdk: TCP congestion control, cubic, newreno or bbr.\n"
         "Default: cubic",
         parse_congestion, &settings->congestion},
        {"buffer-budget", "SIZE", NULL,
         "xdp, dpdk: the most memory that a reactor spends on TCP windows over\n"
         "256KiB and on out-of-order data. Default: 256MiB, or half of the\n"
         "reactor's share of --memory if that is less",
         parse_budget, &settings->buffer_budget},
        {"ip", "ADDRESSES", NULL,
         "dpdk: the local addresses: 198.18.0.1/16, 2001:db8::1/64, a range such\n"
         "as 198.18.0.2-198.18.0.33/16, or several with commas",
         addresses_parse, &settings->ip, .separator = ','},
        {"gateway", "ADDRESSES", NULL,
         "dpdk: the default gateway, or one for each address family",
         gateways_parse, &settings->gateways, .separator = ','},
        {"route", "ROUTES", NULL,
         "dpdk: a network and its gateway, such as 10.0.0.0/8=192.0.2.254, or\n"
         "a network alone if it is on the link",
         routes_parse, &settings->routes, .separator = ','},
        {"bond", "MODE", NULL,
         "dpdk: bond every --device into one link: active-backup or lacp",
         parse_bond, &settings->bond},
        {"network-status", "FILE", NULL,
         "dpdk: take the addresses from this file, a pod's network-status\n"
         "annotation. --ip then gives their networks",
         weft_parse_text, &settings->network_status},
        {"mtu", "BYTES", NULL,
         "dpdk: the link's MTU, up to 9216. Default: 1500, or the device's limit\n"
         "if that is lower",
         parse_mtu, &settings->mtu},
        {"vlan", "ID", NULL,
         "dpdk: send and receive only frames with this 802.1Q tag",
         parse_vlan, &settings->vlan},
        {"queues", "COUNT", NULL,
         "dpdk: the number of queue pairs. Default: one for each reactor if the\n"
         "device has RSS, else as many as it was created with, else one",
         parse_queues, &settings->queues},
        {"dpdk-args", "ARGUMENTS", NULL,
         "dpdk: more EAL arguments, after those that Weft derives",
         weft_parse_text, &settings->dpdk_args, .separator = ' '},
        {NULL},
    };
    /* clang-format on */

    *settings = (struct settings){0};
    return options_read(source, program, table, &settings->texts, problem);
}

int settings_read(struct settings *settings, struct option_source source,
                  const weft_program *program, struct problem *problem)
{
    const int result = settings_parse(settings, source, program, problem);

    return result == OPTIONS_READ ? check(settings, problem) : result;
}
