/* TCP as a sender, without loss: windows, timeouts, pacing, and the size of segments. */
#include "script.h"
#include "stack/tcp/congestion/loss_based.h"
#include "stack/tcp/controller.h"

TEST(a_scaled_window_is_honoured)
{
    SEND(SYN, .scale = 4);
    EXPECT(SYN | ACK, 0, 1);
    SEND(ACK, 1, 1, .window = 125);
    conn_write_pattern(host->conn, 3000);
    EXPECT(ACK, 1, 1, MSS);
    EXPECT(ACK, 1001, 1, MSS);
}

TEST(an_ack_keeps_its_number_when_scaling_rounds_the_window_down)
{
    SEND(SYN, .scale = 4);
    EXPECT(SYN | ACK, 0, 1);
    SEND(ACK, 1, 1, .window = 125);
    conn_write_pattern(host->conn, 2000);
    EXPECT(ACK, 1, 1, MSS);
    EXPECT(ACK | PSH, 1001, 1, MSS);
    SEND(ACK, 1, 1001, .window = 62); /* 992 bytes, of the 1,000 that it still takes */
    SEND(ACK | FIN, 1, 1001, .window = 62);
    EXPECT(ACK, 2001, 2);
}

TEST(probes_back_off_and_go_on_while_they_are_answered)
{
    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, .window = CLOSED_WINDOW);
    conn_write_pattern(conn, 10);
    SILENCE();
    for (unsigned probe = 0; probe < 30; probe++) {
        const weft_time wait = MIN(RTO << probe, 60 * WEFT_SECOND + MS);

        pass(wait * 3 / 4);
        SILENCE();
        pass(wait / 4);
        EXPECT(ACK, 0, 1);
        SEND(ACK, 1, 1, .window = CLOSED_WINDOW);
    }
    SEND(ACK, 1, 1);
    EXPECT(ACK | PSH, 1, 1, 10);
}

TEST(a_window_that_shrinks_over_data_in_flight_is_probed)
{
    conn_write_pattern(establish(), 2000);
    EXPECT(ACK, 1, 1, MSS);
    EXPECT(ACK | PSH, 1001, 1, MSS);
    SEND(ACK, 1, 1001, .window = CLOSED_WINDOW);
    pass(RTO);
    EXPECT(ACK, 1000, 1);
    SEND(ACK, 1, 1001);
    EXPECT(ACK | PSH, 1001, 1, MSS);
    assert_int_equal(host->counters.tcp_retransmit_timeouts, 0);
}

TEST(a_scrap_of_window_is_used_only_after_a_wait)
{
    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, .window = 100);
    conn_write_pattern(conn, 500);
    SILENCE();
    pass(RTO);
    EXPECT(ACK, 1, 1, 100);
}

TEST(slow_start_doubles_from_ten_segments)
{
    conn_write_pattern(establish(), 100000);
    EXPECT_FULL(1, 10);
    SEND(ACK, 1, 10001);
    EXPECT_FULL(10001, 20);
}

TEST(a_timeout_resends_one_segment_backs_off_and_gives_up)
{
    struct peer_conn *conn = establish();

    conn_write_pattern(conn, 100000);
    EXPECT_FULL(1, 10);
    pass(RTO);
    EXPECT_FULL(1, 1);
    pass(RTO);
    SILENCE();
    pass(RTO);
    EXPECT_FULL(1, 1);
    SEND(ACK, 1, 3001);
    EXPECT_FULL(3001, 2);
    ignore_for(700);
    assert_int_equal(conn->error, -ETIMEDOUT);
}

TEST(the_timeout_follows_the_round_trip)
{
    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    pass(400 * MS);
    SEND(ACK, 1, 1);
    conn_write_pattern(host->conn, 1);
    EXPECT(ACK | PSH, 1, 1, 1);
    pass(1199 * MS); /* RFC 6298: R + 4 * R / 2 */
    SILENCE();
    pass(2 * MS);
    EXPECT(ACK | PSH, 1, 1, 1);
}

TEST(the_timeout_catches_up_with_a_path_that_has_slowed)
{
    struct peer_conn *conn = establish();

    for (uint32_t sent = 1; sent <= 50; sent++) {
        conn_write_pattern(conn, 1);
        for (unsigned step = 0; step < 5; step++, pass(100 * MS))
            ignore_output();
        SEND(ACK, 1, 1 + sent);
    }
    assert_in_range(host->counters.tcp_retransmit_timeouts, 1, 3);
}

TEST(a_window_that_is_not_used_does_not_grow_and_a_pause_shrinks_it)
{
    struct peer_conn *conn = establish();

    for (uint32_t sent = 0; sent < 20 * MSS; sent += MSS) {
        conn_write_pattern(conn, MSS);
        EXPECT_FULL(1 + sent, 1);
        SEND(ACK, 1, 1 + sent + MSS);
    }
    conn_write_pattern(conn, 30000);
    EXPECT_FULL(20001, 10);
    SEND(ACK, 1, 30001);
    EXPECT_FULL(30001, 20);
    SEND(ACK, 1, 50001);
    pass(RTO);
    conn_write_pattern(conn, 30000);
    EXPECT_FULL(50001, 10);
}

