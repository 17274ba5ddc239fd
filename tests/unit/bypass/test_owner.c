/* Which reactor owns a flow, and which polls a queue. */
#include <arpa/inet.h>

#include "bypass/owner.h"
#include "stack/flow_filter.h"
#include "support/support.h"

/* The key and the vectors of Microsoft's RSS verification suite. */
static const uint8_t key[RSS_KEY_USED] = {
    0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
    0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
    0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa};

static struct packet_device device;
static struct owner_map map;

/* The table spreads over the first `used` queues. A size of 0 is a device without RSS. */
static void describe(unsigned queues, unsigned used, unsigned table_size, unsigned reactors)
{
    device = (struct packet_device){.queue_count = queues, .rss.table_size = table_size};
    memcpy(device.rss.key, key, sizeof key);
    for (unsigned i = 0; i < table_size; i++)
        device.rss.table[i] = (uint16_t)(i % used);
    for (unsigned queue = 0; queue < queues; queue++)
        device.reactor_of_queue[queue] = (uint16_t)(queue % reactors);
    owner_map_init(&map, &device, reactors, &(struct hash_key){{1, 2}});
}

static uint32_t hash_of(const char *from, uint16_t from_port, const char *to, uint16_t to_port)
{
    struct flow flow = {.local_port = htons(to_port), .remote_port = htons(from_port)};

    assert_true(inet_pton(AF_INET6, from, &flow.remote_ip) &&
                inet_pton(AF_INET6, to, &flow.local_ip));
    return owner_hash(&map, &flow);
}

TEST(the_hash_is_the_one_that_devices_compute)
{
    describe(2, 2, 128, 2);
    assert_int_equal(hash_of("::ffff:66.9.149.187", 2794, "::ffff:161.142.100.80", 1766),
                     0x51ccc178);
    assert_int_equal(hash_of("::ffff:199.92.111.2", 14230, "::ffff:65.69.140.83", 4739),
                     0xc626b0ea);
    assert_int_equal(hash_of("3ffe:2501:200:1fff::7", 2794, "3ffe:2501:200:3::1", 1766),
                     0x40207d3d);
}

TEST(a_symmetric_hash_is_the_plain_one_of_the_mixed_ends)
{
    describe(2, 2, 128, 2);

    const uint32_t of_xor = hash_of("::ffff:0.0.0.6", 12, "::ffff:0.0.0.6", 12);
    const uint32_t of_or_xor = hash_of("2001:db8::7", 14, "::6", 12);

    device.rss.input = RSS_SYMMETRIC_XOR;
    owner_map_update(&map, &device, 2, &(struct hash_key){{1, 2}});
    assert_int_equal(hash_of("::ffff:10.0.0.3", 6, "::ffff:10.0.0.5", 10), of_xor);
    assert_int_equal(hash_of("::ffff:10.0.0.5", 10, "::ffff:10.0.0.3", 6), of_xor);

    device.rss.input = RSS_SYMMETRIC_OR_XOR;
    device.rss.initial_hash = UINT32_MAX;
    owner_map_update(&map, &device, 2, &(struct hash_key){{1, 2}});
    assert_int_equal(hash_of("2001:db8::3", 6, "2001:db8::5", 10), ~of_or_xor);
    assert_int_equal(hash_of("2001:db8::5", 10, "2001:db8::3", 6), ~of_or_xor);
}

TEST(an_unreadable_hash_is_followed_if_every_reactor_has_a_queue)
{
    for (unsigned reactors = 1; reactors <= 6; reactors++) {
        describe(4, 4, 0, reactors);
        assert_false(map.follows_rss);
        device.rss.spreads_flows = true;
        owner_map_init(&map, &device, reactors, &(struct hash_key){{1, 2}});
        assert_int_equal(map.follows_rss, reactors <= 4);
    }
}

