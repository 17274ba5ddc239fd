/* The simulator: the public API on a simulated host, the links' faults, and how a run can end. */
#include <weft/http.h>

#include "net/conn.h"
#include "sim/sim.h"
#include "simulated/headers.h"

#include "support/in_sim.h"

static int sleep_for(void *duration)
{
    return weft_sleep(*(weft_time *)duration);
}

TEST(time_is_virtual_and_shared)
{
    const weft_time began = weft_sim_now(sim);
    weft_sim_host *early = HOST(1, sleep_for, &(weft_time){HOUR});

    HOST(2, sleep_for, &(weft_time){24 * HOUR});
    assert_int_equal(weft_sim_run(sim, MINUTE), 0);
    assert_true(is_about(weft_sim_now(sim) - began, MINUTE, WEFT_MICROSECOND));
    assert_int_equal(weft_sim_wait(early, WEFT_FOREVER), 0);
    assert_true(is_about(weft_sim_now(sim) - began, HOUR, WEFT_MILLISECOND));
    assert_int_equal(weft_sim_run(sim, WEFT_FOREVER), 0);
    assert_true(is_about(weft_sim_now(sim) - began, 24 * HOUR, WEFT_MILLISECOND));
}

static int set_flag_later(void *flag)
{
    weft_sleep(10 * WEFT_MILLISECOND);
    *(bool *)flag = true;
    return 0;
}

static int spin(void *flag)
{
    while (!*(volatile bool *)flag)
        weft_yield();
    for (const weft_time end = weft_after(100 * WEFT_MILLISECOND); weft_now() < end;)
        continue;
    return 0;
}

TEST(time_passes_for_a_fiber_that_spins)
{
    const weft_time began = weft_sim_now(sim);
    bool flag = false;

    HOST(1, set_flag_later, &flag);
    assert_int_equal(weft_sim_wait(HOST(2, spin, &flag), WEFT_SECOND), 0);
    assert_true(is_about(weft_sim_now(sim) - began, 110 * WEFT_MILLISECOND, WEFT_MILLISECOND));
}

static int stop_here(void *arg)
{
    weft_stop();
    return 0;
}

static int stop_from_another_reactor(void *arg)
{
    CHECK(!weft_stopping() && weft_call_on(1, stop_here, NULL, NULL, WEFT_FOREVER) == 0);
    CHECK(weft_sleep(HOUR) == -ECANCELED && weft_stopping());
    return -ECANCELED;
}

TEST(stop_is_for_one_host)
{
    HOST(1, serve_echo);
    assert_int_equal(weft_sim_wait(HOST(2, stop_from_another_reactor, .reactors = 2), MINUTE), 0);
    assert_int_equal(weft_sim_wait(HOST(3, ping_once), MINUTE), 0);
}

static int answer_slowly(weft_conn *conn, void *delay)
{
    return weft_sleep(*(weft_time *)delay) < 0 ? -ECANCELED : echo(conn, NULL);
}

static int serve_slowly(void *delay)
{
    return weft_serve(":7", answer_slowly, delay);
}

static int ask_during_shutdown(void *expected)
{
    weft_conn *conn = dial();
    weft_conn *late;

    weft_sleep(2 * WEFT_SECOND);
    CHECK(weft_connect(&late, SERVER ":7", WEFT_FOREVER) == -ECONNREFUSED);
    CHECK(ping(conn) == *(int *)expected);
    weft_close(conn, WEFT_FOREVER);
    return 0;
}

static void check_drain(weft_time answer_after, int expected, weft_time ends_after)
{
    const weft_time began = weft_sim_now(sim);
    weft_sim_host *server = HOST(1, serve_slowly, &answer_after, .reactors = 3, .drain = MINUTE);
    weft_sim_host *client = HOST(2, ask_during_shutdown, &expected);

    weft_sim_run(sim, WEFT_SECOND);
    weft_sim_stop(server);
    assert_int_equal(weft_sim_wait(server, HOUR), 0);
    assert_true(is_about(weft_sim_now(sim) - began, ends_after, 10 * WEFT_MILLISECOND));
    assert_int_equal(weft_sim_wait(client, WEFT_SECOND), 0);
}

TEST(a_server_drains)
{
    check_drain(50 * WEFT_SECOND, 0, 50 * WEFT_SECOND);
}

