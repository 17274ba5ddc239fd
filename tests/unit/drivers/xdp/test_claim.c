/* The XDP program's verdicts on frames that no veth can bring it. The kernel runs it. */
#include <bpf/bpf.h>

#include "stack/wire.h"
#include "support/support.h"
#include "xdp/device.h"

#include "claim_abi.h"
#include "kernel/skeleton.h"

#include "claim.skel.h"

enum { PORT = 7000, UNTAGGED = -1, PRIORITY = 5 << 13 };

static struct xdp_device device;
static struct ip_config ip;

static union ip_address v4(void)
{
    return ip_from_v4(htonl(0xc6120001));
}

static union ip_address v6(uint64_t host)
{
    return ip_from_halves(UINT64_C(0xfd00) << 48, host);
}

static int load(void **state)
{
    struct problem problem;

    ip.range_count = ip.route_count = 0;
    route_add_range(&ip, &(struct address_range){v4(), 1, IP_BITS});
    route_add_range(&ip, &(struct address_range){v6(1), 1, IP_BITS});
    route_add_range(&ip, &(struct address_range){v6(2), 1, IP_BITS});
    device = (struct xdp_device){.link = -1, .vlan = *state ? *(uint16_t *)*state : 0};
    assert_int_equal(program_load(&device, &problem), 0);
    assert_int_equal(claims_init(&device, &problem), 0);
    claims_set_addresses(device.claims, &ip);
    return 0;
}

static int unload(void **state)
{
    program_unload(&device);
    free(device.own_claims);
    return 0;
}

static void claim(union ip_address address)
{
    device.host.claim(&device.host, SOCK_DGRAM,
                      &(struct port_entry){.ip = address, .port = htons(PORT)});
}

enum part { WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT };

/* There is no socket, so the program marks the queue of what it would take. */
static bool takes_part(union ip_address to, int tag, uint8_t protocol, enum part part)
{
    const bool later = part == LATER_FRAGMENT;
    const struct ipv4_header v4_header = {.version_and_words = IPV4_PLAIN,
                                          .fragment = htons(part ? 1 << 13 | later : 0),
                                          .protocol = protocol,
                                          .destination = ip_to_v4(&to)};
    const struct ipv6_header v6_header = {.next_header = part ? IPPROTO_FRAGMENT : protocol,
                                          .destination = to};
    const struct ipv6_fragment_header fragment = {protocol, 0, htons(later << 3 | 1)};
    const uint16_t types[] = {htons(ETHER_TYPE_VLAN), htons((uint16_t)tag),
                              htons(ip_is_v4(&to) ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6)};
    const size_t skipped = tag == UNTAGGED ? 2 : 0;
    uint8_t frame[100] = {0};
    uint8_t *at = mempcpy(frame + offsetof(struct ether_header, type), types + skipped,
                          sizeof types - skipped * sizeof *types);
    struct bpf_test_run_opts run = {
        .sz = sizeof run, .data_in = frame, .data_size_in = sizeof frame};

    at = ip_is_v4(&to) ? mempcpy(at, &v4_header, sizeof v4_header)
                       : mempcpy(at, &v6_header, sizeof v6_header);
    if (part && !ip_is_v4(&to))
        at = mempcpy(at, &fragment, sizeof fragment);
    /* TCP has its ports in the same place. */
    *(struct udp_header *)at = (struct udp_header){.destination = htons(PORT)};
    device.claims->stray_queue = 0;
    assert_int_equal(
        bpf_prog_test_run_opts(bpf_program__fd(device.program->progs.weft_claim), &run), 0);
    return device.claims->stray_queue != 0;
}

static bool takes(union ip_address to, int tag)
{
    return takes_part(to, tag, IPPROTO_UDP, WHOLE);
}

/* The kernel would put a segment together and reset the connection. A datagram it delivers. */
static void of_fragments_only_a_segments_first_is_taken(void **state)
{
    claim(ip_from_halves(0, 0));
    device.host.claim(&device.host, SOCK_STREAM, &(struct port_entry){.port = htons(PORT)});
    for (unsigned i = 0; i < ip.range_count; i++) {
        const union ip_address own = ip.ranges[i].first;

        assert_true(takes_part(own, UNTAGGED, IPPROTO_TCP, FIRST_FRAGMENT));
        assert_false(takes_part(own, UNTAGGED, IPPROTO_TCP, LATER_FRAGMENT));
        assert_false(takes_part(own, UNTAGGED, IPPROTO_UDP, FIRST_FRAGMENT));
    }
}

static void on_a_vlan_only_its_tag_is_taken(void **state)
{
    claim(ip_from_halves(0, 0));
    for (unsigned i = 0; i < ip.range_count; i++) {
        const union ip_address own = ip.ranges[i].first;

        device.claims->missing_tag = 0;
        assert_true(takes(own, 100) && takes(own, PRIORITY | 100));
        assert_false(takes(own, 101) || takes(own, 0x100 | 100) || takes(v6(9), UNTAGGED));
        assert_false(device.claims->missing_tag);
        assert_false(takes(own, UNTAGGED));
        assert_true(device.claims->missing_tag);
    }
}

static void with_no_vlan_a_tag_may_give_only_a_priority(void **state)
{
    claim(v4());
    assert_true(takes(v4(), UNTAGGED) && takes(v4(), PRIORITY));
    assert_false(takes(v4(), 100));
}

static void claims_on_one_port_widen_until_the_last_has_gone(void **state)
{
    claim(v6(1));
    claim(v6(1));
    assert_true(takes(v6(1), UNTAGGED));
    assert_false(takes(v6(2), UNTAGGED) || takes(v4(), UNTAGGED));
    claim(v6(2));
    assert_true(takes(v6(1), UNTAGGED) && takes(v6(2), UNTAGGED));
    assert_false(takes(v6(9), UNTAGGED) || takes(v4(), UNTAGGED));
    for (int i = 0; i < 3; i++) {
        assert_true(takes(v6(2), UNTAGGED));
        device.host.release(&device.host, SOCK_DGRAM, htons(PORT));
    }
    assert_false(takes(v6(2), UNTAGGED));
    claim(ip_from_v4(INADDR_ANY));
    assert_true(takes(v4(), UNTAGGED));
    assert_false(takes(v6(1), UNTAGGED));
}

int main(void)
{
    uint16_t vlan = 100;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate_setup_teardown(on_a_vlan_only_its_tag_is_taken, load, unload,
                                                 &vlan),
        cmocka_unit_test_setup_teardown(with_no_vlan_a_tag_may_give_only_a_priority, load, unload),
        cmocka_unit_test_setup_teardown(claims_on_one_port_widen_until_the_last_has_gone, load,
                                        unload),
        cmocka_unit_test_setup_teardown(of_fragments_only_a_segments_first_is_taken, load, unload),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
