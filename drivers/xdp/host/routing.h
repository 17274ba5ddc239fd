/*
 * Routing as the kernel does it. Weft keeps no copy of the tables: a reactor asks the kernel about
 * a flow. A survey of the tables only tells which flows must get the same answer.
 */
#pragma once

#include "os/counters.h"
#include "xdp/netlink.h"

enum { MAX_BOUNDARIES = 8192, MAX_MARKS = 8, MAX_IPSEC_SELECTORS = 256, ANSWER_SLOTS = 1024 };

/* An address as a number. */
typedef unsigned __int128 address_number;

static inline address_number number_of(const union ip_address *ip)
{
    return (address_number)be64toh(ip->halves[0]) << 64 | be64toh(ip->halves[1]);
}

struct prefix {
    union ip_address network;
    uint8_t bits;
};

/* The sysctls that matter, of which no event tells. */
struct routing_settings {
    unsigned hop_limits[2];    /* IPv4's and IPv6's */
    unsigned hash_policies[2]; /* likewise, for multipath routes */
    unsigned rp_filters[2];    /* for all interfaces, and for this one */
    unsigned ipv6_mtu;
};

#define ROUTING_DEFAULTS                                                                           \
    ((struct routing_settings){{IP_HOP_LIMIT, IP_HOP_LIMIT}, .ipv6_mtu = UINT16_MAX})

struct routing_survey {
    struct routing_settings settings;
    bool by_port;        /* an answer may depend on the protocol and the ports */
    bool by_destination; /* the boundaries do not hold: routes are multipath, or too many */
    bool all_ipsec;      /* the selectors do not hold */
    unsigned mark_count; /* may pass MAX_MARKS */
    unsigned selector_count;
    unsigned boundary_count;
    uint32_t marks[MAX_MARKS];                    /* that policy rules look for */
    struct prefix selectors[MAX_IPSEC_SELECTORS]; /* the peers that IPsec policies cover */
    /* Where any prefix begins or ends, in order. Between two, every destination is routed alike. */
    address_number boundaries[MAX_BOUNDARIES];
};

static inline bool survey_has_ipsec(const struct routing_survey *survey)
{
    return survey->all_ipsec || survey->selector_count > 0;
}

static inline void survey_copy(struct routing_survey *to, const struct routing_survey *from)
{
    memcpy(to, from,
           offsetof(struct routing_survey, boundaries) +
               from->boundary_count * sizeof *from->boundaries);
}

/* routing_survey.c. These block. */

/* One that cannot be read keeps its value. */
void routing_read_settings(struct routing_settings *settings, int ifindex);

/* Returns 0 or -errno. */
int routing_survey(struct routing_survey *survey, const struct routing_settings *settings);

/* routing_lookup.c */

/* The kernel's answer, for every flow with the same key. */
struct route_answer {
    struct route_key {
        address_number destinations; /* the first of them */
        union ip_address source;
        uint64_t ports; /* with the protocol, and only if they matter */
        uint64_t generation;
    } key;
    union ip_address gateway;
    union ip_address source;
    uint16_t mtu; /* this and the next two are 0 unless the route has its own */
    uint16_t mss;
    uint8_t hop_limit;
    enum { ROUTED_NOWHERE, ROUTED_BY_DEVICE, ROUTED_OTHERWISE } kind;
    bool is_exception; /* for one destination alone, as after an ICMP redirect */
    bool refuses_input;
};

/* One reactor's. */
struct route_cache {
    struct mnl_socket *socket;
    int ifindex;
    bool may_be_marked;  /* by the firewall */
    uint64_t generation; /* the owner adds to it when anything changes */
    struct hash_key hash_key;
    struct route_answer answers[ANSWER_SLOTS];
    struct routing_survey survey;
};

/* It does not wait: the kernel answers such a request at once, and takes no lock for it. */
struct way routing_find(struct route_cache *cache, const struct ip_config *ip,
                        const struct flow *flow, uint8_t protocol, struct counters *counters);
