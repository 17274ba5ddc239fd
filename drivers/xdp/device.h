/* What the parts of the AF_XDP driver share. The claims, and what `lock` guards, change while it
 * runs. */
#pragma once

#include <net/if.h>

#include "bypass/takeover/device_takeover.h"
#include "claim_abi.h"
#include "xdp/layout.h"

#define XDP_CAPABILITY_FIX                                                                         \
    "run with CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF, and allow the bpf system call"

struct xdp_device {
    struct packet_device packet;
    struct shared_host host;
    struct xdp_request request;
    int ifindex; /* of the interface that has the addresses */
    uint16_t max_mtu;
    uint32_t chunk_size;
    struct xdp_carrier carrier;
    uint16_t vlan;

    struct claim_bpf *program;
    struct follower *follower;
    struct supervisor *supervisor;
    struct bypass_config *config; /* NULL for a second device */
    int promiscuity;              /* the socket that keeps it so, or -1 */
    _Atomic uint64_t unsent_frames;
    uint64_t nic_drops; /* the supervisor's last reading, or UINT64_MAX before its first */
    struct problem mode_reason;

    /* The supervisor holds this briefly, and a reactor while it binds or closes its sockets. */
    pthread_mutex_t lock;
    int link; /* the program's attachment, which ends when this closes; or -1 */
    int merger_links[CLAIM_MAX_MEMBERS]; /* likewise, for each of the layout's mergers */
    struct xdp_layout layout;
    struct list groups; /* that are in charge of their rings */
    bool sockets_wanted;
    bool rebinding;
    bool closing;
    bool bind_failed;
    struct problem bind_failure;
    weft_claim raw_claims[CPU_SETSIZE]; /* by reactor */
    _Atomic unsigned version;           /* grows when the groups have something to act on */
    _Atomic uint64_t timestamp_mark;    /* 0 until the device's first feed */

    struct claims *claims;     /* the program's, which a successor writes too */
    struct claims *own_claims; /* only this process's ports and flows */
    _Atomic unsigned flow_count;
    bool reserved_ports[UINT16_MAX + 1];

    struct device_takeover device_takeover;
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

/* Reads the interface, and predicts its mode. An ifindex of 0 gets a queue for each reactor. */
int xdp_survey(struct xdp_device *device, struct problem *problem);

/* modes.c */

/*
 * Attaches the program in `mode`, or with --xdp-mode auto in the first safer one that works, and
 * sets the layout. The sockets must be closed. -EBUSY means that there is another program.
 */
int xdp_attach(struct xdp_device *device, enum xdp_mode mode, struct problem *problem);

/* Sets the layout that xdp_attach is likely to, and attaches nothing. */
int xdp_predict_mode(struct xdp_device *device, struct problem *problem);

/* Records the mode, and for the ready line the reason that it is no faster. `reason` may be NULL.
 */
void xdp_note_mode(struct xdp_device *device, enum xdp_mode mode, const struct problem *reason);

/* Adds the fix to the reason why a mode that was asked for by name cannot be had. */
int xdp_refuse_named_mode(struct problem *problem);

/* Tells the program of the layout. It starts to limit redirects only while there are no sockets. */
void xdp_publish_layout(struct xdp_device *device);

/* supervisor.c */

/* Starts the thread that follows the device's links, and recovers from its faults. */
int supervisor_start(struct xdp_device *device, struct problem *problem);
void supervisor_stop(struct xdp_device *device);

/* program.c */

int program_load(struct xdp_device *device, struct problem *problem);
int program_attach(struct xdp_device *device, const struct xdp_layout *layout,
                   struct problem *problem);
void program_detach(struct xdp_device *device);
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

int handover_map_frames(struct xdp_device *device, unsigned group, struct pages *out,
                        struct problem *problem);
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

/* From now on the program timestamps datagrams and raw frames. */
void claims_start_timestamps(struct xdp_device *device);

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
/* After the queues have changed reactors. The caller holds the lock. */
void xdp_publish_raw_claims(struct xdp_device *device);
int xdp_become_promiscuous(struct xdp_device *device, struct problem *problem);
/* Adds what the NIC and the kernel have dropped since the last call to `feed_drops`. */
void xdp_gather_drops(struct xdp_device *device);
int xdp_read_state(struct packet_device *packet, weft_device *out);

/* sockets.c */

bool xdp_has_multi_buffer(void);

/* umem.c */

/* Settles the sizes of frames and chunks, from the largest MTU and the mode. */
void xdp_size_frames(struct xdp_device *device);

/* The memory that a group locks. */
size_t xdp_memory_size(const struct xdp_device *device, unsigned group);

/* queue.c */

int xdp_open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                   struct problem *problem);
