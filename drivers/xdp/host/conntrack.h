/* Asking conntrack about a flow, on a NETLINK_NETFILTER socket. The kernel answers at once. */
#pragma once

#include "xdp/netlink.h"

/* This may block, to load a module. If it is false, so would each of the others. */
bool conntrack_is_reachable(void);

/* True too if it cannot tell. */
bool conntrack_translates(struct mnl_socket *socket, const struct flow *flow, uint8_t protocol);

/* For a TCP flow, in either direction. */
void conntrack_delete(struct mnl_socket *socket, const struct flow *flow);
