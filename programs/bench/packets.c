/* The mode `packets`: raw frames on a bypass driver. This file has its options. */
#include "packets.h"

#include <netinet/ether.h>
#include <stdlib.h>

#define NO_SIZE UINT64_MAX

enum { DEFAULT_BURST_SEARCHES = 3 };
enum { MAX_FLOWS = 65535, MAX_VLAN = 4094, MAX_BURST_SEARCHES = 1000, FIRST_ETHER_TYPE = 0x0600 };

struct plan plan;
static bool has_role;

static const char *parse_role(const char *text, void *target)
{
    static const char *const names[] = {
        [SEND] = "send", [COUNT] = "count", [REFLECT] = "reflect", [REPLAY] = "replay"};

    for (plan.role = SEND; plan.role <= REPLAY; plan.role++)
        if ((has_role = strcasecmp(text, names[plan.role]) == 0))
            return NULL;
    return "send, count, reflect or replay";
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

static const char *parse_destinations(const char *text, void *target)
{
    const struct endpoints *to = target;
    const char *expected = parse_endpoints(text, target);

    return !expected && to->family == AF_INET && !to->addresses.last
               ? "an address other than 0.0.0.0"
               : expected;
}

static const char *parse_next_hop(const char *text, void *target)
{
    const struct endpoints *hop = target;

    return parse_endpoints(text, target) || hop->ports.first || range_count(hop->addresses) > 1
               ? "one IPv4 or IPv6 address, with no port"
               : NULL;
}

static const char *parse_mac(const char *text, void *target)
{
    struct side *side = target;
    char colons[sizeof "00:00:00:00:00:00"];

    weft_format(colons, sizeof colons, "%s", text);
    for (char *dash = colons; (dash = strchr(dash, '-'));)
        *dash = ':';
    side->has_to_mac = strlen(text) < sizeof colons && ether_aton_r(colons, &side->to_mac);
    return side->has_to_mac ? NULL : "a MAC address, such as 02:00:00:00:00:01";
}

static const char *parse_percent(const char *text, void *target)
{
    char *end;
    const double percent = strtod(text, &end);

    *(double *)target = percent / 100;
    return end > text && !end[strspn(end, " %")] && percent >= 0 && percent < 100
               ? NULL
               : "a percentage from 0 to below 100, such as 0.01%";
}

static const char *parse_sizes(const char *text, void *target)
{
    static const char separators[] = ", ";
    char *end;

    for (plan.sweep_count = 0; *(text += strspn(text, separators)); text = end) {
        const unsigned long size = strtoul(text, &end, 10);

        if (size < SMALLEST_FRAME || size > LARGEST_FRAME || plan.sweep_count == MAX_SWEEP_SIZES)
            break;
        plan.sweep[plan.sweep_count++] = (uint16_t)size;
    }
    return *text || !plan.sweep_count ? "up to 32 sizes from 64 to 9238, such as 64,512,1518"
                                      : NULL;
}

static const weft_option options[] = {
    {"mode", "ROLE", NULL, "packets: send, count, reflect or replay", parse_role},
    {"claim", "FILTER", NULL,
     "packets: the frames to take: all, udp:PORT or ether:TYPE. On xdp,\n"
     "none by default. On dpdk, all, or for send the port of --to",
     parse_claim},
    {"to", "RANGE", NULL,
     "packets: IPv4 or IPv6 addresses and UDP ports, such as 10.0.0.0/16:9\n"
     "or [fd00::1-fd00::ff]:1000-1999. By default 198.19.0.1:9",
     parse_destinations, &plan.sides[REVERSE].own},
    {"from", "RANGE", NULL, "packets: the sources. By default the device's IPv4 address",
     parse_endpoints, &plan.sides[FORWARD].own},
    {"flows", "COUNT", NULL, "packets: source ports to send from in turn. By default 1",
     weft_parse_count, &plan.flows},
    {"vlan-tag", "ID", NULL, "packets: the 802.1Q tag to send. By default the device's VLAN",
     weft_parse_count, &plan.vlan},
    {"to-mac", "MAC", NULL,
     "packets: the next hop. By default the --second-device, or else\n"
     "02:00:00:00:00:00",
     parse_mac, &plan.sides[FORWARD]},
    {"next-hop", "IP", NULL, "packets: find --to-mac by ARP or neighbour discovery", parse_next_hop,
     &plan.sides[FORWARD].next_hop},
    {"bidirectional", NULL, NULL, "packets: send half of the frames from --second-device",
     weft_parse_switch, &plan.bidirectional},
    {"second-to-mac", "MAC", NULL, "packets: --to-mac for those. By default the --device",
     parse_mac, &plan.sides[REVERSE]},
    {"second-next-hop", "IP", NULL, "packets: --next-hop for those", parse_next_hop,
     &plan.sides[REVERSE].next_hop},
    {"imix", NULL, NULL, "packets: send frames of 64, 594 and 1518 bytes, as 7 to 4 to 1",
     weft_parse_switch, &plan.imix},
    {"burst", "COUNT", "32", "packets: the most frames in one call, up to 64", weft_parse_count,
     &plan.burst},
    {"search", NULL, NULL,
     "packets: find the highest rate that loses nothing, up to --rate,\n"
     "in trials of --duration",
     weft_parse_switch, &plan.search},
    {"rfc2544", NULL, NULL,
     "packets: measure throughput, latency, frame loss and back-to-back\n"
     "bursts at each frame size, in trials of --duration",
     weft_parse_switch, &plan.rfc2544},
    {"sizes", "LIST", NULL, "packets: for --rfc2544. By default 64,128,256,512,1024,1280,1518",
     parse_sizes, NULL, false, ','},
    {"burst-searches", "COUNT", NULL,
     "packets: back-to-back searches that --rfc2544 averages. By default 3", weft_parse_count,
     &plan.burst_searches},
    {"permitted-loss", "PERCENT", NULL,
     "packets: what a trial for throughput may lose. By default 0", parse_percent,
     &plan.permitted_loss},
    {"csv", "FILE", NULL, "packets: also write the results of --rfc2544 to this file, as CSV",
     weft_parse_text, &plan.csv},
    {"pcap", "FILE", NULL, "packets: the pcap or pcapng file to replay", weft_parse_text,
     &plan.pcap},
    {"flat-out", NULL, NULL, "packets: replay as fast as frames go, and not at the file's pace",
     weft_parse_switch, &plan.flat_out},
    {"loop", NULL, NULL, "packets: replay over and over for --duration, and not once",
     weft_parse_switch, &plan.loop},
    {NULL},
};

static bool is_given(const struct side *side)
{
    return side->own.family || side->next_hop.family || side->has_to_mac;
}

static const char *check_role(const struct load *load)
{
    if (!has_role)
        return "packets needs --mode send, count, reflect or replay";
    if (plan.role != SEND &&
        (plan.search || plan.rfc2544 || plan.imix || plan.flows || plan.vlan ||
         plan.bidirectional || is_given(&plan.sides[FORWARD]) || is_given(&plan.sides[REVERSE])))
        return "--search, --rfc2544, --imix, --flows, --vlan-tag, --bidirectional, addresses and "
               "next hops apply only to --mode send";
    if (plan.role != SEND && plan.role != REPLAY && load->rate)
        return "--rate applies only to --mode send or replay";
    if (plan.role != REPLAY)
        return plan.pcap || plan.flat_out || plan.loop
                   ? "--pcap, --flat-out and --loop apply only to --mode replay"
                   : NULL;
    if (!plan.pcap)
        return "--mode replay needs --pcap FILE";
    if (plan.has_claim || load->size != NO_SIZE)
        return "--claim and --size do not apply to --mode replay";
    return plan.flat_out && load->rate ? "--flat-out and --rate exclude each other" : NULL;
}

static const char *check_frames(const struct load *load)
{
    if (load->size != NO_SIZE && (load->size < SMALLEST_FRAME || load->size > LARGEST_FRAME))
        return "--size must be from 64 to 9238 for packets, and includes the 4 bytes of the FCS";
    if ((load->size != NO_SIZE) + plan.imix + (plan.sweep_count > 0) > 1)
        return "--size, --sizes and --imix exclude each other";
    if (plan.vlan > MAX_VLAN)
        return "--vlan-tag may be at most 4094";
    return plan.burst > WEFT_FRAMES_BATCH ? "--burst may be at most 64" : NULL;
}

static const char *check_addresses(void)
{
    const struct side *second = &plan.sides[REVERSE];

    if (plan.flows > MAX_FLOWS)
        return "--flows may be at most 65535. For more, give ranges in --from or --to";
    if (plan.flows && plan.sides[FORWARD].own.ports.first)
        return "--flows and ports in --from exclude each other";
    if (names_family(AF_INET) && names_family(AF_INET6))
        return "--from, --to and the next hops must be all IPv4 or all IPv6";
    if (!plan.bidirectional && (second->has_to_mac || second->next_hop.family))
        return "--second-to-mac and --second-next-hop need --bidirectional";
    for (unsigned id = 0; id < DIRECTIONS; id++)
        if (plan.sides[id].has_to_mac && plan.sides[id].next_hop.family)
            return "a next hop's MAC and its IP address exclude each other";
    return NULL;
}

static const char *check_searches(void)
{
    if (plan.rfc2544 && (plan.search || plan.imix))
        return "--rfc2544 excludes --search and --imix";
    if (!plan.rfc2544 && (plan.sweep_count || plan.burst_searches || plan.csv))
        return "--sizes, --burst-searches and --csv need --rfc2544";
    if (!plan.rfc2544 && !plan.search && plan.permitted_loss > 0)
        return "--permitted-loss needs --search or --rfc2544";
    return plan.burst_searches > MAX_BURST_SEARCHES ? "--burst-searches may be at most 1000" : NULL;
}

static const char *check(const struct load *load)
{
    const char *const rules[] = {check_role(load), check_frames(load), check_addresses(),
                                 check_searches()};

    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (rules[i])
            return rules[i];
    return NULL;
}

static int run(const struct load *load, struct shard *shards)
{
    if (!plan.burst_searches)
        plan.burst_searches = DEFAULT_BURST_SEARCHES;
    plan.mark = (uint32_t)MARK_PREFIX << 16 | (uint16_t)arc4random();
    return packets_run(load, shards);
}

static const char *const takes[] = {"mode",
                                    "claim",
                                    "to",
                                    "from",
                                    "flows",
                                    "vlan-tag",
                                    "to-mac",
                                    "next-hop",
                                    "bidirectional",
                                    "second-to-mac",
                                    "second-next-hop",
                                    "imix",
                                    "burst",
                                    "search",
                                    "rfc2544",
                                    "sizes",
                                    "burst-searches",
                                    "permitted-loss",
                                    "csv",
                                    "pcap",
                                    "flat-out",
                                    "loop",
                                    "rate",
                                    "size",
                                    NULL};

const struct mode packets_mode = {
    .name = "packets",
    .options = options,
    .takes = takes,
    .default_size = NO_SIZE,
    .check = check,
    .run = run,
};
