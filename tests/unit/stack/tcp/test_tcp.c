/* TCP's states, from a peer that has no options: opening, closing, and what each state rejects. */
#include "script.h"

TEST(a_closed_port_resets_all_but_resets)
{
    peer.port = 81;
    SEND(SYN);
    EXPECT(RST | ACK, 0, 1);
    SEND(ACK, 1, 77);
    EXPECT(RST, 77);
    SEND(RST, 1);
}

TEST(the_syn_ack_is_repeated_and_a_wrong_ack_refused)
{
    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    pass(WEFT_SECOND + MS);
    EXPECT(SYN | ACK, 0, 1);
    SEND(ACK, 1, 2);
    EXPECT(RST, 2);
    STATE(SYN_RECEIVED);
    SEND(ACK, 1, 1, 10);
    SILENCE();
    pass(30 * MS);
    EXPECT(ACK, 1, 11);
    conn_read_pattern(host->conn, 10);
}

TEST(unfinished_handshakes_leave_the_backlog)
{
    for (uint16_t port = 10000; port < 27000; port++)
        SEND(SYN, .source = port);
    assert_int_equal(host->listener.half_open_count, 16384);
    assert_int_equal(host->counters.tcp_cookies_sent, 17000 - 16384);
    for (uint16_t port = 10000; port < 11000; port++)
        SEND(RST, 1, .source = port);
    assert_int_equal(host->listener.half_open_count, 15384);
    /* A client whose ACKs are lost has sent data, and is reset if this is forgotten too soon. */
    ignore_for(60);
    assert_int_equal(host->listener.half_open_count, 15384);
    ignore_for(15);
    assert_int_equal(host->listener.half_open_count, 0);
    assert_int_equal(host->stack.connections.count, 0);
    establish();
}

TEST(an_active_open_ignores_strangers_and_completes)
{
    const struct peer_conn *conn = connect_to_peer();

    SEND(SYN | ACK, 0, 5);
    EXPECT(RST, 5);
    SEND(RST);
    SEND(SYN | ACK, 0, 1);
    EXPECT(ACK, 1, 1);
    assert_true(conn->established);
}

TEST(an_active_open_is_refused_or_times_out)
{
    connect_to_peer();

    SEND(RST | ACK, 0, 1);
    assert_int_equal(host->conn->error, -ECONNREFUSED);
    connect_to_peer();
    ignore_for(140);
    assert_int_equal(host->conn->error, -ETIMEDOUT);
}

TEST(both_ends_open_at_once)
{
    connect_to_peer();

    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    SEND(SYN | ACK, 0, 1);
    EXPECT(ACK, 1, 1);
    STATE(ESTABLISHED);
}

TEST(closing_first_ends_in_time_wait)
{
    struct peer_conn *conn = establish();

    conn_write_pattern(conn, 5);
    tcp_close(&conn->tcp);
    EXPECT(ACK | PSH | FIN, 1, 1, 5);
    SEND(ACK, 1, 7);
    STATE(FIN_WAIT_2);
    SEND(ACK | FIN, 1, 7);
    EXPECT(ACK, 7, 2);
    pass(50 * WEFT_SECOND);
    SEND(ACK | FIN, 1, 7);
    EXPECT(ACK, 7, 2);
    pass(59 * WEFT_SECOND);
    assert_int_equal(host->stack.time_waits.count, 1);
    pass(2 * WEFT_SECOND);
    assert_true(conn->closed && conn->error == 0);
}

/* Ends both streams while the device has no room for the last ACK. */
static const struct peer_conn *end_on_a_full_device(void (*end)(struct tcp *tcp))
{
    struct peer_conn *conn = establish();

    end(&conn->tcp);
    EXPECT(ACK | FIN, 1, 1);
    host_fill_output(host);
    SEND(ACK | FIN, 1, 2);
    return conn;
}

TEST(the_last_ack_waits_for_a_device_that_is_full)
{
    const struct peer_conn *conn = end_on_a_full_device(tcp_close);

    for (unsigned i = 0; i < STACK_OUTPUT_FRAMES; i++)
        SILENCE();
    EXPECT(ACK, 2, 2);
    assert_true(conn->closed && conn->error == 0 && host->stack.time_waits.count == 1);
}

TEST(a_reset_while_the_last_ack_waits_is_no_error)
{
    const struct peer_conn *conn = end_on_a_full_device(tcp_shutdown);

    SEND(RST, 2);
    assert_true(conn->closed && conn->error == 0);
    for (unsigned i = 0; i <= STACK_OUTPUT_FRAMES; i++)
        SILENCE();
}

