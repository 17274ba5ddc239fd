/* TCP as a sender, with loss, reordering and congestion marks. */
#include "script.h"
#include "stack/tcp/congestion/loss_based.h"

#define RTT (40 * MS)

TEST(three_duplicates_resend_and_a_partial_ack_resends_again)
{
    struct peer_conn *conn = establish();

    conn_write_pattern(conn, 100000);
    EXPECT_FULL(1, 10);
    SEND(ACK, 1, 1);
    SEND(ACK, 1, 1);
    EXPECT_FULL(10001, 2);
    SEND(ACK, 1, 1);
    EXPECT_FULL(1, 1);
    SEND(ACK, 1, 3001);
    EXPECT_FULL(3001, 1);
    SEND(ACK, 1, 12001);
    EXPECT_FULL(12001, 7);
    assert_int_equal(conn->tcp.congestion.threshold, 7000);
    assert_int_equal(host->counters.tcp_fast_retransmits, 1);
}

/* Ten segments leave, of `size` bytes in all, and a round trip passes. */
static struct peer_conn *send_first_window(size_t size)
{
    peer.sack = true;

    struct peer_conn *conn = establish_after(RTT);

    conn_write_pattern(conn, size);
    EXPECT_FULL(1, 10);
    pass(RTT);
    return conn;
}

static uint32_t threshold(void)
{
    return host->conn->tcp.congestion.threshold;
}

TEST(three_segments_sacked_show_a_loss_and_only_the_holes_are_resent)
{
    send_first_window(10000);
    SEND(ACK, 1, 1, .sacks = {{1001, 3001}});
    SILENCE();
    SEND(ACK, 1, 1, .sacks = {{4001, 10001}, {1001, 3001}});
    EXPECT(ACK, 1, 1, MSS);
    EXPECT(ACK, 3001, 1, MSS);
    SILENCE();
    pass(RTT);
    SEND(ACK, 1, 10001);
    assert_in_range(host->conn->tcp.congestion.window, 7000, 7200);
    assert_int_equal(ignore_for(10), 0);
}

TEST(one_segment_sacked_shows_a_loss_after_a_quarter_of_a_round_trip)
{
    send_first_window(10000);
    SEND(ACK, 1, 8001, .sacks = {{9001, 10001}});
    pass(RTT / 4 - MS);
    SILENCE();
    pass(2 * MS);
    EXPECT_FULL(8001, 1);
}

TEST(reordering_within_that_time_resends_nothing_and_is_remembered)
{
    struct peer_conn *conn = send_first_window(10000);

    SEND(ACK, 1, 8001, .sacks = {{9001, 10001}});
    pass(RTT / 8);
    SEND(ACK, 1, 10001);
    conn_write_pattern(conn, 10000);
    EXPECT_FULL(10001, 10);
    pass(RTT);
    SEND(ACK, 1, 10001, .sacks = {{11001, 20001}});
    SILENCE();
    SEND(ACK, 1, 20001);
    assert_int_equal(threshold(), UINT32_MAX);
}

/* RFC 6937, section 3.1: the window falls by sending for seven ACKs in ten, not by a pause. */
TEST(sending_goes_on_in_proportion_while_the_window_falls)
{
    unsigned sent = 0;

    send_first_window(100000);
    SEND(ACK, 1, 1, .sacks = {{1001, 4001}});
    EXPECT(ACK, 1, 1, MSS);
    for (uint32_t end = 5001; end <= 10001; end += MSS) {
        SEND(ACK, 1, 1, .sacks = {{1001, end}});
        EXPECT_FULL(10001 + sent++ * MSS, 1);
    }
    pass(RTT);
    SEND(ACK, 1, 10001);
    EXPECT_FULL(16001, 1);
    assert_in_range(host->conn->tcp.congestion.window, 7000, 7200);
}

TEST(a_lost_retransmission_is_found_without_a_timeout)
{
    struct peer_conn *conn = send_first_window(10000);

    SEND(ACK, 1, 1, .sacks = {{1001, 10001}});
    EXPECT_FULL(1, 1);
    pass(MS);
    conn_write_pattern(conn, MSS);
    EXPECT_FULL(10001, 1);
    pass(RTT);
    SEND(ACK, 1, 1, .sacks = {{1001, 11001}});
    EXPECT_FULL(1, 1);
    /* With nothing after it to tell, a probe does. */
    pass(2 * RTT + 3 * MS);
    EXPECT_FULL(1, 1);
    assert_int_equal(host->counters.tcp_retransmit_timeouts, 0);
    assert_int_equal(threshold(), 7000);
}

