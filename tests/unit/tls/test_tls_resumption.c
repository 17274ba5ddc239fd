/* What lasts from one connection to the next: sessions, and certificates until a reload. */
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "fiber/scheduler.h"
#include "in_tls.h"

static _Atomic time_t seconds_ahead;

/* It stands in for the C library's, so that OpenSSL can be sent into the future. */
time_t time(time_t *out) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += seconds_ahead;
    if (out)
        *out = now.tv_sec;
    return now.tv_sec;
}

struct visit {
    weft_tls *client;
    const weft_address *address;
    const char *host;
};

static int greet(weft_conn *conn, void *arg)
{
    const char *subject = info_of(conn).peer_subject;

    say(conn, subject ? subject : "nobody");
    return 0;
}

/* Returns whether it resumed, or an error. */
static int pay_visit(void *argument)
{
    const struct visit *visit = argument;
    weft_conn *conn = connect_to(visit->address);
    const int error = weft_tls_handshake(conn, visit->client, visit->host, NULL, SOON);

    if (error) {
        weft_abort(conn);
        return error;
    }
    hear(conn, "CN=shop");

    const bool resumed = info_of(conn).resumed;

    weft_abort(conn);
    return resumed;
}

TEST(a_session_resumes_on_any_reactor_until_a_reload)
{
    weft_tls_service service = {SERVER(.ca_file = "root.pem"), greet};
    weft_server *server;
    int resumed;

    assert_int_equal(weft_server_start(&server, any_port, weft_tls_connection, &service), 0);

    struct visit visit = {CLIENT(.identity = IDENTITY("shop")), weft_server_address(server),
                          "localhost"};

    for (unsigned i = 0; i < 12; i++) {
        assert_int_equal(weft_call_on(i % weft_reactor_count(), pay_visit, &visit, &resumed, SOON),
                         0);
        assert_int_equal(resumed, i > 0);
    }
    assert_int_equal(pay_visit(&(struct visit){visit.client, visit.address, "other.test"}),
                     -EKEYREJECTED);
    assert_int_equal(weft_tls_reload(service.tls), 0);
    assert_int_equal(pay_visit(&visit), false);
    assert_int_equal(pay_visit(&visit), true);
    weft_server_stop(server);
    assert_int_equal(weft_server_wait(server), 0);
    free_both(visit.client, service.tls);
}

static void point(const char *link, const char *target)
{
    unlink(link);
    assert_int_equal(symlink(target, link), 0);
}

TEST(a_reload_changes_later_handshakes_unless_it_fails)
{
    const weft_tls_identity links = {WEFT_TEXT("%d.pem", getpid()), WEFT_TEXT("%d.key", getpid())};

    point(links.certificate_file, "localhost.pem");
    point(links.key_file, "localhost.key");

    weft_tls *client = CLIENT();
    weft_tls *server = SERVER(.identity = links);
    const struct meeting old = meet(client, server, "localhost");

    point(links.certificate_file, "shop.pem");
    assert_int_equal(weft_tls_reload(server), -EINVAL);
    point(links.key_file, "absent");
    assert_int_equal(weft_tls_reload(server), -ENOENT);
    assert_int_equal(try_host(client, server, "localhost").result, 0);
    point(links.key_file, "shop.key");
    assert_int_equal(weft_tls_reload(server), 0);
    assert_int_equal(try_host(client, server, "shop.example.test").result, 0);
    say(old.client.conn, "still here");
    hear(old.server.conn, "still here");
    part(old);
    free_both(client, server);
}

static void await_over(const uint64_t *counter, uint64_t count)
{
    for (const weft_time deadline = SOON; *counter <= count && weft_now() < deadline;)
        weft_sleep(WEFT_MILLISECOND);
}

TEST(a_change_that_meets_a_shortage_is_read_once_that_is_over)
{
    const weft_tls_identity links = {WEFT_TEXT("%d.pem", getpid()), WEFT_TEXT("%d.key", getpid())};
    const struct counters *counters = &current_scheduler->counters;
    struct rlimit limit;

    point(links.certificate_file, "localhost.pem");
    point(links.key_file, "localhost.key");

    weft_tls *client = CLIENT();
    weft_tls *server = SERVER(.identity = links, .reload_interval = WEFT_MILLISECOND);
    const uint64_t failures = counters->tls_reload_failures;
    const uint64_t reloads = counters->tls_reloads;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}), 0);
    point(links.certificate_file, "shop.pem");
    point(links.key_file, "shop.key");
    await_over(&counters->tls_reload_failures, failures + 1);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    await_over(&counters->tls_reloads, reloads);
    assert_int_equal(try_host(client, server, "shop.example.test").result, 0);
    free_both(client, server);
}

TEST(watching_the_files_takes_none_of_the_programs_fibers)
{
    const size_t fibers = weft_fiber_count();
    weft_tls *server = SERVER(.reload_interval = WEFT_SECOND);

    assert_int_equal(weft_fiber_count(), fibers);
    weft_tls_free(server);
}

/* Returns whether the session was resumed, or an error. */
static int talk(weft_listener *listener, weft_tls *client, weft_tls *server)
{
    const struct meeting meeting = meet_on(pair_through(listener), client, server, "localhost");
    int result = MIN(meeting.client.result, meeting.server.result);

    if (result == 0) {
        say(meeting.server.conn, "after the ticket");
        hear(meeting.client.conn, "after the ticket");
        result = info_of(meeting.server.conn).resumed;
    }
    part(meeting);
    return result;
}

TEST(no_session_outlasts_its_peers_certificate)
{
    enum { LIFETIME_S = 2 * 24 * 3600, MARGIN_S = 3000 };
    weft_tls *const sides[][2] = {
        {CLIENT(), SERVER()},
        {CLIENT(.identity = IDENTITY("shop"), .verify = WEFT_TLS_VERIFY_NOTHING),
         SERVER(.ca_file = "root.pem")},
    };
    weft_listener *listener;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        seconds_ahead = LIFETIME_S - MARGIN_S;
        assert_int_equal(talk(listener, sides[i][0], sides[i][1]), false);
        assert_int_equal(talk(listener, sides[i][0], sides[i][1]), true);
        seconds_ahead = LIFETIME_S + MARGIN_S;
        assert_int_equal(talk(listener, sides[i][0], sides[i][1]), -EKEYREJECTED);
        free_both(sides[i][0], sides[i][1]);
    }
    seconds_ahead = 0;
    weft_listener_close(listener);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_session_resumes_on_any_reactor_until_a_reload),
        cmocka_unit_test(a_reload_changes_later_handshakes_unless_it_fails),
        cmocka_unit_test(a_change_that_meets_a_shortage_is_read_once_that_is_over),
        cmocka_unit_test(watching_the_files_takes_none_of_the_programs_fibers),
        cmocka_unit_test(no_session_outlasts_its_peers_certificate),
    };

    return run_for_each_version(argc, argv, tests, COUNT_OF(tests));
}