TEST(after_a_pause_an_old_window_comes_back_only_by_slow_start)
{
    struct peer_conn *conn = establish();

    controller_tell(&conn->tcp, CONGESTION_START);
    conn->tcp.congestion.window = 300 * MSS;
    conn->tcp.congestion.threshold = 4 * MSS;
    ((struct loss_based *)conn->tcp.congestion.state)->avoidance.cubic =
        (struct cubic){.grown_at = host->stack.now, .reno_window = 300 * MSS};
    pass(RTO + MS);
    conn_write_pattern(conn, 100000);
    EXPECT_FULL(1, 10);
    for (uint32_t acked = 1; acked <= 5; acked++) {
        SEND(ACK, 1, 1 + acked * MSS);
        EXPECT_FULL(1 + (8 + 2 * acked) * MSS, 2);
    }
    assert_int_equal(conn->tcp.congestion.threshold, 225 * MSS);
}

TEST(past_the_first_ten_segments_a_window_is_spread_over_half_a_round_trip)
{
    conn_write_pattern(establish_after(100 * MS), 100000);
    EXPECT_FULL(1, 10);
    pass(100 * MS);
    SEND(ACK, 1, 10001);
    EXPECT_FULL(10001, 11);
    for (uint32_t next = 21001; next < 30001; next += MSS) {
        pass(2500 * WEFT_MICROSECOND);
        EXPECT_FULL(next, 1);
    }
    pass(50 * MS);
    SILENCE();
}

static uint32_t sent_up_to(const struct peer_conn *conn)
{
    return conn->tcp.snd_nxt - peer.host_isn;
}

TEST(pacing_alone_does_not_make_the_window_grow)
{
    peer.sack = true;

    struct peer_conn *conn = establish_after(40 * MS);

    for (unsigned reply = 0; reply < 100; reply++) {
        uint32_t sent[40];

        conn_write_pattern(conn, 50000);
        for (unsigned ms = 0; ms < 80; ms++, pass(MS)) {
            if (ms >= 40)
                SEND(ACK, 1, sent[ms - 40]);
            ignore_output();
            sent[ms % 40] = sent_up_to(conn);
        }
        pass(40 * MS);
        SEND(ACK, 1, sent_up_to(conn));
    }
    assert_in_range(conn->tcp.congestion.window, 50000, 150000);
}

/* Slow start, from a peer with a window of a gigabyte, until the flight grows no more. */
static struct peer_conn *fill_the_path(void)
{
    peer.sack = true;
    SEND(SYN, .scale = 14);
    ignore_output();
    SEND(ACK, 1, 1);
    for (unsigned round = 0; round < 9; round++) {
        SEND(ACK, 1, sent_up_to(host->conn));
        conn_write_pattern(host->conn,
                           host->conn->tcp.congestion.window - host->conn->output.bytes);
        ignore_output();
    }
    return host->conn;
}

TEST(what_is_in_flight_comes_from_the_budget_and_goes_back_to_it)
{
    host->stack.send_growth.limit = 800 * KIB;

    struct peer_conn *conn = fill_the_path();

    assert_in_range(conn->in_flight, MIB - MSS, MIB);
    while (conn->in_flight > 0) {
        SEND(ACK, 1, sent_up_to(conn));
        ignore_output();
    }
    ignore_for(2);
    assert_int_equal(host->stack.send_growth.spent, 0);
}

TEST(closing_and_opening_the_window_is_no_progress_and_draws_no_copies)
{
    struct peer_conn *conn = fill_the_path();
    const uint32_t una = conn->tcp.snd_una - peer.host_isn;

    tcp_close(&conn->tcp);
    for (unsigned second = 0; second <= 60; second++) {
        SEND(ACK, 1, una, .window = CLOSED_WINDOW);
        SEND(ACK, 1, una);
        assert_in_range(ignore_for(1), 0, 5);
    }
    assert_true(conn->closed);
}

TEST(a_window_probe_does_not_count_towards_a_black_hole)
{
    peer.mss = 1400;

    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, .window = CLOSED_WINDOW);
    conn_write_pattern(conn, 5000);
    ignore_output();
    assert_int_equal(ignore_for(1), 1);
    SEND(ACK, 1, 1);
    ignore_output();
    assert_int_equal(ignore_for(1), 1);
    assert_int_equal(peer.last.size, 1400);
}

TEST(sending_resumes_when_the_device_has_frames_again)
{
    struct peer_conn *conn = establish();

    host->starved = true;
    frame_pool_shed(&host->stack.frames, host->stack.frames.count);
    conn_write_pattern(conn, 3000);
    SILENCE();
    assert_true(stack_has_work(&host->stack));
    host->starved = false;
    EXPECT_FULL(1, 3);
}

