/* TCP as a receiver: ACKs, gaps, SACK, the window and its growth. */
#include "script.h"

TEST(the_ack_rides_on_the_reply)
{
    struct peer_conn *conn = establish();

    SEND(ACK | PSH, 1, 1, 100);
    conn_read_pattern(conn, 100);
    conn_write_pattern(conn, 50);
    EXPECT(ACK | PSH, 1, 101, 50);
    SEND(ACK, 101, 51);
    assert_int_equal(conn->output.bytes, 0);
    assert_int_equal(ignore_for(100), 0);
}

TEST(a_fin_beyond_a_gap_waits_for_the_gap)
{
    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, 1000);
    SILENCE();
    pass(2 * MS);
    EXPECT(ACK, 1, 1001);
    SEND(ACK | FIN, 2001, 1);
    EXPECT(ACK, 1, 1001);
    assert_false(conn->input_ended);
    SEND(ACK, 1001, 1, 1000);
    EXPECT(ACK, 1, 2002);
    conn_read_pattern(conn, 2000);
    assert_true(conn->input_ended);
}

TEST(overlapping_pieces_are_put_together_and_each_draws_a_duplicate)
{
    struct peer_conn *conn = establish();
    const uint32_t pieces[][2] = {{501, 100}, {301, 100}, {351, 200}, {251, 700}, {901, 100}};

    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        SEND(ACK, pieces[i][0], 1, pieces[i][1]);
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        EXPECT(ACK, 1, 1, .window = BUFFER);
    SEND(ACK, 1, 1, 300);
    EXPECT(ACK, 1, 1001);
    conn_read_pattern(conn, 1000);
}

TEST(a_gap_that_is_never_filled_gives_its_frames_back)
{
    establish();
    for (uint32_t i = 0; i < 300; i++)
        SEND(ACK, 10 + 2 * i, 1, 1);
    assert_true(host->stack.held.spent > 0);
    ignore_for(25);
    SEND(ACK, 1, 1, 1); /* which does not reach the first range */
    ignore_for(6);
    assert_int_equal(host->stack.held.spent, 0);
}

static void fill_window(void)
{
    for (uint32_t sent = 0; sent < BUFFER; sent += MSS)
        SEND(ACK, 1 + sent, 1, MSS);
    EXPECT(ACK, 1, BUFFER + 1, .window = CLOSED_WINDOW);
}

TEST(a_window_that_reopens_is_announced_unasked)
{
    struct peer_conn *conn = establish();

    fill_window();
    SEND(ACK, BUFFER + 1, 1, 1);
    EXPECT(ACK, 1, BUFFER + 1, .window = CLOSED_WINDOW);
    conn_read_pattern(conn, BUFFER);
    EXPECT(ACK, 1, BUFFER + 1, .window = BUFFER);
}

TEST(a_probe_does_not_stand_in_for_a_window_update)
{
    struct peer_conn *conn = establish();

    fill_window();
    SEND(ACK, BUFFER + 1, 1, .window = CLOSED_WINDOW);
    conn_write_pattern(conn, 10);
    SILENCE();
    pass(RTO);
    conn_read_pattern(conn, BUFFER);
    EXPECT(ACK, 0, BUFFER + 1);
    EXPECT(ACK, 1, BUFFER + 1, .window = BUFFER);
}

TEST(a_window_counts_as_open_only_once_a_segment_has_said_so)
{
    struct peer_conn *conn = establish();

    fill_window();
    queue_drop(&conn->input, conn->read = 5000);
    SEND(ACK, BUFFER + 1, 1, .window = 1234);
    SILENCE();
    conn_read_pattern(conn, BUFFER - 5000);
    EXPECT(ACK, 1, BUFFER + 1, .window = BUFFER);
}

TEST(a_fin_gets_through_a_closed_window)
{
    struct peer_conn *conn = establish();

    fill_window();
    SEND(ACK | FIN, BUFFER + 1, 1);
    EXPECT(ACK, 1, BUFFER + 2);
    conn_read_pattern(conn, BUFFER);
    assert_true(conn->input_ended);
}

