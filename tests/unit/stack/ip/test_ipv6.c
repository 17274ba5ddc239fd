/* IPv6: neighbour discovery, extension headers, ICMPv6 and the choice of addresses. */
#include <arpa/inet.h>

#include "unit/stack/host.h"

enum { SOLICITATION = 135, ADVERTISEMENT = 136, SOLICITED = 0x40, OVERRIDE = 0x20 };

static struct host *host;
static struct udp_socket bound;
static uint8_t frame[FRAME_CAPACITY];
static struct ipv6_header *const ip = (struct ipv6_header *)(frame + sizeof(struct ether_header));
static uint8_t *const payload = frame + sizeof(struct ether_header) + sizeof(struct ipv6_header);

static int start(void **state)
{
    host = host_new(1, 65535);
    host_add_ipv6(host);
    bound.entry = (struct port_entry){.port = htons(53)};
    udp_bind(&host->stack, &bound);
    return 0;
}

static int finish(void **state)
{
    udp_unbind(&host->stack, &bound);
    host_free(host);
    return 0;
}

static union ip_address address(const char *text)
{
    union ip_address parsed;

    assert_int_equal(inet_pton(AF_INET6, text, &parsed), 1);
    return parsed;
}

/* Reports of groups, which alone have an extension header, are test_reporter.c's to check. */
static size_t next_frame(void)
{
    size_t size;

    while ((size = host_output(host, frame)) && protocol_of(frame) == IPPROTO_HOPOPTS) {
    }
    return size;
}

/* With a link-layer option if `mac`, which is that address's last byte, is not 0. */
static size_t build_ndp(uint8_t type, uint8_t flags, const char *from, const char *to,
                        const char *target, uint8_t mac)
{
    const uint8_t head[] = {type, 0, 0, 0, flags, 0, 0, 0};
    const uint8_t option[] = {type == SOLICITATION ? 1 : 2, 1, 2, 0, 0, 0, 0, mac};
    const union ip_address about = address(target);
    const size_t size = build_ip(frame, true, 2, IPPROTO_ICMPV6, mac ? 32 : 24);

    ip->source = address(from);
    ip->destination = address(to);
    if (to[1] == 'f')
        memcpy(mempcpy(frame, "\x33\x33", 2), ip->destination.bytes + 12, 4);
    memcpy(mempcpy(mempcpy(payload, head, 8), &about, 16), option, 8);
    return size;
}

static void send_icmp(size_t size)
{
    ((struct icmp_header *)payload)->checksum = htons(transport_checksum(frame));
    host_input(host, frame, size);
}

static void expect_ndp(uint8_t type, uint8_t flags, const char *to, const char *target)
{
    const union ip_address destination = address(to);
    const union ip_address about = address(target);

    assert_int_equal(next_frame(), payload + 32 - frame);
    assert_int_equal(transport_checksum(frame), 0);
    assert_int_equal(ip->hop_limit, 255);
    assert_int_equal(payload[0], type);
    assert_int_equal(payload[4], flags);
    assert_memory_equal(payload - 16, &destination, 16);
    assert_memory_equal(payload + 8, &about, 16);
    assert_memory_equal(payload + 26, host->stack.ip.mac, MAC_SIZE);
    assert_int_equal(frame[0], to[1] == 'f' ? 0x33 : 2);
}

static int send_to(const char *to)
{
    return udp_send(&host->stack, &(struct flow){.remote_ip = address(to), htons(53), htons(9)},
                    IP_HOP_LIMIT, "x", 1);
}

static void expect_datagram(uint8_t mac, const char *from)
{
    const union ip_address source = address(from);

    assert_int_equal(next_frame(), payload + 9 - frame);
    assert_int_equal(transport_checksum(frame), 0);
    assert_int_equal(frame[MAC_SIZE - 1], mac);
    assert_memory_equal(payload - 32, &source, 16);
}

TEST(a_solicitation_for_either_of_our_addresses_is_answered_and_teaches_its_sender)
{
    send_icmp(build_ndp(SOLICITATION, 0, "fd00::2", "ff02::1:ff00:3", "fd00::3", 2));
    assert_int_equal(next_frame(), 0);
    send_icmp(build_ndp(SOLICITATION, 0, "fd00::2", "ff02::1:ff00:1", "fd00::1", 2));
    expect_ndp(ADVERTISEMENT, SOLICITED | OVERRIDE, "fd00::2", "fd00::1");
    send_icmp(build_ndp(SOLICITATION, 0, "fe80::7", "fe80::ff:fe00:1", "fe80::ff:fe00:1", 7));
    expect_ndp(ADVERTISEMENT, SOLICITED | OVERRIDE, "fe80::7", "fe80::ff:fe00:1");
    assert_int_equal(send_to("fd00::2"), 0);
    expect_datagram(2, "fd00::1");
    assert_int_equal(send_to("fe80::7"), 0);
    expect_datagram(7, "fe80::ff:fe00:1");
}

