/* Shared buffers in a simulation: what stalled subscribers cost, and what bad links deliver. */
#include <errno.h>
#include <weft/tls.h>

#include "net/net.h"
#include "support/in_sim.h"

enum { MOST_SUBSCRIBERS = 10000, MOST_REACTORS = 2 };

/* One run. The server's reactors each list their own subscribers. */
static struct run {
    size_t subscribers;
    bool secure;
    int (*publish)(void);
    weft_conn *conns[MOST_REACTORS][MOST_SUBSCRIBERS];
    size_t counts[MOST_REACTORS];
    size_t served;
    uint64_t position; /* in the stream that all of them get */
    size_t size;       /* of the message that is being sent */
    size_t skipped;
} run;

static void unsubscribe(void *conn)
{
    weft_conn **conns = run.conns[weft_reactor_id()];
    const size_t last = --run.counts[weft_reactor_id()];
    size_t index = last;

    while (conns[index] != conn)
        index--;
    conns[index] = conns[last];
}

static int subscribe(weft_conn *conn, void *arg)
{
    if (weft_state(conn))
        return 0;
    run.conns[weft_reactor_id()][run.counts[weft_reactor_id()]++] = conn;
    run.served++;
    weft_set_state(conn, conn, unsubscribe);
    return weft_idle(conn, WEFT_FOREVER);
}

static int publish_when_all_are_there(void *arg)
{
    while (run.served < run.subscribers)
        CHECK(weft_sleep(WEFT_SECOND) == 0);
    CHECK(run.publish() == 0);
    weft_stop();
    return 0;
}

static int serve(void *arg)
{
    const weft_tls_config config = {.identity = {"edwards.pem", "edwards.key"}};
    weft_tls *tls = NULL;

    CHECK(weft_spawn(NULL, publish_when_all_are_there, NULL) == 0);
    if (!run.secure)
        return weft_serve(":7", subscribe, NULL);
    CHECK(weft_tls_server_new(&tls, &config) == 0);

    const int result = weft_tls_serve(":7", tls, subscribe, NULL);

    weft_tls_free(tls);
    return result;
}

static weft_conn *dial_server(void)
{
    weft_conn *conn = NULL;
    weft_tls *tls = NULL;

    if (!run.secure)
        return dial();
    CHECK(weft_tls_client_new(&tls, &(weft_tls_config){.ca_file = "root.pem"}) == 0);
    CHECK(weft_tls_connect(&conn, tls, SERVER ":7", NULL, WEFT_FOREVER) == 0);
    weft_tls_free(tls);
    return conn;
}

static int dial_all(void *arg)
{
    weft_sleep(WEFT_SECOND); /* while the server reads its files */
    for (size_t i = 0; i < run.subscribers; i++)
        dial_server();
    weft_select(&(weft_case){.stopping = true}, 1, WEFT_FOREVER);
    return 0;
}

static int broadcast_here(void *buffer)
{
    const unsigned id = weft_reactor_id();
    const ssize_t skipped =
        weft_broadcast(run.conns[id], run.counts[id], buffer, 0, run.size, SIZE_MAX, NULL);

    run.skipped += (size_t)MAX(skipped, 0);
    return (int)MIN(skipped, 0);
}

static int broadcast_next(size_t size)
{
    weft_buffer *buffer = NULL;
    int result = 0;

    CHECK(weft_buffer_new(&buffer, size) == 0);
    pattern_fill(buffer->data, run.position, run.size = size);
    run.position += size;
    CHECK(weft_call_on_all(broadcast_here, buffer, &result, WEFT_FOREVER) == 0);
    weft_buffer_release(buffer);
    return result;
}

static size_t memory_used(void)
{
    const struct reactor_group *group = reactor_for(__func__)->group;
    size_t used = group->memory.shared;

    for (unsigned id = 0; id < group->count; id++)
        used += group->reactors[id]->net->memory.used;
    return used;
}

/* Lets the subscribers fall silent, so that the test needs no memory for what they receive. */
static weft_sim_host *run_with_silent_subscribers(size_t budget)
{
    weft_sim_host *server =
        HOST(1, serve, .reactors = MOST_REACTORS, .memory = budget, .drain = WEFT_SECOND);
    weft_sim_host *subscribers = HOST(2, dial_all, .drain = WEFT_SECOND);

    while (run.served < run.subscribers)
        assert_int_equal(weft_sim_run(sim, 10 * WEFT_MILLISECOND), 0);
    weft_sim_crash(subscribers);
    assert_int_equal(weft_sim_wait(server, 10 * MINUTE), 0);
    return server;
}

#define LARGE_MESSAGE (4 * MIB)

static size_t growth;

static int abort_all_here(void *arg)
{
    const unsigned id = weft_reactor_id();

    for (size_t i = run.counts[id]; i-- > 0;) {
        CHECK(weft_backlog(run.conns[id][i]) >= LARGE_MESSAGE);
        weft_abort(run.conns[id][i]);
    }
    return 0;
}

