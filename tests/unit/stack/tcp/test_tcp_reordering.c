/* Segments that come twice, late or out of place: DSACKs, old ACKs and challenges. */
#include "script.h"

#define RTT (40 * MS)

static void hold(uint32_t start, uint32_t end)
{
    SEND(ACK, start, 1, end - start);
    ignore_output();
}

static struct peer_conn *establish_with_sack(void)
{
    peer.sack = true;
    return establish_after(RTT);
}

TEST(a_segment_that_fills_a_gap_reports_what_was_held)
{
    struct peer_conn *conn = establish_with_sack();

    hold(201, 301);
    SEND(ACK, 1, 1, 300);
    EXPECT(ACK, 1, 301, .sacks = {{201, 301}});
    hold(501, 701);
    SEND(ACK, 301, 1, 250);
    EXPECT(ACK, 1, 701, .sacks = {{501, 551}});
    conn_read_pattern(conn, 700);
}

TEST(a_segment_that_runs_into_a_held_range_reports_the_overlap)
{
    establish_with_sack();
    hold(201, 301);
    SEND(ACK, 101, 1, 150);
    EXPECT(ACK, 1, 1, .sacks = {{201, 251}, {101, 301}});
}

/* RFC 2883, section 4.2. */
TEST(only_the_first_of_several_overlaps_is_reported)
{
    establish_with_sack();
    hold(201, 301);
    hold(401, 501);
    SEND(ACK, 101, 1, 500);
    EXPECT(ACK, 1, 1, .sacks = {{201, 301}, {101, 601}});
    hold(701, 801);
    SEND(ACK, 1, 1, 900);
    EXPECT(ACK, 1, 901, .sacks = {{101, 601}});
    hold(1001, 1101);
    SEND(ACK, 801, 1, 400);
    EXPECT(ACK, 1, 1201, .sacks = {{801, 901}});
}

TEST(each_duplicate_of_a_batch_is_reported)
{
    const struct step batch[] = {{ACK, 1, 1, 100}, {ACK, 51, 1, 100}, {ACK, 101, 1, 100}};

    establish_with_sack();
    hold(1, 101);
    send_steps(batch, COUNT_OF(batch));
    EXPECT(ACK, 1, 101, .sacks = {{1, 101}});
    EXPECT(ACK, 1, 151, .sacks = {{51, 101}});
    EXPECT(ACK, 1, 201, .sacks = {{101, 151}});
}

/* The first run of bytes from `start` to `end` that has been seen. It is empty if none has. */
static struct sack_block first_seen(const bool *seen, uint32_t start, uint32_t end)
{
    while (start < end && !seen[start])
        start++;

    uint32_t stop = start;

    while (stop < end && seen[stop])
        stop++;
    return (struct sack_block){start, stop};
}

/* RFC 2883, section 5. */
static struct sack_block dsack_in(const struct step *ack)
{
    const uint32_t *first = ack->sacks[0];
    const uint32_t *second = ack->sacks[1];
    const bool is_dsack = first[1] <= ack->ack || (first[0] >= second[0] && first[1] <= second[1]);

    return is_dsack ? (struct sack_block){first[0], first[1]} : (struct sack_block){0};
}

TEST(random_segments_draw_a_dsack_exactly_for_what_was_seen)
{
    enum { STREAM = 6000, LONGEST = 120, AHEAD = 600 };
    static bool seen[STREAM + AHEAD + LONGEST];
    struct peer_conn *conn = establish_with_sack();
    unsigned seed = 1;

    memset(seen, 0, sizeof seen);
    for (uint32_t next = 1; next < STREAM;) {
        const uint32_t start = MAX(next, LONGEST) - LONGEST + 1 + (uint32_t)rand_r(&seed) % AHEAD;
        const uint32_t size = 1 + (uint32_t)rand_r(&seed) % LONGEST;
        const struct sack_block due = first_seen(seen, start, start + size);
        struct sack_block reported = {0};

        SEND(ACK, start, 1, size);
        while (take_segment())
            reported = dsack_in(&peer.last);
        assert_int_equal(reported.end - reported.start, due.end - due.start);
        assert_int_equal(reported.start, due.end > due.start ? due.start : 0);
        memset(seen + start, true, size);
        while (seen[next])
            next++;
    }
    conn_read_pattern(conn, STREAM - 1);
    ignore_output();
}

/* Ten segments leave, and the first two are acknowledged. */
static void send_ten_and_hear_of_two(void)
{
    conn_write_pattern(establish_with_sack(), 10000);
    EXPECT_FULL(1, 10);
    pass(RTT);
    SEND(ACK, 1, 2001);
}

TEST(the_sack_blocks_of_an_old_ack_show_a_loss)
{
    send_ten_and_hear_of_two();
    SEND(ACK, 1, 1001, .sacks = {{3001, 10001}});
    EXPECT_FULL(2001, 1);
}

TEST(an_old_ack_changes_no_window_and_its_old_blocks_are_no_duplicates)
{
    send_ten_and_hear_of_two();
    SEND(ACK, 1, 1, .window = CLOSED_WINDOW, .sacks = {{1001, 2001}});
    SILENCE();
    assert_int_equal(host->conn->tcp.snd_wnd, WINDOW);
    assert_int_equal(host->counters.tcp_duplicates_reported, 0);
}

TEST(the_dsack_of_an_old_ack_undoes_a_recovery)
{
    send_ten_and_hear_of_two();
    SEND(ACK, 1, 2001, .sacks = {{3001, 9001}});
    EXPECT_FULL(2001, 1);
    SEND(ACK, 1, 10001);
    SEND(ACK, 1, 9001, .sacks = {{2001, 3001}});
    assert_int_equal(host->counters.tcp_needless_recoveries, 1);
}

/* RFC 5961, sections 3.2 and 4.2, and RFC 9293, section 3.10.7.4. */
TEST(a_half_open_connection_challenges_with_a_bare_ack)
{
    const struct step wrong[] = {{RST, 2}, {SYN, 500}, {ACK, 20000, 1}, {ACK, 20000, 1, 10}};

    SEND(SYN);
    EXPECT(SYN | ACK, 0, 1);
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        pass(200 * MS);
        send_steps(&wrong[i], 1);
        EXPECT(ACK, 1, 1);
        SILENCE();
    }
    SEND(ACK, 1, 1);
    STATE(ESTABLISHED);
}

TEST(no_challenge_comes_before_the_syn_ack)
{
    const struct step batch[] = {{SYN}, {RST, 2}};

    send_steps(batch, COUNT_OF(batch));
    EXPECT(SYN | ACK, 0, 1);
    SILENCE();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_segment_that_fills_a_gap_reports_what_was_held),
        CASE(a_segment_that_runs_into_a_held_range_reports_the_overlap),
        CASE(only_the_first_of_several_overlaps_is_reported),
        CASE(each_duplicate_of_a_batch_is_reported),
        CASE(random_segments_draw_a_dsack_exactly_for_what_was_seen),
        CASE(the_sack_blocks_of_an_old_ack_show_a_loss),
        CASE(an_old_ack_changes_no_window_and_its_old_blocks_are_no_duplicates),
        CASE(the_dsack_of_an_old_ack_undoes_a_recovery),
        CASE(a_half_open_connection_challenges_with_a_bare_ack),
        CASE(no_challenge_comes_before_the_syn_ack),
    };

    return run_in_both_families(tests, COUNT_OF(tests));
}
