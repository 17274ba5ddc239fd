/* Socket options and a connection's state, where the link's delay, rate and loss are known. */
#include "base/compiler.h"
#include "support/in_sim.h"

#define DELAY (10 * WEFT_MILLISECOND)

static uint8_t bytes[MIB];

static int discard(weft_conn *conn, void *arg)
{
    while (weft_read(conn, bytes, sizeof bytes, WEFT_FOREVER) > 0) {
    }
    return 0;
}

static int serve_discard(void *arg)
{
    return weft_serve(":7", discard, NULL);
}

/* Returns how long it took until all was acknowledged. */
static weft_time deliver(weft_conn *conn, size_t megabytes, weft_conn_info *info)
{
    const weft_time began = weft_now();

    for (size_t i = 0; i < megabytes; i++)
        CHECK(weft_write(conn, bytes, MIB, WEFT_FOREVER) == MIB);
    while (weft_conn_describe(conn, info) == 0 && info->queued + info->in_flight > 0)
        weft_sleep(WEFT_MILLISECOND);
    return weft_now() - began;
}

static int send_at_two_rates(void *congestion)
{
    const weft_socket_options slow = {.pacing_rate = MIB, .congestion = congestion};
    weft_conn_info info;
    weft_conn *conn;

    CHECK(weft_connect_with(&conn, SERVER ":7", &slow, WEFT_FOREVER) == 0);
    CHECK(is_about(deliver(conn, 2, &info), 2 * WEFT_SECOND, 300 * WEFT_MILLISECOND));
    CHECK(info.pacing_rate <= MIB && strcmp(info.congestion, congestion) == 0);
    CHECK(weft_conn_configure(conn, &(weft_socket_options){.pacing_rate = WEFT_NO_PACING_LIMIT}) ==
          0);
    CHECK(deliver(conn, 8, &info) < 2 * WEFT_SECOND);
    return weft_close(conn, WEFT_FOREVER);
}

TEST(the_pacing_rate_bounds_every_controller_until_it_is_lifted)
{
    static const char *const names[] = {"cubic", "newreno", "bbr"};

    set_links((weft_sim_link){.delay = DELAY});
    HOST(1, serve_discard);
    for (unsigned i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(weft_sim_wait(HOST(2 + i, send_at_two_rates, (void *)names[i]), MINUTE),
                         0);
}

static int send_and_describe(void *info)
{
    weft_conn *conn = dial();

    deliver(conn, 4, info);
    return weft_close(conn, WEFT_FOREVER);
}

TEST(the_state_tells_the_links_delay_rate_and_loss)
{
    enum { BYTES_PER_SECOND = 1000000 };

    weft_conn_info info;

    set_links((weft_sim_link){.delay = DELAY, .bits_per_second = 8UL * BYTES_PER_SECOND});
    HOST(1, serve_discard);

    weft_sim_host *client = HOST(2, send_and_describe, &info);

    assert_int_equal(weft_sim_wait(client, MINUTE), 0);
    assert_true(is_about(info.min_rtt, 2 * DELAY, 5 * WEFT_MILLISECOND));
    assert_true(info.rtt > info.min_rtt && info.rtt_variance < info.rtt);
    assert_in_range(info.delivery_rate, BYTES_PER_SECOND * 8 / 10, BYTES_PER_SECOND);
    assert_int_equal(info.acknowledged, 4 * MIB);
    assert_true(info.retransmits > 0);
    assert_int_equal(info.retransmits, weft_sim_counter(client, "tcp_retransmits"));
}

static int connect_until_refused(void *count)
{
    weft_conn *conn;
    int error;

    while ((error = weft_connect_with(&conn, SERVER ":7", NULL, WEFT_FOREVER)) == 0)
        ++*(size_t *)count;
    CHECK(error == -EADDRNOTAVAIL);
    return 0;
}

static int stay_idle(weft_conn *conn, void *arg)
{
    return weft_idle(conn, WEFT_FOREVER);
}

static int serve_idly(void *arg)
{
    return weft_serve(":7", stay_idle, NULL);
}

TEST(a_connect_tries_every_source_address_before_it_gives_up)
{
    static const char *const addresses[] = {"10.0.0.2/16", "10.0.0.3/16, 10.0.0.9/16"};
    size_t counts[COUNT_OF(addresses)] = {0};
    weft_sim_host *client;

    HOST(1, serve_idly);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        const weft_sim_config config = {addresses[i], connect_until_refused, &counts[i]};

        assert_int_equal(weft_sim_add(sim, &client, &config), 0);
        assert_int_equal(weft_sim_wait(client, HOUR), 0);
    }
    assert_true(counts[0] > 20000);
    assert_int_equal(counts[1], 2 * counts[0]);
}

static int ask_for_a_kernel(void *arg)
{
    weft_listener *listener;
    weft_conn *conn;

    CHECK(weft_adopt(&conn, -1, WEFT_FOREVER) == -ENOTSUP);
    CHECK(weft_listen(&listener, "fd://3") == -ENOTSUP);
    CHECK(weft_listen_with(&listener, ":7", &(weft_socket_options){.interface = "lo"}) == -ENOTSUP);
    CHECK(weft_connect_with(&conn, "10.0.0.2:7", &(weft_socket_options){.source = "10.0.0.77"},
                            WEFT_FOREVER) == -EADDRNOTAVAIL);
    return 0;
}

TEST(what_needs_a_kernel_is_refused)
{
    assert_int_equal(weft_sim_wait(HOST(1, ask_for_a_kernel), MINUTE), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(the_pacing_rate_bounds_every_controller_until_it_is_lifted),
        SIM_TEST(the_state_tells_the_links_delay_rate_and_loss),
        SIM_TEST(a_connect_tries_every_source_address_before_it_gives_up),
        SIM_TEST(what_needs_a_kernel_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
