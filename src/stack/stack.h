/*
 * One reactor's TCP/IP stack. It does no I/O and reads no clock: frames and the time go in, and
 * frames and the next deadline come out. Only its reactor touches it.
 *
 * A turn is stack_advance, stack_input, the user's calls, and stack_flush. The user's calls on a
 * connection only take note, and stack_flush acts, so a hook may make any of them.
 */
#pragma once

#include "base/list.h"
#include "base/timer.h"
#include "os/counters.h"
#include "stack/flow_table.h"
#include "stack/frame_pool.h"
#include "stack/ip/route.h"
#include "stack/port_table.h"

struct destination_path;
struct stack;
struct tcp;
struct tcp_listener;
struct udp_socket;

struct stack_hooks {
    /* A block for a peer's SYN, on which tcp_init has been called, or NULL. */
    struct tcp *(*tcp_create)(struct stack *stack, struct tcp_listener *listener);
    /* `listener` is NULL for an active open. */
    void (*tcp_established)(struct tcp *tcp, struct tcp_listener *listener);
    /* The next bytes of the stream, as a chain. The hook adopts each buffer, or discards it. */
    void (*tcp_received)(struct tcp *tcp, struct buffer *first);
    void (*tcp_input_ended)(struct tcp *tcp);
    /* More of the output queue, or the FIN, has been sent for the first time. */
    void (*tcp_sent)(struct tcp *tcp);
    /* The stack's last use of the block. `error` is 0 if both streams ended cleanly. */
    void (*tcp_closed)(struct tcp *tcp, int error);
    /* Its queue is no longer empty. */
    void (*udp_readable)(struct udp_socket *socket);

    /* The rest join a stack to its siblings and its host. Each may be NULL. */

    /*
     * For a datagram, a fragment (whose protocol is IPPROTO_FRAGMENT and whose ports are 0), a
     * multicast query of either family (IPPROTO_IGMP), or a segment or ICMP error that matches no
     * connection. What is to a group has a subscription. Returns whether the flow is a sibling's,
     * which then has a copy of the frame. `opens` is true for a SYN.
     */
    bool (*divert)(struct stack *stack, const struct frame *frame, const struct flow *flow,
                   uint8_t protocol, bool opens);
    /* News of a neighbour or a path, from the wire, which the siblings need too. */
    void (*share)(struct stack *stack, const struct frame *frame);
    /* Whether a connect may use the flow: 0, -EAGAIN to try another, or an error to fail with. */
    int (*tcp_take_flow)(struct tcp *tcp, const struct flow *flow);
    /* These are about to be used, so what the user keeps for them is worth prefetching. */
    void (*tcp_expect)(struct tcp *const *tcps, size_t count);
    /* Replaces ARP and neighbour discovery. The answer comes by neighbor_update. */
    void (*resolve)(struct stack *stack, const union ip_address *ip);

    /* The rest are for a device that is shared with a host's kernel. There are all or none. */

    /* Replaces the routes of `ip`, for another host's unicast address. */
    struct way (*route)(struct stack *stack, const struct flow *flow, uint8_t protocol);
    /* Has the kernel send the frame's packet, or receive it if `way` is NULL. 0 or -errno. */
    int (*send_by_host)(struct stack *stack, const struct frame *frame, const union ip_address *to,
                        const struct way *way);
    /* Whether the kernel has applied NAT to a flow that it has just sent a packet of. */
    bool (*host_translates)(struct stack *stack, const struct flow *flow, uint8_t protocol);
    /* Whether a new flow had better be the kernel's. `listener` may be NULL, and `foreign` is the
     * route's. */
    bool (*tcp_leaves_to_host)(struct stack *stack, struct tcp_listener *listener,
                               const struct flow *flow, bool foreign);
    /* The connection has its flow. */
    void (*tcp_begun)(struct tcp *tcp);
};

/* What a host that shares the device asks of the stack. */
struct host_policy {
    bool filters;        /* a flow's first packets must pass through the kernel */
    bool routes_by_port; /* its routes may depend on a flow's protocol and ports */
    bool checks_sources; /* it has rp_filter on, and does not see the packets itself */
    bool takes_no_flows; /* new flows are all the kernel's */
};

