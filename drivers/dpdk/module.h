/* Between the library and its DPDK module, which it loads only when asked for that driver. */
#pragma once

#include "stack/packet.h"

enum { DPDK_RING_SIZE = 1024 };

/*
 * Without hugepages the EAL cannot grow, and the number of queues is not known yet. Only what is
 * used takes memory.
 */
#define DPDK_SPARE_ADDRESS_SPACE (512 * MIB)

struct dpdk_request {
    const char *device;
    struct packet_device *first; /* if this request is for the second device */
    unsigned device_count;
    const char *extra_arguments; /* may be NULL */
    unsigned reactor_count;
    unsigned queue_count; /* 0 to choose */
    uint16_t ring_size;
    uint16_t mtu;
    int first_cpu;
    bool promiscuous;
    bool hugepages;
    bool interrupts;                /* where the device has them */
    void (*warn)(const char *line); /* for what DPDK says once it runs, on any thread */
};

/* Some NICs use only whole KiB of a buffer, and leave room for the CRC and a second tag. */
static inline size_t dpdk_frame_capacity(const struct dpdk_request *request)
{
    return MAX(2 * KIB, roundup(request->mtu + FRAME_OVERHEAD + 8U, KIB));
}

/* Each reactor's frames, and the EAL's and the device's own tables. */
static inline size_t dpdk_memory_size(const struct dpdk_request *request)
{
    const size_t rings = howmany(request->ring_size, DPDK_RING_SIZE);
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
