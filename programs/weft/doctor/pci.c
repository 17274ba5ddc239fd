/* Whether DPDK could take a PCI or vmbus device, from sysfs alone: its driver, IOMMU and VFIO. */
#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"
#include "os/file.h"

#define DEVICES "/sys/bus/pci/devices"
#define VMBUS "/sys/bus/vmbus"

/* The class of Hyper-V's network devices. */
#define NETVSC_CLASS "f8615163-df3e-46c5-913f-f2d2f965ed0e"

enum { NAME_SIZE = 64 };

bool pci_parse(const char *device, char address[PCI_ADDRESS_SIZE])
{
    unsigned long parts[4] = {0};
    const char *first_colon = strchr(device, ':');
    const size_t length = strcspn(device, ",");
    const bool has_domain = first_colon && memrchr(device, ':', length) != first_colon;

    for (size_t i = !has_domain; i < COUNT_OF(parts); i++) {
        const size_t digits = strspn(device, "0123456789abcdefABCDEF");
        const char end = device[digits];

        if (digits == 0 || digits > 8 || (end != "::.,"[i] && (i < 3 || end)))
            return false;
        parts[i] = strtoul(device, NULL, 16);
        device += digits + 1;
    }
    snprintf(address, PCI_ADDRESS_SIZE, "%04lx:%02lx:%02lx.%lx", parts[0], parts[1], parts[2],
             parts[3]);
    return true;
}

/* The last part of where a path leads, or "" if it leads nowhere. */
static const char *name_behind(const char *path, char name[NAME_SIZE])
{
    char target[PATH_MAX];

    return weft_format(name, NAME_SIZE, "%s", realpath(path, target) ? basename(target) : "");
}

#define LINK_OF(address, link)                                                                     \
    name_behind(WEFT_TEXT(DEVICES "/%s/" link, address), (char[NAME_SIZE]){0})

bool pci_of_interface(const char *interface, char address[PCI_ADDRESS_SIZE])
{
    char name[NAME_SIZE];

    /* A virtio device is a child of the PCI device. */
    return pci_parse(name_behind(WEFT_TEXT("/sys/class/net/%s/device", interface), name),
                     address) ||
           pci_parse(name_behind(WEFT_TEXT("/sys/class/net/%s/device/..", interface), name),
                     address);
}

long pci_numa_node(const char *address)
{
    return number_in(WEFT_TEXT(DEVICES "/%s/numa_node", address), -1);
}

static bool is_one_of(const char *name, const char *const *names)
{
    return option_choose(name, names) >= 0;
}

static bool file_begins(const char *path, const char *start)
{
    char text[NAME_SIZE];

    return file_read(path, text, sizeof text) && strncmp(text, start, strlen(start)) == 0;
}

static void report_no_iommu(struct exam *exam, const char *address)
{
    report(exam, PROBLEM, "%s is behind no IOMMU, which vfio-pci needs", address);
    suggest(exam, ADVICE,
            "turn on VT-d, AMD-Vi or the SMMU in the firmware, and on Intel boot with "
            "intel_iommu=on iommu=pt");
    suggest(exam, ADVICE,
            "where there is none, as in most virtual machines, use --driver xdp, or let the device "
            "write anywhere: modprobe vfio enable_unsafe_noiommu_mode=1");
}

/* The kernel gives out a group only if no driver of its own does DMA in it. */
static void check_group(struct exam *exam, const char *address)
{
    static const char *const harmless[] = {"", "vfio-pci", "pci-stub", "pcieport", NULL};
    glob_t members = {0};
    bool reported = false;

    glob(WEFT_TEXT(DEVICES "/%s/iommu_group/devices/*", address), 0, NULL, &members);
    for (size_t i = 0; i < members.gl_pathc; i++) {
        const char *member = basename(members.gl_pathv[i]);
        const char *driver = LINK_OF(member, "driver");

        if (strcmp(member, address) == 0 || is_one_of(driver, harmless))
            continue;
        if (!reported) {
            report(exam, PROBLEM, "%s shares its IOMMU group with %s, which %s drives", address,
                   member, driver);
            suggest(exam, ADVICE, "move the card to another slot; or, if the host can spare them:");
        }
        reported = true;
        suggest(exam, AS_ROOT, "echo %s >" DEVICES "/%s/driver/unbind", member, member);
    }
    globfree(&members);
}

static void report_unbound(struct exam *exam, const char *address, const char *driver)
{
    report(exam, PROBLEM, "%s is bound to %s, not to vfio-pci", address,
           *driver ? driver : "no driver");
    if (*driver)
        suggest(exam, ADVICE, "if the host can spare it, since it loses the interface:");
    suggest(exam, AS_ROOT, "weft-host-setup --device %s --vfio --apply", address);
}

static void check_physical_addresses(struct exam *exam, const char *address, uint64_t capabilities)
{
    report(exam, WARNING, "no IOMMU confines %s, so it can write anywhere in memory", address);
    check_capabilities(exam, PROBLEM, "DMA without an IOMMU", CAPABILITY(SYS_ADMIN) | capabilities);
}

static void check_locked_memory(struct exam *exam, size_t memory)
{
    if (memory > lockable_bytes())
        report_locked_memory(exam, "DMA", memory);
}

/* Returns whether there is no IOMMU. */
static bool examine_vfio(struct exam *exam, const char *address, size_t memory)
{
    const char *group = LINK_OF(address, "iommu_group");
    const bool unconfined =
        file_begins(WEFT_TEXT(DEVICES "/%s/iommu_group/name", address), "vfio-noiommu");

    check_device_file(exam, "/dev/vfio/vfio", "vfio-pci");
    check_device_file(exam, WEFT_TEXT("/dev/vfio/%s%s", unconfined ? "noiommu-" : "", group),
                      "vfio-pci");
    if (unconfined)
        check_physical_addresses(exam, address, CAPABILITY(SYS_RAWIO));
    else
        check_locked_memory(exam, memory);
    return unconfined;
}

