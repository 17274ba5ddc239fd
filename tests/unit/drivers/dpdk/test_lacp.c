/* Two ends of an LACP bond, cabled together. tests/lab has Linux as the partner. */
#include "dpdk/lacp.h"
#include "support/support.h"

enum { MEMBERS = 3, ALL = (1 << MEMBERS) - 1 };

#define STEP (100 * WEFT_MILLISECOND)

struct end {
    struct lacp lacp;
    struct port_roles roles;
    unsigned sent[MEMBERS];
};

static struct end host, near, far;
static struct end *partners[MEMBERS]; /* at the other end of each of the host's cables */
static unsigned links_up;
static unsigned silent; /* links that are up, and lose everything */
static weft_time now;

static void init_end(struct end *end, uint8_t number)
{
    *end = (struct end){0};
    for (unsigned i = 0; i < MEMBERS; i++)
        lacp_add_member(&end->lacp, (const uint8_t[MAC_SIZE]){2, [5] = number},
                        (const uint8_t[MAC_SIZE]){2, [4] = (uint8_t)i, number});
}

static int start(void **state)
{
    init_end(&host, 1);
    init_end(&near, 2);
    init_end(&far, 3);
    for (unsigned i = 0; i < MEMBERS; i++)
        partners[i] = &near;
    links_up = ALL;
    silent = 0;
    now = WEFT_SECOND;
    return 0;
}

static void pass(struct end *from, struct end *to, unsigned member)
{
    struct lacp_frame frame;

    if (!(links_up >> member & 1) || !lacp_output(&from->lacp, member, &frame, now))
        return;
    from->sent[member]++;
    if (!(silent >> member & 1))
        assert_false(lacp_input(&to->lacp, member, &frame, now));
}

static void run_for(weft_time duration)
{
    for (const weft_time end = now + duration; now < end; now += STEP) {
        lacp_choose(&host.lacp, links_up, now, &host.roles);
        lacp_choose(&near.lacp, links_up, now, &near.roles);
        lacp_choose(&far.lacp, links_up, now, &far.roles);
        assert_int_equal(host.roles.sending & ~(host.roles.collecting & links_up), 0);
        for (unsigned i = 0; i < MEMBERS; i++) {
            pass(&host, partners[i], i);
            pass(partners[i], &host, i);
        }
    }
}

TEST(all_members_join_and_then_send_once_a_second)
{
    run_for(2 * WEFT_SECOND);
    assert_int_equal(host.roles.sending, ALL);
    assert_int_equal(near.roles.sending, ALL);
    run_for(WEFT_SECOND);
    host.sent[0] = 0;
    run_for(10 * WEFT_SECOND);
    assert_int_equal(host.sent[0], 10);
}

TEST(a_member_leaves_with_its_link_or_after_three_silent_seconds)
{
    run_for(2 * WEFT_SECOND);
    links_up = 6;
    run_for(STEP);
    assert_int_equal(host.roles.sending, 6);
    silent = 2;
    run_for(2 * WEFT_SECOND - STEP);
    assert_int_equal(host.roles.sending, 6);
    run_for(WEFT_SECOND + 2 * STEP);
    assert_int_equal(host.roles.sending, 4);
}

TEST(only_one_switch_is_used_and_the_other_takes_over)
{
    partners[0] = &far;
    run_for(2 * WEFT_SECOND);
    assert_int_equal(host.roles.collecting, 6);
    assert_int_equal(far.roles.collecting, 0);
    links_up = 1;
    run_for(2 * WEFT_SECOND);
    assert_int_equal(host.roles.sending, 1);
    links_up = ALL;
    run_for(5 * WEFT_SECOND);
    assert_int_equal(host.roles.collecting, 1);
}

TEST(members_that_hear_only_each_other_carry_nothing)
{
    for (unsigned i = 0; i < MEMBERS; i++)
        partners[i] = &host;
    run_for(5 * WEFT_SECOND);
    assert_int_equal(host.roles.collecting, 0);
}

TEST(a_marker_is_answered_from_the_member_and_its_answer_is_not)
{
    struct lacp_frame frame = {.subtype = 2, .version = 1, .actor = {1, 16, {.key = 77}}};

    assert_true(lacp_input(&host.lacp, 2, &frame, now));
    assert_int_equal(frame.actor.type, 2);
    assert_int_equal(frame.actor.end.key, 77);
    assert_int_equal(frame.ether.source[4], 2);
    assert_false(lacp_input(&host.lacp, 2, &frame, now));
}

TEST(it_settles_after_any_faults_and_keeps_to_three_messages_a_second)
{
    for (unsigned seed = 1; seed <= 200; seed++) {
        unsigned random = seed;

        start(state);
        for (unsigned second = 0; second < 20; second++) {
            host.sent[0] = 0;
            for (unsigned half = 0; half < 2; half++) {
                const unsigned bits = (unsigned)rand_r(&random);

                links_up = (bits | bits >> 4) & ALL;
                silent = bits >> 8 & bits >> 12 & ALL;
                partners[rand_r(&random) % MEMBERS] = rand_r(&random) % 4 ? &near : &far;
                run_for(WEFT_SECOND / 2);
            }
            assert_in_range(host.sent[0], 0, 3);
        }
        for (unsigned i = 0; i < MEMBERS; i++)
            partners[i] = &near;
        links_up = ALL;
        silent = 0;
        run_for(4 * WEFT_SECOND);
        if (host.roles.sending != ALL || near.roles.sending != ALL)
            fail_msg("seed %u", seed);
    }
}

#define CASE(name) cmocka_unit_test_setup(name, start)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(all_members_join_and_then_send_once_a_second),
        CASE(a_member_leaves_with_its_link_or_after_three_silent_seconds),
        CASE(only_one_switch_is_used_and_the_other_takes_over),
        CASE(members_that_hear_only_each_other_carry_nothing),
        CASE(a_marker_is_answered_from_the_member_and_its_answer_is_not),
        CASE(it_settles_after_any_faults_and_keeps_to_three_messages_a_second),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
