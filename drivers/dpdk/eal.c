/* Deriving the EAL's arguments, starting it, and turning its log into one message. */
#include <glob.h>
#include <libgen.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_pci.h>
#include <sched.h>
#include <wordexp.h>

#include "dpdk/dpdk.h"

enum { MAX_EXTRA_ARGUMENTS = 128, MAX_DERIVED_ARGUMENTS = 128, MAX_FOUND_DEVICES = 16 };
enum { ATTRIBUTE_SIZE = 32 };

/* An address that no NIC has. With it on the allow list, DPDK probes none but those beside it. */
#define NO_PCI_DEVICE "0000:00:00.0"

struct arguments {
    int count;
    const char *words[MAX_DERIVED_ARGUMENTS + MAX_EXTRA_ARGUMENTS];
    bool uses_pci;
    unsigned found_count; /* the PCI devices that others need */
    char found[MAX_FOUND_DEVICES][64];
};

/* DPDK's log during start-up. Its first lines name the cause, and the rest follow from them. */
static char captured[320];
static FILE *capture;

static FILE *relay; /* its log after that */
static void (*warn)(const char *line);

static bool parse_pci(const char *text, size_t length, struct rte_pci_addr *address)
{
    char word[32];

    snprintf(word, sizeof word, "%.*s", (int)length, text);
    return rte_pci_addr_parse(word, address) == 0;
}

static bool is_pci_device(const char *device, struct rte_pci_addr *address)
{
    return parse_pci(device, strcspn(device, ","), address);
}

/* The first line of a file in sysfs, or "". */
static const char *attribute(const char *directory, const char *name, char text[ATTRIBUTE_SIZE])
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", directory, name);

    FILE *file = fopen(path, "re");

    if (!file || !fgets(text, ATTRIBUTE_SIZE, file))
        *text = '\0';
    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return text;
}