TEST(closing_second_ends_at_the_last_ack)
{
    struct peer_conn *conn = establish();

    SEND(ACK | FIN, 1, 1);
    EXPECT(ACK, 1, 2);
    STATE(CLOSE_WAIT);
    conn_write_pattern(conn, 5);
    EXPECT(ACK | PSH, 1, 2, 5);
    SEND(ACK, 2, 6);
    tcp_shutdown(&conn->tcp);
    EXPECT(ACK | FIN, 6, 2);
    pass(RTO);
    EXPECT(ACK | FIN, 6, 2);
    STATE(LAST_ACK);
    SEND(ACK, 2, 7);
    assert_true(conn->closed && conn->error == 0);
    SEND(ACK, 2, 7); /* for the other copy */
}

TEST(both_ends_close_at_once_and_a_later_syn_reopens)
{
    tcp_shutdown(&establish()->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK | FIN, 1, 1);
    EXPECT(ACK, 2, 2);
    STATE(CLOSING);
    SEND(ACK, 2, 2);
    assert_int_equal(host->stack.time_waits.count, 1);
    SEND(SYN, 0);
    EXPECT(ACK, 2, 2);
    SEND(SYN, 100);
    EXPECT(SYN | ACK, 0, 101);
}

TEST(a_client_whose_new_syn_is_too_low_resets_time_wait_and_gets_in)
{
    struct peer_conn *conn = establish();

    tcp_shutdown(&conn->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK | FIN, 1, 2);
    EXPECT(ACK, 2, 2);
    SEND(SYN, (uint32_t)-1000);
    EXPECT(ACK, 2, 2);
    SEND(RST, 2);
    assert_true(conn->closed && conn->error == 0);
    SEND(SYN, (uint32_t)-1000);
    EXPECT(SYN | ACK, 0, (uint32_t)-999);
}

TEST(an_orphan_resets_when_it_is_sent_more)
{
    tcp_close(&establish()->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK, 1, 2, 10);
    EXPECT(RST | ACK, 2, 1);
}

TEST(acks_stay_inside_a_closed_window_that_has_not_taken_the_fin)
{
    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, .window = CLOSED_WINDOW);
    tcp_shutdown(&conn->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK, 1, 1, 10, CLOSED_WINDOW);
    SILENCE();
    pass(2 * MS);
    EXPECT(ACK, 1, 11);
}

TEST(an_orphan_does_not_wait_for_ever)
{
    struct peer_conn *conn = establish();

    tcp_close(&conn->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK, 1, 2);
    assert_int_equal(ignore_for(61), 0);
    assert_true(conn->closed);
}

TEST(only_an_exact_reset_is_believed)
{
    const struct peer_conn *conn = establish();

    SEND(RST, 100000);
    SILENCE();
    SEND(RST, 2);
    EXPECT(ACK, 1, 1);
    pass(RTO);
    SEND(SYN, 1);
    EXPECT(ACK, 1, 1);
    pass(RTO);
    SEND(ACK, 1, 9, 10);
    EXPECT(ACK, 1, 1);
    SEND(RST, 1);
    assert_int_equal(conn->error, -ECONNRESET);
}

TEST(abort_drops_the_queue_and_resets)
{
    struct peer_conn *conn = establish();

    conn_write_pattern(conn, 10);
    tcp_abort(&conn->tcp);
    EXPECT(RST | ACK, 1, 1);
    assert_true(conn->closed);
}