/* DPDK works through the kernel's driver, and not instead of it. */
static void examine_bifurcated(struct exam *exam, const char *address, const char *driver,
                               size_t memory)
{
    const char *module = strcmp(driver, "mana") == 0        ? "mana_ib"
                         : strcmp(driver, "mlx4_core") == 0 ? "mlx4_ib"
                                                            : "mlx5_ib";
    glob_t verbs = {0};

    if (glob(WEFT_TEXT(DEVICES "/%s/infiniband_verbs/*", address), 0, NULL, &verbs) == 0) {
        check_device_file(exam, WEFT_TEXT("/dev/infiniband/%s", basename(verbs.gl_pathv[0])),
                          "ib_uverbs");
    } else {
        report(exam, PROBLEM, "%s has no verbs device, which DPDK reaches it through", address);
        suggest(exam, AS_ROOT, "modprobe -a ib_uverbs %s", module);
    }
    globfree(&verbs);
    check_capabilities(exam, PROBLEM, driver, CAPABILITY(NET_RAW));
    check_locked_memory(exam, memory);
}

static void report_taken_from_kernel(struct exam *exam, const char *address, const char *driver,
                                     const char *wanted)
{
    report(exam, PROBLEM, "%s is bound to %s, and DPDK needs it to stay with %s", address,
           *driver ? driver : "no driver", wanted);
    suggest(exam, AS_ROOT, "modprobe %s && dpdk-devbind.py --bind %s %s", wanted, wanted, address);
}

bool examine_pci(struct exam *exam, const char *address, size_t memory)
{
    static const char *const bifurcated[] = {"mlx4_core", "mlx5_core", "mana", NULL};
    static const char *const uio[] = {"uio_pci_generic", "igb_uio", NULL};
    const char *driver = LINK_OF(address, "driver");

    if (!file_begins(WEFT_TEXT(DEVICES "/%s/class", address), "0x02")) {
        report(exam, PROBLEM, "there is no network device at %s", address);
        suggest(exam, ADVICE, "choose one that lspci -D lists as an Ethernet controller");
        return false;
    }
    report(exam, NOTE, "the device was not opened, so whether DPDK has its driver is untried");
    if (is_one_of(driver, bifurcated)) {
        examine_bifurcated(exam, address, driver, memory);
        return false;
    }

    char vendor[NAME_SIZE] = "";

    file_read(WEFT_TEXT(DEVICES "/%s/vendor", address), vendor, sizeof vendor);

    const char *wanted = dpdk_bifurcated_driver(strtol(vendor, NULL, 16));

    if (wanted) {
        report_taken_from_kernel(exam, address, driver, wanted);
        return false;
    }
    if (is_one_of(driver, uio)) {
        check_physical_addresses(exam, address, 0);
        return true;
    }
    if (!*LINK_OF(address, "iommu_group") &&
        !file_begins("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "Y"))
        report_no_iommu(exam, address);
    check_group(exam, address);
    if (strcmp(driver, "vfio-pci") == 0)
        return examine_vfio(exam, address, memory);
    report_unbound(exam, address, driver);
    return false;
}

bool vmbus_of_interface(const char *interface, char uuid[VMBUS_NAME_SIZE])
{
    char name[NAME_SIZE];

    /* On Azure, a virtual function's master is the synthetic device. */
    if (!dpdk_is_vmbus(name_behind(WEFT_TEXT("/sys/class/net/%s/device", interface), name)) &&
        !dpdk_is_vmbus(name_behind(WEFT_TEXT("/sys/class/net/%s/master/device", interface), name)))
        return false;
    weft_format(uuid, VMBUS_NAME_SIZE, "%s", name);
    return true;
}

void examine_vmbus(struct exam *exam, const char *device)
{
    char uuid[VMBUS_NAME_SIZE];
    char name[NAME_SIZE];
    glob_t uio = {0};

    weft_format(uuid, sizeof uuid, "%s", device);
    for (char *at = uuid; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (!file_begins(WEFT_TEXT(VMBUS "/devices/%s/class_id", uuid), "{" NETVSC_CLASS)) {
        report(exam, PROBLEM, "there is no vmbus network device named %s", uuid);
        suggest(exam, ADVICE, "run weft doctor with the interface's name as --device, to get it");
        return;
    }
    report(exam, NOTE, "the device was not opened, so whether DPDK has net_netvsc is untried");
    check_physical_addresses(exam, uuid, 0);

    const char *driver = name_behind(WEFT_TEXT(VMBUS "/devices/%s/driver", uuid), name);

    if (glob(WEFT_TEXT(VMBUS "/devices/%s/uio/*", uuid), 0, NULL, &uio) == 0) {
        check_device_file(exam, WEFT_TEXT("/dev/%s", basename(uio.gl_pathv[0])), "uio_hv_generic");
    } else {
        report(exam, PROBLEM, "%s is bound to %s, not to uio_hv_generic", uuid,
               *driver ? driver : "no driver");
        suggest(exam, ADVICE, "if the host can spare it, since it loses the interface:");
        suggest(exam, AS_ROOT, "modprobe uio_hv_generic");
        suggest(exam, AS_ROOT, "echo uio_hv_generic >" VMBUS "/devices/%s/driver_override", uuid);
        if (*driver)
            suggest(exam, AS_ROOT, "echo %s >" VMBUS "/drivers/%s/unbind", uuid, driver);
        suggest(exam, AS_ROOT, "echo %s >" VMBUS "/drivers/uio_hv_generic/bind", uuid);
    }
    globfree(&uio);
}
