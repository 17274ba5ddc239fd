/* Multicast in the simulator: a feed for each of three reactors, and joins that race. */
#include "support/in_sim.h"

enum { REACTORS = 3, FEEDS = 2, DATAGRAMS = 60, LARGE = 5000, SEEDS = 20 };

#define SOON weft_after(WEFT_SECOND)

/* Each reactor has an IPv4 feed and an IPv6 one, all on one port. */
static const char *feed_of(unsigned reactor, unsigned feed, char text[WEFT_ADDRESS_TEXT_SIZE])
{
    return weft_format(text, WEFT_ADDRESS_TEXT_SIZE, feed ? "[ff35::%u]:5000" : "239.0.0.%u:5000",
                       reactor + 1);
}

static size_t size_of(unsigned number)
{
    return number % 7 == 3 ? LARGE : 1 + number;
}

static int publish(void *arg)
{
    uint8_t bytes[LARGE];
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address to;
    weft_udp *udp;

    CHECK(weft_udp_open(&udp, ":0") == 0);
    weft_sleep(WEFT_MILLISECOND);
    for (unsigned number = 0; number < DATAGRAMS; number++) {
        for (unsigned i = 0; i < REACTORS * FEEDS; i++) {
            CHECK(weft_address_parse(&to, feed_of(i / FEEDS, i % FEEDS, text)) == 0);
            pattern_fill(bytes, number, size_of(number));
            CHECK(weft_udp_send(udp, &to, bytes, size_of(number), SOON) == 0);
        }
        weft_sleep(100 * WEFT_MICROSECOND);
    }
    weft_udp_close(udp);
    return 0;
}

static int read_feeds(void *arg)
{
    char own[WEFT_ADDRESS_TEXT_SIZE];
    char local[WEFT_ADDRESS_TEXT_SIZE];
    unsigned counts[FEEDS] = {0};
    weft_datagram datagram;
    weft_udp *udp;

    CHECK(weft_udp_open(&udp, ":0") == 0);
    CHECK(weft_udp_join(udp, feed_of(weft_reactor_id(), 0, own), NULL, NULL) == 0);
    CHECK(weft_udp_join(udp, feed_of(weft_reactor_id(), 1, own), "fd00::9, fd00::3", NULL) == 0);
    while (weft_udp_receive(udp, &datagram, 1, SOON) == 1) {
        const unsigned feed = datagram.local.any.sa_family == AF_INET6;
        const unsigned number = counts[feed]++;

        weft_address_format(&datagram.local, local);
        CHECK(strcmp(local, feed_of(weft_reactor_id(), feed, own)) == 0);
        CHECK(datagram.size == size_of(number));
        pattern_check(datagram.data, number, datagram.size);
    }
    CHECK(counts[0] == DATAGRAMS && counts[1] == DATAGRAMS);
    weft_udp_close(udp);
    return 0;
}

static int subscribe(void *arg)
{
    return weft_call_on_all(read_feeds, NULL, NULL, WEFT_FOREVER);
}

TEST(each_reactor_of_each_host_gets_its_feeds_once)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        assert_int_equal(weft_sim_new(&sim, seed), 0);

        weft_sim_host *members[] = {HOST(1, subscribe, .reactors = REACTORS),
                                    HOST(2, subscribe, .reactors = REACTORS, .queues = 1)};

        HOST(3, publish);
        for (size_t i = 0; i < COUNT_OF(members); i++) {
            assert_int_equal(weft_sim_wait(members[i], MINUTE), 0);
            assert_int_equal(weft_sim_counter(members[i], "udp_received"),
                             REACTORS * FEEDS * DATAGRAMS);
        }
        assert_int_equal(end_now(), 0);
    }
}

static int join_shared(weft_udp *udp, void *joined)
{
    const int error = weft_udp_join(udp, "239.0.0.1:5000", NULL, NULL);
    weft_datagram datagram;

    CHECK(!error || error == -EADDRINUSE);
    *(unsigned *)joined += !error;
    while (weft_udp_receive(udp, &datagram, 1, WEFT_FOREVER) == 1)
        CHECK(!error);
    return 0;
}

static int serve_shared(void *joined)
{
    return weft_serve_udp(":5000", join_shared, joined);
}

TEST(of_a_servers_reactors_only_one_can_join)
{
    static unsigned joined;
    const weft_sim_host *server = HOST(1, serve_shared, &joined, .reactors = REACTORS);

    HOST(3, publish);
    weft_sim_run(sim, WEFT_SECOND);
    assert_int_equal(joined, 1);
    assert_int_equal(weft_sim_counter(server, "udp_received"), DATAGRAMS);
}

static int close_socket(void *udp)
{
    weft_udp_close(udp);
    return 0;
}

static int join_while_closing(void *arg)
{
    weft_udp *udp;

    CHECK(weft_udp_open(&udp, ":0") == 0);
    CHECK(weft_spawn(NULL, close_socket, udp) == 0);
    CHECK(weft_udp_join(udp, "239.0.0.1:5000", NULL, NULL) == -EBADF);
    CHECK(weft_udp_open(&udp, ":0") == 0);
    return weft_udp_join(udp, "239.0.0.1:5000", NULL, NULL);
}

TEST(a_close_during_a_join_frees_the_group)
{
    assert_int_equal(weft_sim_wait(HOST(1, join_while_closing, .reactors = REACTORS), MINUTE), 0);
}

static int join_many(void *arg)
{
    weft_udp *udp;

    CHECK(weft_udp_open(&udp, ":0") == 0);
    for (unsigned i = 0; i < 300; i++)
        CHECK(weft_udp_join(udp, WEFT_TEXT("[ff15::%x]:5000", i), NULL, NULL) == 0);
    weft_sleep(MINUTE);

    const int64_t before = weft_counter("multicast_reports");

    weft_udp_close(udp);
    /* 72 records fit a packet. */
    CHECK(weft_counter("multicast_reports") - before == 5);
    return 0;
}

TEST(a_close_leaves_all_of_its_groups_in_a_few_packets)
{
    assert_int_equal(weft_sim_wait(HOST(1, join_many), HOUR), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_reactor_of_each_host_gets_its_feeds_once),
        SIM_TEST(of_a_servers_reactors_only_one_can_join),
        SIM_TEST(a_close_during_a_join_frees_the_group),
        SIM_TEST(a_close_leaves_all_of_its_groups_in_a_few_packets),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