TEST(a_lost_tail_is_probed_and_then_recovered)
{
    send_first_window(10000);
    SEND(ACK, 1, 7001);
    pass(2 * RTT);
    SILENCE();
    pass(3 * MS);
    EXPECT_FULL(9001, 1);
    pass(RTT + MS);
    SEND(ACK, 1, 7001, .sacks = {{9001, 10001}});
    EXPECT_FULL(7001, 1);
    SEND(ACK, 1, 8001, .sacks = {{9001, 10001}});
    EXPECT_FULL(8001, 1);
    assert_int_equal(host->counters.tcp_retransmit_timeouts, 0);
}

TEST(a_probe_is_new_text_if_there_is_some_and_comes_once)
{
    send_first_window(100000);
    pass(RTT + 3 * MS);
    EXPECT_FULL(10001, 1);
    pass(230 * MS);
    SILENCE();
    pass(20 * MS);
    EXPECT_FULL(1, 1);
    assert_int_equal(host->counters.tcp_retransmit_timeouts, 1);
}

/* RFC 8985, section 7.4. */
TEST(a_probe_lowers_the_window_only_if_it_repaired_a_loss)
{
    struct peer_conn *conn = send_first_window(10000);

    for (uint32_t end = 10001; end <= 11001; end += MSS) {
        SEND(ACK, 1, end - MSS);
        pass(RTT + RTO);
        EXPECT_FULL(end - MSS, 1);
        pass(RTT);
        SEND(ACK, 1, end, .sacks = {{end - MSS, end == 10001 ? end : end - MSS}});
        assert_int_equal(threshold(), UINT32_MAX);
        conn_write_pattern(conn, MSS);
        EXPECT_FULL(end, 1);
    }
    SEND(ACK, 1, 12001);
    assert_true(threshold() < 20000);
}

TEST(a_lost_fin_is_probed_with_the_last_text)
{
    peer.sack = true;

    struct peer_conn *conn = establish_after(RTT);

    conn_write_pattern(conn, 2000);
    tcp_shutdown(&conn->tcp);
    EXPECT(ACK, 1, 1, MSS);
    EXPECT(ACK | PSH | FIN, 1001, 1, MSS);
    pass(2 * RTT + 3 * MS);
    EXPECT(ACK | PSH | FIN, 1002, 1, MSS - 1);
    pass(RTT + MS);
    SEND(ACK, 1, 1002, .sacks = {{1002, 2002}});
    SEND(ACK, 1, 2002);
    STATE(FIN_WAIT_2);
}

TEST(duplicates_of_all_that_was_resent_take_the_reduction_back)
{
    send_first_window(10000);
    SEND(ACK, 1, 1, .sacks = {{2001, 10001}});
    EXPECT_FULL(1, 2);
    SEND(ACK, 1, 10001);
    SEND(ACK, 1, 10001, .sacks = {{1, 1001}});
    assert_int_equal(threshold(), 7000);
    SEND(ACK, 1, 10001, .sacks = {{1001, 2001}});
    assert_int_equal(threshold(), UINT32_MAX);
    assert_int_equal(host->conn->tcp.rack.widenings, 2);
}

TEST(an_old_echo_shows_that_a_timeout_was_needless)
{
    peer.timestamps = true;
    send_first_window(100000);

    const uint32_t first_stamp = peer.host_stamp;

    ignore_for(2);
    assert_int_equal(threshold(), 7000);
    SEND(ACK, 1, 2001, .echo = first_stamp);
    assert_int_equal(threshold(), UINT32_MAX);
    assert_int_equal(((struct loss_based *)host->conn->tcp.congestion.state)->avoidance.cubic.prior,
                     0);
    while (take_segment())
        assert_true(peer.last.seq > 10001);
}

TEST(after_a_timeout_what_was_sacked_is_skipped_unless_the_peer_has_dropped_it)
{
    send_first_window(10000);
    SEND(ACK, 1, 1, .sacks = {{2001, 9001}});
    while (host->counters.tcp_retransmit_timeouts == 0)
        for (pass(MS); take_segment();)
            assert_true(peer.last.seq < 2001 || peer.last.seq >= 9001);
    pass(RTT);
    SEND(ACK, 1, 1001, .sacks = {{2001, 9001}});
    EXPECT(ACK, 1001, 1, MSS);
    EXPECT(ACK | PSH, 9001, 1, MSS);
    SEND(ACK, 1, 2001);
    ignore_for(2);
    assert_int_equal(peer.last.seq, 2001);
}

TEST(an_outage_is_not_taken_for_a_round_trip)
{
    peer.timestamps = true;
    send_first_window(10000);
    for (ignore_for(6); !take_segment();)
        pass(MS);
    pass(RTT);
    SEND(ACK, 1, 10001);
    assert_in_range(host->conn->tcp.srtt_us, 39000, 45000);
}

