/* What TCP does over long times, long paths and under a flood, as only a simulation can show. */
#include "sim/sim.h"
#include "simulated/headers.h"
#include "stack/checksum.h"
#include "stack/tcp/internal.h"

#include "support/heap_meter.h"
#include "support/in_sim.h"

/* Reads on a connection whose peer has gone, and checks when that breaks. */
static int expect_break(weft_conn *conn, int expected, weft_time after, weft_time slack)
{
    const weft_time began = weft_now();
    const ssize_t result = weft_read(conn, &(char){0}, 1, WEFT_FOREVER);
    const weft_time waited = weft_now() - began;

    weft_abort(conn);
    if (result == expected && is_about(waited, after - 10 * WEFT_MILLISECOND, slack))
        return 0;
    fprintf(stderr, "the read gave %zd after %.3f s\n", result, (double)waited / WEFT_SECOND);
    return 1;
}

static bool pass_only_arp(weft_sim_host *sender, const void *frame, size_t size, void *arg)
{
    return ((const struct ether_header *)frame)->type == htons(ETHER_TYPE_ARP);
}

/* Whether the cut lies beyond the next hop, which then still answers. */
static bool cut_is_far;

/* Returns the error that a connection breaks with. */
static int cut(weft_conn *conn)
{
    CHECK(ping(conn) == 0);
    weft_sleep(5 * WEFT_MILLISECOND); /* for the echo's ACK */
    if (cut_is_far)
        weft_sim_set_filter(sim, pass_only_arp, NULL);
    else
        weft_sim_partition(sim, NULL, NULL);
    return cut_is_far ? -ECONNABORTED : -EHOSTUNREACH;
}

static void mend(void)
{
    weft_sim_set_filter(sim, NULL, NULL);
    weft_sim_heal(sim, NULL, NULL);
}

static int keep_alive_until_cut(void *arg)
{
    weft_conn *conn = dial();

    CHECK(weft_keep_alive(conn, 10 * MINUTE, MINUTE, 5) == 0);
    CHECK(weft_read(conn, &(char){0}, 1, weft_after(HOUR + MINUTE)) == -ETIMEDOUT);
    CHECK(weft_counter("tcp_keep_alives") == 6);
    return expect_break(conn, cut(conn), 15 * MINUTE, WEFT_SECOND);
}

static int keep_alive_through_short_cut(void *arg)
{
    weft_conn *conn = dial();

    CHECK(weft_keep_alive(conn, 10 * MINUTE, MINUTE, 5) == 0);
    cut(conn);
    weft_sleep(13 * MINUTE + 30 * WEFT_SECOND);
    mend();
    weft_sleep(HOUR);
    CHECK(ping(conn) == 0);
    return weft_close(conn, WEFT_FOREVER);
}

static int write_with_user_timeout(void *arg)
{
    weft_conn *conn = dial();

    CHECK(weft_user_timeout(conn, HOUR) == 0);

    const int error = cut(conn);

    weft_write(conn, "x", 1, WEFT_FOREVER);
    return expect_break(conn, error, HOUR, WEFT_SECOND);
}

static int write_through_long_cut(void *arg)
{
    weft_conn *conn = dial();
    char byte;

    CHECK(weft_user_timeout(conn, HOUR) == 0);
    cut(conn);
    weft_write(conn, "x", 1, WEFT_FOREVER);
    weft_sleep(55 * MINUTE);
    mend();
    CHECK(weft_read(conn, &byte, 1, weft_after(2 * MINUTE)) == 1 && byte == 'x');
    return weft_close(conn, WEFT_FOREVER);
}

static int keep_alive_with_user_timeout(void *arg)
{
    weft_conn *conn = dial();

    CHECK(weft_keep_alive(conn, MINUTE, MINUTE, 2) == 0 && weft_user_timeout(conn, HOUR) == 0);
    return expect_break(conn, cut(conn), HOUR, WEFT_SECOND);
}

