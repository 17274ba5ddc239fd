/* Driver choice, the DPDK module, and the ready line. */
#include "runtime/drivers.h"

#include <dlfcn.h>

#include "base/file.h"
#include "config.h"
#include "dpdk/module.h"

static int choose_kernel_driver(struct drivers *drivers, enum driver wanted,
                                struct problem *problem)
{
    const int error = wanted == DRIVER_EPOLL ? 0 : uring_probe(problem);

    if (error && wanted == DRIVER_URING)
        return error;
    if (error)
        weft_log(WEFT_WARNING, problem->cause, "effect", "kernel sockets use epoll", "fix",
                 problem->fix);
    drivers->kernel_is_uring = !error && wanted != DRIVER_EPOLL;
    drivers->chosen = wanted;
    if (wanted == DRIVER_AUTO)
        drivers->chosen = drivers->kernel_is_uring ? DRIVER_URING : DRIVER_EPOLL;
    return 0;
}

static bool has_gigantic_page(void)
{
    char count[32];

    return file_read("/sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages", count,
                     sizeof count) &&
           count[0] != '0';
}

/* DPDK can be started only once, so it cannot try hugepages and fall back. */
static int decide_hugepages(struct dpdk_request *request, enum hugepages wanted,
                            struct problem *problem)
{
    struct pages trial = {0};

    if (wanted == HUGEPAGES_OFF)
        return 0;

    const int error =
        has_gigantic_page()
            ? 0
            : pages_map(&trial, dpdk_memory_size(request->queue_count), HUGEPAGES_ON, problem);

    pages_unmap(&trial);
    request->hugepages = !error;
    return wanted == HUGEPAGES_ON ? error : 0;
}

static int open_dpdk(struct drivers *drivers, const struct settings *settings,
                     struct placement *placement, struct problem *problem)
{
    /* Never closed: DPDK leaves threads and handlers behind that point into it. */
    void *module = dlopen(DPDK_MODULE_NAME, RTLD_NOW);
    dpdk_open_function *open_device = module ? dlsym(module, DPDK_OPEN_SYMBOL) : NULL;

    if (!open_device)
        return problem_set(problem, -ENOENT, "install DPDK, and build Weft with -Ddpdk=enabled",
                           "cannot load the DPDK module: %s", dlerror());
    if (placement->count > 1 && CPU_COUNT(&settings->cpus) > 0)
        return problem_set(problem, -EINVAL, "give --cpus one CPU",
                           "--driver dpdk runs one reactor");
    placement->count = 1;

    struct dpdk_request request = {
        .device = settings->device,
        .extra_arguments = settings->dpdk_args,
        .queue_count = placement->count,
        .first_cpu = placement->cpus[0],
    };
    int error = decide_hugepages(&request, settings->hugepages, problem);

    if (!error)
        error = open_device(&request, &drivers->bypass.device, problem);
    if (error)
        return error;
    drivers->bypass.ip = settings->ip;
    drivers->bypass.ip.mtu = drivers->bypass.device->mtu;
    memcpy(drivers->bypass.ip.mac, drivers->bypass.device->mac, MAC_SIZE);
    return 0;
}

int drivers_prepare(struct drivers *drivers, const struct settings *settings,
                    struct placement *placement, struct problem *problem)
{
    const bool bypass = settings->driver == DRIVER_DPDK;
    const int error = bypass ? open_dpdk(drivers, settings, placement, problem) : 0;

    drivers->kernel.steering.policy = settings->steering;
    drivers->kernel.steering.require_ebpf = settings->require_ebpf;
    drivers->kernel.buffer_count = (unsigned)settings->buffers;
    /* Beside a bypass driver, kernel sockets carry little, and the hugepages are the device's. */
    drivers->kernel.hugepages = bypass ? HUGEPAGES_OFF : settings->hugepages;
    return error ? error : choose_kernel_driver(drivers, settings->driver, problem);
}

int drivers_open(struct drivers *drivers, struct net *net, struct problem *problem)
{
    const int error = (drivers->kernel_is_uring ? uring_driver_open : epoll_driver_open)(
        net, &drivers->kernel, problem);

    if (error)
        return error;
    if (drivers->bypass.device)
        return bypass_driver_open(net, &drivers->bypass, problem);
    if (!kernel_driver_of(net->drivers[KERNEL])->memory.huge)
        drivers->short_of_hugepages = true;
    return 0;
}

void drivers_log_ready(const struct drivers *drivers, const struct placement *placement,
                       const weft_address *listening)
{
    const struct packet_device *device = drivers->bypass.device;
    const bool hugepages = device ? device->on_hugepages : !drivers->short_of_hugepages;
    char address[WEFT_ADDRESS_TEXT_SIZE];

    weft_log(WEFT_INFO, "ready", "driver", driver_names[drivers->chosen], "reactors",
             WEFT_TEXT("%u", placement->count), "steering",
             device ? "rss" : steering_mode_name(drivers->kernel.steering.worst_mode), "pinned",
             placement->pinned ? "yes" : "no", "hugepages", hugepages ? "on" : "off", "listen",
             listening ? weft_address_format(listening, address) : NULL);
}

void drivers_release(struct drivers *drivers)
{
    if (drivers->bypass.device)
        drivers->bypass.device->close(drivers->bypass.device);
}
