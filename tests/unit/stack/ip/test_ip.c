/* The stack below and beside TCP: checksums, ARP, ICMP, UDP, and frames that are wrong. */
#include "stack/checksum.h"
#include "unit/stack/host.h"

static struct host *host;
static struct udp_socket bound;
static uint8_t frame[FRAME_CAPACITY];

static int start(void **state)
{
    host = host_new(1, 65535);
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

static void expect_arp(uint16_t operation, uint8_t target)
{
    const struct arp_packet *packet =
        (const struct arp_packet *)(frame + sizeof(struct ether_header));

    assert_int_equal(host_output(host, frame), sizeof(struct ether_header) + sizeof *packet);
    assert_int_equal(ntohs(packet->operation), operation);
    assert_int_equal(packet->sender_ip, host_ip(1));
    assert_int_equal(packet->target_ip, host_ip(target));
}

static void expect_ipv4(uint8_t last_mac_byte, uint8_t protocol)
{
    const struct ipv4_header *header =
        (const struct ipv4_header *)(frame + sizeof(struct ether_header));

    assert_true(host_output(host, frame) > TRANSPORT_OFFSET);
    assert_int_equal(frame[MAC_SIZE - 1], last_mac_byte);
    assert_int_equal(header->protocol, protocol);
    assert_int_equal(plain_sum(0, header, sizeof *header), UINT16_MAX);
}

static size_t build_udp(size_t size)
{
    struct udp_header *header = (struct udp_header *)(frame + TRANSPORT_OFFSET);
    const size_t frame_size = build_ipv4(frame, 2, IPPROTO_UDP, sizeof *header + size);

    *header = (struct udp_header){htons(5000), htons(53), htons((uint16_t)(sizeof *header + size))};
    pattern_fill((uint8_t *)(header + 1), 0, size);
    header->checksum = htons(transport_checksum(frame));
    return frame_size;
}

static int send_udp(in_addr_t to, size_t size)
{
    return udp_send(&host->stack,
                    &(struct flow){ip_from_v4(0), ip_from_v4(to), htons(53), htons(5000)},
                    IP_HOP_LIMIT, pattern_fill(frame, 0, size), size);
}

TEST(the_checksum_agrees_with_the_plain_one_at_any_size_and_offset)
{
    uint8_t bytes[1600];

    for (int fill = 0; fill < 2; fill++) {
        fill ? memset(bytes, 0xff, sizeof bytes) : pattern_fill(bytes, 1, sizeof bytes);
        for (size_t size = 0; size < 1590; size++)
            assert_int_equal(ntohs(checksum_fold(checksum_bytes(0, bytes + size % 8, size))),
                             plain_sum(0, bytes + size % 8, size));
    }
}

TEST(summing_while_copying_agrees_wherever_the_pieces_are_cut)
{
    uint8_t bytes[600];
    uint8_t copy[sizeof bytes + 1];

    pattern_fill(bytes, 0, sizeof bytes);
    for (uint32_t size = 2; size <= sizeof bytes; size++) {
        for (uint32_t cut = 1; cut < size; cut += 1 + cut / 8) {
            struct buffer second = {.data = bytes + cut, .size = sizeof bytes - cut};
            const struct buffer first = {.next = &second, .data = bytes, .size = cut};

            memset(copy, 0, sizeof copy);
            assert_int_equal(
                ntohs(checksum_fold(checksum_read(&(struct cursor){&first}, copy, size))),
                plain_sum(0, bytes, size));
            assert_memory_equal(copy, bytes, size);
            assert_int_equal(copy[size], 0);
        }
    }
}

TEST(siphash_gives_its_published_vector)
{
    const uint64_t low = UINT64_C(0x0706050403020100);
    const uint64_t high = UINT64_C(0x0f0e0d0c0b0a0908);

    assert_int_equal(hash_secure(&(struct hash_key){{low, high}}, low, high),
                     UINT64_C(0x3f2acc7f57c29bdb));
}

TEST(arp_is_answered_only_for_our_address)
{
    host_input(host, frame, build_arp(frame, 2, ARP_REQUEST, 3));
    assert_int_equal(host_output(host, frame), 0);
    host_input(host, frame, build_arp(frame, 2, ARP_REQUEST, 1));
    expect_arp(ARP_REPLY, 2);
}

TEST(arp_is_answered_behind_a_full_output_within_a_limit)
{
    host_fill_output(host);
    for (unsigned i = 0; i < 2 * STACK_LINK_FRAMES; i++)
        host_input(host, frame, build_arp(frame, 2, ARP_REQUEST, 1));
    for (unsigned i = 0; i < STACK_OUTPUT_FRAMES; i++)
        assert_int_equal(host_output(host, frame), 0);
    for (unsigned i = 0; i < STACK_LINK_FRAMES; i++)
        expect_arp(ARP_REPLY, 2);
    assert_int_equal(host_output(host, frame), 0);
}

TEST(a_ping_is_answered_once_its_sender_is_known)
{
    struct icmp_header *header =
        (struct icmp_header *)pattern_fill(frame + TRANSPORT_OFFSET, 0, 101);

    *header = (struct icmp_header){.type = ICMP_ECHO_REQUEST};
    header->checksum = htons((uint16_t)~plain_sum(0, header, 101));
    host_input(host, frame, build_ipv4(frame, 2, IPPROTO_ICMP, 101));
    expect_arp(ARP_REQUEST, 2);
    host_input(host, frame, build_arp(frame, 2, ARP_REPLY, 1));
    expect_ipv4(2, IPPROTO_ICMP);
    assert_int_equal(header->type, ICMP_ECHO_REPLY);
    assert_int_equal(plain_sum(0, header, 101), UINT16_MAX);
    pattern_check(header + 1, sizeof *header, 101 - sizeof *header);
}

TEST(an_absent_neighbor_fails_in_bounded_time_and_holds_nobody_up)
{
    const struct peer_conn *absent = host_connect(host, 9, 80);

    expect_arp(ARP_REQUEST, 9);
    host_connect(host, 2, 80);
    expect_arp(ARP_REQUEST, 2);
    host_input(host, frame, build_arp(frame, 2, ARP_REPLY, 1));
    expect_ipv4(2, IPPROTO_TCP);
    for (unsigned i = 0; i < 1000; i++) {
        assert_int_equal(send_udp(host_ip(9), 10), 0);
        assert_int_equal(send_udp(host_ip(2), 10), 0);
        expect_ipv4(2, IPPROTO_UDP);
    }
    for (unsigned i = 0; i < 40; i++)
        stack_advance(&host->stack, host->stack.now + 100 * WEFT_MILLISECOND);
    assert_int_equal(absent->error, -EHOSTUNREACH);
    assert_int_equal(host->stack.unresolved_frames, 0);
}

TEST(other_networks_go_through_the_gateway_wherever_it_moves)
{
    const size_t size = build_arp(frame, 254, ARP_REPLY, 1);

    host_input(host, frame, size);
    assert_int_equal(send_udp(htonl(0xc0000201), 1472), 0);
    expect_ipv4(254, IPPROTO_UDP);
    assert_int_equal(transport_checksum(frame), 0);

    build_arp(frame, 254, ARP_REQUEST, 254);
    ((struct arp_packet *)(frame + sizeof(struct ether_header)))->sender_mac[5] = 77;
    host_input(host, frame, size);
    assert_int_equal(send_udp(htonl(0xc0000201), 0), 0);
    expect_ipv4(77, IPPROTO_UDP);
    assert_int_equal(udp_send(&host->stack, &(struct flow){.remote_ip = ip_from_v4(host_ip(2))},
                              IP_HOP_LIMIT, NULL, 65508),
                     -EMSGSIZE);
    assert_int_equal(send_udp(htonl(INADDR_LOOPBACK), 1), -ENETUNREACH);
}

TEST(absent_hosts_do_not_push_out_the_gateway_which_is_checked_when_old)
{
    host->stack.ip.routes[0].prefix = IPV4_MAPPED_BITS + 16;
    host_input(host, frame, build_arp(frame, 254, ARP_REPLY, 1));
    for (uint32_t i = 0; i < 20000; i++)
        for (send_udp(htonl(0x0a000100 + i), 1); host_output(host, frame);)
            assert_int_equal(frame[0], 0xff);
    assert_int_equal(send_udp(htonl(0xc0000201), 1), 0);
    expect_ipv4(254, IPPROTO_UDP);

    for (unsigned i = 0; i < 61; i++)
        for (stack_advance(&host->stack, host->stack.now + WEFT_SECOND); host_output(host, frame);)
            assert_int_equal(frame[0], 0xff);
    assert_int_equal(send_udp(htonl(0xc0000201), 1), 0);
    expect_ipv4(254, IPPROTO_UDP);
    stack_advance(&host->stack, host->stack.now + WEFT_MILLISECOND);
    expect_arp(ARP_REQUEST, 254);
}

TEST(a_full_socket_drops_the_newest_and_counts)
{
    struct flow flow;
    size_t size = 0;

    for (size_t i = 0; i < 1000; i++)
        host_input(host, frame, build_udp(i));
    for (struct frame *taken; (taken = udp_take(&bound, &flow)); size++) {
        assert_int_equal(taken->buffer.size, size);
        pattern_check(taken->buffer.data, 0, size);
        assert_int_equal(ip_to_v4(&flow.remote_ip), host_ip(2));
        udp_done(&host->stack, taken);
    }
    assert_int_equal(size, HOST_SPARE_FRAMES / 8);
    assert_int_equal(bound.drops, 1000 - size);
}

static uint64_t frames_dropped(void)
{
    const struct counters *counters = &host->counters;

    return counters->frames_malformed + counters->frames_bad_checksum + counters->frames_not_ours +
           counters->frames_unsupported;
}

TEST(every_cut_and_every_flipped_bit_is_dropped_and_counted)
{
    const size_t size = build_udp(30);

    for (size_t cut = 0; cut < size; cut++)
        host_input(host, frame, cut);
    assert_int_equal(host->counters.frames_malformed, size);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        const uint64_t before = frames_dropped();

        if (bit / 8 / MAC_SIZE == 1) /* nothing depends on the source MAC */
            continue;
        frame[bit / 8] ^= 1 << bit % 8;
        host_input(host, frame, size);
        frame[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(frames_dropped(), before + 1);
    }
    assert_int_equal(bound.queued, 0);
}

TEST(noise_behind_valid_checksums_does_no_harm)
{
    const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_GRE};
    struct tcp_header *header = (struct tcp_header *)(frame + TRANSPORT_OFFSET);
    uint64_t seed = 5;

    host_input(host, frame, build_arp(frame, 2, ARP_REPLY, 1));
    for (unsigned i = 0; i < 100000; i++) {
        const size_t size =
            build_ipv4(frame, 2, protocols[i % COUNT_OF(protocols)], random_below(&seed, 80));

        for (size_t at = TRANSPORT_OFFSET; at < size; at++)
            frame[at] =
                (uint8_t)(random_next(&seed) >> (at < TRANSPORT_OFFSET + sizeof *header ? 0 : 61));
        header->destination = htons(HOST_PORT);
        header->checksum = 0;
        header->checksum = htons(transport_checksum(frame));
        host_input(host, frame, size);
        while (host_output(host, frame)) {
        }
    }
    assert_true(host->listener.half_open_count > 100);
    assert_true(host->counters.frames_malformed > 1000);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)
    const struct CMUnitTest tests[] = {
        CASE(the_checksum_agrees_with_the_plain_one_at_any_size_and_offset),
        CASE(summing_while_copying_agrees_wherever_the_pieces_are_cut),
        CASE(siphash_gives_its_published_vector),
        CASE(arp_is_answered_only_for_our_address),
        CASE(arp_is_answered_behind_a_full_output_within_a_limit),
        CASE(a_ping_is_answered_once_its_sender_is_known),
        CASE(an_absent_neighbor_fails_in_bounded_time_and_holds_nobody_up),
        CASE(other_networks_go_through_the_gateway_wherever_it_moves),
        CASE(absent_hosts_do_not_push_out_the_gateway_which_is_checked_when_old),
        CASE(a_full_socket_drops_the_newest_and_counts),
        CASE(every_cut_and_every_flipped_bit_is_dropped_and_counted),
        CASE(noise_behind_valid_checksums_does_no_harm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
