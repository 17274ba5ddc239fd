/* The UDP calls, with Weft at both ends. */
#include "support/in_runtime.h"

static weft_udp *open_socket(void)
{
    weft_udp *udp;

    assert_int_equal(weft_udp_open(&udp, any_port), 0);
    return udp;
}

static void send_to(weft_udp *udp, const weft_address *to, const void *data, size_t size)
{
    assert_int_equal(weft_udp_send(udp, to, data, size, SOON), 0);
}

TEST(a_datagram_tells_where_and_when_and_whether_it_was_cut)
{
    static const char huge[70000];
    weft_udp *sender = open_socket();
    weft_udp *receiver = open_socket();
    const weft_time before = weft_now();
    char texts[2][WEFT_ADDRESS_TEXT_SIZE];
    char text[8] = "";
    weft_datagram about;

    send_to(sender, weft_udp_address(receiver), "longer than four", 16);
    send_to(sender, weft_udp_address(receiver), "", 0);
    weft_sleep(100 * WEFT_MILLISECOND);
    assert_int_equal(weft_udp_read(receiver, text, 4, &about, SOON), 4);
    assert_string_equal(text, "long");
    assert_true(about.truncated);
    assert_true(about.arrived > before - WEFT_MILLISECOND &&
                about.arrived <= weft_now() + WEFT_MILLISECOND);
    assert_string_equal(weft_address_format(&about.peer, texts[0]),
                        weft_address_format(weft_udp_address(sender), texts[1]));
    assert_string_equal(weft_address_format(&about.local, texts[0]),
                        weft_address_format(weft_udp_address(receiver), texts[1]));
    assert_int_equal(weft_udp_read(receiver, text, 4, &about, SOON), 0);
    assert_false(about.truncated);
    assert_int_equal(weft_udp_read(receiver, text, 4, NULL, BRIEFLY), -ETIMEDOUT);
    assert_int_equal(weft_udp_send(sender, weft_udp_address(receiver), huge, sizeof huge, SOON),
                     -EMSGSIZE);
    weft_udp_close(sender);
    weft_udp_close(receiver);
}

TEST(overload_keeps_order_and_counts_every_drop)
{
    enum { SENT = 20000 };
    weft_udp *sender = open_socket();
    weft_udp *receiver = open_socket();
    weft_datagram batch[WEFT_UDP_BATCH];
    uint32_t last = 0;
    uint64_t received = 0;
    ssize_t largest = 0;

    for (uint32_t number = 1; number <= SENT; number++)
        send_to(sender, weft_udp_address(receiver), &number, sizeof number);
    weft_sleep(20 * WEFT_MILLISECOND);
    while (received + weft_udp_drops(receiver) < SENT) {
        const ssize_t count = weft_udp_receive(receiver, batch, COUNT_OF(batch), SOON);

        REQUIRE(count > 0);
        for (ssize_t i = 0; i < count; i++, received++) {
            const uint32_t previous = last;

            memcpy(&last, batch[i].data, sizeof last);
            assert_true(last > previous);
        }
        largest = MAX(largest, count);
    }
    assert_in_range(received, WEFT_UDP_BATCH, SENT - 1);
    assert_int_equal(received + weft_udp_drops(receiver), SENT);
    assert_int_equal(largest, WEFT_UDP_BATCH);
    weft_udp_close(sender);
    weft_udp_close(receiver);
}