TEST(a_lone_segment_waits_for_its_ack_and_a_second_does_not)
{
    establish_after(40 * MS);
    SEND(ACK, 1, 1, 100);
    SILENCE();
    pass(9 * MS);
    SILENCE();
    pass(2 * MS);
    EXPECT(ACK, 1, 101);
    SEND(ACK, 101, 1, 100);
    SILENCE();
    SEND(ACK, 201, 1, 100);
    EXPECT(ACK, 1, 301);
    assert_int_equal(ignore_for(1), 0);
}

TEST(segments_of_one_batch_are_merged_until_one_differs)
{
    const struct step batch[] = {
        {ACK, 1, 1, 500},
        {ACK, 501, 1, 500},
        {ACK | PSH, 1001, 1, 500},
        {ACK, 1501, 1, 500, .window = 3000},
        {ACK, 2001, 1, 500, .window = 3000, .source = 7},
        {ACK, 2001, 1, 500, .window = 3000},
        {ACK | FIN, 2501, 1, 500, .window = 3000},
    };

    peer.timestamps = true;
    establish();
    send_steps(batch, COUNT_OF(batch));
    EXPECT(RST, 1);
    EXPECT(ACK, 1, 3002);
    assert_int_equal(host->counters.tcp_segments_merged, 2);
    assert_int_equal(host->conn->tcp.snd_wnd, 3000);
    conn_read_pattern(host->conn, 3000);
}

TEST(among_many_connections_those_of_a_batch_are_announced_first)
{
    const struct step batch[] = {{ACK, 1, 1, 5}, {ACK, 6, 1, 5}, {RST, .source = 7}};

    for (uint16_t source = 1000; source < 1300; source++) {
        SEND(SYN, .source = source);
        EXPECT(SYN | ACK, 0, 1);
    }
    establish();
    send_steps(batch, COUNT_OF(batch));
    EXPECT(ACK, 1, 11);
    assert_int_equal(host->conn->times_expected, 1);
}

TEST(the_window_opens_only_by_a_whole_segment)
{
    struct peer_conn *conn = establish();

    fill_window();
    conn_read_pattern(conn, MSS - 1);
    SILENCE();
    SEND(ACK, BUFFER, 1);
    EXPECT(ACK, 1, BUFFER + 1, .window = CLOSED_WINDOW);
    conn_read_pattern(conn, 1);
    EXPECT(ACK, 1, BUFFER + 1, .window = MSS);
}

TEST(text_past_the_window_is_cut_off_with_its_fin)
{
    struct peer_conn *conn = establish();

    for (uint32_t sent = 0; sent < 7500; sent += 500)
        SEND(ACK, 1 + sent, 1, 500);
    SEND(ACK | FIN, 7501, 1, 1000);
    EXPECT(ACK, 1, BUFFER + 1, .window = CLOSED_WINDOW);
    assert_false(conn->input_ended);
}

/* The example of RFC 2018, section 7, case 3. */
TEST(sack_blocks_come_newest_first_and_join)
{
    peer.sack = true;

    struct peer_conn *conn = establish();

    SEND(ACK, 501, 1, 500);
    EXPECT(ACK, 1, 1, .sacks = {{501, 1001}});
    SEND(ACK, 1501, 1, 500);
    EXPECT(ACK, 1, 1, .sacks = {{1501, 2001}, {501, 1001}});
    SEND(ACK, 2501, 1, 500);
    EXPECT(ACK, 1, 1, .sacks = {{2501, 3001}, {1501, 2001}, {501, 1001}});
    SEND(ACK, 1001, 1, 500);
    EXPECT(ACK, 1, 1, .sacks = {{501, 2001}, {2501, 3001}});
    SEND(ACK, 1, 1, 500);
    EXPECT(ACK, 1, 2001, .sacks = {{2501, 3001}});
    SEND(ACK, 2001, 1, 500);
    EXPECT(ACK, 1, 3001);
    conn_read_pattern(conn, 3000);
}

