/* IGMP and MLD, frame by frame: what a member reports, and how it answers queries. */
#include "querier.h"

static void expect_twice(const char *text)
{
    EXPECT(text);
    pass(WEFT_SECOND);
    EXPECT(text);
    pass(10 * WEFT_SECOND);
    EXPECT("");
}

TEST(each_change_is_reported_at_once_and_again_within_a_second)
{
    join(1, PORT, NULL);
    expect_twice("to_ex 1;");
    leave_newest();
    expect_twice("to_in 1;");
    join(1, PORT, SOURCES(2, 3));
    expect_twice("allow 1:2,3;");
    leave_newest();
    expect_twice("block 1:2,3;");
}

TEST(the_ports_of_a_group_are_reported_as_their_union)
{
    join(1, PORT, SOURCES(2, 3));
    let_settle();
    join(1, PORT + 1, SOURCES(3, 4));
    expect_twice("allow 1:4;");
    join(1, PORT + 2, NULL);
    expect_twice("to_ex 1;");
    join(1, PORT + 3, NULL);
    leave_newest();
    EXPECT("");
    leave_newest();
    expect_twice("to_in 1:2,3,4;");
    leave_newest();
    expect_twice("block 1:4;");
}

TEST(a_change_is_merged_with_those_still_to_be_repeated)
{
    join(1, PORT, SOURCES(2));
    EXPECT("allow 1:2;");
    joins[0].sources[0] = host_address(v6, 3);
    publish();
    EXPECT("allow 1:3;block 1:2;");
    join(1, PORT + 1, SOURCES(4));
    EXPECT("allow 1:3,4;block 1:2;");
    pass(WEFT_SECOND);
    EXPECT("allow 1:4;");
    join(2, PORT, NULL);
    EXPECT("to_ex 2;");
    leave_newest();
    expect_twice("to_in 2;");
}

TEST(a_querier_sets_how_often_a_change_is_repeated)
{
    ASK(NEWEST, 2, .robustness = 3);
    join(1, PORT, NULL);
    pass(5 * WEFT_SECOND);
    EXPECT("to_ex 1;to_ex 1;to_ex 1;");
    ASK(NEWEST, 2);
    leave_newest();
    expect_twice("to_in 1;");
}

TEST(a_report_without_a_frame_is_made_good_by_the_next)
{
    host->starved = true;
    join(1, PORT, NULL);
    host->starved = false;
    EXPECT("");
    pass(WEFT_SECOND);
    EXPECT("to_ex 1;");
}

TEST(a_general_query_gets_one_answer_for_all_groups_but_all_hosts)
{
    add_join(9, PORT, NULL)->group = on_link(1);
    join(1, PORT, NULL);
    join(2, PORT, SOURCES(2, 3));
    let_settle();
    ASK(NEWEST);
    ASK(NEWEST);
    EXPECT("");
    pass(WEFT_SECOND);
    EXPECT("is_ex 1;is_in 2:2,3;");
    assert_int_equal(packets, 1);
}

TEST(the_delay_is_spread_over_the_time_that_the_code_allows)
{
    /* The second code of each is in floating point. */
    const uint16_t codes[] = {v6 ? 2000 : 20, v6 ? 0x9100 : 0x91};
    const unsigned tenths[] = {20, v6 ? 697 : 272};

    join(1, PORT, NULL);
    let_settle();
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        unsigned least = UINT32_MAX;
        unsigned most = 0;

        for (unsigned round = 0; round < 100; round++) {
            unsigned waited = 0;

            ASK(NEWEST, .code = codes[i]);
            for (; !*heard(); waited++) {
                assert_true(waited < tenths[i]);
                pass(100 * WEFT_MILLISECOND);
            }
            least = MIN(least, waited);
            most = MAX(most, waited);
        }
        assert_true(least <= tenths[i] / 5 && most >= tenths[i] * 4 / 5);
    }
}

static void expect_answer(const char *text)
{
    pass(WEFT_SECOND);
    EXPECT(text);
}

