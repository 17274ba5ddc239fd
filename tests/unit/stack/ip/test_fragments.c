/* Datagrams between two stacks, in both families: fragments, the path's MTU, and ICMP. */
#include "stack/link/neighbor.h"
#include "unit/stack/host.h"

enum { PORT = 53, MAX_FRAGMENTS = 64 };

/* Host 1 sends, and host 2 receives. */
static struct host *sender;
static struct host *receiver;
static struct udp_socket sockets[2];
static bool v6;

static struct {
    size_t size;
    uint8_t bytes[FRAME_CAPACITY];
} frames[MAX_FRAGMENTS];

static struct host *open_host(uint8_t number, uint8_t other)
{
    struct host *host = host_new(number, 65535);
    const union ip_address ip = host_address(v6, other);

    if (v6)
        host_add_ipv6(host);
    neighbor_learn(&host->stack, &ip, (const uint8_t[]){2, 0, 0, 0, 0, other}, NEWS_ADDS);
    sockets[number - 1].entry = (struct port_entry){.port = htons(PORT)};
    udp_bind(&host->stack, &sockets[number - 1]);
    return host;
}

static int start(void **state)
{
    sender = open_host(1, 2);
    receiver = open_host(2, 1);
    return 0;
}

static int finish(void **state)
{
    udp_unbind(&sender->stack, &sockets[0]);
    udp_unbind(&receiver->stack, &sockets[1]);
    host_free(sender);
    host_free(receiver);
    return 0;
}

/* Puts the host's frames for one neighbour in `frames`, and returns how many. */
static size_t collect(struct host *host)
{
    size_t count = 0;

    while (count < MAX_FRAGMENTS && (frames[count].size = host_output(host, frames[count].bytes)))
        count += !(frames[count].bytes[0] & 1);
    return count;
}

static int try_send(uint16_t port, size_t size)
{
    static uint8_t data[UINT16_MAX];

    return udp_send(&sender->stack,
                    &(struct flow){.remote_ip = host_address(v6, 2), htons(PORT), htons(port)},
                    IP_HOP_LIMIT, pattern_fill(data, 0, size), size);
}

static size_t send_datagram(size_t size)
{
    assert_int_equal(try_send(PORT, size), 0);
    return collect(sender);
}

static void deliver(size_t index)
{
    host_input(receiver, frames[index].bytes, frames[index].size);
}

static void expect_datagram(size_t size)
{
    struct flow flow;
    struct frame *frame = udp_take(&sockets[1], &flow);

    REQUIRE(frame);
    assert_int_equal(frame->buffer.size, size);
    pattern_check(frame->buffer.data, 0, size);
    udp_done(&receiver->stack, frame);
    assert_null(sockets[1].first);
}

TEST(any_size_arrives_whole_in_any_order_and_with_copies)
{
    const size_t largest = v6 ? 65527 : 65507;
    const size_t unfragmented = v6 ? 1452 : 1472;
    uint64_t seed = 1;

    assert_int_equal(send_datagram(unfragmented), 1);
    assert_int_equal(try_send(PORT, largest + 1), -EMSGSIZE);
    for (size_t round = 0; round < 100; round++) {
        const size_t size = round < 10   ? unfragmented + 1 + round
                            : round < 20 ? largest + 10 - round
                                         : unfragmented + 1 + random_below(&seed, 20000);
        const size_t count = send_datagram(size);
        const size_t last = random_below(&seed, count);

        for (size_t i = 0; i < count; i++) {
            const size_t copy = random_below(&seed, count);

            assert_true(frames[i].size <= 1514);
            if (copy != last)
                deliver(copy);
            if (i != last)
                deliver(i);
        }
        assert_null(sockets[1].first);
        deliver(last);
        expect_datagram(size);
    }
    assert_int_equal(receiver->stack.reassembly_count, 0);
}

/* Moves a fragment to start at `offset`, and says whether more follow. */
static void alter(size_t index, uint16_t offset, bool more)
{
    uint8_t *bytes = frames[index].bytes;
    const uint16_t field = htons(v6 ? offset | more : (uint16_t)(offset / 8 | more << 13));

    memcpy(bytes + (v6 ? payload_offset(true) + 2 : 20), &field, sizeof field);
    mend_ip_checksum(bytes);
}

TEST(fragments_that_overlap_or_disagree_spoil_their_datagram)
{
    const struct {
        size_t first;
        uint16_t offset;
        bool more;
    } faults[] = {{0, 1400, true}, {0, 0, true}, {2, 8000, true}, {2, 8, false}};

    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        assert_int_equal(send_datagram(4000), 3);
        deliver(faults[i].first);
        alter(1, faults[i].offset, faults[i].more);
        deliver(1);
        assert_int_equal(receiver->counters.frames_malformed, i + 1);
        assert_int_equal(receiver->stack.reassembly_count, 0);
    }
    alter(1, 65000, false);
    deliver(1);
    send_datagram(4001);
    alter(2, 8000, true);
    deliver(2);
    assert_int_equal(receiver->counters.frames_malformed, COUNT_OF(faults) + 2);
    assert_int_equal(receiver->stack.reassembly_count, 0);
}

TEST(unfinished_datagrams_are_bounded_in_number_and_in_time)
{
    for (unsigned i = 0; i < 100; i++) {
        send_datagram(2000);
        deliver(0);
        stack_advance(&receiver->stack, receiver->stack.now + WEFT_MILLISECOND);
    }
    assert_int_equal(receiver->counters.reassembly_overflows, 100 - 64);
    deliver(1);
    expect_datagram(2000);
    for (unsigned i = 0; i < 510; i++)
        stack_advance(&receiver->stack, receiver->stack.now + 10 * WEFT_MILLISECOND);
    assert_int_equal(receiver->counters.reassembly_timeouts, 63);
    send_datagram(2000);
    deliver(1); /* left for stack_destroy */
}