TEST(a_drain_runs_out)
{
    check_drain(HOUR, -ECONNRESET, MINUTE + WEFT_SECOND);
}

static int note_id(void *state, void *sum)
{
    *(unsigned *)state = weft_reactor_id() + 1;
    return 0;
}

static void add_id(void *state, void *sum)
{
    *(unsigned *)sum += *(unsigned *)state;
}

static int read_local(void *local)
{
    return (int)*(unsigned *)weft_local_get(local);
}

static int use_locals(void *sum)
{
    weft_local *local;
    int result;

    CHECK(weft_local_new(&local, sizeof(unsigned), note_id, add_id, sum) == 0);
    for (unsigned id = 0; id < weft_reactor_count(); id++)
        CHECK(weft_call_on(id, read_local, local, &result, WEFT_FOREVER) == 0 &&
              result == (int)id + 1);
    return 0;
}

TEST(each_host_has_its_own_reactors_and_locals)
{
    unsigned sums[2] = {0};

    HOST(1, use_locals, &sums[0], .reactors = 4);
    HOST(2, use_locals, &sums[1], .reactors = 64, .queues = 1);
    assert_int_equal(weft_sim_run(sim, WEFT_FOREVER), 0);
    assert_int_equal(sums[0], 10);
    assert_int_equal(sums[1], 64 * 65 / 2);
}

static int ping_both_families(void *arg)
{
    weft_conn *conn;

    CHECK(weft_connect(&conn, "[fd00::1]:7", WEFT_FOREVER) == 0 && ping(conn) == 0);
    weft_close(conn, WEFT_FOREVER);
    return ping_once(NULL);
}

static int ping_from_every_reactor(void *arg)
{
    int result;

    return weft_call_on_all(ping_both_families, NULL, &result, WEFT_FOREVER) ? 1 : result;
}

TEST(every_reactor_can_connect)
{
    HOST(1, serve_echo, .reactors = 5, .queues = 3);
    assert_int_equal(
        weft_sim_wait(HOST(2, ping_from_every_reactor, .reactors = 32, .queues = 3), MINUTE), 0);
    assert_int_equal(weft_sim_wait(HOST(3, ping_from_every_reactor, .reactors = 128), MINUTE), 0);
}

static int say_hello(weft_request *request, void *arg)
{
    return weft_http_reply(request, 200, NULL, "hello", 5);
}

static int serve_http(void *arg)
{
    return weft_http_serve(":7", say_hello, NULL);
}

static void check_date(const char *line)
{
    const char request[] = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    weft_conn *conn = dial();
    char head[256] = "";

    weft_write(conn, request, strlen(request), WEFT_FOREVER);
    CHECK(weft_read_until(conn, head, sizeof head - 1, "\r\n\r\n", WEFT_FOREVER) > 0);
    CHECK(strstr(head, line));
    weft_close(conn, WEFT_FOREVER);
}

static int ask_the_date(void *arg)
{
    check_date("Date: Tue, 01 Jan 2030 00:00:00 GMT");
    weft_sleep(25 * HOUR + WEFT_SECOND);
    check_date("Date: Wed, 02 Jan 2030 01:00:01 GMT");
    return 0;
}

TEST(the_date_is_virtual)
{
    HOST(1, serve_http);
    assert_int_equal(weft_sim_wait(HOST(2, ask_the_date), WEFT_FOREVER), 0);
}

static int outlive_a_crash(void *server)
{
    weft_conn *conn = dial();

    CHECK(ping(conn) == 0);
    weft_sim_crash(server);
    CHECK(weft_read(conn, &(char){0}, 1, weft_after(HOUR)) == -ETIMEDOUT);
    CHECK(weft_sim_restart(server) == 0);
    CHECK(ping(conn) == -ECONNRESET);
    weft_abort(conn);
    return ping_once(NULL);
}

TEST(a_crash_is_silent_and_a_restart_forgets)
{
    weft_sim_host *server = HOST(1, serve_echo, .reactors = 2);

    assert_int_equal(weft_sim_wait(HOST(2, outlive_a_crash, server), 2 * HOUR), 0);
    assert_int_equal(weft_sim_counter(server, "accepted"), 2);
}

struct doomed {
    weft_sim_host *host;
    int woke_with;
};