TEST(timestamps_leave_room_for_three_blocks_and_a_reply_does_not_hide_them)
{
    peer.sack = peer.timestamps = true;

    struct peer_conn *conn = establish();

    for (uint32_t i = 1; i <= 5; i++)
        SEND(ACK, 100 * i, 1, 10);
    ignore_output();
    for (uint32_t i = 1; i <= 6; i++)
        SEND(ACK, 500 + 10 * i, 1, 10);
    conn_write_pattern(conn, 5);
    EXPECT(ACK, 1, 1, .sacks = {{500, 520}, {400, 410}, {300, 310}});
    EXPECT(ACK, 1, 1, .sacks = {{500, 530}, {400, 410}, {300, 310}});
    EXPECT(ACK, 1, 1, .sacks = {{500, 570}, {400, 410}, {300, 310}});
    EXPECT(ACK | PSH, 1, 1, 5);
}

/* RFC 2883, sections 4.1.1, 4.1.3 and 4.2.1. */
TEST(a_duplicate_is_reported_once_and_first)
{
    peer.sack = true;
    establish();
    SEND(ACK, 1, 1, 500);
    SEND(ACK, 501, 1, 500);
    EXPECT(ACK, 1, 1001);
    SEND(ACK, 1, 1, 500);
    EXPECT(ACK, 1, 1001, .sacks = {{1, 501}});
    SEND(ACK, 2001, 1, 1000);
    EXPECT(ACK, 1, 1001, .sacks = {{2001, 3001}});
    SEND(ACK, 2501, 1, 500);
    EXPECT(ACK, 1, 1001, .sacks = {{2501, 3001}, {2001, 3001}});
    SEND(ACK, 801, 1, 500);
    EXPECT(ACK, 1, 1301, .sacks = {{801, 1001}, {2001, 3001}});
}

TEST(scraps_make_few_gaps_and_the_oldest_holder_makes_way)
{
    peer.sack = true;
    establish();
    for (uint32_t i = 0; i < 600; i++)
        SEND(ACK, 10 + 2 * i, 1, 1);
    assert_int_equal(host->counters.tcp_reassembly_overflows, 600 - 32);
    ignore_for(1);

    const struct peer_conn *first = host->conn;

    host->stack.held.limit = host->stack.held.spent;
    SEND(ACK, 9, 1, 1);
    ignore_for(1);
    assert_non_null(first->tcp.held);
    SEND(SYN, .source = 7);
    EXPECT(SYN | ACK, 0, 1);
    SEND(ACK | FIN, 1001, 1, 500, .source = 7);
    EXPECT(ACK, 1, 1, .sacks = {{1001, 1502}});
    assert_null(first->tcp.held);
}

/* Makes the buffer 64 KiB, with room to grow to 1 MiB. */
static struct peer_conn *establish_scaled(weft_time rtt)
{
    host->stack.config.receive_buffer = 64 * KIB;
    host->stack.config.max_receive_buffer = MIB;
    SEND(SYN, .scale = 1);
    EXPECT(SYN | ACK, 0, 1);
    assert_int_equal(peer.last.scale, 5);
    pass(rtt);
    SEND(ACK, 1, 1);
    return host->conn;
}

/* In each round trip the peer sends what the window takes, up to `most`, and all of it is read. */
static void receive_for(struct peer_conn *conn, unsigned rounds, uint32_t most)
{
    for (; rounds > 0; rounds--, pass(50 * MS)) {
        const uint32_t size = MIN(most, conn->tcp.rcv_edge - conn->tcp.rcv_nxt) / MSS * MSS;

        for (uint32_t sent = 0; sent < size; sent += MSS) {
            SEND(ACK, 1 + (uint32_t)conn->read, 1, MSS);
            conn_read_pattern(conn, MSS);
            ignore_output();
        }
    }
}

TEST(the_buffer_grows_while_it_is_the_limit_and_shrinks_when_unused)
{
    struct peer_conn *conn = establish_scaled(50 * MS);

    receive_for(conn, 20, 10000);
    assert_int_equal(conn->tcp.receive_buffer, 64 * KIB);
    receive_for(conn, 6, UINT32_MAX);
    assert_int_equal(conn->tcp.receive_buffer, MIB);
    assert_in_range(peer.last.window << 5, MIB - 3 * (size_t)MSS, MIB);
    assert_int_equal(ignore_for(21), 1);
    assert_int_equal(peer.last.window << 5, 64 * KIB);
    assert_int_equal(host->stack.receive_growth.spent, 0);
}

