/* The AF_XDP packet driver: Weft's ports on an interface that stays the kernel's. */
#pragma once

#include "bypass/bypass.h"
#include "os/pages.h"

#define NETLINK_FIX "allow netlink sockets, and check the limits on files and threads"

/* From the fastest to the safest. */
enum xdp_mode { XDP_MODE_AUTO, XDP_MODE_ZERO_COPY, XDP_MODE_COPY, XDP_MODE_GENERIC };

struct xdp_request {
    const char *interface;
    unsigned reactor_count;
    const int *reactor_cpus; /* -1 where one is not pinned */
    enum xdp_mode mode;
    enum hugepages hugepages;
    unsigned ring_size; /* 0 for the defaults */
    bool busy_poll;
    bool firewall; /* whether the host's rules judge new flows */
    bool promiscuous;
};

/* Sets config's device, host and ip. After a failure the interface is as it was. */
int xdp_open(const struct xdp_request *request, struct bypass_config *config,
             struct problem *problem);

/* The same for an interface that has no stack, and so is not followed. */
int xdp_open_second(const struct xdp_request *request, struct packet_device **out,
                    struct problem *problem);
