/* Neighbours' Ethernet addresses, and what waits for one. */
#pragma once

#include "stack/ip/ip.h"
#include "stack/ip/path.h"

/*
 * The probes that await an answer. A host's stacks share one, zeroed at first, so that between them
 * they ask for a neighbour once a second. Each stack gets the answer.
 */
struct probe_times {
    _Atomic uint64_t slots[1024]; /* a hash of the address, above the millisecond of its probe */
};

struct neighbor *neighbors_new(void);
void neighbors_free(struct stack *stack);

/* Drops every address that has been learnt. */
void neighbors_forget(struct stack *stack);

/* What the host has learnt. It is kept only if the stack has asked for it. */
void neighbor_update(struct stack *stack, const union ip_address *ip, const uint8_t *mac);

/*
 * The next hop's address, or NULL. In that case it is asked for, and `tcp` is scheduled again when
 * it answers, or told with tcp_unreachable that it has not.
 */
const uint8_t *neighbor_resolve(struct stack *stack, struct destination_path *path,
                                struct tcp *tcp);

/* Sends an IP frame from stack_new_frame now, or once the next hop answers. Takes it over. */
void neighbor_output_slowly(struct stack *stack, struct destination_path *path,
                            struct frame *frame);

/* Traffic through it goes unanswered: asks again, in case it has changed or gone. */
void neighbor_doubt(struct stack *stack, const union ip_address *ip);

/* For ARP and neighbour discovery. */

enum neighbor_news {
    NEWS_ADDS = 1 << 0,      /* it was meant for this host, so it may make an entry */
    NEWS_OVERRIDES = 1 << 1, /* it may replace a different address */
};

/* `mac` is NULL if the news only confirms the address that is known. */
void neighbor_learn(struct stack *stack, const union ip_address *ip, const uint8_t *mac,
                    unsigned news);

/* arp.c and ndp.c. Each input takes over the frame. */

void arp_input(struct stack *stack, struct frame *frame);
void arp_ask(struct stack *stack, const struct flow *between);
void arp_announce(struct stack *stack, const union ip_address *own);

/* For an ICMPv6 packet. */
bool ndp_is_for_us(const struct stack *stack, const struct packet *packet);
void ndp_input(struct stack *stack, const struct packet *packet);
void ndp_ask(struct stack *stack, const struct flow *between);
void ndp_announce(struct stack *stack, const union ip_address *own);

/* Where solicitations for the address are sent (RFC 4291, section 2.7.1). */
static inline union ip_address ndp_group_of(const union ip_address *ip)
{
    return ip_from_halves(UINT64_C(0xff02) << 48,
                          UINT64_C(0x1ff000000) | (ntohl(ip->words[3]) & 0xffffff));
}