TEST(a_specific_query_is_answered_for_what_it_names)
{
    uint8_t many[80] = {0};

    join(1, PORT, NULL);
    join(2, PORT, SOURCES(2, 3, 4));
    let_settle();
    ASK(NEWEST, 2);
    expect_answer("is_in 2:2,3,4;");
    ASK(NEWEST, 3);
    ASK(NEWEST, 2, .sources = SOURCES(5));
    expect_answer("");
    ASK(NEWEST, 1, .sources = SOURCES(5, 6));
    expect_answer("is_in 1:5,6;");
    ASK(NEWEST, 2, .sources = SOURCES(4, 5));
    ASK(NEWEST, 2, .sources = SOURCES(2, 4));
    expect_answer("is_in 2:4,2;");
    ASK(NEWEST, 1);
    ASK(NEWEST, 1, .sources = SOURCES(5));
    expect_answer("is_ex 1;");
    ASK(NEWEST, 1, .sources = SOURCES(5));
    ASK(NEWEST, 1);
    expect_answer("is_ex 1;");
    for (size_t i = 0; i < sizeof many - 1; i++)
        many[i] = (uint8_t)(i + 1);
    ASK(NEWEST, 1, .sources = many);
    expect_answer("is_ex 1;");
    ASK(NEWEST, 2, .code = 1);
    leave_newest();
    expect_twice("block 2:2,3,4;");
}

TEST(many_groups_share_packets_that_fit_the_link)
{
    size_t records = 0;

    for (unsigned number = 1; number <= MAX_JOINS; number++)
        add_join(number, PORT, NULL);
    publish();
    let_settle();
    ASK(NEWEST);
    pass(WEFT_SECOND);
    for (const char *at = heard(); (at = strstr(at, "is_ex")); at++)
        records++;
    assert_int_equal(records, MAX_JOINS);
    assert_int_equal(packets, v6 ? 6 : 3);
    for (unsigned number = 1; number <= MAX_JOINS + 1; number++)
        assert_int_equal(delivered(number, PORT, 2), number <= MAX_JOINS);
}

TEST(too_many_sources_are_reported_as_any_and_still_filtered)
{
    for (uint8_t source = 2; source < 66; source++)
        add_join(1, source, SOURCES(source));
    publish();
    let_settle();
    join(1, 66, SOURCES(66));
    expect_twice("to_ex 1;");
    assert_int_equal(host->counters.multicast_overflows, 1);
    assert_true(delivered(1, 66, 66) && !delivered(1, 66, 2));
    leave_newest();
    let_settle();
    join_count = 0;
    join(1, PORT, SOURCES(100));
    expect_twice("to_in 1:100;");
}

TEST(an_older_querier_is_followed_until_it_has_been_silent_for_260_seconds)
{
    join(1, PORT, SOURCES(2));
    EXPECT("allow 1:2;");
    ASK(OLDER);
    expect_answer("older 1;");
    join(2, PORT, NULL);
    expect_twice("older 2;");
    ASK(OLDER, 2);
    expect_answer("older 2;");
    leave_newest();
    expect_answer("leave 2;");
    pass(240 * WEFT_SECOND);
    ASK(NEWEST);
    expect_answer("older 1;");
    pass(6 * WEFT_SECOND);
    ASK(NEWEST);
    expect_answer("is_in 1:2;");
}

TEST(an_older_query_that_a_router_could_forward_does_not_change_the_version)
{
    v6 = false;

    const union ip_address destinations[] = {host_address(false, 1), group(1)};

    for (size_t i = 0; i < COUNT_OF(destinations); i++) {
        const size_t size = build_query((struct query){OLDER});

        memcpy(query_frame, host->stack.ip.mac, MAC_SIZE);
        put_address(destination_in(query_frame), destinations[i]);
        send_query(size, 0);
    }
    join(1, PORT, SOURCES(2));
    expect_twice("allow 1:2;");
    assert_int_equal(host->counters.frames_malformed, COUNT_OF(destinations));
}

TEST(the_first_igmp_has_its_own_report_and_no_leave)
{
    v6 = false;
    join(1, PORT, NULL);
    let_settle();
    ASK(1);
    ASK(OLDER);
    pass(10 * WEFT_SECOND);
    EXPECT("first 1;");
    v6 = true;
    join(2, PORT, NULL);
    expect_twice("to_ex 2;");
    v6 = false;
    joins[0] = joins[1];
    leave_newest();
}

TEST(a_query_may_be_to_the_host_or_longer_than_it_says)
{
    join(1, PORT, NULL);
    let_settle();

    const size_t size = build_query((struct query){NEWEST, .extra_size = 3});

    memcpy(query_frame, host->stack.ip.mac, MAC_SIZE);
    put_address(destination_in(query_frame), host_address(v6, 1));
    if (!v6)
        memset(destination_in(query_frame) - 4, 0, 4); /* a switch with no address */
    send_query(size, 0);
    expect_answer("is_ex 1;");
}