/* Or "". */
static const char *bifurcated_driver(const char *directory)
{
    const char *vendor = attribute(directory, "vendor", (char[ATTRIBUTE_SIZE]){0});
    const char *driver = dpdk_bifurcated_driver(strtol(vendor, NULL, 16));

    return driver ? driver : "";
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
    if (capture) {
        rewind(capture);
        memset(captured, 0, sizeof captured);
    }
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

static void add(struct arguments *arguments, const char *option, const char *value)
{
    arguments->words[arguments->count++] = option;
    if (value)
        arguments->words[arguments->count++] = value;
}

static void allow(struct arguments *arguments, const char *device)
{
    add(arguments, "-a", device);
    arguments->uses_pci = true;
}

static void allow_found(struct arguments *arguments, const char *address, size_t length,
                        const char *mac)
{
    if (arguments->found_count == MAX_FOUND_DEVICES)
        return;

    char *device = arguments->found[arguments->found_count++];

    snprintf(device, sizeof *arguments->found, "%.*s%s%s", (int)length, address,
             *mac ? ",mac=" : "", mac);
    allow(arguments, device);
}

/* net_bonding and net_failsafe name their members among their arguments. */
static void allow_members(struct arguments *arguments, const char *device)
{
    while (*device) {
        const size_t length = strcspn(device, ",=()");

        if (parse_pci(device, length, &(struct rte_pci_addr){0}))
            allow_found(arguments, device, length, "");
        device += length + (device[length] != '\0');
    }
}

/*
 * On Azure, net_netvsc sends through the virtual function that has its MAC address, if DPDK has
 * probed that. The kernel is the master of those whose synthetic devices it still drives.
 */
static void allow_virtual_functions(struct arguments *arguments)
{
    glob_t interfaces = {0};

    glob("/sys/bus/vmbus/devices/*/pci*/*/net/*", 0, NULL, &interfaces);
    for (size_t i = 0; i < interfaces.gl_pathc; i++) {
        char *path = interfaces.gl_pathv[i];
        char mac[ATTRIBUTE_SIZE];

        if (*attribute(path, "master/ifindex", (char[ATTRIBUTE_SIZE]){0}))
            continue;
        attribute(path, "address", mac);

        const char *device = dirname(dirname(path));
        const char *address = strrchr(device, '/') + 1;

        /* One MANA device has all the machine's ports. */
        allow_found(arguments, address, strlen(address),
                    strcmp(bifurcated_driver(device), "mana") == 0 ? mac : "");
    }
    globfree(&interfaces);
}

static void add_device(struct arguments *arguments, const char *device)
{
    if (is_pci_device(device, &(struct rte_pci_addr){0})) {
        allow(arguments, device);
    } else if (dpdk_is_vmbus(device)) {
        allow(arguments, device);
        allow(arguments, NO_PCI_DEVICE); /* a virtual function may come later */
        allow_virtual_functions(arguments);
    } else {
        add(arguments, "--vdev", device);
        allow_members(arguments, device);
    }
}

static int start_with(const struct dpdk_request *request, const struct dpdk_devices *devices,
                      const wordexp_t *extra)
{
    char lcores[32];
    char megabytes[32];
    struct arguments arguments = {0};

    /* The reactors are Weft's threads, so the EAL gets only the one that it insists on. */
    snprintf(lcores, sizeof lcores, "0@%d", request->first_cpu);
    snprintf(megabytes, sizeof megabytes, "%zu",
             (dpdk_memory_size(request) + DPDK_SPARE_ADDRESS_SPACE) / MIB);
    add(&arguments, "weft", "--no-telemetry");
    add(&arguments, "--lcores", lcores);
    add(&arguments, "--log-level", "*:error");
    if (request->hugepages) {
        /* vhost-user can share only a few files. */
        add(&arguments, "--in-memory", "--single-file-segments");
    } else {
        add(&arguments, "--no-huge", "--no-shconf");
        add(&arguments, "-m", megabytes);
    }
    for (unsigned i = 0; i < devices->count; i++)
        add_device(&arguments, devices->names[i]);
    for (size_t i = 0; i < extra->we_wordc; i++)
        arguments.uses_pci |= strncmp(extra->we_wordv[i], "-a", 2) == 0 ||
                              strncmp(extra->we_wordv[i], "--allow", strlen("--allow")) == 0;
    /* Either way, no other device is probed. */
    if (!arguments.uses_pci)
        add(&arguments, "--no-pci", NULL);
    for (size_t i = 0; i < extra->we_wordc; i++)
        add(&arguments, extra->we_wordv[i], NULL);
    if (rte_eal_init(arguments.count, (char **)arguments.words) >= 0)
        return 0;
    return -(rte_errno ? rte_errno : EINVAL);
}

static const char *fix_for(const char *device)
{
    struct rte_pci_addr address;
    char directory[64];

    if (capture)
        fflush(capture);
    if (strstr(device, "net_memif") && strstr(captured, strerror(EADDRINUSE)))
        return "stop the memif server that has the socket, or if it was killed, remove the socket "
               "file";
    if (dpdk_is_vmbus(device))
        return "bind it to uio_hv_generic, reserve hugepages, and run as root; weft doctor gives "
               "the commands";
    if (!is_pci_device(device, &address))
        return "check the virtual device's name and arguments, that its DPDK driver is installed, "
               "and that this user may open it";
    snprintf(directory, sizeof directory, "/sys/bus/pci/devices/" PCI_PRI_FMT, address.domain,
             address.bus, address.devid, address.function);
    if (*bifurcated_driver(directory))
        return "keep it bound to the kernel's driver, install rdma-core's providers and its DPDK "
               "driver, and run with access to /dev/infiniband, CAP_NET_RAW and CAP_IPC_LOCK";
    return "check the address with dpdk-devbind.py --status, bind it to vfio-pci, and run with "
           "access to /dev/vfio and CAP_IPC_LOCK";
}

static bool is_port_of(uint16_t port, const char *device)
{
    const size_t length = strcspn(device, ",");
    struct rte_eth_dev_info info;
    struct rte_pci_addr wanted;
    struct rte_pci_addr actual;

    if (rte_eth_dev_info_get(port, &info) != 0)
        return false;

    const char *name = rte_dev_name(info.device);

    if (is_pci_device(device, &wanted) && is_pci_device(name, &actual))
        return rte_pci_addr_cmp(&wanted, &actual) == 0;
    return strlen(name) == length && strncasecmp(name, device, length) == 0;
}

/* A device may bring others with it, which can have the lower numbers. */
static int find_port(const char *device, uint16_t *port)
{
    RTE_ETH_FOREACH_DEV (*port) {
        if (is_port_of(*port, device))
            return 0;
    }
    /* This one is no port itself. It makes one for the interface that it is given. */
    if (strncmp(device, "net_vdev_netvsc", strlen("net_vdev_netvsc")) == 0)
        *port = rte_eth_find_next_owned_by(0, RTE_ETH_DEV_NO_OWNER);
    return *port < RTE_MAX_ETHPORTS ? 0 : -ENODEV;
}

static int start_first(const struct dpdk_request *request, const struct dpdk_devices *devices,
                       struct problem *problem)
{
    wordexp_t extra = {0};
    cpu_set_t affinity;

    if (request->extra_arguments && (wordexp(request->extra_arguments, &extra, WRDE_NOCMD) != 0 ||
                                     extra.we_wordc > MAX_EXTRA_ARGUMENTS))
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

    const int error = start_with(request, devices, &extra);

    sched_setaffinity(0, sizeof affinity, &affinity);
    wordfree(&extra);
    if (!error)
        return 0;
    return eal_problem(problem, error, fix_for(request->device), "DPDK cannot open",
                       request->device);
}

int eal_start(const struct dpdk_request *request, const struct dpdk_devices *devices,
              uint16_t *ports, struct problem *problem)
{
    if (request->first) {
        eal_capture();
        rte_dev_probe(request->device); /* if it fails, there is no port */
    } else {
        const int error = start_first(request, devices, problem);

        if (error)
            return error;
    }
    for (unsigned i = 0; i < devices->count; i++)
        if (find_port(devices->names[i], &ports[i]) < 0)
            return eal_problem(problem, -ENODEV, fix_for(devices->names[i]), "DPDK cannot open",
                               devices->names[i]);
    return 0;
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