static int crash_self(void *argument)
{
    struct doomed *doomed = argument;

    weft_sim_crash(doomed->host);
    doomed->woke_with = weft_sleep(HOUR);
    return 0;
}

TEST(a_crashed_host_stands_still_until_the_end)
{
    struct doomed doomed = {.woke_with = 1};

    doomed.host = HOST(1, crash_self, &doomed);
    assert_int_equal(weft_sim_wait(doomed.host, WEFT_MILLISECOND), 0);
    weft_sim_run(sim, MINUTE);
    assert_int_equal(doomed.woke_with, 1);
    assert_int_equal(end_now(), 0);
    assert_int_equal(doomed.woke_with, -ECANCELED);
}

static int wait_for_nothing(void *arg)
{
    weft_conn *conn = dial();

    weft_read(conn, &(char){0}, 1, WEFT_FOREVER);
    weft_abort(conn);
    return 0;
}

TEST(a_deadlock_is_reported)
{
    HOST(1, serve_echo);
    assert_int_equal(weft_sim_wait(HOST(2, wait_for_nothing), HOUR), -EDEADLK);
    assert_int_equal(weft_sim_run(sim, WEFT_FOREVER), -EDEADLK);
    assert_int_equal(end_now(), -EDEADLK);
}

TEST(a_host_that_takes_too_long_fails)
{
    assert_int_equal(weft_sim_wait(HOST(1, sleep_for, &(weft_time){HOUR}), MINUTE), -ETIMEDOUT);
    assert_int_equal(end_now(), -ETIMEDOUT);
}

static int return_three(void *arg)
{
    return 3;
}

TEST(a_failure_counts_even_if_nobody_waits_for_it)
{
    HOST(1, return_three);
    assert_int_equal(end_now(), 3);
}

TEST(a_frame_that_is_kept_fails_the_run)
{
    struct packet_queue *queue = &HOST(1, serve_echo)->machine->device.queues[0].packet;
    struct frame *frame;

    assert_int_equal(queue->ops->allocate(queue, &frame, 1), 1);
    assert_int_equal(end_now(), -ENOTRECOVERABLE);
    free(frame);
}

static int keep_a_reference(void *kept)
{
    weft_conn *conn = *(weft_conn **)kept = dial();

    conn->references++;
    return weft_close(conn, WEFT_FOREVER);
}

TEST(a_connection_that_is_kept_fails_the_run)
{
    weft_conn *kept = NULL;

    HOST(1, serve_echo);
    assert_int_equal(weft_sim_wait(HOST(2, keep_a_reference, &kept), HOUR), 0);
    /* Under ASan it is the leak checker that would fail the process. */
    assert_int_equal(end_now(), WITH_ASAN ? 0 : -ENOTRECOVERABLE);
    if (WITH_ASAN)
        free(kept);
}

TEST(bad_settings_are_refused)
{
    const weft_sim_config bad[] = {
        {NULL, serve_echo},
        {"10.0.0.2/24"},
        {"10.0.0.2", serve_echo},
        {"10.0.0.2/24", serve_echo, .reactors = 257},
        {"10.0.0.2/24", serve_echo, .queues = 257},
        {"10.0.0.2/24", serve_echo, .mtu = 1279},
        {"10.0.0.2/24", serve_echo, .vlan = 4095},
        {"10.0.0.2/24", serve_echo, .congestion = WEFT_SIM_BBR + 1},
        {"10.0.0.2/24", serve_echo, .drain = -1},
        {"10.0.0.2/24", serve_echo, .frames = 1},
    };
    weft_sim *second;

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(weft_sim_add(sim, NULL, &bad[i]), -EINVAL);
    assert_int_equal(weft_sim_set_link(sim, NULL, NULL, &(weft_sim_link){.loss = 5}), -EINVAL);
    assert_int_equal(weft_sim_set_link(sim, NULL, NULL, &(weft_sim_link){.delay = -1}), -EINVAL);
    assert_int_equal(weft_sim_counter(HOST(1, serve_echo), "no_such_thing"), -ENOENT);
    assert_int_equal(weft_sim_add(sim, NULL, &(weft_sim_config){"fd00::1/64", serve_echo}),
                     -EADDRINUSE);
    for (unsigned number = 2; number <= 64; number++)
        HOST(number, ping_once);
    assert_int_equal(weft_sim_add(sim, NULL, &(weft_sim_config){"10.0.1.1/16", serve_echo}),
                     -ENOSPC);
    assert_int_equal(weft_sim_new(&second, 2), -EBUSY);
    weft_sim_run(sim, WEFT_SECOND);
    assert_int_equal(end_now(), -EINVAL);
}