static void expect_malformed(size_t size)
{
    const uint64_t before = host->counters.frames_malformed;

    send_query(size, 0);
    assert_int_equal(host->counters.frames_malformed, before + 1);
}

static void change_and_expect_malformed(struct query query, uint8_t *at, uint8_t value)
{
    const size_t size = build_query(query);

    *at = value;
    expect_malformed(size);
}

TEST(a_malformed_query_is_counted_and_not_answered)
{
    const struct query specific = {NEWEST, 1, .sources = SOURCES(2)};

    join(1, PORT, NULL);
    let_settle();
    for (int extra = v6 ? -23 : -7; extra < 4; extra++)
        if (extra != 0)
            expect_malformed(build_query((struct query){OLDER, .extra_size = extra}));
    expect_malformed(build_query((struct query){NEWEST, .sources = SOURCES(2)}));
    change_and_expect_malformed(specific, query_tail() + 3, 2);
    change_and_expect_malformed(specific, query_tail() + 2, 0xff);
    change_and_expect_malformed(specific, query_tail() - address_size(), 10);
    change_and_expect_malformed(specific, query_frame + (v6 ? 21 : 22), 2); /* the hop limit */
    if (v6) {
        const size_t size = build_query((struct query){NEWEST});

        put_address(query_tail() - 16, ip_from_v4(INADDR_ANY));
        expect_malformed(size);
        change_and_expect_malformed(specific, query_frame + 22, 0xfd); /* not link-local */
        change_and_expect_malformed(specific, query_message() - 5, 1); /* no alert */
        change_and_expect_malformed(specific, query_frame + 20, IPPROTO_DSTOPTS);
    }
    send_query(build_query(specific), 1);
    assert_int_equal(host->counters.frames_bad_checksum, 1);
    assert_int_equal(host->counters.multicast_queries, 0);
}

static size_t restart_with_addresses(uint32_t count)
{
    static struct group_port wanted[MAX_ADMITTED_GROUPS];

    for (unsigned i = 0; i < host->stack.ip.range_count; i++)
        if (host->stack.ip.ranges[i].first.bytes[0] == 0xfd)
            host->stack.ip.ranges[i].count = count;
    igmp_mld_free(&host->stack);
    assert_int_equal(igmp_mld_start(&host->stack), 0);
    publish();
    return multicast_wanted(&host->stack, wanted);
}

TEST(the_solicited_node_groups_are_reported_and_let_in)
{
    v6 = true;
    assert_int_equal(restart_with_addresses(2), 4);
    expect_twice("to_ex 1;to_ex 2;");
    add_join(7, PORT, NULL);
    assert_int_equal(restart_with_addresses(256), 259);
    let_settle();
    assert_int_equal(host->counters.multicast_overflows, 0);
    assert_true(restart_with_addresses(257) == SIZE_MAX);
    assert_int_equal(host->counters.multicast_overflows, 1);
    let_settle();
}

int main(void)
{
    const struct CMUnitTest each_family[] = {
        CASE(each_change_is_reported_at_once_and_again_within_a_second),
        CASE(the_ports_of_a_group_are_reported_as_their_union),
        CASE(a_change_is_merged_with_those_still_to_be_repeated),
        CASE(a_querier_sets_how_often_a_change_is_repeated),
        CASE(a_report_without_a_frame_is_made_good_by_the_next),
        CASE(a_general_query_gets_one_answer_for_all_groups_but_all_hosts),
        CASE(the_delay_is_spread_over_the_time_that_the_code_allows),
        CASE(a_specific_query_is_answered_for_what_it_names),
        CASE(many_groups_share_packets_that_fit_the_link),
        CASE(too_many_sources_are_reported_as_any_and_still_filtered),
        CASE(an_older_querier_is_followed_until_it_has_been_silent_for_260_seconds),
        CASE(a_query_may_be_to_the_host_or_longer_than_it_says),
        CASE(a_malformed_query_is_counted_and_not_answered),
    };
    const struct CMUnitTest one_family[] = {
        CASE(an_older_query_that_a_router_could_forward_does_not_change_the_version),
        CASE(the_first_igmp_has_its_own_report_and_no_leave),
        CASE(the_solicited_node_groups_are_reported_and_let_in),
    };
    int failures = cmocka_run_group_tests_name("IPv4", each_family, NULL, NULL);

    v6 = true;
    failures += cmocka_run_group_tests_name("IPv6", each_family, NULL, NULL);
    return failures + cmocka_run_group_tests(one_family, NULL, NULL);
}
