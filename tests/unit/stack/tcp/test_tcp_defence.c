/* What keeps old and forged segments out: timestamps, TIME-WAIT, cookies and secret numbers. */
#include "script.h"

/* RFC 7323, section 4.3. */
TEST(the_echo_is_of_the_first_unacknowledged_segment_or_the_one_that_fills_a_gap)
{
    peer.timestamps = true;
    establish();
    SEND(ACK, 1, 1, 10, .stamp = 2001);
    SEND(ACK, 11, 1, 10, .stamp = 2002);
    EXPECT(ACK, 1, 21, .echo = 2001);
    SEND(ACK, 31, 1, 10, .stamp = 2003);
    EXPECT(ACK, 1, 21, .echo = 2001);
    SEND(ACK, 21, 1, 10, .stamp = 2004);
    EXPECT(ACK, 1, 41, .echo = 2004);
}

TEST(an_old_timestamp_is_refused_unless_the_peer_has_been_silent_for_24_days)
{
    peer.timestamps = true;

    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, 10, .stamp = 900);
    EXPECT(ACK, 1, 1);
    assert_int_equal(conn->input.bytes, 0);
    pass(WEFT_SECOND * 25 * 24 * 60 * 60);
    SEND(ACK, 1, 1, 10, .stamp = 900);
    SEND(ACK, 11, 1, 10, .unstamped = true);
    EXPECT(ACK, 1, 21, .echo = 900);
    SEND(RST, 21, .stamp = 5);
    assert_int_equal(conn->error, -ECONNRESET);
}

TEST(a_timestamp_of_zero_on_the_syn_says_nothing_of_the_peers_clock)
{
    peer.timestamps = true;
    pass(((weft_time)1 << 32) * MS - host->stack.now);
    establish();
    SEND(ACK, 1, 1, 100, .stamp = 0x90000000);
    conn_read_pattern(host->conn, 100);
}

TEST(a_handshake_that_was_repeated_is_timed_by_its_echo)
{
    peer.timestamps = true;
    connect_to_peer();
    assert_int_equal(ignore_for(2), 1);
    pass(100 * MS);
    SEND(SYN | ACK, 0, 1);
    EXPECT(ACK, 1, 1);
    assert_in_range(host->conn->tcp.srtt_us, 98000, 102000);
}

static void enter_time_wait(struct peer_conn *conn)
{
    tcp_shutdown(&conn->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK | FIN, 1, 2);
    EXPECT(ACK, 2, 2);
    assert_true(conn->closed && conn->error == 0);
}

/* RFC 6191, section 2. */
TEST(a_syn_takes_over_from_time_wait_by_its_timestamp_whatever_its_number)
{
    peer.timestamps = true;
    enter_time_wait(establish());

    const uint32_t old_isn = peer.host_isn;

    SEND(SYN, 5000, .stamp = 999);
    EXPECT(ACK, 2, 2);
    SEND(ACK, 2, 2);
    SEND(RST, 3);
    SILENCE();
    SEND(SYN, (uint32_t)-5000, .stamp = 1001);
    EXPECT(SYN | ACK, 0, (uint32_t)-4999);
    assert_in_range(peer.host_isn - old_isn, UINT16_MAX, INT32_MAX);
}

TEST(a_connect_reuses_a_port_in_time_wait_after_a_second_but_only_with_timestamps)
{
    const union ip_address ip = host_address(over_ipv6, 2);
    struct peer_conn spare = {0};

    host->stack.config.first_source_port = host->stack.config.last_source_port;
    for (int stamps = 1; stamps >= 0; stamps--) {
        peer.timestamps = stamps;
        connect_to_peer();
        SEND(SYN | ACK, 0, 1);
        EXPECT(ACK, 1, 1);
        enter_time_wait(host->conn);
        pass(stamps ? 900 * MS : 59 * WEFT_SECOND);
        tcp_init(&spare.tcp, &host->stack, &spare.input, &spare.output, &spare.in_flight);
        assert_int_equal(tcp_connect(&spare.tcp, (struct flow){.remote_ip = ip,
                                                               .remote_port = htons(PEER_PORT)}),
                         -EADDRNOTAVAIL);
        pass(1100 * MS);
    }
    connect_to_peer();
    assert_int_equal(host->counters.tcp_time_wait_reuses, 1);
}

TEST(time_wait_is_bounded_in_number)
{
    for (uint32_t i = 0; i < 66000; i++) {
        const uint16_t source = (uint16_t)(1 + i % 60000);

        if (i == 60000) {
            tcp_unlisten(&host->stack, &host->listener);
            host->listener.entry.port = htons(++peer.port);
            tcp_listen(&host->stack, &host->listener);
        }
        SEND(SYN, .source = source);
        EXPECT(SYN | ACK, 0, 1);
        SEND(ACK, 1, 1, .source = source);
        tcp_shutdown(&host->conn->tcp);
        EXPECT(ACK | FIN, 1, 1);
        SEND(ACK | FIN, 1, 2, .source = source);
        EXPECT(ACK, 2, 2);
    }
    assert_int_equal(host->stack.time_waits.count, 65536);
    assert_int_equal(host->stack.connections.count, 0);
    ignore_for(61);
    assert_int_equal(host->stack.time_waits.count, 0);
}