TEST(the_buffer_grows_only_within_the_budget)
{
    struct peer_conn *conn = establish_scaled(50 * MS);

    host->stack.receive_growth.limit = 300 * KIB;
    receive_for(conn, 8, UINT32_MAX);
    assert_int_equal(conn->tcp.receive_buffer, 256 * KIB);
    assert_true(host->counters.tcp_budget_refusals > 0);
}

TEST(pieces_in_any_order_make_the_stream)
{
    enum { TOTAL = 60000 };
    uint64_t seed = 3;

    peer.sack = true;

    struct peer_conn *conn = establish_scaled(0);

    for (uint32_t base = 0; base < 20 * TOTAL; base += TOTAL) {
        while (conn->input.bytes < TOTAL) {
            const uint32_t start =
                random_below(&seed, 50) ? random_below(&seed, TOTAL) : (uint32_t)conn->input.bytes;
            const uint32_t size = 1 + random_below(&seed, 1400);

            SEND(ACK, 1 + base + start, 1, MIN(size, TOTAL - start));
            ignore_output();
        }
        assert_int_equal(host->stack.held.spent, 0);
        conn_read_pattern(conn, TOTAL);
        ignore_output();
    }
}

TEST(a_congestion_mark_is_echoed_until_the_sender_has_slowed)
{
    peer.ecn = true;
    establish();
    SEND(ACK, 1, 1, 10, .ecn = ECN_CONGESTED);
    EXPECT(ACK | ECE, 1, 11);
    SEND(ACK, 11, 1, 10);
    SEND(ACK, 21, 1, 10);
    EXPECT(ACK | ECE, 1, 31);
    SEND(ACK | CWR, 31, 1, 10, .ecn = ECN_CONGESTED);
    EXPECT(ACK | ECE, 1, 41);
    SEND(ACK | CWR, 41, 1);
    SEND(ACK, 41, 1, 10);
    SEND(ACK, 51, 1, 10);
    EXPECT(ACK, 1, 61);
}

TEST(an_ack_waits_for_a_frame)
{
    peer.sack = true;
    establish();
    host->starved = true;
    frame_pool_shed(&host->stack.frames, host->stack.frames.count);
    SEND(ACK, 11, 1, 10);
    EXPECT(ACK, 1, 1, .sacks = {{11, 21}}); /* in the frame that brought the segment */
    assert_int_equal(host->counters.frame_shortages, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_ack_rides_on_the_reply),
        CASE(a_fin_beyond_a_gap_waits_for_the_gap),
        CASE(overlapping_pieces_are_put_together_and_each_draws_a_duplicate),
        CASE(a_gap_that_is_never_filled_gives_its_frames_back),
        CASE(a_window_that_reopens_is_announced_unasked),
        CASE(a_probe_does_not_stand_in_for_a_window_update),
        CASE(a_window_counts_as_open_only_once_a_segment_has_said_so),
        CASE(a_fin_gets_through_a_closed_window),
        CASE(a_lone_segment_waits_for_its_ack_and_a_second_does_not),
        CASE(segments_of_one_batch_are_merged_until_one_differs),
        CASE(among_many_connections_those_of_a_batch_are_announced_first),
        CASE(the_window_opens_only_by_a_whole_segment),
        CASE(text_past_the_window_is_cut_off_with_its_fin),
        CASE(sack_blocks_come_newest_first_and_join),
        CASE(timestamps_leave_room_for_three_blocks_and_a_reply_does_not_hide_them),
        CASE(a_duplicate_is_reported_once_and_first),
        CASE(scraps_make_few_gaps_and_the_oldest_holder_makes_way),
        CASE(the_buffer_grows_while_it_is_the_limit_and_shrinks_when_unused),
        CASE(the_buffer_grows_only_within_the_budget),
        CASE(pieces_in_any_order_make_the_stream),
        CASE(a_congestion_mark_is_echoed_until_the_sender_has_slowed),
        CASE(an_ack_waits_for_a_frame),
    };

    return run_in_both_families(tests, COUNT_OF(tests));
}