TEST(every_state_ends_at_an_exact_reset_and_ignores_what_is_outside_its_window)
{
    for (int wanted = TCP_STATE_SYN_RECEIVED; wanted <= TCP_STATE_LAST_ACK; wanted++) {
        const bool peer_first = wanted == TCP_STATE_CLOSE_WAIT || wanted == TCP_STATE_LAST_ACK;

        SEND(SYN);
        ignore_for(1);

        struct peer_conn *conn = host->conn;

        if (wanted >= TCP_STATE_ESTABLISHED)
            SEND(ACK | (peer_first ? FIN : 0), 1, 1);
        if (wanted >= TCP_STATE_FIN_WAIT_1)
            tcp_shutdown(&conn->tcp);
        ignore_output();
        if (wanted == TCP_STATE_FIN_WAIT_2)
            SEND(ACK, 1, 2);
        if (wanted == TCP_STATE_CLOSING)
            SEND(ACK | FIN, 1, 1);

        const uint32_t next = 1 + conn->input_ended;
        const uint64_t unacceptable = host->counters.tcp_unacceptable;

        SEND(ACK | FIN, 20000, 1, 10);
        SEND(RST, 20000);
        SEND(RST, next + 1);
        SEND(SYN, next);
        SEND(ACK, next, 500);
        SEND(0, next, 1, 10);
        assert_int_equal(host->counters.tcp_unacceptable, unacceptable + 6);
        assert_int_equal(conn->tcp.state, wanted);
        assert_int_equal(conn->input.bytes, 0);
        while (take_segment())
            assert_int_equal(peer.last.size, 0);
        SEND(RST, next);
        assert_int_equal(conn->error,
                         wanted == TCP_STATE_SYN_RECEIVED ? -ECONNREFUSED : -ECONNRESET);
    }
}

TEST(a_reset_may_have_the_number_of_the_fin_before_it)
{
    establish();
    SEND(ACK | FIN, 1, 1);
    EXPECT(ACK, 1, 2);
    SEND(RST | ACK, 1, 1);
    assert_int_equal(host->conn->error, -ECONNRESET);
}

TEST(a_user_timeout_ends_on_time_between_two_retransmissions)
{
    peer.sack = true;

    struct peer_conn *conn = establish_after(200 * MS);
    unsigned elapsed_ms = 0;

    tcp_set_user_timeout(&conn->tcp, 700);
    for (conn_write_pattern(conn, 100); ignore_output(), !conn->closed; elapsed_ms++)
        pass(MS);
    assert_in_range(elapsed_ms, 700, 702);
}

/* Returns what brings them back. */
static struct ip_config remove_routes(void)
{
    const struct ip_config before = host->stack.ip;
    struct ip_config ip = before;

    ip.route_count = 0;
    stack_configure(&host->stack, &ip);
    return before;
}

TEST(keep_alive_gives_up_on_time_when_the_route_has_gone)
{
    struct peer_conn *conn = establish();

    tcp_set_keep_alive(&conn->tcp, (struct tcp_keep_alive){10, 10, 3});
    remove_routes();
    ignore_for(45);
    assert_int_equal(conn->error, -EHOSTUNREACH);
}

TEST(a_fin_that_had_no_route_leaves_when_it_has_one_whatever_came_between)
{
    peer.sack = true;
    for (uint32_t size = 0; size <= 10; size += 10) {
        struct peer_conn *conn = establish();

        SEND(ACK, 1, 1, .window = size ? WINDOW : CLOSED_WINDOW);
        conn_write_pattern(conn, size);
        ignore_output();

        const struct ip_config routed = remove_routes();

        tcp_shutdown(&conn->tcp);
        SILENCE();
        SEND(ACK, 1, 1 + size);
        SILENCE();
        stack_configure(&host->stack, &routed);
        pass(RTO);
        EXPECT(ACK | FIN, 1 + size, 1);
        SEND(RST, 1);
    }
}

TEST(a_wait_for_a_route_uses_up_no_retransmissions)
{
    struct peer_conn *conn = establish();
    const struct ip_config routed = remove_routes();

    tcp_shutdown(&conn->tcp);
    ignore_for(7 * 60);
    stack_configure(&host->stack, &routed);
    assert_in_range(ignore_for(10 * 60), 9, 11);
    assert_false(conn->closed);
}

TEST(a_fin_that_never_has_a_route_times_out)
{
    struct peer_conn *conn = establish();

    remove_routes();
    tcp_shutdown(&conn->tcp);
    ignore_for(8 * 60);
    assert_false(conn->closed);
    ignore_for(2 * 60);
    assert_int_equal(conn->error, -EHOSTUNREACH);
}

TEST(challenges_and_resets_are_rate_limited)
{
    establish();
    for (unsigned i = 0; i < 50; i++)
        SEND(RST, 2);
    EXPECT(ACK, 1, 1);
    SEND(RST, 2);
    SILENCE();

    unsigned resets = 0;

    for (unsigned i = 0; i < 30000; i++) {
        SEND(ACK, 1, 1, .source = 7);
        resets += take_segment();
    }
    assert_in_range(resets, 9500, 10500);
    pass(WEFT_SECOND);
    SEND(ACK, 1, 1, .source = 7);
    EXPECT(RST, 1);
}