struct stack_config {
    const struct stack_hooks *hooks;
    struct packet_queue *queue; /* only to allocate and free frames */
    struct heap *heap;
    struct budget_share *memory; /* for what it takes from malloc; may be NULL */
    struct counters *counters;
    const struct congestion_ops *congestion;
    struct hash_key secret; /* all that is unpredictable comes from it */
    uint32_t frame_capacity;
    unsigned spare_frames;       /* how many the stack may hold, in all its queues */
    uint32_t receive_buffer;     /* what a connection's input queue is let grow to, at first */
    uint32_t max_receive_buffer; /* and at most */
    size_t buffer_budget;        /* shared out among the accounts */
    uint16_t first_source_port;
    uint16_t last_source_port;
    bool offload_checksums;
    bool offload_segments;
    bool segments_only_ipv4;
    unsigned max_frame_parts;        /* as in struct packet_device */
    struct probe_times *probe_times; /* shared with the host's other stacks; may be NULL */
};

enum { STACK_OUTPUT_FRAMES = 256, STACK_LINK_FRAMES = 32 };

struct frame_batch {
    size_t count;
    struct frame *frames[STACK_OUTPUT_FRAMES + STACK_LINK_FRAMES];
};

/* Consecutive segments of one connection in one batch, which are delivered as one. */
struct tcp_run {
    struct tcp *tcp; /* NULL if there is none */
    const struct tcp_header *header;
    struct buffer *first;
    struct buffer *last;
    uint32_t echo;
};

/* Bytes of the budget. Each purpose has its own, so that a peer who fills one spoils no other. */
struct account {
    size_t spent;
    size_t limit;
};

/* Zeroed memory allows a whole burst. */
struct rate_limit {
    weft_time rested_at;
};

struct stack {
    struct stack_config config;
    weft_time now;
    weft_time catching_up_until; /* on frames that waited in a pause: TCP gives up on no peer */
    /* Changes with any route or neighbour's address, which makes paths be looked up again. */
    uint32_t path_generation;
    /* The bits of a flow that its path depends on, beside the destination. */
    uint64_t source_mask;
    uint64_t port_masks[2]; /* the second is UDP's */
    struct host_policy policy;
    int host_error; /* of the last packet that was sent by way of the host */

    struct flow_table connections;
    struct list tcp_pending; /* connections with something to send */
    bool backlogged;         /* some of those have waited for frames since an earlier turn */
    struct tcp_run run;
    struct list tcp_delivering; /* orphans that are not yet acknowledged to the end */
    struct list tcp_delivered;  /* the other orphans, oldest first */
    size_t orphan_count;
    struct account send_growth;    /* in flight, past TCP_FREE_FLIGHT for each connection */
    struct account receive_growth; /* of buffers, past their first size */
    struct account held;           /* beyond gaps */
    struct list tcp_holding;       /* what each connection holds there, oldest first */
    uint32_t next_ephemeral;
    /* The last peer for which the route's addresses had no port left, and what served instead. */
    struct {
        uint64_t peer_hash;
        weft_time until;
        unsigned range;
    } spare_source;

    struct flow_table time_waits;
    struct list time_wait_queue; /* oldest first */
    struct timer time_wait_timer;
    struct slab time_wait_slab;

    struct list reassemblies; /* of fragments, oldest first */
    unsigned reassembly_count;
    struct timer reassembly_timer;

    /* Frames held for each purpose, so that neither can take all. */
    unsigned datagram_frames;
    unsigned unresolved_frames;

    struct rate_limit reset_limit;
    struct rate_limit icmp_error_limit;
    struct rate_limit icmp_echo_limit;
    struct hash_key table_key;
    uint64_t random_count;
    uint16_t fragmented_count;

    struct frame_pool frames;
    struct frame_batch output; /* the caller transmits these, and removes those that went */
    struct frame_batch looped; /* to this host's own addresses; input at the next stack_advance */
    struct neighbor *neighbors;
    struct destination_path *paths;
    struct port_table tcp_listeners;
    struct port_table udp_sockets;
    struct subscription *subscriptions;
    size_t subscription_count;
    struct igmp_mld *igmp_mld; /* NULL unless this stack is the one that sends the host's reports */
    struct wheel wheel;
    struct ip_config ip;
};

