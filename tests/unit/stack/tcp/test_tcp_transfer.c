/* Two stacks exchange streams over a link that one seed makes misbehave. */
#include "unit/stack/host.h"

enum { LINK_SLOTS = 4096 };

#define STEP (10 * WEFT_MILLISECOND)

struct scenario {
    uint64_t seed;
    uint32_t buffer;
    uint64_t size;
    unsigned fault_percent; /* for each of loss, duplication, delay and corruption */
    bool unscaled;
    uint32_t first_sequence; /* of the client, if not 0 */
};

struct direction {
    struct host *from;
    struct host *to;
    size_t delayed_count;
    struct {
        size_t size;
        uint8_t bytes[FRAME_CAPACITY];
    } delayed[LINK_SLOTS];
};

static void carry(struct direction *link, struct scenario *scenario)
{
    uint8_t frame[FRAME_CAPACITY];

    while (link->delayed_count > 0 && random_below(&scenario->seed, 4) > 0) {
        link->delayed_count--;
        host_input(link->to, link->delayed[link->delayed_count].bytes,
                   link->delayed[link->delayed_count].size);
    }
    for (size_t size; (size = host_output(link->from, frame));) {
        const bool is_arp = size < TRANSPORT_OFFSET + sizeof(struct tcp_header);
        const unsigned fault = is_arp || !scenario->fault_percent
                                   ? 4
                                   : random_below(&scenario->seed, 100) / scenario->fault_percent;

        if (fault == 0)
            continue;
        if (fault == 1)
            frame[sizeof(struct ether_header) +
                  random_below(&scenario->seed, size - sizeof(struct ether_header))] ^= 0x10;
        if ((fault == 2 || fault == 3) && link->delayed_count < LINK_SLOTS) {
            link->delayed[link->delayed_count].size = size;
            memcpy(link->delayed[link->delayed_count++].bytes, frame, size);
        }
        if (fault != 2)
            host_input(link->to, frame, size);
    }
}

static void use(struct peer_conn *conn, struct scenario *scenario)
{
    if (!conn || !conn->established)
        return;

    const uint64_t burst = random_below(&scenario->seed, 2 * (uint64_t)scenario->buffer);

    if (conn->written < scenario->size && conn->output.bytes < scenario->buffer) {
        conn_write_pattern(conn, MIN(burst, scenario->size - conn->written));
        if (conn->written == scenario->size)
            tcp_shutdown(&conn->tcp);
    }
    if (random_below(&scenario->seed, 3) == 0)
        conn_read_pattern(conn, MIN(burst, conn->input.bytes));
}

static bool is_done(const struct peer_conn *conn)
{
    return conn && conn->input.bytes == 0 && conn->closed;
}

/* The server's block that completed the handshake. A late copy of the SYN may make another. */
static struct peer_conn *accepted(const struct host *server)
{
    struct peer_conn *conn = server->conn;

    while (conn && !conn->established)
        conn = conn->older;
    return conn;
}

static struct peer_conn *connect_as_asked(struct host *client, const struct scenario *scenario)
{
    struct peer_conn *conn = host_connect(client, 2, HOST_PORT);
    struct tcp *tcp = &conn->tcp;

    tcp->scaling = !scenario->unscaled;
    if (scenario->first_sequence)
        tcp->snd_una = tcp->snd_nxt = scenario->first_sequence;
    return conn;
}

static void run(struct scenario scenario)
{
    static struct direction links[2];
    const uint64_t first_seed = scenario.seed;
    struct host *client = links[0].from = links[1].to = host_new(1, scenario.buffer);
    struct host *server = links[1].from = links[0].to = host_new(2, scenario.buffer);
    struct peer_conn *conn = connect_as_asked(client, &scenario);

    links[0].delayed_count = links[1].delayed_count = 0;
    for (weft_time now = client->stack.now; !is_done(conn) || !is_done(accepted(server));
         now += STEP) {
        if (now > 900 * WEFT_SECOND)
            fail_msg("seed %zu: stalled", (size_t)first_seed);
        stack_advance(&client->stack, now);
        stack_advance(&server->stack, now);
        use(conn, &scenario);
        carry(&links[0], &scenario);
        use(accepted(server), &scenario);
        carry(&links[1], &scenario);
    }
    if (conn->read != scenario.size || accepted(server)->read != scenario.size ||
        !conn->input_ended || !accepted(server)->input_ended)
        fail_msg("seed %zu: a stream is short", (size_t)first_seed);
    if (scenario.fault_percent == 0)
        assert_int_equal(
            client->counters.tcp_retransmit_timeouts + server->counters.tcp_retransmit_timeouts, 0);
    host_free(client);
    host_free(server);
}

TEST(every_buffer_size_carries_8_mib_across_the_sequence_wraps)
{
    const uint32_t buffers[] = {65535, 65536, 128 * KIB, 4 * MIB};

    for (size_t i = 0; i < 4 * COUNT_OF(buffers); i++)
        run((struct scenario){.seed = i,
                              .buffer = buffers[i / 4],
                              .size = 8 * MIB,
                              .unscaled = i & 1,
                              .first_sequence = (i & 2 ? UINT32_MAX : INT32_MAX) - 5000U});
}

TEST(streams_survive_loss_corruption_delay_and_duplication)
{
    for (uint64_t seed = 1; seed <= 300; seed++)
        run((struct scenario){.seed = seed << 32,
                              .buffer = 2000U << seed % 8,
                              .size = 1 + seed * 997,
                              .fault_percent = 1 + seed % 7,
                              .unscaled = seed % 5 == 0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_buffer_size_carries_8_mib_across_the_sequence_wraps),
        cmocka_unit_test(streams_survive_loss_corruption_delay_and_duplication),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