TEST(large_datagrams_fill_a_socket_by_their_size)
{
    for (unsigned i = 0; i < 10; i++)
        for (size_t count = send_datagram(60000); count > 0;)
            deliver(--count);
    assert_int_equal(sockets[1].drops, 5);
}

TEST(a_datagram_is_sent_whole_or_not_at_all)
{
    while (try_send(PORT, 60000) == 0) {
    }
    assert_int_equal(sender->counters.fragments_sent % (v6 ? 42 : 41), 0);
    assert_int_equal(try_send(PORT, 60000), -EAGAIN);
    assert_int_equal(try_send(PORT, 10), 0);
}

TEST(too_big_makes_datagrams_fragment_sooner_for_ten_minutes)
{
    uint8_t error[FRAME_CAPACITY];

    for (uint16_t port = PORT + 1; port >= PORT; port--) {
        assert_int_equal(send_datagram(1400), 1);
        host_input(
            sender, error,
            build_icmp_error(error, v6, 1300, IPPROTO_UDP, &(struct udp_header){htons(port)}));
    }
    assert_int_equal(send_datagram(1400), 2);
    assert_in_range(frames[0].size, 1307, 1314);
    stack_advance(&sender->stack, sender->stack.now + 601 * WEFT_SECOND);
    assert_int_equal(send_datagram(1400), 1);
}

TEST(a_closed_port_answers_with_an_error_at_a_bounded_rate)
{
    unsigned errors = 0;

    assert_int_equal(try_send(PORT + 1, 1400), 0);
    collect(sender);

    uint8_t datagram[FRAME_CAPACITY];
    const size_t size = frames[0].size;

    memcpy(datagram, frames[0].bytes, size);
    host_input(receiver, datagram, size);
    assert_int_equal(collect(receiver), 1);
    assert_int_equal(frames[0].size, sizeof(struct ether_header) + (v6 ? 1280 : 576));
    assert_int_equal(transport_checksum(frames[0].bytes), 0);
    assert_memory_equal(frames[0].bytes + payload_offset(v6), v6 ? "\1\4" : "\3\3", 2);
    host_input(sender, frames[0].bytes, frames[0].size);
    assert_int_equal(sender->counters.icmp_errors, 1);

    for (unsigned i = 0; i < 3000; i++) {
        host_input(receiver, datagram, size);
        errors += collect(receiver);
    }
    assert_in_range(errors, 900, 1100);
}

TEST(a_ping_larger_than_the_mtu_is_answered)
{
    static uint8_t data[5000];
    struct ip_message ping = {.fields = {v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, 64},
                              .icmp.type = v6 ? ICMPV6_ECHO_REQUEST : ICMP_ECHO_REQUEST,
                              .data = data,
                              .size = sizeof data};

    assert_int_equal(
        ip_send(&sender->stack, &(struct flow){host_address(v6, 1), host_address(v6, 2)}, &ping),
        0);
    for (size_t count = collect(sender); count > 0;)
        deliver(--count);
    assert_int_equal(collect(receiver), 4);
    assert_int_equal(frames[0].bytes[payload_offset(v6) + (v6 ? 8 : 0)], v6 ? 129 : 0);
}

TEST(only_frames_with_the_right_tag_cross_a_vlan)
{
    const uint16_t tags[][2] = {{0, 7}, {7, 0}, {7, 8}, {4094, 4094}};

    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        sender->stack.ip.vlan = tags[i][0];
        receiver->stack.ip.vlan = tags[i][1];
        assert_int_equal(send_datagram(2000), 2);
        deliver(0);
        deliver(1);
    }
    assert_memory_equal(frames[0].bytes + 12, "\x81\x00\x0f\xfe", 4);
    host_input(receiver, frames[0].bytes, 17);
    assert_int_equal(receiver->counters.frames_not_ours, 7);
    expect_datagram(2000);
}

TEST(a_datagram_to_this_host_loops_back)
{
    struct flow flow = {.remote_ip = host_address(v6, 2), htons(PORT), htons(PORT)};
    static uint8_t data[3000];

    receiver->stack.ip.vlan = 7;
    assert_int_equal(udp_send(&receiver->stack, &flow, IP_HOP_LIMIT,
                              pattern_fill(data, 0, sizeof data), sizeof data),
                     0);
    assert_int_equal(collect(receiver), 0);
    assert_true(stack_advance(&receiver->stack, receiver->stack.now));
    expect_datagram(sizeof data);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)
    const struct CMUnitTest tests[] = {
        CASE(any_size_arrives_whole_in_any_order_and_with_copies),
        CASE(fragments_that_overlap_or_disagree_spoil_their_datagram),
        CASE(unfinished_datagrams_are_bounded_in_number_and_in_time),
        CASE(large_datagrams_fill_a_socket_by_their_size),
        CASE(a_datagram_is_sent_whole_or_not_at_all),
        CASE(too_big_makes_datagrams_fragment_sooner_for_ten_minutes),
        CASE(a_closed_port_answers_with_an_error_at_a_bounded_rate),
        CASE(a_ping_larger_than_the_mtu_is_answered),
        CASE(only_frames_with_the_right_tag_cross_a_vlan),
        CASE(a_datagram_to_this_host_loops_back),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);

    v6 = true;
    return failures + cmocka_run_group_tests(tests, NULL, NULL);
}
