/* A feed in the simulator: its timestamps, and what its host's device drops. */
#include "support/in_sim.h"

enum { DATAGRAMS = 200, FLOOD = 3000, RING = 2048 };

#define DELAY (3 * WEFT_MILLISECOND)

struct tally {
    unsigned received;
    uint64_t drops;
};

static int publish(void *arg)
{
    weft_address to;
    weft_udp *udp;

    CHECK(weft_address_parse(&to, SERVER ":5000") == 0 && weft_udp_open(&udp, ":0") == 0);
    for (unsigned number = 0; number < DATAGRAMS; number++) {
        weft_sleep(20 * WEFT_MILLISECOND);

        const weft_time now = weft_now();

        CHECK(weft_udp_send(udp, &to, &now, sizeof now, WEFT_FOREVER) == 0);
    }
    weft_udp_close(udp);
    return 0;
}

/* It reads late. The first datagram waits for ARP before it leaves. */
static int read_late(void *arg)
{
    struct tally *tally = arg;
    weft_datagram about;
    weft_time sent;
    weft_udp *udp;

    CHECK(weft_udp_open(&udp, ":5000") == 0);
    weft_sleep(10 * WEFT_SECOND);
    while (weft_udp_read(udp, &sent, sizeof sent, &about, weft_after(WEFT_SECOND)) > 0) {
        CHECK(about.arrived_kind == WEFT_TIMESTAMP_NIC);
        CHECK(tally->received++ == 0 || is_about(about.arrived - sent, DELAY, WEFT_MILLISECOND));
    }
    tally->drops = weft_udp_drops(udp);
    weft_udp_close(udp);
    return 0;
}

static void a_datagram_has_the_devices_time_on_any_reactor(void **state)
{
    struct tally tally = {0};

    set_links((weft_sim_link){.delay = DELAY});
    HOST(1, read_late, .arg = &tally, .reactors = 3);
    HOST(2, publish);
    weft_sim_run(sim, MINUTE);
    assert_int_equal(tally.received, DATAGRAMS);
    assert_int_equal(tally.drops, 0);
}

static void what_the_device_drops_counts_for_the_socket(void **state)
{
    struct tally tally = {0};
    weft_sim_host *host = HOST(1, read_late, .arg = &tally);

    weft_sim_run(sim, WEFT_SECOND);
    for (unsigned i = 0; i < FLOOD; i++)
        weft_sim_inject(host, "x", 1);
    weft_sim_run(sim, MINUTE);
    assert_int_equal(tally.drops, FLOOD - RING);
    assert_int_equal(weft_sim_counter(host, "udp_device_drops"), FLOOD - RING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(a_datagram_has_the_devices_time_on_any_reactor),
        SIM_TEST(what_the_device_drops_counts_for_the_socket),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
