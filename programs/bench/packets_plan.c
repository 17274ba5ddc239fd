/* Completing the plan from the devices: addresses, sizes, claims and MACs that were not given. */
#include <stdlib.h>
#include <sys/param.h>

#include "packets_build.h"

enum { DISCARD_PORT = 9 };

static int read_devices(void)
{
    int error = 0;

    while (plan.device_count < 2 &&
           !(error = weft_device_read(plan.device_count, &plan.devices[plan.device_count])))
        plan.device_count++;
    if (error && error != -ENODEV)
        return refuse(EXIT_FAILURE, WEFT_TEXT("cannot read the device: %s", strerror(-error)),
                      NULL);
    if (plan.device_count == 0)
        return refuse(EXIT_USAGE, "packets needs a bypass driver",
                      "pass --driver xdp or --driver dpdk, and a --device");
    if (plan.device_count > 1 && plan.role != SEND)
        return refuse(EXIT_USAGE, "--second-device applies only to --mode send", "see --help");
    if (plan.device_count < 2 && plan.bidirectional)
        return refuse(EXIT_USAGE, "--bidirectional needs a --second-device", "see --help");
    return EXIT_SUCCESS;
}

/* RFC 2544, appendix C, and RFC 5180, section 8, set the default addresses aside for tests. */
static void choose_addresses(void)
{
    struct endpoints *from = &plan.sides[FORWARD].own;
    struct endpoints *to = &plan.sides[REVERSE].own;
    const uint32_t own = ntohl(plan.devices[WEFT_MAIN_DEVICE].ipv4.s_addr);
    const bool ipv6 = names_family(AF_INET6);

    if (!to->family)
        parse_endpoints(ipv6 ? "2001:2:0:1::1" : "198.19.0.1", to);
    if (!from->family) {
        parse_endpoints(ipv6 ? "2001:2::1" : "198.18.0.1", from);
        if (!ipv6 && own)
            from->addresses = (struct range){own, own};
    }
    if (!to->ports.first)
        to->ports = (struct range){DISCARD_PORT, DISCARD_PORT};
    if (!from->ports.first) {
        const uint32_t more = plan.flows ? (uint32_t)plan.flows - 1 : 0;

        from->ports.first = MIN(to->ports.first, UINT16_MAX - more);
        from->ports.last = from->ports.first + more;
    }
}

/* IPv6 and a tag need more than 64 bytes, so that size stands for the least that holds them. */
static void grow_smallest(uint16_t *sizes, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (sizes[i] == SMALLEST_FRAME)
            sizes[i] = (uint16_t)smallest_frame();
}

static void choose_sizes(const struct load *load)
{
    static const uint16_t imix[MAX_SIZES] = {64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 64, 594};
    /* RFC 2544, section 9.1. */
    static const uint16_t standard[] = {64, 128, 256, 512, 1024, 1280, 1518};

    plan.size_count = plan.imix ? MAX_SIZES : 1;
    memcpy(plan.sizes, imix, sizeof imix);
    if (load->size != load->mode->default_size) {
        plan.sizes[0] = plan.sweep[0] = (uint16_t)load->size;
        plan.sweep_count = 1;
    }
    if (plan.rfc2544 && plan.sweep_count == 0) {
        memcpy(plan.sweep, standard, sizeof standard);
        plan.sweep_count = sizeof standard / sizeof *standard;
    }
    grow_smallest(plan.sizes, plan.size_count);
    grow_smallest(plan.sweep, plan.sweep_count);
}

static int check_sizes(const uint16_t *sizes, unsigned count)
{
    const unsigned mtu = MIN(plan.devices[0].mtu, plan.devices[plan.device_count - 1].mtu);
    const unsigned overhead = ETH_HLEN + FCS_SIZE + (plan.vlan ? VLAN_TAG_SIZE : 0);

    for (unsigned i = 0; i < count; i++) {
        if (sizes[i] > mtu + overhead)
            return refuse(EXIT_USAGE,
                          WEFT_TEXT("a frame of %u bytes does not fit an MTU of %u", sizes[i], mtu),
                          WEFT_TEXT("send at most the MTU and %u, or raise the MTU", overhead));
        if (sizes[i] < smallest_frame())
            return refuse(EXIT_USAGE,
                          WEFT_TEXT("a frame of %u bytes cannot hold these headers", sizes[i]),
                          WEFT_TEXT("send at least %u", smallest_frame()));
    }
    return EXIT_SUCCESS;
}

/* The narrowest that takes every frame that comes back, and a next hop's requests. */
static weft_claim default_claim(void)
{
    if (plan.role == SEND && !has_next_hop())
        for (int side = REVERSE; side >= FORWARD; side--)
            if (range_count(plan.sides[side].own.ports) == 1)
                return (weft_claim){WEFT_CLAIM_UDP_PORT,
                                    (uint16_t)plan.sides[side].own.ports.first};
    return (weft_claim){plan.role == REPLAY ? WEFT_CLAIM_NONE : WEFT_CLAIM_ALL};
}

/* The other flows' frames would count as lost. */
static bool claims_only_some_flows(void)
{
    bool some = false;

    if (plan.role != SEND || plan.claim.kind != WEFT_CLAIM_UDP_PORT)
        return false;
    for (unsigned side = 0; side < DIRECTIONS; side++) {
        const struct range ports = plan.sides[side].own.ports;

        if (plan.claim.value < ports.first || plan.claim.value > ports.last)
            continue;
        if (range_count(ports) == 1)
            return false;
        some = true;
    }
    return some;
}

static int choose_claims(void)
{
    const bool shared = plan.devices[WEFT_MAIN_DEVICE].shared;

    if (shared && !plan.has_claim &&
        (plan.role == COUNT || plan.role == REFLECT || expects_returns()))
        return refuse(EXIT_USAGE, "on xdp, the frames to take from the kernel must be named",
                      "pass --claim udp:9, or --claim all if the host can do without the device");
    if (!shared && !plan.has_claim)
        plan.claim = default_claim();
    if (claims_only_some_flows())
        return refuse(EXIT_USAGE, "--claim takes only some of the flows",
                      "claim a port that every flow has, or pass --claim all");
    plan.sides[plan.device_count - 1].claim = plan.claim;
    if (plan.bidirectional)
        plan.sides[FORWARD].claim = plan.claim;
    return EXIT_SUCCESS;
}

static void choose_macs(void)
{
    for (unsigned id = 0; id < plan.device_count; id++) {
        struct side *side = &plan.sides[id];

        if (!side->has_to_mac && plan.device_count > 1)
            memcpy(&side->to_mac, plan.devices[!id].mac, ETH_ALEN);
        else if (!side->has_to_mac)
            side->to_mac = (struct ether_addr){{2}};
    }
}

int plan_fit_to_devices(const struct load *load)
{
    int status = read_devices();

    if (status != EXIT_SUCCESS)
        return status;
    if (!plan.vlan)
        plan.vlan = plan.devices[WEFT_MAIN_DEVICE].vlan;
    choose_addresses();
    choose_sizes(load);
    choose_macs();
    if (plan.role == SEND)
        status = plan.rfc2544 ? check_sizes(plan.sweep, plan.sweep_count)
                              : check_sizes(plan.sizes, plan.size_count);
    return status == EXIT_SUCCESS ? choose_claims() : status;
}
