/* What the parts of the DPDK module share. */
#pragma once

#include <rte_ethdev.h>

#include "dpdk/gate.h"
#include "dpdk/module.h"

/* A frame lives in its mbuf's private area, which follows the mbuf. */
static inline struct frame *frame_in(struct rte_mbuf *mbuf)
{
    return (struct frame *)(mbuf + 1);
}

static inline struct rte_mbuf *mbuf_of(struct frame *frame)
{
    return (struct rte_mbuf *)frame - 1;
}

struct dpdk_device {
    struct packet_device packet;
    uint16_t port;
    struct gate *gate; /* for memif; else NULL */
    bool borrows_gate; /* from the first device */
    bool interrupts;
    uint16_t ring_size;
    _Atomic uint64_t refusals; /* frames that it would not segment, and so never saw */
    int interrupt_fds[MAX_QUEUES];
    unsigned socket_count; /* for net_af_packet; else 0 */
    int sockets[MAX_QUEUES];
    unsigned pool_count;
    struct rte_mempool *pools[]; /* by reactor */
};

/* af_packet.c */

int af_packet_find_sockets(struct dpdk_device *device, unsigned interface);

/* eal.c */

/* Starts the EAL or adds the second device, and finds the port. The caller keeps its CPUs. */
int eal_start(const struct dpdk_request *request, uint16_t *port, struct problem *problem);

/* Describes a failure, with what DPDK said about it, and returns `error`. */
int eal_problem(struct problem *problem, int error, const char *fix, const char *what,
                const char *device);

/* From now on DPDK's messages are held back, for eal_problem. */
void eal_capture(void);

/* From now on they go to the request's `warn`. */
void eal_stop_capturing(void);

/* groups.c */

void dpdk_admit_groups(struct packet_device *packet, const struct group_port *groups, size_t count);

/* queue.c */

int dpdk_open_queue(struct packet_device *device, unsigned reactor, struct packet_queue **out,
                    struct problem *problem);

/* state.c */

int dpdk_read_state(struct packet_device *packet, weft_device *out);