/* Runs of one size go to the kernel as one message, and with --udp-gro come back as one. */
TEST(runs_of_datagrams_keep_their_sizes_addresses_and_order)
{
    enum { ROUNDS = 200, MOST = 70, LARGEST = 1200 };
    static const size_t choices[] = {0, 1, 100, LARGEST - 1, LARGEST};
    weft_udp *sender = open_socket();
    weft_udp *receivers[] = {open_socket(), open_socket()};
    const int64_t sent_before = weft_counter("udp_sent");
    uint8_t bytes[LARGEST + 1];
    uint64_t seed = 1;
    int64_t total = 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        const size_t count = 1 + random_next(&seed) % MOST;
        const uint64_t odds_of_change = round % 2 ? 4 : 100;
        size_t sizes[MOST];
        size_t takers[MOST];

        for (size_t i = 0; i < count; i++, total++) {
            const bool resized = i == 0 || random_next(&seed) % odds_of_change == 0;
            const bool moved = i == 0 || random_next(&seed) % odds_of_change == 0;

            sizes[i] = resized ? choices[random_next(&seed) % COUNT_OF(choices)] : sizes[i - 1];
            takers[i] = moved ? random_next(&seed) % 2 : takers[i - 1];
            pattern_fill(bytes, i, sizes[i]);
            send_to(sender, weft_udp_address(receivers[takers[i]]), bytes, sizes[i]);
        }
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(weft_udp_read(receivers[takers[i]], bytes, sizeof bytes, NULL, SOON),
                             sizes[i]);
            pattern_check(bytes, i, sizes[i]);
        }
    }
    assert_int_equal(weft_counter("udp_sent") - sent_before, total);
    weft_udp_close(sender);
    weft_udp_close(receivers[0]);
    weft_udp_close(receivers[1]);
}

static int send_until_cancelled(void *udp)
{
    int error;

    while (!(error = weft_udp_send(udp, weft_udp_address(udp), "a", 1, SOON))) {
    }
    return error;
}

TEST(a_sender_that_never_has_to_wait_still_shares_the_reactor)
{
    weft_udp *udp = open_socket();
    weft_fiber *sender = spawn(send_until_cancelled, udp);

    weft_sleep(WEFT_MILLISECOND);
    weft_cancel(sender);
    assert_int_equal(join(sender), -ECANCELED);
    weft_udp_close(udp);
}

static int receive_one(void *udp)
{
    return (int)weft_udp_read(udp, &(char){0}, 1, NULL, SOON);
}

TEST(close_wakes_a_receiver_and_frees_the_port_at_once)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_udp *udp = open_socket();
    weft_fiber *receiver = spawn(receive_one, udp);

    weft_address_format(weft_udp_address(udp), text);
    weft_sleep(WEFT_MILLISECOND);
    weft_udp_close(udp);
    assert_int_equal(weft_udp_open(&udp, text), 0);
    assert_int_equal(join(receiver), -EBADF);
    weft_udp_close(udp);
}

static int name_reactor(weft_udp *udp, void *argument)
{
    const unsigned id = weft_reactor_id();
    weft_datagram request;
    ssize_t result;

    while ((result = weft_udp_receive(udp, &request, 1, WEFT_FOREVER)) > 0) {
        if (request.size == 0)
            return -EPROTO;
        assert_int_equal(weft_udp_reply(udp, &request, &id, sizeof id, SOON), 0);
    }
    assert_int_equal(result, -ESHUTDOWN);
    return 0;
}

TEST(every_reactor_serves_and_a_flow_keeps_its_owner)
{
    weft_server *server;
    uint64_t owners = 0;

    assert_int_equal(weft_server_start_udp(&server, any_port, name_reactor, NULL), 0);
    for (int flow = 0; flow < 64; flow++) {
        weft_udp *udp = open_socket();
        unsigned ids[5];

        for (size_t i = 0; i < COUNT_OF(ids); i++) {
            send_to(udp, weft_server_address(server), "?", 1);
            assert_int_equal(weft_udp_read(udp, &ids[i], sizeof *ids, NULL, SOON), sizeof *ids);
            assert_int_equal(ids[i], ids[0]);
        }
        owners |= UINT64_C(1) << ids[0];
        weft_udp_close(udp);
    }
    assert_int_equal(__builtin_popcountll(owners), weft_reactor_count());

    weft_udp *udp = open_socket();

    send_to(udp, weft_server_address(server), "", 0);
    assert_int_equal(weft_server_wait(server), -EPROTO);
    weft_udp_close(udp);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_datagram_tells_where_and_when_and_whether_it_was_cut),
        cmocka_unit_test(overload_keeps_order_and_counts_every_drop),
        cmocka_unit_test(runs_of_datagrams_keep_their_sizes_addresses_and_order),
        cmocka_unit_test(a_sender_that_never_has_to_wait_still_shares_the_reactor),
        cmocka_unit_test(close_wakes_a_receiver_and_frees_the_port_at_once),
        cmocka_unit_test(every_reactor_serves_and_a_flow_keeps_its_owner),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
