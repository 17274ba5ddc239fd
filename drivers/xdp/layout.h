/*
 * Where an interface's frames reach XDP. The program is attached to the carrier. In native mode a
 * bond passes it down to its members, and a socket must be bound to the interface that it runs on.
 */
#pragma once

#include "claim_queues.h"
#include "xdp/links.h"
#include "xdp/xdp.h"

enum { XDP_PLAIN_MTU = 1522 }; /* the most that every NIC's driver keeps in one buffer */

/* What is settled at start. */
struct xdp_carrier {
    int ifindex; /* of the interface that the user named, or of its parent if `vlan` is not 0 */
    char name[IF_NAMESIZE];
    uint16_t vlan;
    bool is_jumbo;
    bool hides_tag;             /* it is a VLAN whose tag XDP cannot see lower down */
    char stripper[IF_NAMESIZE]; /* the NIC that takes that tag off, if it is known */
};

/* An interface that has sockets. Without a bond or the like, the carrier is the only one. */
struct xdp_member {
    int ifindex;
    char name[IF_NAMESIZE];
    unsigned first_queue; /* in the series of all members' queues */
    unsigned queue_count;
    unsigned nic_ring; /* the frames that its driver takes from each socket in zero-copy mode */
    bool is_hardware;
    bool standby; /* this and the next change with no new sockets */
    bool sends;
};

struct xdp_layout {
    enum xdp_mode mode;
    bool has_members; /* other than the carrier, or it may have later */
    unsigned member_count;
    unsigned queue_count;
    struct xdp_member members[CLAIM_MAX_MEMBERS];
    /* In generic mode: the NICs lower down whose GRO would merge frames before the program. */
    unsigned merger_count;
    int mergers[CLAIM_MAX_MEMBERS];
};

/* Returns 0 or a negative errno. */
int carrier_choose(const struct link *named, struct xdp_carrier *carrier);

/*
 * Reads the layout that the mode would have now. `jumbo` is whether Weft's own frames have several
 * parts. Returns -EOPNOTSUPP if the interfaces say that the mode cannot work, or another error.
 */
int layout_for_mode(const struct xdp_carrier *carrier, enum xdp_mode mode, bool jumbo,
                    struct xdp_layout *layout, struct problem *problem);

/* Whether one set of sockets and programs serves both. */
bool layout_fits(const struct xdp_layout *a, const struct xdp_layout *b);

/* The first member that sends, or NULL if the link is down. */
const struct xdp_member *layout_sender(const struct xdp_layout *layout);

/* The RSS of the member that sends, or else of the first, with queues numbered in the series. */
void layout_read_rss(const struct xdp_layout *layout, struct rss *rss);

/* Gives each queue to one of the reactors, which are on these CPUs. */
void layout_assign_queues(const struct xdp_layout *layout, const int *reactor_cpus,
                          unsigned reactor_count, uint16_t *reactor_of_queue);
