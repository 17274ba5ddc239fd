/* Datagrams to and from groups, frame by frame. */
#include "querier.h"

TEST(only_the_joined_port_and_sources_are_delivered_and_nothing_is_refused)
{
    join(1, PORT + 1, NULL);
    join(2, PORT, SOURCES(2, 3));
    add_join(3, PORT, NULL)->socket = NULL;
    publish();
    let_settle();
    assert_true(delivered(1, PORT + 1, 4) && delivered(2, PORT, 2) && delivered(2, PORT, 3));
    assert_false(delivered(1, PORT, 2) || delivered(1, PORT + 2, 2) || delivered(2, PORT, 4) ||
                 delivered(3, PORT, 2));
    assert_int_equal(host->counters.udp_no_port, 4);
    assert_false(delivered(4, PORT, 2));
    assert_int_equal(host->counters.frames_not_ours, 1);
}

/* Sends `size` bytes of what follows a built frame's IP header. */
static void send_fragment(const uint8_t *whole, uint16_t offset, size_t size, bool more)
{
    uint8_t frame[FRAME_CAPACITY];
    const uint8_t protocol = (uint8_t)protocol_of(whole);
    const size_t total =
        build_to(frame, group(1), 2, v6 ? IPPROTO_FRAGMENT : protocol, size + (v6 ? 8 : 0));

    if (v6)
        *(struct ipv6_fragment_header *)(frame + payload_offset(v6)) =
            (struct ipv6_fragment_header){protocol, 0, htons(offset | more), 7};
    else
        ((struct ipv4_header *)(frame + sizeof(struct ether_header)))->fragment =
            htons((uint16_t)(offset / 8 | more << 13));
    mend_ip_checksum(frame);
    memcpy(frame + total - size, whole + payload_offset(v6) + offset, size);
    host_input(host, frame, total);
}

TEST(a_datagram_in_fragments_is_delivered)
{
    uint8_t whole[2 * FRAME_CAPACITY];

    join(1, PORT, NULL);
    let_settle();
    build_datagram(whole, 1, PORT, 2, 2000);
    send_fragment(whole, 1200, 808, false);
    send_fragment(whole, 0, 1200, true);
    assert_true(took(1, PORT, 2000));
}

TEST(a_ping_or_a_syn_to_a_group_is_not_answered_even_in_fragments)
{
    const uint8_t protocols[] = {v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, IPPROTO_TCP};

    join(1, PORT, NULL);
    let_settle();
    for (size_t i = 0; i < sizeof protocols; i++) {
        uint8_t frame[FRAME_CAPACITY] = {0};
        const size_t size = build_to(frame, group(1), 2, protocols[i], 24);
        uint8_t *header = frame + payload_offset(v6);

        if (protocols[i] == IPPROTO_TCP)
            *(struct tcp_header *)header =
                (struct tcp_header){htons(9), htons(HOST_PORT), .words = 0x50, .flags = TCP_SYN};
        else
            header[0] = v6 ? ICMPV6_ECHO_REQUEST : ICMP_ECHO_REQUEST;
        memcpy(header + (protocols[i] == IPPROTO_TCP ? 16 : 2),
               &(uint16_t){htons(transport_checksum(frame))}, 2);
        host_input(host, frame, size);
        send_fragment(frame, 0, 16, true);
        send_fragment(frame, 16, 8, false);
    }
    assert_int_equal(host->counters.frames_not_ours, 6);
}

static unsigned diverted[UINT8_MAX + 1];

static bool divert_all(struct stack *stack, const struct frame *frame, const struct flow *flow,
                       uint8_t protocol, bool opens)
{
    diverted[protocol]++;
    return true;
}

TEST(what_is_a_siblings_is_handed_over)
{
    static struct stack_hooks hooks;

    hooks = *host->stack.config.hooks;
    hooks.divert = divert_all;
    host->stack.config.hooks = &hooks;
    memset(diverted, 0, sizeof diverted);
    add_join(2, PORT, SOURCES(2))->socket = NULL;
    join(1, PORT, NULL);
    let_settle();
    assert_true(delivered(1, PORT, 2) && !delivered(2, PORT, 2) && !delivered(2, PORT, 3));
    ASK(NEWEST);
    assert_true(diverted[IPPROTO_UDP] == 1 && diverted[IPPROTO_IGMP] == 1);
}

TEST(a_datagram_to_a_group_goes_to_its_mac_with_its_hop_limit)
{
    static const uint8_t data[2000];
    uint8_t frame[FRAME_CAPACITY];
    struct flow flow = {.remote_ip = group(1), htons(PORT), htons(PORT)};

    assert_int_equal(udp_send(&host->stack, &flow, 5, data, 10), 0);
    assert_int_equal(udp_send(&host->stack, &flow, 5, data, sizeof data), 0);
    for (unsigned i = 0; i < 3; i++) {
        assert_true(host_output(host, frame) > 0);
        assert_memory_equal(frame, v6 ? "\x33\x33\0\0\0\1" : "\1\0\x5e\0\0\1", MAC_SIZE);
        assert_int_equal(frame[v6 ? 21 : 22], 5);
        check_address(destination_in(frame) - address_size(), host_address(v6, 1));
        assert_true(i > 0 || transport_checksum(frame) == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(only_the_joined_port_and_sources_are_delivered_and_nothing_is_refused),
        CASE(a_datagram_in_fragments_is_delivered),
        CASE(a_ping_or_a_syn_to_a_group_is_not_answered_even_in_fragments),
        CASE(what_is_a_siblings_is_handed_over),
        CASE(a_datagram_to_a_group_goes_to_its_mac_with_its_hop_limit),
    };
    const int failures = cmocka_run_group_tests_name("IPv4", tests, NULL, NULL);

    v6 = true;
    return failures + cmocka_run_group_tests_name("IPv6", tests, NULL, NULL);
}
