/* The memory budget in a simulation: who gives way, who is refused, and what is given back. */
#include "net/net.h"
#include "support/in_sim.h"

#define BUDGET (8 * MIB)

static char bytes[256 * KIB];

/* What the server has seen. */
static struct seen {
    size_t evicted_sizes[512]; /* in order */
    size_t evicted;
    size_t most_used;
    size_t used;
} seen;

/* Writes as many bytes as the client asks for, and waits until it has taken them. */
static int send_as_asked(weft_conn *conn, void *arg)
{
    size_t size;

    while (weft_read_exact(conn, &size, sizeof size, WEFT_FOREVER) > 0) {
        ssize_t result = 0;

        for (size_t left = size; left > 0 && result >= 0; left -= (size_t)result)
            result = weft_write(conn, bytes, MIN(left, sizeof bytes), WEFT_FOREVER);
        if (weft_flush(conn, WEFT_FOREVER) == -ENOBUFS)
            seen.evicted_sizes[seen.evicted++] = size;
    }
    return 0;
}

static int watch_use(void *arg)
{
    const struct reactor_group *group = reactor_for(__func__)->group;

    while (weft_sleep(WEFT_MILLISECOND) == 0) {
        seen.used = 0;
        for (unsigned id = 0; id < group->count; id++)
            seen.used += group->reactors[id]->net->memory.used;
        seen.most_used = MAX(seen.most_used, seen.used);
    }
    return 0;
}

static int serve_sizes(void *arg)
{
    seen = (struct seen){0};
    CHECK(weft_spawn(NULL, watch_use, NULL) == 0);
    return weft_serve(":7", send_as_asked, NULL);
}

static weft_conn *ask_for(size_t size)
{
    weft_conn *conn = dial();

    weft_write(conn, &size, sizeof size, WEFT_FOREVER);
    return conn;
}

static bool takes_all(weft_conn *conn, size_t size, weft_time pause)
{
    for (ssize_t count; size > 0; size -= (size_t)count) {
        count = weft_read(conn, bytes, MIN(size, 32 * KIB), WEFT_FOREVER);
        if (count <= 0)
            return false;
        weft_sleep(pause);
    }
    return true;
}

/* The client's own window takes the first 256 KiB. */
#define LIGHT (256 * KIB + 60 * KIB)
#define HEAVY (256 * KIB + 200 * KIB)

static int stall_light_and_heavy(void *arg)
{
    weft_conn *light[20];

    for (size_t i = 0; i < COUNT_OF(light); i++)
        light[i] = ask_for(LIGHT);
    for (unsigned i = 0; i < 40; i++) {
        ask_for(HEAVY);
        weft_sleep(WEFT_SECOND);
    }
    for (size_t i = 0; i < COUNT_OF(light); i++)
        CHECK(takes_all(light[i], LIGHT, 0));
    return 0;
}

TEST(the_heaviest_stalled_connections_give_way_and_no_others)
{
    weft_sim_host *server = HOST(1, serve_sizes, .memory = BUDGET);

    assert_int_equal(weft_sim_wait(HOST(2, stall_light_and_heavy), 2 * MINUTE), 0);
    assert_in_range(seen.evicted, 10, 35);
    for (size_t i = 0; i < seen.evicted; i++)
        assert_int_equal(seen.evicted_sizes[i], HEAVY);
    assert_int_equal(weft_sim_counter(server, "memory_evictions"), seen.evicted);
    assert_int_equal(weft_sim_counter(server, "memory_refusals"), 0);
}

static int read_slowly(void *arg)
{
    CHECK(takes_all(ask_for(2 * MIB), 2 * MIB, 100 * WEFT_MILLISECOND));
    return 0;
}

static int flood_at_random(void *arg)
{
    weft_sleep(WEFT_SECOND);
    for (unsigned i = 0; i < 300; i++) {
        weft_conn *conn;
        const size_t size = weft_sim_random(sim, MIB);

        if (weft_connect(&conn, SERVER ":7", WEFT_FOREVER) == 0)
            weft_write(conn, &size, sizeof size, WEFT_FOREVER);
        weft_sleep((weft_time)weft_sim_random(sim, 4 * WEFT_MILLISECOND));
    }
    return weft_sleep(5 * WEFT_SECOND);
}

TEST(any_flood_stays_within_the_budget_spares_a_slow_reader_and_is_given_back)
{
    for (uint64_t seed = 1; seed <= 6; seed++) {
        assert_int_equal(weft_sim_new(&sim, seed), 0);
        HOST(1, serve_sizes, .memory = BUDGET, .reactors = 1 + seed % 3);

        weft_sim_host *reader = HOST(2, read_slowly);

        assert_int_equal(weft_sim_wait(HOST(3, flood_at_random), MINUTE), 0);
        assert_int_equal(weft_sim_wait(reader, MINUTE), 0);
        assert_in_range(seen.most_used, BUDGET / 4 * 3, BUDGET);
        assert_int_equal(weft_sim_run(sim, 5 * WEFT_SECOND), 0);
        assert_int_equal(seen.used, 0);
        assert_int_equal(end_now(), 0);
    }
}

static int connect_until_refused(void *arg)
{
    weft_conn *first = dial();
    weft_conn *conns[1000];
    size_t count = 0;

    while (ping(conns[count] = dial()) == 0)
        CHECK(++count < COUNT_OF(conns));
    CHECK(count > 300 && ping(first) == 0);
    for (size_t i = 0; i < count / 2; i++)
        weft_abort(conns[i]);
    weft_sleep(100 * WEFT_MILLISECOND);
    return ping_once(NULL);
}

TEST(with_nothing_stalled_new_connections_are_refused_until_there_is_room)
{
    weft_sim_host *server = HOST(1, serve_echo, .memory = BUDGET);

    assert_int_equal(weft_sim_wait(HOST(2, connect_until_refused), MINUTE), 0);
    assert_int_equal(weft_sim_counter(server, "memory_refusals"), 1);
    assert_int_equal(weft_sim_counter(server, "memory_evictions"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(the_heaviest_stalled_connections_give_way_and_no_others),
        cmocka_unit_test(any_flood_stays_within_the_budget_spares_a_slow_reader_and_is_given_back),
        SIM_TEST(with_nothing_stalled_new_connections_are_refused_until_there_is_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