/* Returns 0 or -ENOMEM. Either way, stack_destroy follows. */
int stack_init(struct stack *stack, const struct stack_config *config, const struct ip_config *ip,
               weft_time now);

/* Precondition: the user holds no frame, and has no listener or socket. */
void stack_destroy(struct stack *stack);

/* Sets the time and runs what is due. Returns whether frames were looped back. */
bool stack_advance(struct stack *stack, weft_time now);

/* Takes over the frames, whose `hops` the caller sets. */
void stack_input(struct stack *stack, struct frame *const *frames, size_t count);

/* The host's addresses, routes or MTU have changed. Neighbours are looked up afresh. */
void stack_configure(struct stack *stack, const struct ip_config *ip);

/* The host's routes or policy have changed. */
void stack_follow_host(struct stack *stack, struct host_policy policy);

/* Adds what connections have to send to stack->output, as far as that has room. */
void stack_flush(struct stack *stack);

/* Whether a turn is needed before stack->wheel.next_due, even if no frame arrives. */
static inline bool stack_has_work(const struct stack *stack)
{
    return !list_empty(&stack->tcp_pending) || stack->looped.count > 0 || stack->output.count > 0;
}

/* Unpredictable to a peer, and the same in each run with the same secret. */
static inline uint64_t stack_random(struct stack *stack)
{
    return hash_secure_words(&stack->config.secret, (const uint64_t[]){stack->random_count++}, 1);
}

/* The rest is for src/stack. */

#define COUNT(stack, counter) ((stack)->config.counters->counter++)

/* Frees a frame and counts why. */
#define DROP(stack, frame, counter) (COUNT(stack, counter), frame_free(&(stack)->frames, (frame)))

/* How many more frames can be sent in this turn. */
static inline size_t stack_room(const struct stack *stack)
{
    const size_t count = MAX(stack->output.count, stack->looped.count);

    return count < STACK_OUTPUT_FRAMES ? STACK_OUTPUT_FRAMES - count : 0;
}

static inline struct frame *stack_frame_if(struct stack *stack, bool has_room)
{
    struct frame *frame = likely(has_room) ? frame_alloc(&stack->frames) : NULL;

    if (unlikely(!frame))
        COUNT(stack, frame_shortages);
    return frame;
}

/* A frame to send, or NULL if there is none or the output is full. */
static inline struct frame *stack_new_frame(struct stack *stack)
{
    return stack_frame_if(stack, stack_room(stack) > 0);
}

/* For ARP, neighbour discovery and group reports, which must get out of a saturated link too. */
static inline struct frame *stack_new_link_frame(struct stack *stack)
{
    return stack_frame_if(stack, stack->output.count < COUNT_OF(stack->output.frames));
}

static inline bool stack_divert(struct stack *stack, const struct frame *frame,
                                const struct flow *flow, uint8_t protocol, bool opens)
{
    return stack->config.hooks->divert &&
           stack->config.hooks->divert(stack, frame, flow, protocol, opens);
}

static inline void stack_share(struct stack *stack, const struct frame *frame)
{
    if (frame->hops == 0 && stack->config.hooks->share)
        stack->config.hooks->share(stack, frame);
}

/* Whether one more reply is within about `per_second`, which is also the largest burst. */
bool stack_may_reply(struct stack *stack, struct rate_limit *limit, unsigned per_second);

void ether_add_tag(struct frame *frame, uint16_t vlan);

/*
 * Fills in the Ethernet header and queues the frame. It loops back if `to` is stack->ip.mac itself,
 * not just equal: a tap's two ends share an address. Precondition: the output has room.
 */
static inline void ether_output(struct stack *stack, struct frame *frame, const uint8_t *to,
                                uint16_t type)
{
    struct ether_header *header = (struct ether_header *)frame->buffer.data;
    struct frame_batch *batch = &stack->output;

    memcpy(header->destination, to, MAC_SIZE);
    memcpy(header->source, stack->ip.mac, MAC_SIZE);
    header->type = htons(type);
    if (unlikely(to == stack->ip.mac))
        batch = &stack->looped;
    else if (unlikely(stack->ip.vlan))
        ether_add_tag(frame, stack->ip.vlan);
    batch->frames[batch->count++] = frame;
}
