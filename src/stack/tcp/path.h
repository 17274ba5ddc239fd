/* Where a connection's segments go, and what a host that shares the device has to say about it. */
#pragma once

#include "stack/ip/path.h"
#include "stack/tcp/tcp.h"

static inline struct destination_path *tcp_path(const struct tcp *tcp)
{
    return path_for(tcp->stack, &tcp->entry.flow, IPPROTO_TCP);
}

/* Returns whether the connection can send now. If not, it may be gone. */
bool tcp_find_path(struct tcp *tcp);

/* After a timeout: the route or the next hop may have changed. */
void tcp_doubt_path(struct tcp *tcp);

/* The MSS option for a SYN on this flow. `max_mss` is the user's limit, or 0. */
uint16_t tcp_offered_mss(struct stack *stack, const struct flow *flow, uint16_t max_mss);

/*
 * After tcp_connect on a shared host: whether the host's policy lets the stack carry the
 * connection. If the host filters, this sends the SYN through it to find out.
 */
bool tcp_passes_policy(struct tcp *tcp);
