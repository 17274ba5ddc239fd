/* Neighbours' Ethernet addresses, by ARP (RFC 826), and what waits for one. */
#pragma once

#include "stack/stack.h"

struct neighbor *neighbors_new(void);
void neighbors_free(struct stack *stack);

/* Drops every address that has been learnt. */
void neighbors_forget(struct stack *stack);

/* What the host has learnt. It is kept only if the stack has asked for it. */
void neighbor_update(struct stack *stack, in_addr_t ip, const uint8_t *mac);

/* Takes over the frame. */
void arp_input(struct stack *stack, struct frame *frame);

/*
 * The neighbour's address, or NULL. In that case it is asked for, and `tcp` is scheduled again when
 * it answers, or told with tcp_unreachable that it has not.
 */
const uint8_t *neighbor_resolve(struct stack *stack, in_addr_t ip, struct tcp *tcp);

/* Sends an IPv4 frame from stack_new_frame now, or once the neighbour answers. Takes it over. */
void neighbor_output(struct stack *stack, in_addr_t ip, struct frame *frame);

/* Traffic through it goes unanswered: asks again, in case its address has changed. */
void neighbor_doubt(struct stack *stack, in_addr_t ip);
