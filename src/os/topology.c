/* Reading it from /sys and /proc. */
#include "os/topology.h"

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "os/file.h"

/*
 * No interface of Linux 6.1 ties a queue to its interrupt, but drivers end the name with its
 * number: eth0-TxRx-3, mlx5_comp3@pci:0000:3b:00.0, virtio1-input.3. Returns that, or -1.
 */
static long queue_named(char *name)
{
    char *end = name + strcspn(name, "@\n");

    *end = '\0';
    if (!strcasestr(name, "rx") && !strstr(name, "comp") && !strstr(name, "input"))
        return -1;
    while (end > name && isdigit((unsigned char)end[-1]))
        end--;
    return *end ? strtol(end, NULL, 10) : -1;
}

void topology_queue_interrupts(const char *root, const char *interface,
                               struct queue_interrupt *interrupts, unsigned count)
{
    char path[PATH_MAX];
    char text[128];
    glob_t found = {0};

    for (unsigned queue = 0; queue < count; queue++)
        interrupts[queue] = (struct queue_interrupt){-1, -1};
    /* A virtio device is a child of the PCI device that has the interrupts. */
    glob(weft_format(path, sizeof path, "%s/sys/class/net/%s/device/{.,..}/msi_irqs/*", root,
                     interface),
         GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *irq = strrchr(found.gl_pathv[i], '/') + 1;
        const bool named =
            file_read(weft_format(path, sizeof path, "%s/sys/kernel/irq/%s/actions", root, irq),
                      text, sizeof text);
        const long queue = named ? queue_named(text) : -1;

        if (queue >= 0 && queue < count &&
            file_read(
                weft_format(path, sizeof path, "%s/proc/irq/%s/effective_affinity_list", root, irq),
                text, sizeof text) &&
            isdigit((unsigned char)text[0]))
            interrupts[queue] =
                (struct queue_interrupt){(int)strtol(irq, NULL, 10), (int)strtol(text, NULL, 10)};
    }
    globfree(&found);
}

void topology_queue_cpus(const char *root, const char *interface, int *cpus, unsigned count)
{
    struct queue_interrupt interrupts[count];

    topology_queue_interrupts(root, interface, interrupts, count);
    for (unsigned queue = 0; queue < count; queue++)
        cpus[queue] = interrupts[queue].cpu;
}

bool topology_local_cpus(const char *root, const char *device, char *list, int size)
{
    static const char *const places[] = {
        "%s/sys/class/net/%.*s/device/local_cpulist",
        "%s/sys/bus/pci/devices/%.*s/local_cpulist",
        "%s/sys/bus/pci/devices/0000:%.*s/local_cpulist",
    };
    char path[PATH_MAX];

    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        if (file_read(
                weft_format(path, sizeof path, places[i], root, (int)strcspn(device, ", "), device),
                list, size)) {
            list[strcspn(list, "\n")] = '\0';
            return true;
        }
    }
    return false;
}