/* Stands for a flood, which test_tcp.c sends in full. */
static void fill_backlog(void)
{
    host->listener.half_open_count += 16384;
}

TEST(a_cookie_keeps_no_state_and_brings_the_options_back)
{
    peer.sack = peer.timestamps = true;
    peer.mss = 1400;
    fill_backlog();
    SEND(SYN | ECE | CWR, .scale = 7);
    EXPECT(SYN | ACK, 0, 1, .window = BUFFER, .echo = 1000);
    assert_null(host->conn);
    pass(30 * MS);
    SEND(ACK, 1, 1, 10, .window = 100);

    const struct tcp *tcp = &host->conn->tcp;

    STATE(ESTABLISHED);
    assert_true(tcp->sack && tcp->timestamps && !tcp->ecn);
    assert_int_equal(tcp->mss, 1388);
    assert_int_equal(tcp->snd_wnd, 100 << 7);
    assert_in_range(tcp->srtt_us, 28000, 32000);
    conn_read_pattern(host->conn, 10);
}

TEST(a_cookie_is_good_only_for_its_flow_and_for_a_while)
{
    fill_backlog();
    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    for (unsigned bit = 0; bit < 32; bit++)
        SEND(ACK, 1, 1 + ((peer.host_isn ^ 1U << bit) - peer.host_isn), 10);
    SEND(ACK, 11, 1, 10);
    SILENCE();
    SEND(ACK, 1, 1, .source = 7);
    EXPECT(RST, 1);
    pass(68 * WEFT_SECOND);
    SEND(ACK, 1, 1, 10);
    assert_int_equal(host->counters.tcp_cookies_refused, 35);
    pass(WEFT_SECOND);
    SEND(ACK, 1, 1, 10);
    EXPECT(RST, 1);
    assert_null(host->conn);
    establish_after(33 * WEFT_SECOND);
    assert_int_equal(host->conn->tcp.mss, 536);
}

TEST(numbers_and_timestamps_of_neighbouring_flows_are_unrelated)
{
    unsigned ones[2][32] = {0};

    peer.timestamps = true;
    for (uint16_t source = 1; source <= 1000; source++) {
        const uint32_t before[] = {peer.host_isn, peer.host_stamp};

        SEND(SYN, .source = source);
        EXPECT(SYN | ACK, 0, 1);
        for (unsigned bit = 0; bit < 32; bit++) {
            ones[0][bit] += (peer.host_isn - before[0]) >> bit & 1;
            ones[1][bit] += (peer.host_stamp - before[1]) >> bit & 1;
        }
    }
    for (unsigned i = 0; i < 64; i++)
        assert_in_range(ones[i / 32][i % 32], 420, 580);
}

TEST(options_that_lie_about_their_size_are_ignored)
{
    const uint8_t lies[][4] = {
        {2, 0, 0, 1}, {2, 200, 0, 1}, {1, 1, 1, 2}, {0, 2, 4, 1}, {2, 4, 0, 1}};
    const uint16_t fallback = over_ipv6 ? 1220 : 536;
    uint8_t frame[FRAME_CAPACITY];
    struct tcp_header *header = (struct tcp_header *)(frame + payload_offset(over_ipv6));

    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        const size_t size = build_step(frame, STEP(SYN, .source = (uint16_t)(1 + i)));

        memcpy(header + 1, lies[i], 4);
        header->checksum = 0;
        header->checksum = htons(transport_checksum(frame));
        host_input(host, frame, size);
        EXPECT(SYN | ACK, 0, 1);
        assert_int_equal(host->conn->tcp.mss, i + 1 < COUNT_OF(lies) ? fallback : 48);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_echo_is_of_the_first_unacknowledged_segment_or_the_one_that_fills_a_gap),
        CASE(an_old_timestamp_is_refused_unless_the_peer_has_been_silent_for_24_days),
        CASE(a_timestamp_of_zero_on_the_syn_says_nothing_of_the_peers_clock),
        CASE(a_handshake_that_was_repeated_is_timed_by_its_echo),
        CASE(a_syn_takes_over_from_time_wait_by_its_timestamp_whatever_its_number),
        CASE(a_connect_reuses_a_port_in_time_wait_after_a_second_but_only_with_timestamps),
        CASE(time_wait_is_bounded_in_number),
        CASE(a_cookie_keeps_no_state_and_brings_the_options_back),
        CASE(a_cookie_is_good_only_for_its_flow_and_for_a_while),
        CASE(numbers_and_timestamps_of_neighbouring_flows_are_unrelated),
        CASE(options_that_lie_about_their_size_are_ignored),
    };

    return run_in_both_families(tests, COUNT_OF(tests));
}