TEST(a_device_that_segments_is_given_a_chain)
{
    struct peer_conn *conn = establish();
    const size_t headers = payload_offset(over_ipv6) + sizeof(struct tcp_header);
    uint64_t position = 0;

    host->stack.config.offload_checksums = host->stack.config.offload_segments = true;
    conn_write_pattern(conn, 20000);
    stack_flush(&host->stack);
    REQUIRE(host->stack.output.count == 1);

    struct frame *frame = host->stack.output.frames[--host->stack.output.count];

    assert_int_equal(frame->flags, FRAME_SEGMENT | FRAME_FINISH_TCP);
    assert_int_equal(frame->segment_size, MSS);
    assert_int_equal(frame->buffer.size, headers);
    for (const struct buffer *part = frame->buffer.next; part;
         position += part->size, part = part->next)
        pattern_check(part->data, position, part->size);
    assert_int_equal(position, 10 * MSS);
    frame_free_unsent(&host->stack.frames, frame);
}

/* The text that fits an MTU. */
static uint32_t text_in(uint32_t mtu)
{
    return mtu - (over_ipv6 ? 60 : 40);
}

TEST(too_big_is_believed_only_of_what_is_in_flight_and_only_so_far)
{
    const uint32_t full = text_in(1500);
    const uint32_t least = text_in(over_ipv6 ? 1280 : 552);

    peer.mss = 1460;
    conn_write_pattern(establish(), full);
    EXPECT(ACK | PSH, 1, 1, full);
    send_icmp_error(1 + full, 1400);
    send_icmp_error(1, 1500);
    SILENCE();
    send_icmp_error(1, 1400);
    EXPECT(ACK, 1, 1, text_in(1400));
    EXPECT(ACK | PSH, 1 + text_in(1400), 1, 100);
    send_icmp_error(1, 68);
    EXPECT(ACK, 1, 1, least);
    while (take_segment())
        assert_true(peer.last.size <= least);
    assert_int_equal(host->conn->tcp.congestion.threshold, UINT32_MAX);
}

/* Sends over a path that silently drops what is over `mtu`. Returns the largest that arrived. */
static uint32_t send_through(struct peer_conn *conn, uint32_t mtu, uint32_t size)
{
    uint32_t next = 1 + (uint32_t)conn->written;
    uint32_t largest = 0;

    conn_write_pattern(conn, size);
    for (unsigned turns = 0; conn->output.bytes > 0; turns++, pass(10 * MS)) {
        REQUIRE(turns < 10000);
        while (take_segment()) {
            if (peer.last.size > text_in(mtu))
                continue;
            largest = MAX(largest, peer.last.size);
            if (peer.last.seq <= next)
                next = MAX(next, peer.last.seq + peer.last.size);
            SEND(ACK, 1, next);
        }
    }
    return largest;
}

TEST(a_black_hole_is_found_measured_and_tried_again_later)
{
    peer.mss = 1460;

    struct peer_conn *conn = establish();

    assert_in_range(send_through(conn, 1400, 1000000), text_in(1400) - 16, text_in(1400));
    assert_true(host->counters.tcp_black_holes_suspected > 0);
    assert_in_range(send_through(conn, 1500, 100000), text_in(1400) - 16, text_in(1400));
    pass(600 * WEFT_SECOND);
    assert_int_equal(send_through(conn, 1500, 100000), text_in(1500));
    assert_int_equal(conn->tcp.mss, text_in(1500));
    if (!over_ipv6)
        assert_in_range(send_through(conn, 600, 100000), text_in(552), text_in(600));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_scaled_window_is_honoured),
        CASE(an_ack_keeps_its_number_when_scaling_rounds_the_window_down),
        CASE(probes_back_off_and_go_on_while_they_are_answered),
        CASE(a_window_that_shrinks_over_data_in_flight_is_probed),
        CASE(a_scrap_of_window_is_used_only_after_a_wait),
        CASE(slow_start_doubles_from_ten_segments),
        CASE(a_timeout_resends_one_segment_backs_off_and_gives_up),
        CASE(the_timeout_follows_the_round_trip),
        CASE(the_timeout_catches_up_with_a_path_that_has_slowed),
        CASE(a_window_that_is_not_used_does_not_grow_and_a_pause_shrinks_it),
        CASE(after_a_pause_an_old_window_comes_back_only_by_slow_start),
        CASE(past_the_first_ten_segments_a_window_is_spread_over_half_a_round_trip),
        CASE(pacing_alone_does_not_make_the_window_grow),
        CASE(what_is_in_flight_comes_from_the_budget_and_goes_back_to_it),
        CASE(closing_and_opening_the_window_is_no_progress_and_draws_no_copies),
        CASE(a_window_probe_does_not_count_towards_a_black_hole),
        CASE(sending_resumes_when_the_device_has_frames_again),
        CASE(a_device_that_segments_is_given_a_chain),
        CASE(too_big_is_believed_only_of_what_is_in_flight_and_only_so_far),
        CASE(a_black_hole_is_found_measured_and_tried_again_later),
    };

    return run_in_both_families(tests, COUNT_OF(tests));
}
