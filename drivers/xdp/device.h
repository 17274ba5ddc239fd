/* What the parts of the AF_XDP driver share. Once the device is open, only its claims change. */
#pragma once

#include <net/if.h>

#include "bypass/succession.h"
#include "claim_abi.h"
#include "xdp/xdp.h"

#define XDP_CAPABILITY_FIX                                                                         \
    "run with CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF, and allow the bpf system call"

enum { XDP_PLAIN_MTU = 1522 }; /* the most that every NIC's driver keeps in one buffer */

struct xdp_device {
    struct packet_device packet;
    struct shared_host host;
    struct xdp_request request;
    int ifindex; /* of the interface that has the addresses */
    uint16_t max_mtu;

    /* Where the program and the sockets are: that interface, or its parent if `vlan` is not 0. */
    int carrier_index;
    char carrier[IF_NAMESIZE];
    bool carrier_is_jumbo;
    uint16_t vlan;

    struct claim_bpf *program;
    int link; /* the program's attachment, which ends when this closes; or -1 */
    bool native;
    struct follower *follower;
    int promiscuity;                    /* the socket that keeps it so, or -1 */
    _Atomic int socket_fds[MAX_QUEUES]; /* each set by its reactor, as that opens */
    int memory_fds[MAX_QUEUES];         /* of their UMEMs, likewise */

    struct claims *claims;     /* the program's, which a successor writes too */
    struct claims *own_claims; /* only this process's ports and flows */
    _Atomic unsigned flow_count;
    bool reserved_ports[UINT16_MAX + 1];

    struct succession succession;
    struct loan loan; /* the predecessor's; each reactor takes its own sockets from it */
    /* The predecessor's program runs until that ends, so it too is told what is Weft's. */
    _Atomic(struct claims *) old_claims;
    _Atomic bool sharing_ports;
    struct claims *old_claims_mapping;
    _Atomic unsigned awaited_queues; /* that no reactor is yet in charge of */
};

/* Whether Weft's frames span several buffers. */
static inline bool xdp_is_jumbo(const struct xdp_device *device)
{
    return device->max_mtu > XDP_PLAIN_MTU;
}

/* device.c */

/* Returns whether the interface answered. */
bool ask_ethtool(const char *name, void *command);

/* Reads the link and its queues, and changes nothing. An ifindex of 0 gets only plain frames. */
int xdp_survey(struct xdp_device *device, struct problem *problem);

/* program.c */

int program_load(struct xdp_device *device, struct problem *problem);
int program_attach(struct xdp_device *device, struct problem *problem);
/* Puts this process's program on a predecessor's link. */
int program_replace(const struct xdp_device *device);
void program_unload(struct xdp_device *device);
int program_socket_map(const struct xdp_device *device);
int program_group_map(const struct xdp_device *device);
int program_claims_map(const struct xdp_device *device);

/* handover.c */

void handover_init(struct xdp_device *device);

/* Returns as offer_borrow does. Sets the link, the sizes of frames, and the queues' reactors. */
int handover_borrow(struct xdp_device *device, struct problem *problem);

/* A group's frames come first, by way of any of its queues. */
int handover_map_frames(struct xdp_device *device, unsigned queue, struct pages *out);
int handover_take_socket(struct xdp_device *device, unsigned queue);
void handover_destroy(struct xdp_device *device);

static inline bool xdp_is_inherited(const struct xdp_device *device)
{
    return device->loan.count > 0;
}

/* groups.c */

void xdp_admit_groups(struct packet_device *packet, const struct group_port *groups, size_t count);

/* claims.c */

/* Sets device->host, but for its channels. The caller frees device->own_claims. */
int claims_init(struct xdp_device *device, struct problem *problem);
void claims_set_addresses(struct claims *claims, const struct ip_config *ip);

/* From now on the predecessor's program takes this process's ports too. */
void claims_share_ports(struct xdp_device *device);

/* Removes what a successor that has ended had claimed. */
void claims_take_back(struct xdp_device *device);

/* follower.c */

/* Reads the interface's state into *ip, and starts a thread that tells the reactors of changes. */
int follower_start(struct xdp_device *device, struct ip_config *ip, struct problem *problem);
void follower_stop(struct xdp_device *device);

/* Describes an error from netlink, and returns it. */
int cannot_follow(const char *name, int error, struct problem *problem);

/* raw.c */

void xdp_claim_frames(struct packet_device *packet, unsigned reactor, weft_claim claim);
int xdp_become_promiscuous(struct xdp_device *device, struct problem *problem);
int xdp_read_state(struct packet_device *packet, weft_device *out);

/* sockets.c */

bool xdp_has_multi_buffer(void);

/* The memory that a reactor with this many queues locks. */
size_t xdp_memory_size(const struct xdp_device *device, unsigned socket_count);
int xdp_open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                   struct problem *problem);
