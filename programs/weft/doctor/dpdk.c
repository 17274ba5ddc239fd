/*
 * Examining DPDK. It is started on a device that goes nowhere, since opening the real one would
 * reset a NIC, or make an interface or a socket.
 */
#include <dlfcn.h>
#include <limits.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config.h"
#include "doctor.h"

/* Copies the value of `key`, as ",iface=", and returns whether the device has one. */
static bool argument_of(const char *device, const char *key, char *value, size_t size)
{
    const char *found = strstr(device, key);

    if (found) {
        found += strlen(key);
        snprintf(value, size, "%.*s", (int)strcspn(found, ","), found);
    }
    return found != NULL;
}

static bool is_kind(const char *device, const char *driver)
{
    return strncmp(device, driver, strlen(driver)) == 0;
}

static void check_memif_socket(struct exam *exam, const char *device)
{
    char path[256];

    if (strstr(device, ",role=server") && strstr(device, ",socket-abstract=no") &&
        argument_of(device, ",socket=", path, sizeof path) && access(path, F_OK) == 0) {
        report(exam, PROBLEM, "%s exists, and a memif server must make it", path);
        suggest(exam, ADVICE, "stop the server that has it, or if that was killed, remove it");
    }
}

static void examine_virtual_device(struct exam *exam, const char *device)
{
    static const struct {
        const char *driver;
        uint64_t capabilities;
        bool joins_interface;
    } kinds[] = {
        {"net_af_packet", CAPABILITY(NET_RAW), true},
        {"net_af_xdp", CAPABILITY(NET_ADMIN) | CAPABILITY(NET_RAW) | CAPABILITY(BPF), true},
        {"net_pcap", CAPABILITY(NET_RAW), true},
        {"net_tap", CAPABILITY(NET_ADMIN), false},
    };
    char interface[256];
    const bool named = argument_of(device, ",iface=", interface, sizeof interface);

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!is_kind(device, kinds[i].driver) || (kinds[i].joins_interface && !named))
            continue;
        check_capabilities(exam, PROBLEM, kinds[i].driver, kinds[i].capabilities);
        if (kinds[i].joins_interface && !if_nametoindex(interface)) {
            report(exam, PROBLEM, "there is no interface named %s", interface);
            suggest(exam, ADVICE, "choose one that ip link lists");
        }
    }
    if (is_kind(device, "net_tap"))
        check_device_file(exam, "/dev/net/tun", "tun");
    if (is_kind(device, "net_memif"))
        check_memif_socket(exam, device);
    report(exam, NOTE,
           "the device was not opened, so its other arguments and its peer are untried");
}

/* Precondition: DPDK has started, which is when it loads its drivers. */
static bool has_driver_for(const char *device)
{
    dpdk_knows_function *knows =
        dlsym(dlopen(DPDK_MODULE_NAME, RTLD_NOW | RTLD_NOLOAD), DPDK_KNOWS_SYMBOL);

    return knows && knows(device);
}

static void examine_named_device(struct exam *exam, const char *device)
{
    char address[PCI_ADDRESS_SIZE];
    char uuid[VMBUS_NAME_SIZE];

    if (if_nametoindex(device)) {
        report(exam, PROBLEM, "%s is the kernel's name for an interface, which DPDK does not take",
               device);
        if (vmbus_of_interface(device, uuid))
            suggest(exam, OPTION, "--device %s", uuid);
        else if (pci_of_interface(device, address))
            suggest(exam, OPTION, "--device %s", address);
        else
            suggest(exam, OPTION, "--device %s",
                    QUOTED(WEFT_TEXT("net_af_packet0,iface=%s", device)));
    } else if (has_driver_for(device)) {
        examine_virtual_device(exam, device);
    } else {
        report(exam, PROBLEM, "%s is no PCI address, and DPDK has no virtual device of that name",
               device);
        suggest(exam, ADVICE, "check the name, as net_memif0, and that its driver is installed");
    }
}

/* The EAL makes a directory even when it will put nothing there, and never removes it. */
static int start_without_trace(struct trial *trial, const struct exam *exam)
{
    const char *temporary = getenv("TMPDIR");
    char directory[PATH_MAX];
    char path[PATH_MAX];

    weft_format(directory, sizeof directory, "%s/weft-doctor-XXXXXX",
                temporary ? temporary : "/tmp");
    /* Where it cannot make one, it does without. */
    setenv("RUNTIME_DIRECTORY", mkdtemp(directory) ? directory : "/dev/null", 1);

    const int error = trial_start(trial, exam);

    rmdir(weft_format(path, sizeof path, "%s/dpdk/rte", directory));
    rmdir(weft_format(path, sizeof path, "%s/dpdk", directory));
    rmdir(directory);
    return error;
}

static bool is_hardware(const char *device)
{
    return pci_parse(device, (char[PCI_ADDRESS_SIZE]){0}) || dpdk_is_vmbus(device);
}

/* `mapped` is what DPDK would map for it. Returns whether that must be hugepages. */
static bool examine_hardware(struct exam *exam, const char *device, size_t mapped)
{
    char address[PCI_ADDRESS_SIZE];

    if (pci_parse(device, address))
        return examine_pci(exam, address, mapped);
    examine_vmbus(exam, device);
    return true;
}

void examine_dpdk(struct exam *exam)
{
    const struct dpdk_request request = drivers_dpdk_request(exam->settings, exam->placement);
    const size_t memory = dpdk_memory_size(&request);
    const bool gigantic = gets_hugepages(exam, memory, GIGANTIC_PAGE_SIZE);
    const bool huge = gigantic || gets_hugepages(exam, memory, HUGEPAGE_SIZE);
    const size_t mapped = gigantic ? roundup(memory, GIGANTIC_PAGE_SIZE)
                                   : memory + (huge ? 0 : DPDK_SPARE_ADDRESS_SPACE);
    char address[PCI_ADDRESS_SIZE];
    struct dpdk_devices devices = {0};
    bool needs_huge = false;
    static struct trial trial;

    if (request.device && dpdk_check_devices(&request, &devices, &trial.problem)) {
        report_problem(exam, PROBLEM, &trial.problem);
        return;
    }
    for (unsigned i = 0; i < devices.count; i++)
        if (is_hardware(devices.names[i]))
            needs_huge |= examine_hardware(exam, devices.names[i], mapped);
    check_hugepages(exam, gigantic ? 0 : memory, needs_huge && !huge);
    if (huge && !gigantic && pci_parse(devices.names[0], address))
        check_node_hugepages(exam, pci_numa_node(address), memory);

    trial_init(&trial, exam, DRIVER_DPDK);
    trial.settings.device = "net_null0,no-rx=1";
    trial.settings.hugepages = huge ? HUGEPAGES_AUTO : HUGEPAGES_OFF;
    trial.settings.mtu = 0;
    trial.settings.queues = 1;
    if (start_without_trace(&trial, exam)) {
        report_problem(exam, PROBLEM, &trial.problem);
        return;
    }
    if (devices.count == 0)
        report(exam, NOTE, "no device was examined: name one with --device");
    for (unsigned i = 0; i < devices.count; i++)
        if (!is_hardware(devices.names[i]))
            examine_named_device(exam, devices.names[i]);
}