TEST(a_syn_that_draws_no_answer_stops_asking_for_ecn)
{
    struct peer_conn *conn = connect_to_peer();

    pass(WEFT_SECOND + MS);
    EXPECT(SYN);
    pass(2 * WEFT_SECOND + MS);
    EXPECT(SYN);
    SEND(SYN | ACK, 0, 1);
    EXPECT(ACK, 1, 1);
    conn_write_pattern(conn, 5000);
    EXPECT_FULL(1, 1); /* RFC 6928, section 2 */
    pass(2900 * MS);   /* RFC 6298, section 5.7 */
    SILENCE();
}

TEST(after_a_plain_syn_marks_are_echoed_but_not_invited)
{
    struct peer_conn *conn = connect_to_peer();

    pass(WEFT_SECOND + MS);
    EXPECT(SYN);
    SEND(SYN | ACK | ECE, 0, 1);
    EXPECT(ACK, 1, 1);
    conn_write_pattern(conn, 10);
    EXPECT(ACK | PSH, 1, 1, 10, .ecn = 0);
    SEND(ACK, 1, 11, 10, .ecn = ECN_CONGESTED);
    EXPECT(ACK | ECE, 11, 11);
}

TEST(an_icmp_error_fails_a_connect_and_only_explains_a_later_timeout)
{
    connect_to_peer();
    send_icmp_error(1, 0);
    assert_false(host->conn->closed);
    send_icmp_error(0, 0);
    assert_int_equal(host->conn->error, -ECONNREFUSED);

    peer.port = HOST_PORT;
    conn_write_pattern(establish(), 10);
    EXPECT(ACK | PSH, 1, 1, 10);
    send_icmp_error(1, 0);
    assert_false(host->conn->closed);
    ignore_for(700);
    assert_int_equal(host->conn->error, -ECONNREFUSED);
}

TEST(a_listener_that_closes_resets_its_handshakes)
{
    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    tcp_unlisten(&host->stack, &host->listener);
    EXPECT(RST | ACK, 1, 1);
    tcp_listen(&host->stack, &host->listener);
}

TEST(an_orphan_whose_peer_takes_nothing_is_reset)
{
    struct peer_conn *conn = establish();

    SEND(ACK, 1, 1, .window = CLOSED_WINDOW);
    conn_write_pattern(conn, 10);
    tcp_close(&conn->tcp);
    for (unsigned second = 0; second < 59; second++)
        if (ignore_for(1))
            SEND(ACK, 1, 1, .window = CLOSED_WINDOW);
    pass(2 * WEFT_SECOND);
    EXPECT(RST | ACK, 1, 1);
}

TEST(orphans_are_bounded_in_number)
{
    struct peer_conn *oldest = establish();

    tcp_close(&oldest->tcp);
    EXPECT(ACK | FIN, 1, 1);
    SEND(ACK, 1, 2);
    host->stack.orphan_count += 65535;
    SEND(SYN, .source = 7);
    EXPECT(SYN | ACK, 0, 1);
    SEND(ACK, 1, 1, .source = 7);
    tcp_close(&host->conn->tcp);
    host->stack.orphan_count -= 65535;
    ignore_for(1);
    assert_true(oldest->closed && !host->conn->closed);
    assert_int_equal(host->counters.tcp_orphan_overflows, 1);
}

TEST(keep_alives_start_when_idle_and_give_up_when_unanswered)
{
    struct peer_conn *conn = establish();

    assert_int_equal(ignore_for(10000), 0);
    SEND(ACK, 1, 1);
    tcp_set_keep_alive(&conn->tcp, (struct tcp_keep_alive){30, 5, 3});
    for (unsigned round = 0; round < 5; round++) {
        assert_int_equal(ignore_for(29), 0);
        pass(WEFT_SECOND + MS);
        EXPECT(ACK, 0, 1);
        SEND(ACK, 1, 1);
    }
    assert_int_equal(ignore_for(44), 3);
    assert_false(conn->closed);
    ignore_for(5);
    assert_int_equal(conn->error, -ETIMEDOUT);
}

TEST(the_user_timeout_bounds_retransmission_and_a_closed_window)
{
    for (int window = CLOSED_WINDOW; window <= 0; window++) {
        struct peer_conn *conn = establish();

        tcp_set_user_timeout(&conn->tcp, 9500);
        SEND(ACK, 1, 1, .window = window);
        conn_write_pattern(conn, 10);
        take_segment();
        for (unsigned second = 0; second < 9; second++)
            if (ignore_for(1))
                SEND(ACK, 1, 1, .window = window);
        assert_false(conn->closed);
        pass(501 * MS);
        assert_int_equal(conn->error, -ETIMEDOUT);
    }
}

