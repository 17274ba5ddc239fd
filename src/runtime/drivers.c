/* Driver choice, the DPDK module, and the ready line. */
#include "runtime/drivers.h"

#include <dlfcn.h>

#include "config.h"
#include "os/thread.h"
#include "runtime/runtime.h"
#include "xdp/xdp.h"

static int choose_kernel_driver(struct drivers *drivers, enum driver wanted,
                                struct problem *problem)
{
    const bool needs_epoll = wanted == DRIVER_EPOLL || drivers->any_thread;
    const int error = needs_epoll ? 0 : uring_probe(problem);

    if (error && wanted == DRIVER_URING)
        return error;
    if (error)
        weft_log(WEFT_WARNING, problem->cause, "effect", "kernel sockets use epoll", "fix",
                 problem->fix);
    drivers->kernel_is_uring = !error && !needs_epoll;
    drivers->chosen = wanted;
    if (wanted == DRIVER_AUTO)
        drivers->chosen = drivers->kernel_is_uring ? DRIVER_URING : DRIVER_EPOLL;
    return 0;
}

static void warn_of_dpdk(const char *line)
{
    weft_log(WEFT_WARNING, line, "from", "dpdk");
}

struct dpdk_request drivers_dpdk_request(const struct settings *settings,
                                         const struct placement *placement)
{
    return (struct dpdk_request){
        .device = settings->device,
        .bond = settings->bond,
        .ip = &settings->ip,
        .device_count = settings->second_device ? 2 : 1,
        .extra_arguments = settings->dpdk_args,
        .reactor_count = placement->count,
        .queue_count = (unsigned)settings->queues,
        .ring_size = settings->ring_size ? (uint16_t)settings->ring_size : DPDK_RING_SIZE,
        .promiscuous = settings->promiscuous,
        .mtu = (uint16_t)settings->mtu,
        .first_cpu = placement->pinned ? placement->cpus[0] : sched_getcpu(),
        .interrupts = settings->spin != WEFT_FOREVER,
        .warn = warn_of_dpdk,
        .log = weft_log_fields,
        .start_thread = thread_start_aside,
    };
}

static int open_dpdk(struct drivers *drivers, const struct settings *settings,
                     const struct placement *placement, struct problem *problem)
{
    /* Never closed: DPDK leaves threads and handlers behind that point into it. */
    void *module = dlopen(DPDK_MODULE_NAME, RTLD_NOW);
    dpdk_open_function *open_device = module ? dlsym(module, DPDK_OPEN_SYMBOL) : NULL;

    if (!open_device)
        return problem_set(problem, -ENOENT, "install DPDK, and build Weft with -Ddpdk=enabled",
                           "cannot load the DPDK module: %s", dlerror());

    struct dpdk_request request = drivers_dpdk_request(settings, placement);
    int error = hugepages_foresee(&drivers->hugepages, dpdk_memory_size(&request),
                                  &request.hugepages, problem);

    drivers->bypass.ip = settings->ip;
    if (!error)
        error = open_device(&request, &drivers->bypass.device, problem);
    if (error || !settings->second_device)
        return error;
    request.device = settings->second_device;
    request.bond = BOND_NONE;
    request.ip = NULL;
    request.first = drivers->bypass.device;
    request.interrupts = false;
    return open_device(&request, &drivers->bypass.second_device, problem);
}

static int open_xdp(struct drivers *drivers, const struct settings *settings,
                    const struct placement *placement, struct problem *problem)
{
#if HAVE_XDP
    struct xdp_request request = {
        .interface = settings->device,
        .reactor_count = placement->count,
        .reactor_cpus = placement->cpus,
        .mode = settings->xdp_mode,
        .hugepages = settings->hugepages,
        .ring_size = (unsigned)settings->ring_size,
        .busy_poll = settings->busy_poll,
        .firewall = settings->firewall != FIREWALL_OFF,
        .promiscuous = settings->promiscuous,
    };
    const int error = xdp_open(&request, &drivers->bypass, problem);

    request.interface = settings->second_device;
    if (error || !request.interface)
        return error;
    return xdp_open_second(&request, &drivers->bypass.second_device, problem);
#else
    return problem_set(problem, -ENOTSUP,
                       "install libxdp, libmnl, libbpf, clang and bpftool, and build Weft again",
                       "this build has no AF_XDP driver");
#endif
}

static bool follow_takeover(struct reactor *reactor)
{
    struct stream_driver *const *drivers = reactor->net->drivers;
    const bool kernel_is_done = kernel_follow_offers(drivers[KERNEL]);

    return (!drivers[BYPASS] || bypass_follow_offers(drivers[BYPASS])) && kernel_is_done;
}

