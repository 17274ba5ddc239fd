/*
 * What the parts of the IGMP and MLD state share. It is the host's side of IGMPv3 (RFC 3376) and of
 * MLDv2 (RFC 3810), which differ only in their formats. A section with no RFC is of the first.
 */
#pragma once

#include "stack/multicast/subscriptions.h"

enum {
    MAX_REPORTED_SOURCES = 64, /* a record with that many fits the smallest packet of its family */
    MAX_SOLICITED_GROUPS = 256,
    DEFAULT_ROBUSTNESS = 2, /* section 8.1 */
};

enum { IGMP_QUERY = 0x11, MLD_QUERY = 130 };

/* In order of age. MLDv1 is as IGMPv2, and MLDv2 as IGMPv3. */
enum version { IGMP_V1, IGMP_V2, IGMP_V3 };

/* Section 4.2.12. */
enum record_type {
    IS_INCLUDE = 1,
    IS_EXCLUDE,
    TO_INCLUDE,
    TO_EXCLUDE,
    ALLOW_SOURCES,
    BLOCK_SOURCES,
};

struct source_set {
    unsigned count;
    union ip_address ips[MAX_REPORTED_SOURCES];
};

/* The host's state for one group (section 3.2). No socket excludes a source, so neither does it. */
struct group {
    struct list link;
    union ip_address ip;
    bool solicited;  /* neighbour discovery's, which is never left */
    bool any_source; /* else those in `sources`. With none, it has been left */
    struct source_set sources;

    /* How many more reports must carry each change (section 5.1). */
    weft_time change_at;
    uint8_t mode_reports;
    uint8_t source_reports[MAX_REPORTED_SOURCES];
    struct source_set changed;

    weft_time answer_at;
    struct source_set asked; /* empty if the whole group was asked about */
};

/* What is known of one family's querier. */
struct querier {
    weft_time older_until[IGMP_V3]; /* by version (section 7.2.1) */
    weft_time answer_at;            /* to a general query */
    uint8_t robustness;
};

/* A time is WEFT_FOREVER while nothing is due. */
struct igmp_mld {
    struct stack *stack;
    struct timer timer; /* for the earliest of the times */
    struct list groups;
    struct querier queriers[2]; /* by whether it is IPv4's */
    bool solicited_incomplete;
};

static inline struct group *group_at(struct list *node)
{
    return container_of(node, struct group, link);
}

static inline bool group_is_joined(const struct group *group)
{
    return group->any_source || group->sources.count > 0;
}

enum { ALL_HOSTS = 1, ALL_ROUTERS = 2, ALL_REPORT_READERS = 22 };

/* 224.0.0.number or ff02::number. */
static inline union ip_address link_group(bool v4, uint8_t number)
{
    return v4 ? ip_from_v4(htonl(INADDR_UNSPEC_GROUP + number))
              : ip_from_halves(UINT64_C(0xff02) << 48, number);
}

static inline size_t wire_address_size(bool v4)
{
    return v4 ? sizeof(in_addr_t) : sizeof(union ip_address);
}

/* Of the group in a query, and in an older version's report. */
static inline size_t old_group_offset(bool v4)
{
    return v4 ? 4 : 8;
}

/* For an IGMP or an ICMPv6 packet. */
static inline bool is_query(const struct packet *packet)
{
    return packet->size > 0 &&
           packet->payload[0] == (flow_is_v4(&packet->flow) ? IGMP_QUERY : MLD_QUERY);
}

/* igmp_mld.c */

/* Returns false if it is not there and there is no room. */
bool source_add(struct source_set *set, const union ip_address *ip);

struct group *igmp_mld_find(const struct igmp_mld *igmp_mld, const union ip_address *ip);
enum version igmp_mld_version(const struct igmp_mld *igmp_mld, bool v4);

/* Moves one of the IGMP and MLD state's times to `at`, if that is sooner. */
void igmp_mld_schedule_by(struct igmp_mld *igmp_mld, weft_time *time, weft_time at);

/* Forgets all that is due in one family. */
void igmp_mld_cancel(struct igmp_mld *igmp_mld, bool v4);

/* igmp_mld_output.c */

/* Records that are being packed into as few packets as hold them. Set the first two fields. */
struct report_writer {
    struct stack *stack;
    bool v4;
    struct frame *frame;
    size_t size;
    uint16_t record_count;
};

void report_add(struct report_writer *report, enum record_type type, const union ip_address *group,
                const struct source_set *sources);
void report_finish(struct report_writer *report);

/* Says that the group is joined, or that it has been left, as an older version does. */
void report_in_old_form(struct stack *stack, enum version version, const struct group *group);
