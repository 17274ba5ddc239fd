/*
 * A copy is in DPDK's heap, which every port can read. Its reactor has one reference, and each mbuf
 * that is attached has another. A port frees those when it likes, or on its supervisor's thread
 * when it stops, so a copy depends on nothing of the reactor's.
 */
#include "dpdk/external.h"

#include <rte_malloc.h>

#include "dpdk/queue.h"
#include "memory/shared.h"

#define LARGEST_COPY MIB /* less than a hugepage, so it lies in at most two */
#define ROOM_FOR_A_REACTOR (2 * MIB)

struct external {
    struct device_copy copy;
    struct rte_mbuf_ext_shared_info info;
    size_t size;
    rte_iova_t iova; /* of `bytes` */
    _Alignas(CACHE_LINE) uint8_t bytes[];
};

/* One for the process, as DPDK's heap is. */
static _Atomic size_t bytes_in_use;

static void free_external(void *address, void *opaque)
{
    struct external *external = opaque;

    bytes_in_use -= external->size;
    rte_free(external);
}

static void release(struct device_copy *copy)
{
    struct external *external = container_of(copy, struct external, copy);

    if (rte_mbuf_ext_refcnt_update(&external->info, -1) == 0)
        free_external(NULL, external);
}

/* A port whose peer is a process would have to tell it of each page that the heap gains. */
static bool allows_external_buffers(const struct dpdk_device *device)
{
    for (unsigned member = 0; member < device->port_count; member++)
        if (device->ports[member].quirks->peer_is_process)
            return false;
    return true;
}

/* rte_malloc_virt2iova takes only the start of an allocation. */
static rte_iova_t iova_of(const uint8_t *byte)
{
    if (rte_eal_iova_mode() == RTE_IOVA_VA)
        return (uintptr_t)byte;

    const struct rte_memseg *page = rte_mem_virt2memseg(byte, NULL);

    return page && page->iova != RTE_BAD_IOVA ? page->iova + RTE_PTR_DIFF(byte, page->addr)
                                              : RTE_BAD_IOVA;
}

/* With physical addresses, the next page may be anywhere. */
static bool is_contiguous(const struct external *external)
{
    const size_t last = external->size - 1;

    return external->iova != RTE_BAD_IOVA &&
           iova_of(external->bytes + last) == external->iova + last;
}

struct device_copy *external_copy(struct packet_queue *packet, const void *data, size_t size)
{
    const struct dpdk_queue *queue = queue_of(packet);

    if (size > LARGEST_COPY || !allows_external_buffers(queue->device) ||
        bytes_in_use + size > queue->device->request.reactor_count * ROOM_FOR_A_REACTOR)
        return NULL;

    struct external *external =
        rte_malloc_socket("weft", sizeof *external + size, CACHE_LINE, queue->pool->socket_id);

    if (!external)
        return NULL;
    *external = (struct external){
        .copy.release = release,
        .info = {.free_cb = free_external, .fcb_opaque = external},
        .size = size,
        .iova = iova_of(external->bytes),
    };
    if (!is_contiguous(external)) {
        rte_free(external);
        return NULL;
    }
    bytes_in_use += size;
    rte_mbuf_ext_refcnt_set(&external->info, 1);
    memcpy(external->bytes, data, size);
    return &external->copy;
}

void external_attach(struct frame *frame, struct device_copy *copy, size_t offset)
{
    struct external *external = container_of(copy, struct external, copy);

    frame->buffer.data = external->bytes + offset;
    rte_mbuf_ext_refcnt_update(&external->info, 1);
    rte_pktmbuf_attach_extbuf(mbuf_of(frame), frame->buffer.data, external->iova + offset,
                              (uint16_t)frame->buffer.size, &external->info);
}