TEST(a_filter_has_every_flow_that_was_added_and_none_once_all_are_removed)
{
    static struct flow_filter filter = {.key = {{3, 5}}};
    struct flow flow = {ip_from_v4(inet_addr("10.0.0.1")), ip_from_v4(inet_addr("10.0.0.2"))};
    unsigned found = 0;

    for (flow.remote_port = 1; flow.remote_port <= 20000; flow.remote_port++)
        flow_filter_count(&filter, &flow, 1);
    for (flow.remote_port = 20001; flow.remote_port <= 40000; flow.remote_port++)
        found += flow_filter_may_have(&filter, &flow);
    assert_in_range(found, 0, 20000 / 20);
    for (flow.remote_port = 1; flow.remote_port <= 20000; flow.remote_port++) {
        assert_true(flow_filter_may_have(&filter, &flow));
        flow_filter_count(&filter, &flow, -1);
    }
    for (flow.remote_port = 1; flow.remote_port <= 40000; flow.remote_port++)
        assert_false(flow_filter_may_have(&filter, &flow));

    for (unsigned i = 0; i < 300; i++)
        flow_filter_count(&filter, &flow, 1);
    for (unsigned i = 0; i < 299; i++)
        flow_filter_count(&filter, &flow, -1);
    assert_true(flow_filter_may_have(&filter, &flow));
}

static unsigned entries_at_home(void)
{
    unsigned count = 0;

    for (unsigned i = 0; i < device.rss.table_size; i++)
        count += map.reactors[i] == device.reactor_of_queue[device.rss.table[i]];
    return count;
}

static void expect_even_shares(unsigned reactors)
{
    unsigned shares[64] = {0};

    for (unsigned i = 0; i < map.table_size; i++)
        shares[map.reactors[i]]++;
    for (unsigned reactor = 0; reactor < reactors; reactor++)
        assert_in_range(shares[reactor], map.table_size / reactors, map.table_size / reactors + 1);
}

TEST(owners_follow_rss_when_it_gives_every_reactor_flows)
{
    describe(7, 7, 128, 3);
    assert_true(map.follows_rss);
    assert_int_equal(entries_at_home(), 128);
}

TEST(otherwise_shares_are_even_and_as_many_stay_at_home_as_can)
{
    describe(2, 2, 128, 8);
    assert_false(map.follows_rss);
    expect_even_shares(8);
    assert_int_equal(entries_at_home(), 2 * 128 / 8);

    describe(4, 1, 512, 3);
    expect_even_shares(3);
    describe(4, 4, 0, 5);
    expect_even_shares(5);
    describe(2, 4, 128, 2); /* its table names queues that it does not have */
    assert_false(map.follows_rss);
    expect_even_shares(2);
}

TEST(without_rss_every_reactor_has_ports_to_any_peer_whatever_the_secret)
{
    struct flow flow = {ip_from_v4(inet_addr("10.0.0.1")), ip_from_v4(inet_addr("10.0.0.2"))};

    describe(1, 1, 0, 64);
    for (uint64_t secret = 0; secret < 300; secret++) {
        uint64_t owners = 0;

        owner_map_init(&map, &device, 64, &(struct hash_key){{secret}});
        for (uint16_t port = 32768; port < 35000; port++) {
            flow.local_port = htons(port);
            owners |= UINT64_C(1) << owner_of(&map, &flow);
        }
        assert_int_equal(owners, UINT64_MAX);
    }
}

TEST(a_queue_goes_to_the_reactor_on_its_cpu_unless_that_has_its_share)
{
    const int reactor_cpus[] = {4, 5, 6};
    const int queue_cpus[] = {6, 6, 6, 0, -1, 4};
    const uint16_t expected[] = {2, 2, 1, 0, 1, 0};

    device.queue_count = COUNT_OF(queue_cpus);
    assign_queues(device.reactor_of_queue, queue_cpus, device.queue_count, reactor_cpus,
                  COUNT_OF(reactor_cpus));
    assert_memory_equal(device.reactor_of_queue, expected, sizeof expected);

    device.queue_count = 1;
    assign_queues(device.reactor_of_queue, queue_cpus, device.queue_count, reactor_cpus,
                  COUNT_OF(reactor_cpus));
    assert_int_equal(device.reactor_of_queue[0], 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hash_is_the_one_that_devices_compute),
        cmocka_unit_test(a_symmetric_hash_is_the_plain_one_of_the_mixed_ends),
        cmocka_unit_test(an_unreadable_hash_is_followed_if_every_reactor_has_a_queue),
        cmocka_unit_test(a_filter_has_every_flow_that_was_added_and_none_once_all_are_removed),
        cmocka_unit_test(owners_follow_rss_when_it_gives_every_reactor_flows),
        cmocka_unit_test(otherwise_shares_are_even_and_as_many_stay_at_home_as_can),
        cmocka_unit_test(without_rss_every_reactor_has_ports_to_any_peer_whatever_the_secret),
        cmocka_unit_test(a_queue_goes_to_the_reactor_on_its_cpu_unless_that_has_its_share),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
