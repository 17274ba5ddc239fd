/*
 * LACP (IEEE 802.1AX) for one bond, as an active end with the short timeout. It does no I/O and
 * reads no clock: messages, links and the time go in, and messages and the members' roles come out.
 */
#pragma once

#include "dpdk/gate.h"

enum { ETHER_TYPE_SLOW = 0x8809 };

#define SLOW_PROTOCOLS_MAC                                                                         \
    {                                                                                              \
        0x01, 0x80, 0xc2, 0x00, 0x00, 0x02                                                         \
    }

/* One end of a link, in network order. */
struct lacp_end {
    uint16_t system_priority;
    uint8_t system[MAC_SIZE];
    uint16_t key;
    uint16_t port_priority;
    uint16_t port;
    uint8_t state;
} WIRE_FORMAT;

struct lacp_end_record {
    uint8_t type;
    uint8_t size;
    struct lacp_end end;
    uint8_t reserved[3];
} WIRE_FORMAT;

/* A marker message has the same size, and its type in the place of the actor's. */
struct lacp_frame {
    struct ether_header ether;
    uint8_t subtype;
    uint8_t version;
    struct lacp_end_record actor;
    struct lacp_end_record partner;
    uint8_t collector_type;
    uint8_t collector_size;
    uint8_t rest[66];
} WIRE_FORMAT;

struct lacp_member {
    uint8_t own_mac[MAC_SIZE]; /* which its messages come from */
    struct lacp_end actor;
    struct lacp_end partner; /* zero if there is none */
    bool partner_knows_actor;
    weft_time partner_until;
    bool must_send;
    weft_time sent_at;
};

struct lacp {
    unsigned count;
    struct lacp_end chosen; /* a port of the partner's aggregation that is in use */
    struct lacp_member members[MAX_BOND_MEMBERS];
};

void lacp_add_member(struct lacp *lacp, const uint8_t *bond_mac, const uint8_t *own_mac);

/* Returns whether it has turned the frame into a reply, for the same member. */
bool lacp_input(struct lacp *lacp, unsigned member, struct lacp_frame *frame, weft_time now);

/* Sets `collecting` and `sending`. `links_up` has a bit for each member. */
void lacp_choose(struct lacp *lacp, unsigned links_up, weft_time now, struct port_roles *roles);

/* After lacp_choose, for a member whose link is up. Returns whether a message is due. */
bool lacp_output(struct lacp *lacp, unsigned member, struct lacp_frame *frame, weft_time now);