static int measure_one_message(void)
{
    weft_sleep(3 * WEFT_SECOND);

    const size_t before = memory_used();

    CHECK(broadcast_next(LARGE_MESSAGE) == 0);
    weft_sleep(500 * WEFT_MILLISECOND);
    growth = memory_used() - before;
    CHECK(run.skipped == 0 && run.counts[0] > 0 && run.counts[1] > 0);
    for (unsigned id = 0; id < MOST_REACTORS; id++)
        CHECK(weft_call_on(id, abort_all_here, NULL, NULL, WEFT_FOREVER) == 0);
    weft_sleep(3 * WEFT_SECOND);
    CHECK(memory_used() <= before);
    return 0;
}

TEST(ten_thousand_stalled_subscribers_hold_one_copy)
{
    run = (struct run){.subscribers = 10000, .publish = measure_one_message};
    run_with_silent_subscribers(64 * MIB);
    /* Each has a slice, and now the state of its congestion controller. */
    assert_in_range(growth, LARGE_MESSAGE, LARGE_MESSAGE + run.subscribers * 200);
}

TEST(stalled_tls_subscribers_hold_one_copy_and_a_few_sealed_records_each)
{
    run = (struct run){.subscribers = 60, .secure = true, .publish = measure_one_message};
    run_with_silent_subscribers(64 * MIB);
    assert_in_range(growth, LARGE_MESSAGE, LARGE_MESSAGE + run.subscribers * 40 * KIB);
}

#define SMALL_BUDGET (16 * MIB)

static int publish_past_the_budget(void)
{
    weft_sleep(3 * WEFT_SECOND);
    CHECK(broadcast_next(SMALL_BUDGET) == -ENOMEM);
    for (unsigned i = 0; i < 1000; i++) {
        CHECK(broadcast_next(64 * KIB) == 0 && memory_used() < SMALL_BUDGET);
        weft_sleep(10 * WEFT_MILLISECOND);
    }
    CHECK(reactor_for(__func__)->group->memory.shared == 0);
    return 0;
}

TEST(subscribers_that_keep_too_many_buffers_give_way)
{
    run = (struct run){.subscribers = 100, .publish = publish_past_the_budget};
    assert_int_equal(
        weft_sim_counter(run_with_silent_subscribers(SMALL_BUDGET), "memory_evictions"), 100);
}

#define STREAM_SIZE MIB

static int publish_at_random(void)
{
    while (run.position < STREAM_SIZE) {
        const size_t size = 1 + weft_sim_random(sim, (size_t)1 << weft_sim_random(sim, 19));

        CHECK(broadcast_next(MIN(size, STREAM_SIZE - run.position)) == 0 && run.skipped == 0);
        weft_sleep((weft_time)weft_sim_random(sim, 2 * WEFT_MILLISECOND));
    }
    /* Odd seeds leave the rest to the close. */
    return weft_sim_seed(sim) % 2 ? 0 : weft_sleep(10 * MINUTE);
}

static int read_stream(void *arg)
{
    static uint8_t bytes[16 * KIB];
    size_t position = 0;

    weft_sleep(WEFT_SECOND);

    weft_conn *conn = dial_server();
    const weft_time deadline = weft_after(5 * MINUTE);

    for (ssize_t size; position < STREAM_SIZE; position += (size_t)size) {
        CHECK((size = weft_read(conn, bytes, sizeof bytes, deadline)) > 0);
        pattern_check(bytes, position, (size_t)size);
    }
    CHECK(weft_read(conn, bytes, 1, WEFT_FOREVER) == 0);
    return weft_close(conn, WEFT_FOREVER);
}

TEST(every_subscriber_gets_every_byte_over_bad_links)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        run = (struct run){.subscribers = 3, .secure = seed & 2, .publish = publish_at_random};
        assert_int_equal(weft_sim_new(&sim, seed), 0);
        set_links((weft_sim_link){.delay = WEFT_MILLISECOND, .loss = 0.02, .reorder = 0.02});
        HOST(1, serve, .reactors = MOST_REACTORS, .offload_checksums = seed > 4,
             .offload_segments = seed > 4, .drain = 5 * MINUTE);
        for (unsigned host = 2; host < 2 + run.subscribers; host++)
            HOST(host, read_stream);
        assert_int_equal(weft_sim_run(sim, WEFT_FOREVER), 0);
        assert_int_equal(end_now(), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(ten_thousand_stalled_subscribers_hold_one_copy),
        SIM_TEST(stalled_tls_subscribers_hold_one_copy_and_a_few_sealed_records_each),
        SIM_TEST(subscribers_that_keep_too_many_buffers_give_way),
        cmocka_unit_test(every_subscriber_gets_every_byte_over_bad_links),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
