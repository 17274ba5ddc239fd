/* The machines of IEEE 802.1AX for a host that has one aggregator. */
#include "dpdk/lacp.h"

enum { SUBTYPE_LACP = 1, SUBTYPE_MARKER = 2 };
enum { RECORD_ACTOR = 1, RECORD_PARTNER = 2, RECORD_COLLECTOR = 3, COLLECTOR_SIZE = 16 };
enum { MARKER_REQUEST = 1, MARKER_RESPONSE = 2 };

enum {
    STATE_ACTIVE = 1 << 0,
    STATE_SHORT_TIMEOUT = 1 << 1,
    STATE_AGGREGATES = 1 << 2,
    STATE_IN_SYNC = 1 << 3,
    STATE_COLLECTING = 1 << 4,
    STATE_DISTRIBUTING = 1 << 5,
    STATE_DEFAULTED = 1 << 6,
    STATE_ALWAYS = STATE_ACTIVE | STATE_SHORT_TIMEOUT | STATE_AGGREGATES,
};

/* The standard's Fast_Periodic_Time and Short_Timeout_Time, and its three messages a second. */
#define PERIOD WEFT_SECOND
#define TIMEOUT (3 * WEFT_SECOND)
#define SHORTEST_PAUSE (PERIOD / 3 + 1)

_Static_assert(sizeof(struct lacp_frame) == 124, "an LACPDU has 110 bytes");

/* A partner that is a lone link shares an aggregation with no other port. */
static bool same_aggregation(const struct lacp_end *a, const struct lacp_end *b)
{
    const bool aggregate = a->state & b->state & STATE_AGGREGATES;

    return memcmp(a, b,
                  aggregate ? offsetof(struct lacp_end, port_priority)
                            : offsetof(struct lacp_end, state)) == 0;
}

static bool same_port(const struct lacp_end *a, const struct lacp_end *b)
{
    return memcmp(a, b, offsetof(struct lacp_end, state)) == 0 &&
           !((a->state ^ b->state) & STATE_AGGREGATES);
}

void lacp_add_member(struct lacp *lacp, const uint8_t *bond_mac, const uint8_t *own_mac)
{
    struct lacp_member *member = &lacp->members[lacp->count++];

    *member = (struct lacp_member){
        .actor = {.system_priority = UINT16_MAX, /* the lowest, so that the switch decides */
                  .key = htons(1),
                  .port_priority = htons(UINT8_MAX),
                  .port = htons((uint16_t)lacp->count),
                  .state = STATE_ALWAYS | STATE_DEFAULTED},
        .sent_at = -PERIOD,
    };
    memcpy(member->actor.system, bond_mac, MAC_SIZE);
    memcpy(member->own_mac, own_mac, MAC_SIZE);
}

bool lacp_input(struct lacp *lacp, unsigned index, struct lacp_frame *frame, weft_time now)
{
    struct lacp_member *member = &lacp->members[index];

    if (frame->subtype == SUBTYPE_MARKER && frame->actor.type == MARKER_REQUEST) {
        frame->actor.type = MARKER_RESPONSE;
        memcpy(frame->ether.source, member->own_mac, MAC_SIZE);
        return true;
    }
    /* The bond's own messages come back if two members are cabled together. */
    if (frame->subtype != SUBTYPE_LACP || frame->actor.size != sizeof frame->actor ||
        frame->partner.size != sizeof frame->partner ||
        memcmp(frame->actor.end.system, member->actor.system, MAC_SIZE) == 0)
        return false;
    member->partner = frame->actor.end;
    member->partner_until = now + TIMEOUT;
    member->partner_knows_actor = same_port(&frame->partner.end, &member->actor);
    member->must_send |=
        !member->partner_knows_actor || frame->partner.end.state != member->actor.state;
    return false;
}

/* A bit for each member whose partner is in the aggregation. */
static unsigned members_in(const struct lacp *lacp, const struct lacp_end *aggregation)
{
    unsigned found = 0;

    for (unsigned i = 0; i < lacp->count; i++)
        if (lacp->members[i].partner_until &&
            same_aggregation(&lacp->members[i].partner, aggregation))
            found |= 1U << i;
    return found;
}

/* An aggregation stays in use while it has a member. Then the largest takes over. */
static unsigned select_members(struct lacp *lacp)
{
    unsigned selected = members_in(lacp, &lacp->chosen);

    if (selected)
        return selected;
    for (unsigned i = 0; i < lacp->count; i++) {
        const unsigned found = members_in(lacp, &lacp->members[i].partner);

        if (__builtin_popcount(found) > __builtin_popcount(selected)) {
            selected = found;
            lacp->chosen = lacp->members[i].partner;
        }
    }
    return selected;
}

static uint8_t state_of(const struct lacp_member *member, bool selected)
{
    if (!selected)
        return STATE_ALWAYS | (member->partner_until ? 0 : STATE_DEFAULTED);
    if (!member->partner_knows_actor || !(member->partner.state & STATE_IN_SYNC))
        return STATE_ALWAYS | STATE_IN_SYNC;
    return STATE_ALWAYS | STATE_IN_SYNC | STATE_COLLECTING |
           (member->partner.state & STATE_COLLECTING ? STATE_DISTRIBUTING : 0);
}

void lacp_choose(struct lacp *lacp, unsigned links_up, weft_time now, struct port_roles *roles)
{
    for (unsigned i = 0; i < lacp->count; i++) {
        struct lacp_member *member = &lacp->members[i];

        if (!(links_up >> i & 1) || now >= member->partner_until) {
            member->partner = (struct lacp_end){0};
            member->partner_until = 0;
        }
    }

    const unsigned selected = select_members(lacp);

    roles->collecting = roles->sending = 0;
    for (unsigned i = 0; i < lacp->count; i++) {
        struct lacp_member *member = &lacp->members[i];
        const uint8_t state = state_of(member, selected >> i & 1);

        member->must_send |= state != member->actor.state;
        member->actor.state = state;
        roles->collecting |= (uint8_t)(state & STATE_COLLECTING ? 1U << i : 0);
        roles->sending |= (uint8_t)(state & STATE_DISTRIBUTING ? 1U << i : 0);
    }
}

bool lacp_output(struct lacp *lacp, unsigned index, struct lacp_frame *frame, weft_time now)
{
    struct lacp_member *member = &lacp->members[index];

    if (now - member->sent_at < (member->must_send ? SHORTEST_PAUSE : PERIOD))
        return false;
    member->must_send = false;
    member->sent_at = now;
    *frame = (struct lacp_frame){
        .ether = {.destination = SLOW_PROTOCOLS_MAC, .type = htons(ETHER_TYPE_SLOW)},
        .subtype = SUBTYPE_LACP,
        .version = 1,
        .actor = {RECORD_ACTOR, sizeof frame->actor, member->actor},
        .partner = {RECORD_PARTNER, sizeof frame->partner, member->partner},
        .collector_type = RECORD_COLLECTOR,
        .collector_size = COLLECTOR_SIZE,
    };
    memcpy(frame->ether.source, member->own_mac, MAC_SIZE);
    return true;
}
