/* Reading IGMP and MLD queries, and planning the answers. */
#include "stack/multicast/igmp_mld.h"

enum { ROBUSTNESS_BITS = 7, OPTION_ROUTER_ALERT = 5 };

/* Sections 8.2 and 8.3. An older query does not give its own. */
#define QUERY_INTERVAL (125 * WEFT_SECOND)
#define RESPONSE_INTERVAL (10 * WEFT_SECOND)

/* What the newest version adds after the group (section 4.1). The sources follow. */
struct query_tail {
    uint8_t flags;
    uint8_t interval_code;
    uint16_t source_count;
} WIRE_FORMAT;

struct query {
    bool v4;
    enum version version;
    union ip_address group; /* a wildcard in a general query */
    weft_time patience;
    uint8_t robustness; /* 0 if it gives none */
    size_t source_count;
    const uint8_t *sources;
};

static union ip_address read_address(const uint8_t *from, bool v4)
{
    union ip_address ip = ip_from_v4(INADDR_ANY);

    memcpy(ip.bytes + sizeof ip - wire_address_size(v4), from, wire_address_size(v4));
    return ip;
}

/* Section 4.1.1, and RFC 3810, section 5.1.3: a large code is a floating-point number. */
static weft_time read_patience(const uint8_t *message, const struct query *query)
{
    const unsigned bits = query->v4 ? 4 : 12;
    unsigned code = query->v4 ? message[1] : (unsigned)message[4] << 8 | message[5];

    if (query->version == IGMP_V1)
        return RESPONSE_INTERVAL;
    if (query->version == IGMP_V3 && code >> bits >= 8)
        code = (code % (1U << bits) | 1U << bits) << ((code >> bits) % 8 + 3);
    return (weft_time)code * (query->v4 ? 100 : 1) * WEFT_MILLISECOND;
}

/* Section 7.1: its size tells its version. */
static bool read_query(const struct packet *packet, struct query *query)
{
    const bool v4 = flow_is_v4(&packet->flow);
    const size_t old_size = old_group_offset(v4) + wire_address_size(v4);

    *query = (struct query){.v4 = v4, .version = IGMP_V3};
    if (packet->size == old_size) {
        query->version = v4 && packet->payload[1] == 0 ? IGMP_V1 : IGMP_V2;
    } else if (packet->size >= old_size + sizeof(struct query_tail)) {
        const struct query_tail *tail = (const struct query_tail *)(packet->payload + old_size);

        query->robustness = tail->flags & ROBUSTNESS_BITS;
        query->source_count = ntohs(tail->source_count);
        query->sources = (const uint8_t *)(tail + 1);
        if (query->source_count * wire_address_size(v4) > packet->size - old_size - sizeof *tail)
            return false;
    } else {
        return false;
    }
    query->patience = read_patience(packet->payload, query);
    if (query->version != IGMP_V1) /* which has only general ones */
        query->group = read_address(packet->payload + old_group_offset(v4), v4);
    if (!v4 && ip_is_v4(&query->group))
        return false;
    return ip_is_wildcard(&query->group) ? query->source_count == 0
                                         : ip_is_multicast(&query->group);
}

/* Precondition: ipv6_input has checked the options. */
static bool has_router_alert(const struct frame *frame)
{
    const struct ipv6_header *ip = (const void *)(frame->buffer.data + sizeof(struct ether_header));
    const uint8_t *options = (const uint8_t *)(ip + 1);

    if (ip->next_header != IPPROTO_HOPOPTS)
        return false;
    for (size_t at = 2; at < (size_t)(options[1] + 1) * 8;
         at += options[at] ? 2U + options[at + 1] : 1)
        if (options[at] == OPTION_ROUTER_ALERT)
            return true;
    return false;
}

/* RFC 3810, section 6.2. Not every IGMP querier sends the alert, or has an address. */
static bool is_from_link(const struct packet *packet)
{
    return packet->hop_limit == 1 &&
           (flow_is_v4(&packet->flow) ||
            (ip_is_link_local(&packet->flow.remote_ip) && has_router_alert(packet->frame)));
}

