/* The mode `packets`: raw frames on a bypass driver. This file has its options. */
#include "packets.h"

#include <netinet/ether.h>
#include <stdlib.h>
#include <string.h>

#define NO_SIZE UINT64_MAX

enum { MAX_FLOWS = 65535, LARGEST_FRAME = 9234, FIRST_ETHER_TYPE = 0x0600 };

struct plan plan;
static bool has_role;

static const char *parse_role(const char *text, void *target)
{
    static const char *const names[] = {[SEND] = "send", [COUNT] = "count", [REFLECT] = "reflect"};

    for (plan.role = SEND; plan.role <= REFLECT; plan.role++)
        if ((has_role = strcasecmp(text, names[plan.role]) == 0))
            return NULL;
    return "send, count or reflect";
}

/* Returns whether the text is `prefix` and then a number in this range. */
static bool read_claim_value(const char *text, const char *prefix, int base, unsigned long least)
{
    char *end;

    if (strncasecmp(text, prefix, strlen(prefix)) != 0)
        return false;

    const unsigned long value = strtoul(text + strlen(prefix), &end, base);

    plan.claim.value = (uint16_t)value;
    return !*end && value >= least && value <= UINT16_MAX;
}

static const char *parse_claim(const char *text, void *target)
{
    plan.has_claim = true;
    if (strcasecmp(text, "all") == 0)
        plan.claim.kind = WEFT_CLAIM_ALL;
    else if (read_claim_value(text, "udp:", 10, 1))
        plan.claim.kind = WEFT_CLAIM_UDP_PORT;
    else if (read_claim_value(text, "ether:", 16, FIRST_ETHER_TYPE))
        plan.claim.kind = WEFT_CLAIM_ETHER_TYPE;
    else
        return "all, a port such as udp:9, or an EtherType such as ether:88b5";
    return NULL;
}

static const char *parse_to(const char *text, void *target)
{
    if ((weft_address_parse(&plan.to, text) == 0 ||
         weft_address_parse(&plan.to, WEFT_TEXT("%s:9", text)) == 0) &&
        plan.to.any.sa_family == AF_INET && plan.to.v4.sin_addr.s_addr && plan.to.v4.sin_port)
        return NULL;
    return "an IPv4 address, with or without a port";
}

static const char *parse_mac(const char *text, void *target)
{
    char colons[sizeof "00:00:00:00:00:00"];

    weft_format(colons, sizeof colons, "%s", text);
    for (char *dash = colons; (dash = strchr(dash, '-'));)
        *dash = ':';
    plan.has_to_mac = strlen(text) < sizeof colons && ether_aton_r(colons, &plan.to_mac);
    return plan.has_to_mac ? NULL : "a MAC address, such as 02:00:00:00:00:01";
}

static const weft_option options[] = {
    {"mode", "ROLE", NULL, "packets: send, count or reflect", parse_role},
    {"claim", "FILTER", NULL,
     "packets: the frames to take: all, udp:PORT or ether:TYPE. On xdp,\n"
     "none by default. On dpdk, all, or for send the port of --to",
     parse_claim},
    {"to", "ADDRESS", NULL, "packets: the IPv4 address and UDP port. By default 198.19.0.1:9",
     parse_to},
    {"to-mac", "MAC", NULL,
     "packets: the next hop. By default the --second-device, or else\n"
     "02:00:00:00:00:00",
     parse_mac},
    {"flows", "COUNT", NULL, "packets: source ports to send from in turn. By default 1",
     weft_parse_count, &plan.flows},
    {"imix", NULL, NULL, "packets: send frames of 64, 594 and 1518 bytes, as 7 to 4 to 1",
     weft_parse_switch, &plan.imix},
    {"burst", "COUNT", "32", "packets: the most frames in one call, up to 64", weft_parse_count,
     &plan.burst},
    {"search", NULL, NULL,
     "packets: find the highest rate that loses nothing, up to --rate,\n"
     "in trials of --duration",
     weft_parse_switch, &plan.search},
    {NULL},
};

static const char *check(const struct load *load)
{
    if (!has_role)
        return "packets needs --mode send, count or reflect";
    if (load->size != NO_SIZE && (load->size < SMALLEST_FRAME || load->size > LARGEST_FRAME))
        return "--size must be from 64 to 9234 for packets, and includes the 4 bytes of the FCS";
    if (load->size != NO_SIZE && plan.imix)
        return "--size and --imix exclude each other";
    if (plan.flows > MAX_FLOWS)
        return "--flows may be at most 65535";
    if (plan.burst > WEFT_FRAMES_BATCH)
        return "--burst may be at most 64";
    if (plan.role != SEND && (load->rate || plan.search || plan.imix || plan.flows ||
                              plan.has_to_mac || plan.to.any.sa_family))
        return "--rate, --search, --imix, --flows, --to and --to-mac apply only to --mode send";
    return NULL;
}

static int run(const struct load *load, struct shard *shards)
{
    static const uint16_t imix[MAX_SIZES] = {64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 64, 594};

    plan.size_count = plan.imix ? MAX_SIZES : 1;
    memcpy(plan.sizes, imix, sizeof imix);
    if (load->size != NO_SIZE)
        plan.sizes[0] = (uint16_t)load->size;
    if (!plan.flows)
        plan.flows = 1;
    /* RFC 2544, appendix C, sets these addresses aside. The port is Discard's. */
    if (!plan.to.any.sa_family)
        parse_to("198.19.0.1", NULL);
    plan.mark = (uint32_t)MARK_PREFIX << 16 | (uint16_t)arc4random();
    return packets_run(load, shards);
}

const struct mode packets_mode = {
    .name = "packets",
    .options = options,
    .takes = (const char *const[]){"mode", "claim", "to", "to-mac", "flows", "imix", "burst",
                                   "search", "rate", "size", NULL},
    .default_size = NO_SIZE,
    .check = check,
    .run = run,
};
