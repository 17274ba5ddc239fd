/*
 * What is known of recent destinations: the destination cache of RFC 4861, section 5.1. On a host
 * whose kernel does the routing, an entry is also for one source, and perhaps for one pair of
 * ports.
 */
#pragma once

#include "stack/stack.h"

enum {
    PATH_SLOTS = 4096,
    IPV4_MIN_MTU = 552, /* Linux's floor. A forged error could otherwise make every packet tiny */
    IPV6_MIN_MTU = 1280,
};

#define PATH_MTU_LIFETIME (600 * WEFT_SECOND) /* RFC 1191, section 6.3 */

/* How long the host's firewall is taken at its word. Well under conntrack's 30 s for UDP. */
#define VERDICT_LIFETIME (5 * WEFT_SECOND)

struct destination_path {
    union ip_address ip;
    union ip_address source; /* this and `ports` are 0 where they make no difference */
    uint64_t ports;          /* with the protocol */
    uint32_t generation;
    uint16_t reported_mtu;
    uint8_t mac[MAC_SIZE];
    uint8_t sent_by_host; /* datagrams since the flow was last admitted */
    weft_time reported_until;
    weft_time mac_until;        /* till when the next hop needs no looking up */
    weft_time direct_until;     /* till when packets may leave by the device, and not by the host */
    weft_time translated_until; /* till when the host is thought to apply NAT to connections */
    struct way way;
};

static inline uint64_t flow_ports_word(const struct flow *flow, uint8_t protocol)
{
    return (uint64_t)protocol << 32 | (uint32_t)flow->local_port << 16 | flow->remote_port;
}

/* The protocol always counts, since IPv6 hashes it to choose among a route's next hops. */
static inline uint64_t ports_mask(bool ports_matter)
{
    return ports_matter ? UINT64_MAX : ~(uint64_t)UINT32_MAX;
}

void path_route(struct stack *stack, struct destination_path *path, const struct flow *flow,
                uint8_t protocol);

/* With no local address in `flow`, the route chooses one. Valid until the next call. */
HOT_PATH struct destination_path *path_for(struct stack *stack, const struct flow *flow,
                                           uint8_t protocol)
{
    const union ip_address *ip = &flow->remote_ip;
    const union ip_address source = {{flow->local_ip.halves[0] & stack->source_mask,
                                      flow->local_ip.halves[1] & stack->source_mask}};
    const uint64_t ports =
        flow_ports_word(flow, protocol) & stack->port_masks[protocol == IPPROTO_UDP];
    const uint64_t hash =
        hash_quick(&stack->table_key, ip->halves[0] ^ source.halves[1] ^ ports, ip->halves[1]);
    struct destination_path *path = &stack->paths[hash % PATH_SLOTS];

    if (unlikely(!ip_equal(&path->ip, ip) || !ip_equal(&path->source, &source) ||
                 path->ports != ports))
        *path = (struct destination_path){.ip = *ip, .source = source, .ports = ports};
    if (unlikely(path->generation != stack->path_generation))
        path_route(stack, path, flow, protocol);
    return path;
}

static inline struct destination_path *path_to(struct stack *stack, const union ip_address *ip)
{
    return path_for(stack, &(struct flow){.remote_ip = *ip}, IPPROTO_TCP);
}

static inline uint16_t path_mtu(const struct stack *stack, const struct destination_path *path)
{
    return stack->now < path->reported_until ? MIN(path->reported_mtu, path->way.mtu)
                                             : path->way.mtu;
}

/* For a UDP flow. */
void path_lower_mtu(struct stack *stack, const struct flow *flow, uint16_t mtu);

/* Whether a connection or datagram that this host begins is the stack's to send. */
static inline bool path_is_preferred(const struct stack *stack, const struct destination_path *path)
{
    return path->way.preferred && !stack->policy.takes_no_flows &&
           stack->now >= path->translated_until;
}

/* Has the host's kernel receive a packet that came on this flow. */
void path_give_to_host(struct stack *stack, const struct flow *flow, uint8_t protocol,
                       const void *payload, size_t size);

/*
 * Each of these sends an IP frame from stack_new_frame, and takes it over.
 */

/* To this host itself, or by way of the host's kernel. Returns whether it was accepted. */
bool path_output_off_device(struct stack *stack, const struct destination_path *path,
                            struct frame *frame);

/* `whole` is the flow of a UDP datagram that is not in fragments, and otherwise NULL. */
void path_output_slowly(struct stack *stack, struct destination_path *path, struct frame *frame,
                        const struct flow *whole);

HOT_PATH void path_output(struct stack *stack, struct destination_path *path, struct frame *frame,
                          const struct flow *whole)
{
    if (likely(stack->now < path->mac_until))
        ether_output(stack, frame, path->mac,
                     ip_is_v4(&path->ip) ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6);
    else
        path_output_slowly(stack, path, frame, whole);
}
