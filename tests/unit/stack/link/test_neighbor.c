/* How often a host's stacks ask for a neighbour, and how it announces its own addresses. */
#include "stack/link/announce.h"
#include "stack/link/neighbor.h"
#include "unit/stack/host.h"

enum { STACKS = 3 };

static struct host *hosts[STACKS]; /* as one host's reactors */
static struct probe_times probe_times;
static uint8_t frame[FRAME_CAPACITY];

static int start(void **state)
{
    memset(&probe_times, 0, sizeof probe_times);
    for (unsigned i = 0; i < STACKS; i++) {
        hosts[i] = host_new(1, 65535);
        hosts[i]->stack.config.probe_times = &probe_times;
    }
    return 0;
}

static int finish(void **state)
{
    for (unsigned i = 0; i < STACKS; i++)
        host_free(hosts[i]);
    return 0;
}

/* Returns how many frames the stacks have sent. */
static unsigned run_for(unsigned milliseconds)
{
    unsigned count = 0;

    for (unsigned step = 0; step < milliseconds; step++)
        for (unsigned i = 0; i < STACKS; i++) {
            while (host_output(hosts[i], frame))
                count++;
            stack_advance(&hosts[i]->stack, hosts[i]->stack.now + WEFT_MILLISECOND);
        }
    return count;
}

TEST(the_stacks_ask_once_a_second_between_them_and_give_up_after_three)
{
    const struct peer_conn *first = host_connect(hosts[0], 9, 80);

    assert_int_equal(run_for(300), 1);
    host_connect(hosts[1], 9, 80);
    host_connect(hosts[2], 9, 80);
    assert_int_equal(run_for(690), 0);
    assert_int_equal(run_for(1000), 1);
    assert_int_equal(run_for(1000), 1);
    assert_int_equal(first->error, 0);
    run_for(20);
    assert_int_equal(first->error, -EHOSTUNREACH);
}

TEST(only_a_probe_that_is_unanswered_holds_another_back)
{
    host_connect(hosts[0], 9, 80);
    host_connect(hosts[1], 8, 80);
    assert_int_equal(run_for(10), 2);
    host_input(hosts[0], frame, build_arp(frame, 9, ARP_REPLY, 1));
    assert_int_equal(run_for(10), 1); /* the SYN */
    host_connect(hosts[2], 9, 80);
    assert_int_equal(run_for(10), 1);
}

TEST(each_address_is_announced_three_times_in_small_batches)
{
    const struct arp_packet *packet =
        (const struct arp_packet *)(frame + sizeof(struct ether_header));
    struct announcer announcer = {0};

    hosts[0]->stack.ip.ranges[0].count = 40;
    announce_addresses(&announcer, &hosts[0]->stack);
    assert_int_equal(run_for(5), 16);
    assert_int_equal(run_for(900), 24);
    assert_int_equal(packet->sender_ip, host_ip(40));
    assert_int_equal(packet->target_ip, host_ip(40));
    assert_int_equal(run_for(10000), 80);

    announce_addresses(&announcer, &hosts[0]->stack);
    assert_int_equal(run_for(5), 16);
    announce_addresses(&announcer, &hosts[0]->stack);
    assert_int_equal(run_for(10000), 120);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_stacks_ask_once_a_second_between_them_and_give_up_after_three),
        CASE(only_a_probe_that_is_unanswered_holds_another_back),
        CASE(each_address_is_announced_three_times_in_small_batches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