enum { DATAGRAMS = 4000, DATAGRAM_SIZE = 1000, UDP_OVERHEAD = 42 };

/* Numbered datagrams go from host 2 to host 1, one a millisecond. */
struct survey {
    weft_sim_host *sender;
    weft_sim_host *receiver;
    unsigned received;
    unsigned overtaken;
    unsigned highest;
    weft_time least_delay;
    weft_time most_delay;
};

struct probe {
    weft_time sent_at;
    uint64_t number;
    uint8_t filling[DATAGRAM_SIZE - 16];
};

static int take_probes(weft_udp *udp, void *argument)
{
    struct survey *survey = argument;
    struct probe probe;
    weft_datagram about;

    while (weft_udp_read(udp, &probe, sizeof probe, &about, WEFT_FOREVER) == sizeof probe) {
        const weft_time delay = about.arrived - probe.sent_at;

        CHECK(memcmp(probe.filling, (struct probe){0}.filling, sizeof probe.filling) == 0);
        survey->overtaken += probe.number < survey->highest;
        survey->highest = MAX(survey->highest, (unsigned)probe.number);
        survey->least_delay = survey->received++ ? MIN(survey->least_delay, delay) : delay;
        survey->most_delay = MAX(survey->most_delay, delay);
    }
    return 0;
}

static int serve_probes(void *survey)
{
    return weft_serve_udp(":7", take_probes, survey);
}

static int send_probes(void *arg)
{
    weft_address to;
    weft_udp *udp;

    /* The first goes to no socket, and finds the neighbour before the faults begin. */
    CHECK(weft_udp_open(&udp, ":0") == 0 && weft_address_parse(&to, SERVER ":9") == 0);
    weft_udp_send(udp, &to, "", 0, WEFT_FOREVER);
    weft_sleep(3 * WEFT_SECOND);
    CHECK(weft_address_parse(&to, SERVER ":7") == 0);
    for (unsigned i = 0; i < DATAGRAMS; i++, weft_sleep(WEFT_MILLISECOND))
        CHECK(weft_udp_send(udp, &to, &(struct probe){weft_now(), i}, sizeof(struct probe),
                            WEFT_FOREVER) == 0);
    weft_udp_close(udp);
    return 0;
}

static struct survey survey_of(weft_sim_link link)
{
    static struct survey survey;

    survey = (struct survey){0};
    survey.receiver = HOST(1, serve_probes, &survey);
    survey.sender = HOST(2, send_probes);
    weft_sim_run(sim, 2 * WEFT_SECOND); /* until the hosts have reported their groups */
    assert_int_equal(weft_sim_set_link(sim, survey.sender, survey.receiver, &link), 0);
    assert_int_equal(weft_sim_wait(survey.sender, MINUTE), 0);
    weft_sim_run(sim, WEFT_SECOND);
    return survey;
}

/* Of DATAGRAMS, with a chance of a tenth: five standard deviations each way. */
static int64_t about_a_tenth(const weft_sim_host *host, const char *counter)
{
    assert_in_range(weft_sim_counter(host, counter), 305, 495);
    return weft_sim_counter(host, counter);
}

TEST(a_link_delays_in_order)
{
    const weft_time delay = 50 * WEFT_MILLISECOND;
    const struct survey survey = survey_of((weft_sim_link){.delay = delay, .jitter = delay / 10});

    assert_int_equal(survey.received, DATAGRAMS);
    assert_int_equal(survey.overtaken, 0);
    assert_in_range(survey.least_delay, delay, delay + delay / 50);
    assert_in_range(survey.most_delay, delay + delay / 11, delay + delay / 9);
}

TEST(a_link_loses)
{
    const struct survey survey = survey_of((weft_sim_link){.loss = 0.1});

    assert_int_equal(survey.received, DATAGRAMS - about_a_tenth(survey.sender, "link_lost"));
}

