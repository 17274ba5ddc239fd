/* One reactor's queues on each of the device's ports. It sends on the first of them. */
#pragma once

#include "dpdk/dpdk.h"

enum {
    BURST = 64,
    BURST_UNIT = 8, /* a vectorised driver gives nothing when asked for fewer */
};

/* A receive queue of a running port. */
struct source {
    uint16_t port;
    uint16_t index;
    uint8_t member;
    bool collecting;
    bool needs_sifting;
    bool has_timestamps;
};

struct dpdk_queue {
    struct packet_queue packet;
    struct dpdk_device *device;
    struct rte_mempool *pool;
    unsigned lcore;          /* of the thread that opened it */
    uint64_t timestamp_flag; /* that of any of the ports, or 0 */
    const struct gate *gate;
    struct gate_slot *slot;
    uint16_t first_index; /* which is the reactor's number. Every `reactor_count`th follows */

    bool interrupts_on;
    bool about_to_sleep;
    uint8_t have_interrupted; /* a bit for each member */

    bool must_prod; /* a port may hold frames that it sends only when asked again */
    bool has_just_sent;
    bool needs_prodding;

    /* While the port takes nothing. */
    weft_time blocked_since; /* else 0 */
    weft_time blocked_until;
    weft_time front_since;
    bool dropped_segments;

    /* Received, and not yet asked for. */
    unsigned held_count;
    struct frame *held[BURST];

    /* What follows from `state`, which is the gate's as last seen. */
    uint64_t state;
    struct port_roles roles;
    unsigned sender_count;
    struct dpdk_port *senders[MAX_BOND_MEMBERS];
    unsigned source_count;
    unsigned next_source;
    struct source sources[];
};

static inline struct dpdk_queue *queue_of(struct packet_queue *packet)
{
    return container_of(packet, struct dpdk_queue, packet);
}

/* queue.c */

void queue_follow_gate(struct dpdk_queue *queue, uint64_t state);

/* Precondition: the queue has entered the gate. Returns whether every port did so. */
bool queue_set_interrupts(struct dpdk_queue *queue, bool on);

/* The ports may be touched only between this and gate_leave. */
static inline void queue_enter_gate(struct dpdk_queue *queue)
{
    const uint64_t state = gate_enter(queue->gate, queue->slot);

    if (unlikely(state != queue->state))
        queue_follow_gate(queue, state);
}

/* receive.c */

size_t queue_receive(struct packet_queue *packet, struct frame **frames, size_t count);
void queue_make_frames(struct dpdk_queue *queue, struct rte_mbuf **mbufs, struct frame **frames,
                       size_t count);

/* transmit.c */

size_t queue_transmit(struct packet_queue *packet, struct frame **frames, size_t count);

/* Precondition: the queue has entered the gate. */
void queue_prod(struct dpdk_queue *queue);
