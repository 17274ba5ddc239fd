/* Asking the kernel over netlink. All but netlink_ask may block, so no reactor calls them. */
#pragma once

#include <linux/if_link.h>

#include "stack/ip/route.h"
#include "xdp/netlink_message.h"

void netlink_put_ip(struct netlink_request *request, uint16_t type, const union ip_address *ip);

/* Of every family. Returns 0 or -errno, which is -EINTR if a change has interrupted it. */
int netlink_dump(struct mnl_socket *socket, uint16_t type, size_t header_size, mnl_cb_t on_reply,
                 void *data);
/* For a request that the kernel answers at once, in one short message. */
int netlink_ask(struct mnl_socket *socket, struct netlink_request *request, mnl_cb_t on_reply,
                void *data);

/* Discards what waits to be read. */
void netlink_drain(struct mnl_socket *socket);

/* No address for NULL. */
union ip_address netlink_ip(const struct nlattr *attribute);

static inline bool family_is_ip(unsigned family)
{
    return family == AF_INET || family == AF_INET6;
}

/* In the bits of a `union ip_address`. */
static inline uint8_t mapped_prefix(unsigned family, uint8_t bits)
{
    return family == AF_INET ? IPV4_MAPPED_BITS + bits : bits;
}

struct link_report {
    uint8_t mac[MAC_SIZE];
    uint16_t mtu;
    uint16_t vlan; /* 0 unless it is an 802.1Q interface whose parent is in this namespace */
    int parent;
    bool up; /* and it has a carrier */
    bool in_vrf;
    struct rtnl_link_stats64 counts;
};

/* Returns 0, -EMEDIUMTYPE if it is not Ethernet, or another error. */
int netlink_read_link(struct mnl_socket *socket, int ifindex, struct link_report *link);

/*
 * The link and its addresses, but not its VLAN. If there are too many addresses, those of `before`
 * come first. Returns -EINTR to try again, or as netlink_read_link does.
 */
int netlink_read_config(struct mnl_socket *socket, int ifindex, const struct ip_config *before,
                        struct ip_config *ip, bool *in_vrf);

/* Has the kernel resolve a neighbour, or check it. Returns whether `mac` is known already. */
bool netlink_use_neighbor(struct mnl_socket *socket, int ifindex, const union ip_address *ip,
                          uint8_t mac[MAC_SIZE]);

struct neighbor_report {
    int ifindex;
    union ip_address ip;
    bool known; /* `mac` is */
    bool fixed; /* permanent, or kept by something other than asking on demand */
    uint8_t mac[MAC_SIZE];
};

/* For an RTM_NEWNEIGH message. */
struct neighbor_report netlink_parse_neighbor(const struct nlmsghdr *message);