TEST(a_link_duplicates)
{
    const struct survey survey = survey_of((weft_sim_link){.duplicate = 0.1});

    assert_int_equal(survey.received, DATAGRAMS + about_a_tenth(survey.sender, "link_duplicated"));
}

TEST(a_link_reorders)
{
    const struct survey survey = survey_of((weft_sim_link){WEFT_SECOND / 10, .reorder = 0.1});

    assert_int_equal(survey.received, DATAGRAMS);
    assert_in_range(survey.overtaken, 290, about_a_tenth(survey.sender, "link_reordered"));
}

TEST(a_link_corrupts_what_the_checksum_catches)
{
    const struct survey survey = survey_of((weft_sim_link){.corrupt = 0.1});
    const int64_t corrupted = about_a_tenth(survey.sender, "link_corrupted");

    assert_int_equal(weft_sim_counter(survey.receiver, "frames_bad_checksum"), corrupted);
    assert_int_equal(survey.received, DATAGRAMS - corrupted);
}

TEST(a_link_has_a_rate_and_a_queue)
{
    const size_t frame_size = DATAGRAM_SIZE + UDP_OVERHEAD;
    const struct survey survey = survey_of(
        (weft_sim_link){.bits_per_second = frame_size * 8 * 250, .queue_bytes = 10 * frame_size});

    assert_in_range(survey.received, DATAGRAMS / 4, DATAGRAMS / 4 + 25);
    assert_int_equal(weft_sim_counter(survey.sender, "link_overflows"),
                     DATAGRAMS - survey.received);
    assert_in_range(survey.most_delay, 36 * WEFT_MILLISECOND, 41 * WEFT_MILLISECOND);
}

TEST(a_link_takes_packets_of_its_mtu)
{
    assert_int_equal(survey_of((weft_sim_link){.mtu = DATAGRAM_SIZE + 28}).received, DATAGRAMS);
}

TEST(and_none_larger)
{
    assert_int_equal(survey_of((weft_sim_link){.mtu = DATAGRAM_SIZE + 27}).received, 0);
}

static int find_no_server(void *arg)
{
    weft_conn *conn;

    return weft_connect(&conn, SERVER ":7", WEFT_FOREVER) == -EHOSTUNREACH ? 0 : 1;
}

TEST(partitions_and_vlans_keep_hosts_apart)
{
    weft_sim_host *server = HOST(1, serve_echo, .vlan = 5);
    weft_sim_host *cut_off = HOST(2, find_no_server, .vlan = 5);
    weft_sim_host *elsewhere = HOST(3, find_no_server, .vlan = 6);

    weft_sim_partition(sim, server, cut_off);
    assert_int_equal(weft_sim_wait(HOST(4, ping_once, .vlan = 5), MINUTE), 0);
    assert_int_equal(weft_sim_wait(cut_off, MINUTE), 0);
    assert_int_equal(weft_sim_wait(elsewhere, MINUTE), 0);
    /* Broadcasts reach every host, even those that have no use for them. */
    assert_true(weft_sim_counter(elsewhere, "frames_not_ours") > 0);

    weft_sim_partition(sim, NULL, server);
    assert_int_equal(weft_sim_wait(HOST(5, find_no_server, .vlan = 5), MINUTE), 0);
    weft_sim_heal(sim, server, NULL);
    assert_int_equal(weft_sim_wait(HOST(6, ping_once, .vlan = 5), MINUTE), 0);
}

static int hear_group(void *group)
{
    weft_udp *udp;
    char byte = 0;

    CHECK(weft_udp_open(&udp, ":0") == 0 && weft_udp_join(udp, group, NULL, NULL) == 0);
    CHECK(weft_udp_read(udp, &byte, 1, NULL, weft_after(MINUTE)) == 1 && byte == 'x');
    weft_udp_close(udp);
    return 0;
}

static int tell_group(void *group)
{
    weft_address to;
    weft_udp *udp;

    CHECK(weft_udp_open(&udp, ":0") == 0 && weft_address_parse(&to, group) == 0);
    weft_sleep(WEFT_SECOND);
    CHECK(weft_udp_send(udp, &to, "x", 1, WEFT_FOREVER) == 0);
    weft_udp_close(udp);
    return 0;
}