/*
 * An older general query ends source-specific joins, and a distant sender can make a hop limit
 * arrive as 1. So it must go to all hosts (RFC 2236, section 9), which no router forwards.
 */
static bool is_stray_downgrade(const struct packet *packet, const struct query *query)
{
    const union ip_address all_hosts = link_group(true, ALL_HOSTS);

    return query->v4 && query->version != IGMP_V3 && ip_is_wildcard(&query->group) &&
           !ip_equal(&packet->flow.local_ip, &all_hosts);
}

static weft_time answer_time(struct stack *stack, const struct query *query)
{
    return stack->now + (weft_time)(stack_random(stack) % (uint64_t)MAX(query->patience, 1));
}

/* Section 5.2, rules 3 to 5. Too many sources are as a query of the whole group (section 9.1). */
static void take_specific(struct igmp_mld *igmp_mld, struct group *group, const struct query *query,
                          weft_time at)
{
    const bool pending = group->answer_at != WEFT_FOREVER;
    bool whole = query->source_count == 0 || (pending && group->asked.count == 0);

    if (!pending)
        group->asked.count = 0;
    for (size_t i = 0; i < query->source_count && !whole; i++) {
        const union ip_address source =
            read_address(query->sources + i * wire_address_size(query->v4), query->v4);

        whole = !source_add(&group->asked, &source) || ip_is_v4(&source) != query->v4;
    }
    if (whole)
        group->asked.count = 0;
    igmp_mld_schedule_by(igmp_mld, &group->answer_at, at);
}

/* Section 7.2.1. */
static void note_older_querier(struct igmp_mld *igmp_mld, const struct query *query)
{
    struct querier *querier = &igmp_mld->queriers[query->v4];

    if (query->version < igmp_mld_version(igmp_mld, query->v4))
        igmp_mld_cancel(igmp_mld, query->v4);
    querier->older_until[query->version] =
        igmp_mld->stack->now + querier->robustness * QUERY_INTERVAL + RESPONSE_INTERVAL;
}

static void take_general(struct igmp_mld *igmp_mld, const struct query *query)
{
    struct stack *stack = igmp_mld->stack;

    if (query->version != IGMP_V3)
        note_older_querier(igmp_mld, query);
    if (igmp_mld_version(igmp_mld, query->v4) == IGMP_V3) {
        igmp_mld_schedule_by(igmp_mld, &igmp_mld->queriers[query->v4].answer_at,
                             answer_time(stack, query));
        return;
    }
    /* Each group has a packet of its own then, so each has its own delay (RFC 2236, section 3). */
    list_for_each (node, &igmp_mld->groups)
        if (ip_is_v4(&group_at(node)->ip) == query->v4)
            take_specific(igmp_mld, group_at(node), query, answer_time(stack, query));
}

static void take_query(struct igmp_mld *igmp_mld, const struct query *query)
{
    struct querier *querier = &igmp_mld->queriers[query->v4];
    struct group *group = igmp_mld_find(igmp_mld, &query->group);

    COUNT(igmp_mld->stack, multicast_queries);
    if (query->version == IGMP_V3) /* section 4.1.6 */
        querier->robustness = query->robustness ? query->robustness : DEFAULT_ROBUSTNESS;
    if (ip_is_wildcard(&query->group))
        take_general(igmp_mld, query);
    else if (group)
        take_specific(igmp_mld, group, query, answer_time(igmp_mld->stack, query));
}

void query_input(struct stack *stack, const struct packet *packet)
{
    const struct icmp_header *header = (const struct icmp_header *)packet->payload;
    struct query query;

    if (!is_query(packet))
        COUNT(stack, frames_unsupported);
    else if (!read_query(packet, &query) || !is_from_link(packet) ||
             is_stray_downgrade(packet, &query))
        COUNT(stack, frames_malformed);
    else if (icmp_checksum(&packet->flow, header, header + 1, packet->size - sizeof *header) != 0)
        COUNT(stack, frames_bad_checksum);
    else if (!stack_divert(stack, packet->frame, &packet->flow, IPPROTO_IGMP, false) &&
             stack->igmp_mld)
        take_query(stack->igmp_mld, &query);
    frame_free(&stack->frames, packet->frame);
}
