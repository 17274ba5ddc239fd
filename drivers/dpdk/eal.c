/* Deriving the EAL's arguments, starting it, and turning its log into one message. */
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_pci.h>
#include <sched.h>
#include <wordexp.h>

#include "dpdk/dpdk.h"

enum { MAX_ARGUMENTS = 128 };

/* DPDK's log during start-up. Its first lines name the cause, and the rest follow from them. */
static char captured[320];
static FILE *capture;

static FILE *relay; /* its log after that */
static void (*warn)(const char *line);

static bool is_pci_address(const char *device)
{
    char address[32];
    struct rte_pci_addr parsed;

    snprintf(address, sizeof address, "%.*s", (int)strcspn(device, ","), device);
    return rte_pci_addr_parse(address, &parsed) == 0;
}

int eal_problem(struct problem *problem, int error, const char *fix, const char *what,
                const char *device)
{
    if (capture)
        fflush(capture);
    for (char *at = captured; (at = strchr(at, '\n'));)
        *at = at[1] ? ';' : '\0';
    return problem_set(problem, error, fix, "%s %s: %s", what, device,
                       captured[0] ? captured : rte_strerror(-error));
}

void eal_capture(void)
{
    rte_openlog_stream(capture ? capture : stderr);
}

void eal_stop_capturing(void)
{
    rte_openlog_stream(relay ? relay : stderr);
}

/* DPDK flushes each message. */
static ssize_t relay_message(void *cookie, const char *text, size_t size)
{
    char line[256];
    size_t length = size;

    while (length > 0 && text[length - 1] == '\n')
        length--;
    snprintf(line, sizeof line, "%.*s", (int)length, text);
    warn(line);
    return (ssize_t)size;
}

static int start_with(const struct dpdk_request *request, const wordexp_t *extra)
{
    char lcores[32];
    char megabytes[32];
    const char *arguments[MAX_ARGUMENTS + 16] = {"weft",           "--lcores",    lcores,
                                                 "--no-telemetry", "--log-level", "*:error"};
    int count = 6;

    /* The reactors are Weft's threads, so the EAL gets only the one that it insists on. */
    snprintf(lcores, sizeof lcores, "0@%d", request->first_cpu);
    snprintf(megabytes, sizeof megabytes, "%zu",
             (dpdk_memory_size(request) + DPDK_SPARE_ADDRESS_SPACE) / MIB);
    if (request->hugepages) {
        arguments[count++] = "--in-memory";
        arguments[count++] = "--single-file-segments"; /* vhost-user can share only a few files */
    } else {
        arguments[count++] = "--no-huge";
        arguments[count++] = "--no-shconf";
        arguments[count++] = "-m";
        arguments[count++] = megabytes;
    }
    /* Either way, no other device is probed. */
    if (is_pci_address(request->device)) {
        arguments[count++] = "-a";
    } else {
        arguments[count++] = "--no-pci";
        arguments[count++] = "--vdev";
    }
    arguments[count++] = request->device;
    for (size_t i = 0; i < extra->we_wordc; i++)
        arguments[count++] = extra->we_wordv[i];
    return rte_eal_init(count, (char **)arguments) < 0 ? -(rte_errno ? rte_errno : EINVAL) : 0;
}

static const char *fix_for(const struct dpdk_request *request)
{
    if (capture)
        fflush(capture);
    if (strstr(request->device, "net_memif") && strstr(captured, strerror(EADDRINUSE)))
        return "stop the memif server that has the socket, or if it was killed, remove the socket "
               "file";
    if (is_pci_address(request->device))
        return "check the address with dpdk-devbind.py --status, bind it to vfio-pci, and run with "
               "access to /dev/vfio and CAP_IPC_LOCK";
    return "check the virtual device's name and arguments, that its DPDK driver is installed, and "
           "that this user may open it";
}

static int add_second(const struct dpdk_request *request, uint16_t *port, struct problem *problem)
{
    const uint16_t first = container_of(request->first, struct dpdk_device, packet)->port;

    eal_capture();

    const int error = rte_dev_probe(request->device);

    *port = error ? RTE_MAX_ETHPORTS : rte_eth_find_next(first + 1);
    if (*port < RTE_MAX_ETHPORTS)
        return 0;
    return eal_problem(problem, -ENODEV, fix_for(request), "DPDK cannot open", request->device);
}

int eal_start(const struct dpdk_request *request, uint16_t *port, struct problem *problem)
{
    wordexp_t extra = {0};
    cpu_set_t affinity;

    if (request->first)
        return add_second(request, port, problem);
    if (request->extra_arguments && (wordexp(request->extra_arguments, &extra, WRDE_NOCMD) != 0 ||
                                     extra.we_wordc > MAX_ARGUMENTS))
        return problem_set(problem, -EINVAL, "quote them as for a shell, and give at most 128",
                           "cannot split --dpdk-args into words");

    /* Whoever asks DPDK to say more wants to read it. */
    if (!request->extra_arguments || !strstr(request->extra_arguments, "--log-level")) {
        warn = request->warn;
        capture = fmemopen(captured, sizeof captured - 1, "w");
        relay = fopencookie(NULL, "w", (cookie_io_functions_t){.write = relay_message});
    }
    eal_capture();

    sched_getaffinity(0, sizeof affinity, &affinity);

    const int error = start_with(request, &extra);

    sched_setaffinity(0, sizeof affinity, &affinity);
    wordfree(&extra);
    *port = error ? RTE_MAX_ETHPORTS : rte_eth_find_next(0);
    if (*port < RTE_MAX_ETHPORTS)
        return 0;
    return eal_problem(problem, error ? error : -ENODEV, fix_for(request), "DPDK cannot open",
                       request->device);
}

__attribute__((visibility("default"))) dpdk_knows_function weft_dpdk_knows;

bool weft_dpdk_knows(const char *device)
{
    struct rte_devargs parsed = {0};

    eal_capture();

    const int error = rte_devargs_parse(&parsed, device);

    eal_stop_capturing();
    if (error)
        return false;
    free(parsed.data);
    return parsed.bus == rte_bus_find_by_name("vdev") && parsed.name[0];
}