static void check_client(int (*client)(void *))
{
    HOST(1, serve_echo, .drain = WEFT_SECOND);
    for (unsigned far = 0; far < 2; far++) {
        cut_is_far = far;
        assert_int_equal(weft_sim_wait(HOST(2 + far, client), 3 * HOUR), 0);
        mend();
    }
}

TEST(keep_alive_finds_a_partition)
{
    check_client(keep_alive_until_cut);
}

TEST(keep_alive_outlasts_a_shorter_one)
{
    check_client(keep_alive_through_short_cut);
}

TEST(a_user_timeout_finds_a_partition)
{
    check_client(write_with_user_timeout);
}

TEST(a_user_timeout_outlasts_a_shorter_one)
{
    check_client(write_through_long_cut);
}

TEST(a_user_timeout_replaces_the_count_of_probes)
{
    check_client(keep_alive_with_user_timeout);
}

static int count_bytes(weft_conn *conn, void *count)
{
    const void *data;

    for (ssize_t size; (size = weft_peek(conn, &data, 1, WEFT_FOREVER)) > 0;) {
        *(size_t *)count += (size_t)size;
        weft_consume(conn, (size_t)size);
    }
    return 0;
}

static int serve_sink(void *count)
{
    return weft_serve(":7", count_bytes, count);
}

static int pour(void *arg)
{
    static const char bytes[64 * KIB];
    weft_conn *conn = dial();

    while (weft_write(conn, bytes, sizeof bytes, WEFT_FOREVER) > 0)
        continue;
    weft_abort(conn);
    return 0;
}

/* Sends over 100 Mbit/s with a round trip of 100 ms. Returns the sender. */
static weft_sim_host *check_rate(weft_sim_link link, weft_sim_config sender_config,
                                 unsigned percent)
{
    enum { WARM_UP_S = 3, MEASURED_S = 20, BYTES_PER_SECOND = 100000000 / 8 };
    static size_t count;

    link.delay = 50 * WEFT_MILLISECOND;
    link.bits_per_second = (uint64_t)BYTES_PER_SECOND * 8;
    set_links(link);
    sender_config.start = pour;
    HOST(1, serve_sink, &count);

    weft_sim_host *sender = add_host(2, sender_config);

    weft_sim_run(sim, WARM_UP_S * WEFT_SECOND);
    count = 0;
    weft_sim_run(sim, MEASURED_S * WEFT_SECOND);

    /* A frame of 1,514 bytes has 1,448 of text. */
    const size_t most = (size_t)BYTES_PER_SECOND * MEASURED_S / 1514 * 1448;

    print_message("%.1f%% of the link\n", 100.0 * (double)count / (double)most);
    assert_in_range(count, most / 100 * percent, most / 100 * 101);
    return sender;
}

TEST(a_bulk_flow_fills_a_long_path)
{
    const weft_sim_host *sender = check_rate((weft_sim_link){0}, (weft_sim_config){0}, 95);

    assert_int_equal(weft_sim_counter(sender, "tcp_retransmit_timeouts"), 0);
}

TEST(with_segmentation_offload_too)
{
    const weft_sim_host *sender =
        check_rate((weft_sim_link){0}, (weft_sim_config){.offload_segments = true}, 95);

    assert_true(weft_sim_counter(sender, "tcp_segmentations") > 0);
}

/* A tenth of the path's worth, which bursts would overflow long before the path was full. */
TEST(and_behind_a_short_queue)
{
    check_rate((weft_sim_link){.queue_bytes = 125000}, (weft_sim_config){0}, 85);
}

TEST(marks_slow_it_without_loss)
{
    const weft_sim_link link = {.mark_bytes = 600000, .queue_bytes = 8 * MIB};
    const weft_sim_host *sender = check_rate(link, (weft_sim_config){0}, 95);

    assert_true(weft_sim_counter(sender, "tcp_ecn_reductions") > 0);
    assert_int_equal(weft_sim_counter(sender, "tcp_retransmits"), 0);
}

