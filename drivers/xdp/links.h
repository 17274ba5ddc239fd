/* What the kernel says of interfaces, and of how they are stacked. These calls block. */
#pragma once

#include <linux/if_link.h>
#include <net/if.h>

#include "stack/packet.h"

enum { LINK_KIND_SIZE = 16 };

struct link {
    int ifindex;
    char name[IF_NAMESIZE];
    char kind[LINK_KIND_SIZE]; /* such as "bond" or "veth"; empty for a NIC */
    bool is_ethernet;
    uint8_t mac[MAC_SIZE];
    uint16_t mtu;
    bool has_carrier;
    unsigned allocated_queues;
    int parent;    /* of a VLAN or the like; 0 if there is none in this namespace */
    uint16_t vlan; /* 0 unless it is an 802.1Q interface that has a `parent` */
    int master;    /* the bond, bridge or the like that receives its frames, or 0 */
    bool standby;  /* a member that its bond does not use now */
    struct rtnl_link_stats64 counts;
};

/* Returns 0 or a negative errno. */
int link_read(int ifindex, struct link *link);

/* Calls `visit` on each interface that has this master. Returns 0 or a negative errno. */
int link_for_each_member(int master, void (*visit)(const struct link *member, void *data),
                         void *data);

/* The values of Linux 6.3's NETDEV_XDP_ACT_*. */
enum { XDP_HAS_NATIVE = 1 << 0, XDP_HAS_REDIRECT = 1 << 1, XDP_HAS_ZERO_COPY = 1 << 3 };

struct xdp_features {
    bool known; /* false before Linux 6.3 */
    uint64_t flags;
    uint32_t zero_copy_parts; /* that one frame may have */
};

struct xdp_features link_xdp_features(int ifindex);
