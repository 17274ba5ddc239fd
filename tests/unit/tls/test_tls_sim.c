/* TLS in the simulator: over bad links, and over hours. */
#include <errno.h>
#include <weft/tls.h>

#include "support/in_sim.h"

static int serve_secure_echo(void *arg)
{
    /* Its signatures are all of one size. */
    const weft_tls_config config = {.identity = {"edwards.pem", "edwards.key"}};
    weft_tls *tls = NULL;

    CHECK(weft_tls_server_new(&tls, &config) == 0);

    const int result = weft_tls_serve(":7", tls, echo, NULL);

    weft_tls_free(tls);
    return result;
}

static weft_tls *new_client(void)
{
    weft_tls *tls = NULL;

    CHECK(weft_tls_client_new(&tls, &(weft_tls_config){.ca_file = "root.pem"}) == 0);
    weft_sleep(WEFT_SECOND); /* while the server reads its files */
    return tls;
}

static weft_conn *dial_securely(weft_tls *tls)
{
    weft_conn *conn = NULL;

    CHECK(weft_tls_connect(&conn, tls, SERVER ":7", NULL, WEFT_FOREVER) == 0);
    return conn;
}

static int check_echoes(void *arg)
{
    static uint8_t bytes[40000];
    weft_tls *tls = new_client();
    weft_conn *conn = dial_securely(tls);

    for (uint64_t round = 0; round < 10; round++) {
        const size_t size = 1 + weft_sim_random(sim, sizeof bytes);

        CHECK(weft_write(conn, pattern_fill(bytes, round, size), size, WEFT_FOREVER) > 0);
        memset(bytes, 0, size);
        CHECK(weft_read_exact(conn, bytes, size, WEFT_FOREVER) > 0);
        pattern_check(bytes, round, size);
    }
    CHECK(weft_shutdown(conn) == 0 && weft_read(conn, bytes, 1, WEFT_FOREVER) == 0);
    weft_tls_free(tls);
    return weft_close(conn, WEFT_FOREVER);
}

/* Returns the virtual time at its end. */
static weft_time run_over_bad_links(uint64_t seed)
{
    assert_int_equal(weft_sim_new(&sim, seed), 0);
    HOST(1, serve_secure_echo, .reactors = 2, .mtu = 1280 + (unsigned)seed);

    weft_sim_host *client = HOST(2, check_echoes);

    set_links((weft_sim_link){WEFT_MILLISECOND, WEFT_MILLISECOND, .loss = 0.03, .duplicate = 0.03,
                              .reorder = 0.05, .corrupt = 0.01});
    assert_int_equal(weft_sim_wait(client, HOUR), 0);

    const weft_time end = weft_sim_now(sim);

    assert_int_equal(end_now(), 0);
    return end;
}

TEST(a_seed_decides_the_course_of_a_run_over_bad_links)
{
    for (uint64_t seed = 1; seed <= 10; seed++)
        assert_int_equal(run_over_bad_links(seed), run_over_bad_links(seed));
}

static bool resumes(weft_tls *tls)
{
    weft_conn *conn = dial_securely(tls);
    weft_tls_info info;

    CHECK(ping(conn) == 0 && weft_tls_describe(conn, &info) == 0);
    CHECK(weft_close(conn, WEFT_FOREVER) == 0);
    return info.resumed;
}

static int visit_over_hours(void *arg)
{
    weft_tls *tls = new_client();

    CHECK(!resumes(tls));
    for (int i = 0; i < 6; i++) {
        weft_sleep(HOUR + 59 * MINUTE);
        CHECK(resumes(tls));
    }
    weft_sleep(4 * HOUR);
    CHECK(!resumes(tls));
    weft_tls_free(tls);
    return 0;
}

TEST(a_ticket_outlives_one_change_of_keys_but_not_two)
{
    const weft_sim_host *server = HOST(1, serve_secure_echo, .reactors = 4);

    assert_int_equal(weft_sim_wait(HOST(2, visit_over_hours), 24 * HOUR), 0);
    assert_int_equal(weft_sim_counter(server, "tls_resumptions"), 6);
}

static int stall(void *bytes_sent)
{
    weft_sleep(WEFT_SECOND);

    weft_conn *conn = dial();
    const weft_time start = weft_now();

    /* A byte now and then must not put the deadline off. */
    for (size_t i = 0; i < *(const size_t *)bytes_sent; i++) {
        weft_sleep(3 * WEFT_SECOND);
        weft_write(conn, &"\x16\x03\x01"[i], 1, WEFT_FOREVER);
    }
    CHECK(weft_read(conn, &(char){0}, 1, WEFT_FOREVER) <= 0);
    CHECK(is_about(weft_now() - start, 10 * WEFT_SECOND, WEFT_MILLISECOND));
    weft_abort(conn);
    return 0;
}

TEST(a_silent_or_slow_client_has_ten_seconds)
{
    const weft_sim_host *server = HOST(1, serve_secure_echo);

    assert_int_equal(weft_sim_wait(HOST(2, stall, &(size_t){0}), HOUR), 0);
    assert_int_equal(weft_sim_wait(HOST(3, stall, &(size_t){3}), HOUR), 0);
    assert_int_equal(weft_sim_counter(server, "tls_handshake_timeouts"), 1);
}

static int dial_a_name(void *arg)
{
    weft_tls *tls = new_client();
    const char *why = "";
    weft_conn *conn;

    CHECK(weft_tls_connect(&conn, tls, "absent.test:7", &why, WEFT_FOREVER) == -ENXIO);
    weft_tls_free(tls);
    return strcmp(why, "No such host") != 0;
}

TEST(a_name_that_is_not_found_is_said_to_be_so)
{
    assert_int_equal(weft_sim_wait(HOST(2, dial_a_name), HOUR), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_seed_decides_the_course_of_a_run_over_bad_links),
        SIM_TEST(a_ticket_outlives_one_change_of_keys_but_not_two),
        SIM_TEST(a_silent_or_slow_client_has_ten_seconds),
        SIM_TEST(a_name_that_is_not_found_is_said_to_be_so),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