/* From a host that is not there, so no handshake is finished. */
static void inject_syn(weft_sim_host *server, uint32_t number)
{
    const struct flow flow = {ip_from_v4(htonl(0x0a000001)),
                              ip_from_v4(htonl(0x0a000100 + number % 8192)), htons(7),
                              htons((uint16_t)(1024 + number / 8192))};
    struct {
        struct ether_header ether;
        struct ipv4_header ip;
        struct tcp_header tcp;
    } WIRE_FORMAT syn = {
        {.source = {2, 1}, .type = htons(ETHER_TYPE_IPV4)},
        {IPV4_PLAIN, .total_size = htons(40), .ttl = 64, .protocol = IPPROTO_TCP,
         .source = ip_to_v4(&flow.remote_ip), .destination = ip_to_v4(&flow.local_ip)},
        {flow.remote_port, flow.local_port, number, .words = 5 << 4, .flags = TCP_SYN, .window = 1},
    };

    memcpy(syn.ether.destination, weft_sim_mac(server), MAC_SIZE);
    syn.ip.checksum = checksum_finish(checksum_bytes(0, &syn.ip, sizeof syn.ip));
    syn.tcp.checksum = checksum_finish(checksum_bytes(
        checksum_pseudo_header(&flow, IPPROTO_TCP, sizeof syn.tcp), &syn.tcp, sizeof syn.tcp));
    assert_int_equal(weft_sim_inject(server, &syn, sizeof syn), 0);
}

static int ping_often(void *count)
{
    while (weft_sleep(200 * WEFT_MILLISECOND) == 0) {
        const weft_time began = weft_now();

        CHECK(ping_once(NULL) == 0 && weft_now() - began < 10 * WEFT_MILLISECOND);
        ++*(unsigned *)count;
    }
    return 0;
}

/* A real device's frames are all there from the start, but this one makes them as they are used. */
static size_t memory_beside_frames(const weft_sim_host *host)
{
    const struct sim_device *device = &host->machine->device;
    const size_t frames = (size_t)device->queues[0].frames_out;

    assert_true(frames <= device->packet.spare_frames / 8);
    return heap_in_use() -
           frames * (sizeof(struct frame) + FRAME_HEADROOM + device->packet.frame_capacity);
}

/* For 41 s, in which the first handshakes expire and others take their place. */
TEST(clients_connect_through_a_flood_of_syns)
{
    enum { BURST = 128, ROUNDS = 16 };
    static unsigned served;
    weft_sim_host *server = HOST(1, serve_echo);
    size_t when_full = 0;
    uint32_t sent = 0;

    HOST(2, ping_often, &served);
    weft_sim_run(sim, WEFT_SECOND);

    const size_t when_empty = memory_beside_frames(server);

    for (unsigned round = 1; round <= ROUNDS; round++) {
        while (sent < round * TCP_BACKLOG) {
            for (unsigned i = 0; i < BURST; i++)
                inject_syn(server, sent++);
            weft_sim_run(sim, 20 * WEFT_MILLISECOND);
        }
        when_full = round == 2 ? memory_beside_frames(server) : when_full;
        assert_true(round < 2 || memory_beside_frames(server) < when_full + 64 * KIB);
    }
    assert_true(when_full >
                when_empty + TCP_BACKLOG * sizeof(struct tcp)); /* the meter sees them */
    assert_int_equal(weft_sim_counter(server, "device_overflows"), 0);
    assert_true(served > 200);
    assert_true(weft_sim_counter(server, "tcp_cookies_sent") >=
                (ROUNDS - 2) * (int64_t)TCP_BACKLOG);
    assert_true(weft_sim_counter(server, "tcp_cookies_accepted") > 170);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(keep_alive_finds_a_partition),
        SIM_TEST(keep_alive_outlasts_a_shorter_one),
        SIM_TEST(a_user_timeout_finds_a_partition),
        SIM_TEST(a_user_timeout_outlasts_a_shorter_one),
        SIM_TEST(a_user_timeout_replaces_the_count_of_probes),
        SIM_TEST(a_bulk_flow_fills_a_long_path),
        SIM_TEST(with_segmentation_offload_too),
        SIM_TEST(and_behind_a_short_queue),
        SIM_TEST(marks_slow_it_without_loss),
        SIM_TEST(clients_connect_through_a_flood_of_syns),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
