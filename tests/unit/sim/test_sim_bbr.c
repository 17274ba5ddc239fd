/* BBR on a bottleneck of 20 Mbit/s with a round trip of 40 ms: its rate, queue and fairness. */
#include "support/in_sim.h"

enum { BYTES_PER_SECOND = 20000000 / 8, PATH_BYTES = BYTES_PER_SECOND / 25, MAX_FLOWS = 4 };

static const weft_sim_link bottleneck = {.delay = 20 * WEFT_MILLISECOND,
                                         .bits_per_second = BYTES_PER_SECOND * UINT64_C(8),
                                         .queue_bytes = (size_t)10 * PATH_BYTES};

static struct load {
    unsigned flows;
    unsigned accepted;
    size_t received[MAX_FLOWS];
    weft_time ping_total;
    unsigned pings;
} load;

static int count_bytes(weft_conn *conn, void *arg)
{
    size_t *count = &load.received[load.accepted++];
    const void *data;

    for (ssize_t size; (size = weft_peek(conn, &data, 1, WEFT_FOREVER)) > 0;) {
        *count += (size_t)size;
        weft_consume(conn, (size_t)size);
    }
    return 0;
}

static int serve_sink_and_echo(void *arg)
{
    weft_server *sink;

    CHECK(weft_server_start(&sink, ":9", count_bytes, NULL) == 0 && serve_echo(NULL) == 0);
    return weft_server_wait(sink);
}

static int pour(void *arg)
{
    static const char bytes[64 * KIB];
    weft_conn *conn;

    CHECK(weft_connect(&conn, SERVER ":9", WEFT_FOREVER) == 0);
    while (weft_write(conn, bytes, sizeof bytes, WEFT_FOREVER) > 0)
        continue;
    weft_abort(conn);
    return 0;
}

/* The flows begin 2 s apart. They and the pings share one link, and so one queue. */
static int pour_and_ping(void *arg)
{
    weft_conn *conn = dial();
    weft_fiber *fiber;

    for (unsigned i = 0; i < load.flows; i++) {
        CHECK(weft_spawn(&fiber, pour, NULL) == 0);
        weft_detach(fiber);
        weft_sleep(2 * WEFT_SECOND);
    }
    while (weft_sleep(53 * WEFT_MILLISECOND) == 0) {
        const weft_time began = weft_now();

        if (ping(conn) < 0)
            break;
        load.ping_total += weft_now() - began;
        load.pings++;
    }
    weft_abort(conn);
    return 0;
}

static weft_sim_host *begin_load(weft_sim_link link, weft_sim_config sender, unsigned flows)
{
    load = (struct load){flows};
    set_links(link);
    HOST(1, serve_sink_and_echo, .drain = WEFT_SECOND);
    sender.start = pour_and_ping;

    weft_sim_host *host = add_host(2, sender);

    weft_sim_run(sim, flows * (3 * WEFT_SECOND));
    return host;
}

/* Returns the goodput, in percent of what the bottleneck can carry. */
static unsigned measure(unsigned seconds)
{
    size_t total = 0;

    load = (struct load){load.flows, load.accepted};
    weft_sim_run(sim, seconds * WEFT_SECOND);
    for (unsigned i = 0; i < load.flows; i++)
        total += load.received[i];

    /* A frame of 1,514 bytes has 1,448 of text. */
    const size_t percent = 100 * total / ((size_t)BYTES_PER_SECOND * seconds / 1514 * 1448);

    print_message("%zu%% of the link\n", percent);
    return (unsigned)percent;
}

static weft_time mean_queueing_delay(void)
{
    const weft_time delay = load.ping_total / load.pings - 2 * bottleneck.delay;

    print_message("%.1f ms in the queue\n", (double)delay / WEFT_MILLISECOND);
    return delay;
}

static void check_short_queue(bool offload_segments)
{
    const weft_sim_host *sender = begin_load(
        bottleneck,
        (weft_sim_config){.congestion = WEFT_SIM_BBR, .offload_segments = offload_segments}, 1);

    assert_in_range(measure(25), 95, 100);
    assert_in_range(mean_queueing_delay(), 0, 8 * WEFT_MILLISECOND);
    assert_int_equal(weft_sim_counter(sender, "link_overflows"), 0);
}

TEST(it_fills_the_link_and_keeps_the_queue_short)
{
    check_short_queue(false);
}

TEST(with_segmentation_offload_too)
{
    check_short_queue(true);
}

TEST(where_cubic_fills_the_queue)
{
    begin_load(bottleneck, (weft_sim_config){0}, 1);
    assert_in_range(measure(25), 95, 100);
    assert_true(mean_queueing_delay() > 100 * WEFT_MILLISECOND);
}

TEST(it_keeps_its_rate_at_five_percent_loss_each_way)
{
    weft_sim_link link = bottleneck;

    link.loss = 0.05;
    begin_load(link, (weft_sim_config){.congestion = WEFT_SIM_BBR}, 1);
    assert_in_range(measure(25), 80, 95);
}

TEST(flows_that_begin_apart_come_to_share_fairly)
{
    double sum = 0;
    double sum_of_squares = 0;

    begin_load(bottleneck, (weft_sim_config){.congestion = WEFT_SIM_BBR}, MAX_FLOWS);
    measure(15);
    assert_in_range(measure(30), 93, 100);
    for (unsigned i = 0; i < MAX_FLOWS; i++) {
        sum += (double)load.received[i];
        sum_of_squares += (double)load.received[i] * (double)load.received[i];
    }

    const double jains_index = sum * sum / (MAX_FLOWS * sum_of_squares);

    print_message("Jain's index is %.3f\n", jains_index);
    assert_true(jains_index > 0.95);
    assert_in_range(mean_queueing_delay(), 0, 100 * WEFT_MILLISECOND);
}

TEST(it_follows_changes_of_bandwidth_and_delay_and_outlasts_an_outage)
{
    weft_sim_link link = bottleneck;

    link.bits_per_second /= 4;
    begin_load(link, (weft_sim_config){.congestion = WEFT_SIM_BBR}, 1);
    set_links(bottleneck);
    measure(3);
    assert_in_range(measure(5), 92, 100);

    weft_sim_partition(sim, NULL, NULL);
    measure(2);
    weft_sim_heal(sim, NULL, NULL);
    measure(3);
    assert_in_range(measure(5), 92, 100);

    link = bottleneck;
    link.delay *= 4;
    set_links(link);
    measure(25);
    assert_in_range(measure(10), 90, 100);
}

TEST(it_sends_nothing_that_a_router_would_mark_instead_of_dropping)
{
    weft_sim_link link = bottleneck;

    link.mark_bytes = 3000;
    assert_int_equal(
        weft_sim_counter(begin_load(link, (weft_sim_config){.congestion = WEFT_SIM_BBR}, 1),
                         "link_marked"),
        0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(it_fills_the_link_and_keeps_the_queue_short),
        SIM_TEST(with_segmentation_offload_too),
        SIM_TEST(where_cubic_fills_the_queue),
        SIM_TEST(it_keeps_its_rate_at_five_percent_loss_each_way),
        SIM_TEST(flows_that_begin_apart_come_to_share_fairly),
        SIM_TEST(it_follows_changes_of_bandwidth_and_delay_and_outlasts_an_outage),
        SIM_TEST(it_sends_nothing_that_a_router_would_mark_instead_of_dropping),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