TEST(without_sack_the_duplicates_that_a_timeout_draws_begin_no_recovery)
{
    conn_write_pattern(establish(), 100000);
    EXPECT_FULL(1, 10);
    ignore_for(1);
    for (uint32_t ack = 1001; ack <= 7001; ack += 1000, ignore_output())
        SEND(ACK, 1, ack <= 3001 ? ack : 10001);
    assert_int_equal(host->counters.tcp_fast_retransmits, 0);
}

TEST(a_bare_duplicate_ack_shows_that_a_probe_was_needless)
{
    struct peer_conn *conn = send_first_window(10000);

    pass(RTT + 3 * MS);
    EXPECT_FULL(9001, 1);
    SEND(ACK, 1, 10001);
    SEND(ACK, 1, 10001);
    conn_write_pattern(conn, MSS);
    EXPECT_FULL(10001, 1);
    SEND(ACK, 1, 11001);
    assert_int_equal(threshold(), UINT32_MAX);
}

TEST(blocks_for_what_was_never_sent_are_ignored)
{
    send_first_window(10000);
    SEND(ACK, 1, 1, .sacks = {{5001, 10002}, {9001, 2001}, {0x80000000, 0x80001000}});
    assert_int_equal(host->conn->tcp.board.sacked, 0);
    assert_int_equal(host->counters.tcp_unacceptable, 3);
    for (uint32_t start = 2; start < 10000; start += 2)
        SEND(ACK, 1, 1, .sacks = {{start, start + 1}});
    assert_true(host->conn->tcp.board.count < 100);
    SEND(ACK, 1, 10001);
}

TEST(an_echoed_mark_lowers_the_window_once_and_resends_nothing)
{
    peer.sack = peer.ecn = true;

    struct peer_conn *conn = establish_after(RTT);

    conn_write_pattern(conn, 100000);
    EXPECT(ACK, 1, 1, MSS, .ecn = ECN_CAPABLE);
    EXPECT_FULL(1001, 9);
    pass(RTT);
    SEND(ACK | ECE, 1, 1001);
    EXPECT(ACK | CWR, 10001, 1, MSS, .ecn = ECN_CAPABLE);
    SEND(ACK | ECE, 1, 10001);
    EXPECT_FULL(11001, 6);
    SEND(ACK, 1, 11001);
    EXPECT_FULL(17001, 1);
    assert_int_equal(threshold(), 7000);
    assert_int_equal(host->counters.tcp_ecn_reductions, 1);

    /* RFC 3168, section 6.1.5. */
    SEND(ACK, 1, 11001, .sacks = {{12001, 18001}});
    EXPECT(ACK, 11001, 1, MSS);
    ignore_for(1);
}

TEST(newreno_halves)
{
    host->stack.config.congestion = &congestion_newreno;
    send_first_window(10000);
    SEND(ACK, 1, 1, .sacks = {{1001, 10001}});
    EXPECT_FULL(1, 1);
    assert_int_equal(threshold(), 5000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(three_duplicates_resend_and_a_partial_ack_resends_again),
        CASE(three_segments_sacked_show_a_loss_and_only_the_holes_are_resent),
        CASE(one_segment_sacked_shows_a_loss_after_a_quarter_of_a_round_trip),
        CASE(reordering_within_that_time_resends_nothing_and_is_remembered),
        CASE(sending_goes_on_in_proportion_while_the_window_falls),
        CASE(a_lost_retransmission_is_found_without_a_timeout),
        CASE(a_lost_tail_is_probed_and_then_recovered),
        CASE(a_probe_is_new_text_if_there_is_some_and_comes_once),
        CASE(a_probe_lowers_the_window_only_if_it_repaired_a_loss),
        CASE(a_lost_fin_is_probed_with_the_last_text),
        CASE(duplicates_of_all_that_was_resent_take_the_reduction_back),
        CASE(an_old_echo_shows_that_a_timeout_was_needless),
        CASE(after_a_timeout_what_was_sacked_is_skipped_unless_the_peer_has_dropped_it),
        CASE(an_outage_is_not_taken_for_a_round_trip),
        CASE(without_sack_the_duplicates_that_a_timeout_draws_begin_no_recovery),
        CASE(a_bare_duplicate_ack_shows_that_a_probe_was_needless),
        CASE(blocks_for_what_was_never_sent_are_ignored),
        CASE(an_echoed_mark_lowers_the_window_once_and_resends_nothing),
        CASE(newreno_halves),
    };

    return run_in_both_families(tests, COUNT_OF(tests));
}