TEST(our_address_is_defended_against_a_host_that_would_take_it)
{
    send_icmp(build_ndp(SOLICITATION, 0, "::", "ff02::1:ff00:1", "fd00::1", 0));
    expect_ndp(ADVERTISEMENT, OVERRIDE, "ff02::1", "fd00::1");
}

TEST(the_gateway_is_asked_for_and_moves_only_when_told_to)
{
    assert_int_equal(send_to("2001:db8::1"), 0);
    expect_ndp(SOLICITATION, 0, "ff02::1:ff00:fe", "fd00::fe");
    send_icmp(build_ndp(ADVERTISEMENT, SOLICITED, "fd00::fe", "fd00::1", "fd00::fe", 0));
    assert_int_equal(next_frame(), 0);
    send_icmp(build_ndp(ADVERTISEMENT, SOLICITED, "fd00::fe", "fd00::1", "fd00::fe", 254));
    expect_datagram(254, "fd00::1");
    for (int flags = 0; flags <= OVERRIDE; flags += OVERRIDE) {
        send_icmp(build_ndp(ADVERTISEMENT, (uint8_t)flags, "fd00::fe", "ff02::1", "fd00::fe", 77));
        assert_int_equal(send_to("2001:db8::1"), 0);
        expect_datagram(flags ? 77 : 254, "fd00::1");
    }
    assert_int_equal(send_to("::1"), -ENETUNREACH);
}

TEST(an_old_neighbor_serves_while_it_is_checked_and_goes_if_it_is_silent)
{
    send_icmp(build_ndp(SOLICITATION, 0, "fd00::2", "fd00::1", "fd00::1", 2));
    expect_ndp(ADVERTISEMENT, SOLICITED | OVERRIDE, "fd00::2", "fd00::1");
    stack_advance(&host->stack, host->stack.now + 31 * WEFT_SECOND);
    assert_int_equal(send_to("fd00::2"), 0);
    expect_datagram(2, "fd00::1");
    for (unsigned probe = 0; probe < 3; probe++) {
        stack_advance(&host->stack, host->stack.now + 2 * WEFT_SECOND);
        expect_ndp(SOLICITATION, 0, "ff02::1:ff00:2", "fd00::2");
    }
    stack_advance(&host->stack, host->stack.now + 2 * WEFT_SECOND);
    assert_int_equal(send_to("fd00::2"), 0);
    expect_ndp(SOLICITATION, 0, "ff02::1:ff00:2", "fd00::2");
    assert_int_equal(next_frame(), 0);
}

/* RFC 4861, section 7.1. */
TEST(discovery_that_breaks_a_rule_is_dropped)
{
    const struct {
        size_t offset;
        uint8_t value;
    } faults[] = {{21, 254}, {55, 1}, {79, 0}, {79, 2}, {80, 1}, {22, 0xff}};

    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        const size_t size = build_ndp(SOLICITATION, 0, "fd00::2", "fd00::1", "fd00::1", 2);

        frame[faults[i].offset] = faults[i].value;
        send_icmp(size);
    }
    send_icmp(build_ndp(SOLICITATION, 0, "::", "fd00::1", "fd00::1", 0));
    send_icmp(build_ndp(SOLICITATION, 0, "::", "ff02::1:ff00:1", "fd00::1", 2));
    send_icmp(build_ndp(SOLICITATION, 0, "fd00::2", "fd00::1", "::ffff:10.0.0.1", 2));
    send_icmp(build_ndp(ADVERTISEMENT, SOLICITED, "fd00::2", "ff02::1", "fd00::2", 2));
    assert_int_equal(host->counters.frames_malformed, COUNT_OF(faults) + 4);
    host_input(host, frame, build_ndp(SOLICITATION, 0, "fd00::2", "fd00::1", "fd00::1", 2));
    assert_int_equal(host->counters.frames_bad_checksum, 1);
    assert_int_equal(next_frame(), 0);
}

/* A datagram behind `size` bytes of extension headers, the first of type `first`. */
static void send_extended(uint8_t first, const void *headers, size_t size)
{
    struct udp_header *udp = (struct udp_header *)payload;

    build_ip(frame, true, 2, IPPROTO_UDP, sizeof *udp);
    *udp = (struct udp_header){htons(9), htons(53), htons(sizeof *udp)};
    udp->checksum = htons(transport_checksum(frame));
    memmove(payload + size, udp, sizeof *udp);
    memcpy(payload, headers, size);
    host_input(host, frame, build_ip(frame, true, 2, first, size + sizeof *udp));
}