TEST(a_multicast_reaches_every_member)
{
    static char groups[][32] = {"239.1.2.3:5000", "[ff05::7]:5000"};

    for (unsigned i = 0; i < COUNT_OF(groups); i++) {
        HOST(3 * i + 1, hear_group, groups[i]);
        HOST(3 * i + 2, hear_group, groups[i], .reactors = 3);
        HOST(3 * i + 3, tell_group, groups[i]);
    }
    assert_int_equal(weft_sim_run(sim, WEFT_FOREVER), 0);
}

static bool drop_first_syn(weft_sim_host *sender, const void *frame, size_t size, void *dropped)
{
    struct layout layout;

    if (*(bool *)dropped || !layout_read(&layout, frame, size) || layout.protocol != IPPROTO_TCP)
        return true;
    *(bool *)dropped = true;
    return false;
}

TEST(a_filter_drops_what_it_chooses)
{
    const weft_time began = weft_sim_now(sim);
    weft_sim_host *client = HOST(2, ping_once);
    bool dropped = false;

    HOST(1, serve_echo);
    weft_sim_set_filter(sim, drop_first_syn, &dropped);
    assert_int_equal(weft_sim_wait(client, MINUTE), 0);
    weft_sim_set_filter(sim, NULL, NULL);
    assert_int_equal(weft_sim_counter(client, "link_filtered"), 1);
    assert_true(is_about(weft_sim_now(sim) - began, WEFT_SECOND, 10 * WEFT_MILLISECOND));
}

TEST(any_bytes_can_be_injected)
{
    static uint8_t frame[2000];
    weft_sim_host *server = HOST(1, serve_echo, .reactors = 2, .offload_checksums = true);
    uint64_t seed = 1;

    for (size_t size = 0; size < sizeof frame; size++) {
        for (size_t i = 0; i < MIN(size, 64); i++)
            frame[i] = (uint8_t)random_next(&seed);
        memcpy(frame, weft_sim_mac(server), MAC_SIZE);
        ((struct ether_header *)frame)->type = htons(size % 2 ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6);
        assert_int_equal(weft_sim_inject(server, frame, size), 0);
    }
    weft_sim_run(sim, WEFT_MILLISECOND);
    assert_int_equal(weft_sim_counter(server, "frames_received"), 1515);
    assert_int_equal(weft_sim_counter(server, "device_too_large"), sizeof frame - 1515);
    for (unsigned i = 0; i < 3000; i++)
        weft_sim_inject(server, frame, 1);
    weft_sim_run(sim, WEFT_MILLISECOND);
    assert_int_equal(weft_sim_counter(server, "device_overflows"), 3000 - 2048);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(time_is_virtual_and_shared),
        SIM_TEST(time_passes_for_a_fiber_that_spins),
        SIM_TEST(stop_is_for_one_host),
        SIM_TEST(a_server_drains),
        SIM_TEST(a_drain_runs_out),
        SIM_TEST(each_host_has_its_own_reactors_and_locals),
        SIM_TEST(every_reactor_can_connect),
        SIM_TEST(the_date_is_virtual),
        SIM_TEST(a_crash_is_silent_and_a_restart_forgets),
        SIM_TEST(a_crashed_host_stands_still_until_the_end),
        SIM_TEST(a_deadlock_is_reported),
        SIM_TEST(a_host_that_takes_too_long_fails),
        SIM_TEST(a_failure_counts_even_if_nobody_waits_for_it),
        SIM_TEST(a_frame_that_is_kept_fails_the_run),
        SIM_TEST(a_connection_that_is_kept_fails_the_run),
        SIM_TEST(bad_settings_are_refused),
        SIM_TEST(a_link_delays_in_order),
        SIM_TEST(a_link_loses),
        SIM_TEST(a_link_duplicates),
        SIM_TEST(a_link_reorders),
        SIM_TEST(a_link_corrupts_what_the_checksum_catches),
        SIM_TEST(a_link_has_a_rate_and_a_queue),
        SIM_TEST(a_link_takes_packets_of_its_mtu),
        SIM_TEST(and_none_larger),
        SIM_TEST(partitions_and_vlans_keep_hosts_apart),
        SIM_TEST(a_multicast_reaches_every_member),
        SIM_TEST(a_filter_drops_what_it_chooses),
        SIM_TEST(any_bytes_can_be_injected),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