TEST(random_segments_break_no_invariant)
{
    uint64_t seed = 11;

    for (unsigned round = 0; round < 300; round++) {
        peer.sack = round & 1;
        peer.timestamps = round & 2;

        struct peer_conn *conn = establish();

        for (unsigned i = 0; i < 200 && !conn->closed; i++) {
            const struct tcp *tcp = &conn->tcp;
            const uint32_t sacked = tcp->snd_una - peer.host_isn + random_below(&seed, 3000) - 700;
            const uint8_t rare = (uint8_t)(i % 16 == 15 ? random_next(&seed) : 0);

            SEND(ACK ^ rare, tcp->rcv_nxt - PEER_ISN + random_below(&seed, 4) * 500 - 500,
                 tcp->snd_una - peer.host_isn + random_below(&seed, 4) * 500 - 500,
                 random_below(&seed, 3) * 500, (int)random_below(&seed, 4) * 1500 - 1,
                 {{sacked, sacked + random_below(&seed, 3) * 700}});
            conn_read_pattern(conn, random_below(&seed, conn->input.bytes + 1));
            if (!tcp->fin_queued)
                conn_write_pattern(conn, random_below(&seed, 900));
            if (random_below(&seed, 100) == 0)
                tcp_shutdown(&conn->tcp);
            for (pass(random_below(&seed, 100) * MS); take_segment();)
                assert_true(tcp->board.sacked + tcp->board.lost <= tcp->snd_nxt - tcp->snd_una);
            assert_in_range(tcp->snd_nxt - tcp->snd_una - conn->in_flight, 0, 1);
        }
        host_free(host);
        listening(state);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_closed_port_resets_all_but_resets),
        CASE(the_syn_ack_is_repeated_and_a_wrong_ack_refused),
        CASE(unfinished_handshakes_leave_the_backlog),
        CASE(an_active_open_ignores_strangers_and_completes),
        CASE(an_active_open_is_refused_or_times_out),
        CASE(both_ends_open_at_once),
        CASE(closing_first_ends_in_time_wait),
        CASE(the_last_ack_waits_for_a_device_that_is_full),
        CASE(a_reset_while_the_last_ack_waits_is_no_error),
        CASE(closing_second_ends_at_the_last_ack),
        CASE(both_ends_close_at_once_and_a_later_syn_reopens),
        CASE(a_client_whose_new_syn_is_too_low_resets_time_wait_and_gets_in),
        CASE(an_orphan_resets_when_it_is_sent_more),
        CASE(acks_stay_inside_a_closed_window_that_has_not_taken_the_fin),
        CASE(an_orphan_does_not_wait_for_ever),
        CASE(only_an_exact_reset_is_believed),
        CASE(abort_drops_the_queue_and_resets),
        CASE(every_state_ends_at_an_exact_reset_and_ignores_what_is_outside_its_window),
        CASE(a_reset_may_have_the_number_of_the_fin_before_it),
        CASE(a_user_timeout_ends_on_time_between_two_retransmissions),
        CASE(keep_alive_gives_up_on_time_when_the_route_has_gone),
        CASE(a_fin_that_had_no_route_leaves_when_it_has_one_whatever_came_between),
        CASE(a_wait_for_a_route_uses_up_no_retransmissions),
        CASE(a_fin_that_never_has_a_route_times_out),
        CASE(challenges_and_resets_are_rate_limited),
        CASE(a_syn_that_draws_no_answer_stops_asking_for_ecn),
        CASE(after_a_plain_syn_marks_are_echoed_but_not_invited),
        CASE(an_icmp_error_fails_a_connect_and_only_explains_a_later_timeout),
        CASE(a_listener_that_closes_resets_its_handshakes),
        CASE(an_orphan_whose_peer_takes_nothing_is_reset),
        CASE(orphans_are_bounded_in_number),
        CASE(keep_alives_start_when_idle_and_give_up_when_unanswered),
        CASE(the_user_timeout_bounds_retransmission_and_a_closed_window),
        CASE(random_segments_break_no_invariant),
    };

    return run_in_both_families(tests, COUNT_OF(tests));
}