TEST(harmless_extension_headers_are_skipped_and_others_drop_the_packet)
{
    uint8_t many[9][8] = {0};

    send_extended(IPPROTO_HOPOPTS, (uint8_t[]){43, 0, 0, 1, 3,  0, 0,  0, 60, 0, 4, 0,
                                               0,  0, 0, 0, 17, 0, 30, 4, 1,  2, 3, 4},
                  24);
    assert_int_equal(bound.queued, 1);

    send_extended(IPPROTO_ROUTING, (uint8_t[]){17, 0, 0, 1, 0, 0, 0, 0}, 8);
    send_extended(IPPROTO_DSTOPTS, (uint8_t[]){17, 0, 0x80, 4, 0, 0, 0, 0}, 8);
    send_extended(IPPROTO_DSTOPTS, (uint8_t[]){17, 0, 1, 5, 0, 0, 0, 0}, 8);
    send_extended(IPPROTO_DSTOPTS, (uint8_t[]){17, 2, 0, 0, 0, 0, 0, 0}, 8);
    send_extended(IPPROTO_DSTOPTS, (uint8_t[]){0, 0, 0, 0, 0, 0, 0, 0, 17, 0, 0, 0, 0, 0, 0, 0},
                  16);
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i][0] = i + 1 < COUNT_OF(many) ? IPPROTO_DSTOPTS : IPPROTO_UDP;
    send_extended(IPPROTO_DSTOPTS, many, sizeof many);
    assert_int_equal(host->counters.frames_unsupported, 6);
    assert_int_equal(bound.queued, 1);
}

TEST(impossible_addresses_and_a_missing_checksum_are_dropped)
{
    const char *const sources[] = {"::", "::1", "ff02::1", "::ffff:10.0.0.2", "fd00::1", "fd00::2"};

    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        const size_t size = build_ip(frame, true, 2, IPPROTO_UDP, 8);

        ip->source = address(sources[i]);
        *(struct udp_header *)payload = (struct udp_header){htons(9), htons(53), htons(8)};
        host_input(host, frame, size);
    }
    assert_int_equal(host->counters.frames_malformed, COUNT_OF(sources) - 1);
    assert_int_equal(host->counters.frames_bad_checksum, 1);
    for (size_t cut = 0; cut < payload_offset(true) + 8; cut++)
        host_input(host, frame, cut);
    assert_int_equal(host->counters.frames_malformed,
                     COUNT_OF(sources) - 1 + payload_offset(true) + 8);
}

TEST(a_wildcard_takes_the_families_that_it_was_bound_for)
{
    const union ip_address v4 = host_address(false, 1);
    const union ip_address v6 = host_address(true, 1);
    const struct port_entry both = {0};
    const struct port_entry only_v4 = {.ip = ip_from_v4(INADDR_ANY)};
    const struct port_entry only_v6 = {.only_v6 = true};

    assert_true(port_takes(&both, &v4) && port_takes(&both, &v6));
    assert_true(port_takes(&only_v4, &v4) && !port_takes(&only_v4, &v6));
    assert_true(!port_takes(&only_v6, &v4) && port_takes(&only_v6, &v6));
}

TEST(the_longest_prefix_of_the_same_family_wins)
{
    struct ip_config *config = &host->stack.ip;
    const union ip_address near = address("2001:db8:0:0:8000::1");
    const union ip_address far = address("2001:db8::1");
    const union ip_address v4 = address("::ffff:192.0.2.1");

    config->routes[1].kind = ROUTE_BLOCKED; /* IPv4's default, which IPv6's must not stand in for */
    config->routes[config->route_count++] = (struct route){near, address("fe80::9"), .prefix = 65};

    const struct way way = route_find(config, &near);

    assert_int_equal(way.next_hop.bytes[15], 9);
    assert_int_equal(way.sources->first.bytes[0], 0xfd);
    assert_int_equal(route_find(config, &far).next_hop.bytes[15], 254);
    assert_null(route_find(config, &v4).sources);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)
    const struct CMUnitTest tests[] = {
        CASE(a_solicitation_for_either_of_our_addresses_is_answered_and_teaches_its_sender),
        CASE(our_address_is_defended_against_a_host_that_would_take_it),
        CASE(the_gateway_is_asked_for_and_moves_only_when_told_to),
        CASE(an_old_neighbor_serves_while_it_is_checked_and_goes_if_it_is_silent),
        CASE(discovery_that_breaks_a_rule_is_dropped),
        CASE(harmless_extension_headers_are_skipped_and_others_drop_the_packet),
        CASE(impossible_addresses_and_a_missing_checksum_are_dropped),
        CASE(a_wildcard_takes_the_families_that_it_was_bound_for),
        CASE(the_longest_prefix_of_the_same_family_wins),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
