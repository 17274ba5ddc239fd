/* Between the library and its DPDK module, which it loads only when asked for that driver. */
#pragma once

#include <pthread.h>
#include <weft/log.h>

#include "stack/ip/route.h"
#include "stack/packet.h"

enum { DPDK_RING_SIZE = 1024, MAX_BOND_MEMBERS = 8, DPDK_DEVICE_SIZE = 1024 };

enum bond_mode { BOND_NONE, BOND_ACTIVE_BACKUP, BOND_LACP };

/*
 * Without hugepages the EAL cannot grow, and the number of queues is not known yet. Only what is
 * used takes memory.
 */
#define DPDK_SPARE_ADDRESS_SPACE (512 * MIB)

struct dpdk_request {
    const char *device; /* for a bond, a list */
    enum bond_mode bond;
    const struct ip_config *ip;  /* NULL for the second device. It outlives the device */
    struct packet_device *first; /* if this request is for the second device */
    unsigned device_count;
    const char *extra_arguments; /* may be NULL */
    unsigned reactor_count;
    unsigned queue_count; /* 0 to choose */
    uint16_t ring_size;
    uint16_t mtu; /* 0 to choose */
    int first_cpu;
    bool promiscuous;
    bool hugepages;
    bool interrupts;                /* where the device has them */
    void (*warn)(const char *line); /* for what DPDK says once it runs, on any thread */
    void (*log)(weft_log_level level, const char *const *fields); /* as weft_log_fields */
    int (*start_thread)(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
};

/* Each with its arguments. A count past MAX_BOND_MEMBERS says only that there are too many. */
struct dpdk_devices {
    unsigned count;
    char names[MAX_BOND_MEMBERS][DPDK_DEVICE_SIZE];
};

/* An argument has an equals sign, so any other word after a comma is the next device. */
static inline size_t dpdk_device_length(const char *list)
{
    size_t length = strcspn(list, ", \t\r\n");

    while (list[length] == ',') {
        const char *word = list + length + 1;
        const size_t size = strcspn(word, ", \t\r\n");

        if (!memchr(word, '=', size))
            break;
        length += 1 + size;
    }
    return length;
}

static inline void dpdk_list_devices(const struct dpdk_request *request, struct dpdk_devices *out)
{
    const char *list = request->device ? request->device : "";

    for (out->count = 0; *(list += strspn(list, ", \t\r\n")); out->count++) {
        const size_t length = request->bond ? dpdk_device_length(list) : strlen(list);

        if (out->count < MAX_BOND_MEMBERS)
            snprintf(out->names[out->count], DPDK_DEVICE_SIZE, "%.*s", (int)length, list);
        list += length;
    }
}

static inline int dpdk_check_devices(const struct dpdk_request *request, struct dpdk_devices *out,
                                     struct problem *problem)
{
    dpdk_list_devices(request, out);
    if (request->bond ? out->count < 2 || out->count > MAX_BOND_MEMBERS : out->count == 0)
        return problem_set(problem, -EINVAL, "give --device once for each",
                           request->bond ? "--bond needs from 2 to 8 devices, and has %u"
                                         : "--driver dpdk needs a device, and has %u",
                           out->count);
    for (unsigned i = 0; i < out->count; i++) {
        const size_t length = strcspn(out->names[i], ",");

        for (unsigned j = 0; j < i; j++)
            if (strcspn(out->names[j], ",") == length &&
                strncasecmp(out->names[i], out->names[j], length) == 0)
                return problem_set(problem, -EINVAL,
                                   "give each member once, with a name of its own",
                                   "--device names %.*s twice", (int)length, out->names[i]);
    }
    return 0;
}

/* Azure's synthetic devices are named by a UUID. */
static inline bool dpdk_is_vmbus(const char *device)
{
    int length = 0;

    sscanf(device, "%*8[0-9a-fA-F]-%*4[0-9a-fA-F]-%*4[0-9a-fA-F]-%*4[0-9a-fA-F]-%*12[0-9a-fA-F]%n",
           &length);
    return length == 36;
}

/* For the NICs of a PCI vendor: the kernel's driver that DPDK works through, or NULL for none. */
static inline const char *dpdk_bifurcated_driver(long vendor)
{
    return vendor == 0x15b3 ? "mlx5_core" : vendor == 0x1414 ? "mana" : NULL;
}

/* Some NICs use only whole KiB of a buffer, and leave room for the CRC and a second tag. */
static inline size_t dpdk_frame_capacity(const struct dpdk_request *request)
{
    return MAX(2 * KIB, roundup(request->mtu + FRAME_OVERHEAD + 8U, KIB));
}

/* Each reactor's frames, and the EAL's and the device's own tables. */
static inline size_t dpdk_memory_size(const struct dpdk_request *request)
{
    struct dpdk_devices devices;

    dpdk_list_devices(request, &devices);

    const size_t rings = howmany(request->ring_size, DPDK_RING_SIZE) * MAX(devices.count, 1);
    const size_t each = (13 + 3 * rings) * (dpdk_frame_capacity(request) / KIB);

    return (16 + each * request->reactor_count * request->device_count) * MIB;
}

/* Starts the device, and for the first one DPDK, which works once in a process. */
typedef int dpdk_open_function(const struct dpdk_request *request, struct packet_device **out,
                               struct problem *problem);

#define DPDK_OPEN_SYMBOL "weft_dpdk_open"

/* Whether a driver claims a virtual device of this name. Precondition: DPDK has started. */
typedef bool dpdk_knows_function(const char *device);

#define DPDK_KNOWS_SYMBOL "weft_dpdk_knows"
