/*
 * The groups that a host has joined. Each of its stacks has a copy of the table, so that any can
 * tell whose a frame is. One of them also has the igmp_mld, which speaks IGMP and MLD for all.
 */
#pragma once

#include <weft/udp.h>

#include "stack/ip/ip.h"

struct subscription {
    union ip_address group;
    in_port_t port;
    uint16_t reactor;
    uint8_t source_count;      /* 0 for any source */
    bool reported;             /* the IGMP and MLD state's */
    struct udp_socket *socket; /* NULL if it is a sibling's */
    union ip_address sources[WEFT_UDP_MAX_SOURCES];
};

/*
 * The table is rewritten whole: clear, add each, settle. An add returns 0 or -ENOMEM. Precondition:
 * there are at most WEFT_UDP_MAX_GROUPS, and no two have the same group and port.
 */
void multicast_clear(struct stack *stack);
int multicast_add(struct stack *stack, const struct subscription *subscription);
void multicast_settle(struct stack *stack);

/* The first that has the group, or NULL. Those with its other ports follow. */
struct subscription *multicast_first(const struct stack *stack, const union ip_address *group);

/* The one that takes a datagram, or NULL. */
const struct subscription *multicast_find(const struct stack *stack, const struct flow *flow);

/* For a packet that has been taken, but for a query. A host with no groups pays one comparison. */
static inline bool is_to_group(const struct stack *stack, const struct flow *flow)
{
    return unlikely(stack->subscription_count > 0) && ip_is_multicast(&flow->local_ip);
}

/* For a packet that is not to one of the host's addresses: whether to look at it. */
bool multicast_takes(const struct stack *stack, const struct packet *packet, uint8_t protocol);

/* What the device must let in. Returns how many, or SIZE_MAX if it is every group. */
size_t multicast_wanted(const struct stack *stack, struct group_port wanted[MAX_ADMITTED_GROUPS]);

/* igmp_mld.c */

/* Makes this stack the one that sends the host's reports, from the next multicast_settle on.
 * Returns 0 or -ENOMEM. */
int igmp_mld_start(struct stack *stack);
void igmp_mld_free(struct stack *stack);

/* Brings it in line with the table, and reports what has changed. */
void igmp_mld_review(struct stack *stack);