static int begin_takeover(const struct settings *settings, bool bypass, struct problem *problem)
{
    struct takeover_config config = {
        .wanted = settings->takeover,
        .drain = settings->drain,
        .follow = follow_takeover,
        .shut_down = runtime_hand_over,
    };

    if (bypass)
        weft_format(config.arrangement, sizeof config.arrangement, "%s %s",
                    driver_names[settings->driver], settings->device);
    takeover_begin(&config);
    if (settings->takeover && (settings->driver == DRIVER_DPDK || settings->second_device))
        return problem_set(problem, -ENOTSUP,
                           "drain the old process behind a balancer, and start without --takeover",
                           "--takeover cannot work with %s, whose device has one owner",
                           settings->second_device ? "--second-device" : "--driver dpdk");
    return 0;
}

int drivers_prepare(struct drivers *drivers, const struct settings *settings,
                    const struct placement *placement, struct problem *problem)
{
    const bool bypass = settings->driver == DRIVER_XDP || settings->driver == DRIVER_DPDK;
    int error = begin_takeover(settings, bypass, problem);

    drivers->prepared = true;
    hugepages_begin(&drivers->hugepages, settings->hugepages, placement->count);
    if (bypass && !error)
        error = (settings->driver == DRIVER_XDP ? open_xdp : open_dpdk)(drivers, settings,
                                                                        placement, problem);
    drivers->bypass.congestion = settings->congestion;
    drivers->bypass.buffer_budget = settings->buffer_budget;
    arc4random_buf(&drivers->bypass.secret, sizeof drivers->bypass.secret);
    if (bypass && !error)
        bypass_prepare(&drivers->bypass, placement->count);

    drivers->kernel.steering.policy = settings->steering;
    drivers->kernel.steering.require_ebpf = settings->require_ebpf;
    drivers->kernel.buffer_count = (unsigned)settings->buffers;
    drivers->kernel.busy_poll = settings->busy_poll && !bypass;
    drivers->kernel.udp_gro = settings->udp_gro;
    /* Beside a bypass driver, kernel sockets carry little, and the hugepages are the device's. */
    drivers->kernel.hugepages = bypass ? HUGEPAGES_OFF : settings->hugepages;
    return error ? error : choose_kernel_driver(drivers, settings->driver, problem);
}

int drivers_open(struct drivers *drivers, struct net *net, struct problem *problem)
{
    const struct packet_device *device = drivers->bypass.device;
    int error = (drivers->kernel_is_uring ? uring_driver_open
                                          : epoll_driver_open)(net, &drivers->kernel, problem);

    if (!error && device)
        error = bypass_driver_open(net, &drivers->bypass, problem);
    if (error)
        return error;

    const bool huge =
        device ? device->on_hugepages : kernel_driver_of(net->drivers[KERNEL])->memory.huge;

    return hugepages_report(&drivers->hugepages, huge, problem);
}

static const char *steering_of(const struct drivers *drivers)
{
    if (drivers->chosen == DRIVER_XDP)
        return "xdp";
    if (drivers->chosen == DRIVER_DPDK)
        return drivers->bypass.owners.follows_rss ? "rss" : "software";
    return steering_mode_name(drivers->kernel.steering.worst_mode);
}

void drivers_log_ready(const struct drivers *drivers, const struct placement *placement,
                       const weft_address *listening)
{
    const struct packet_device *device = drivers->bypass.device;
    const char *kernel = driver_names[drivers->kernel_is_uring ? DRIVER_URING : DRIVER_EPOLL];
    char address[WEFT_ADDRESS_TEXT_SIZE];

    /* clang-format off */
    log_vital(WEFT_INFO, "ready",
              "driver", driver_names[drivers->chosen],
              "reactors", WEFT_TEXT("%u", placement->count),
              "steering", steering_of(drivers),
              "pinned", placement->pinned ? "yes" : "no",
              "hugepages", drivers->hugepages.outcome,
              "mode", device ? device->mode : NULL,
              "mode_reason", device ? device->mode_reason : NULL,
              "queues", device ? WEFT_TEXT("%u", device->queue_count) : NULL,
              "rss", !device ? NULL : drivers->bypass.owners.follows_rss ? "yes" : "no",
              "kernel", device ? kernel : NULL,
              "listen", listening ? weft_address_format(listening, address) : NULL);
    /* clang-format on */
}

void drivers_release(struct drivers *drivers)
{
    if (drivers->bypass.device)
        bypass_release(&drivers->bypass);
    if (drivers->prepared)
        takeover_end();
}
