/* Asking the kernel about one interface. These calls block, so no reactor makes them. */
#pragma once

#include <libmnl/libmnl.h>

#include "stack/route.h"

/* Its MAC, MTU, IPv4 addresses and routes. Returns 0, -EINTR to try again, or another error. */
int netlink_read_config(struct mnl_socket *socket, int ifindex, struct ip_config *ip);

/* Has the kernel resolve a neighbour, or check it. Returns whether `mac` is known already. */
bool netlink_use_neighbor(struct mnl_socket *socket, int ifindex, in_addr_t ip,
                          uint8_t mac[MAC_SIZE]);

struct neighbor_report {
    int ifindex;
    in_addr_t ip;
    bool known; /* `mac` is */
    bool fixed; /* permanent, or kept by something other than ARP on demand */
    uint8_t mac[MAC_SIZE];
};

/* For an RTM_NEWNEIGH message. */
struct neighbor_report netlink_parse_neighbor(const struct nlmsghdr *message);
