/* Leader/followers: descriptors, and the order of promotion. */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "in_pool.h"
#include "os/thread.h"
#include "pool/pool.h"

#define LEADERS(...) POOL(.dispatch = WEFT_LEADER_FOLLOWERS, __VA_ARGS__)

struct tap {
    weft_pool *pool;
    int ends[2];
    struct gate *gate; /* if not NULL, the handler stops at it */
    int ready;
    _Atomic int calls;
};

static void on_ready(void *argument, int ready)
{
    struct tap *tap = argument;

    assert_ptr_equal(weft_thread_pool(weft_thread_self()), tap->pool);
    tap->ready = ready;
    if (tap->gate)
        pass_gate(tap->gate);
    tap->calls++;
}

static int watch(struct tap *tap, void (*handler)(void *, int))
{
    return weft_pool_watch(tap->pool, tap->ends[0], POLLIN, handler, tap);
}

static void tap_open(struct tap *tap, weft_pool *pool, struct gate *gate)
{
    *tap = (struct tap){pool, .gate = gate};
    assert_int_equal(pipe(tap->ends), 0);
}

static void fill(const struct tap *tap)
{
    assert_int_equal(write(tap->ends[1], "x", 1), 1);
}

static void tap_close(const struct tap *tap)
{
    close(tap->ends[0]);
    close(tap->ends[1]);
}

TEST(a_watch_fires_once_when_its_descriptor_is_ready)
{
    struct tap tap;

    tap_open(&tap, LEADERS(.threads = 2), NULL);
    assert_int_equal(watch(&tap, on_ready), 0);
    assert_int_equal(watch(&tap, on_ready), -EEXIST);
    weft_sleep(5 * WEFT_MILLISECOND);
    assert_int_equal(tap.calls, 0);
    fill(&tap);
    await_value(&tap.calls, 1);
    assert_int_equal(tap.ready, POLLIN);
    weft_sleep(5 * WEFT_MILLISECOND);
    assert_int_equal(tap.calls, 1);
    close(tap.ends[1]);
    assert_int_equal(watch(&tap, on_ready), 0);
    await_value(&tap.calls, 2);
    assert_int_equal(tap.ready, POLLIN | POLLHUP);
    close(tap.ends[0]);
}

TEST(a_follower_leads_while_the_leader_handles_its_event)
{
    weft_pool *pool = LEADERS(.threads = 3);
    struct gate gate = {0};
    struct tap taps[4];

    for (int i = 0; i < 4; i++) {
        tap_open(&taps[i], pool, &gate);
        assert_int_equal(watch(&taps[i], on_ready), 0);
        fill(&taps[i]);
        await_value(&gate.arrived, MIN(i + 1, 3));
    }
    gate.open = true;
    for (int i = 0; i < 4; i++) {
        await_value(&taps[i].calls, 1);
        tap_close(&taps[i]);
    }
}

TEST(a_watch_is_taken_back_or_runs_and_never_both)
{
    struct tap tap;
    int expected = 0;

    tap_open(&tap, LEADERS(.threads = 2), NULL);
    assert_int_equal(watch(&tap, on_ready), 0);
    assert_true(weft_pool_unwatch(tap.pool, tap.ends[0]));
    assert_false(weft_pool_unwatch(tap.pool, tap.ends[0]));
    fill(&tap);
    for (int i = 0; i < 500; i++) {
        assert_int_equal(watch(&tap, on_ready), 0);
        for (const weft_time until = weft_after(i * 100L); weft_now() < until;)
            continue;
        expected += !weft_pool_unwatch(tap.pool, tap.ends[0]);
        await_value(&tap.calls, expected);
    }
    tap_close(&tap);
}

static void watch_again(void *argument, int ready)
{
    struct tap *tap = argument;

    tap->calls++;
    if (ready < 0 || watch(tap, watch_again) < 0)
        tap->calls = -1;
}

TEST(a_busy_descriptor_does_not_starve_tasks)
{
    struct tap tap;
    _Atomic int runs = 0;

    tap_open(&tap, LEADERS(.threads = 1), NULL);
    fill(&tap);
    assert_int_equal(watch(&tap, watch_again), 0);
    AWAIT(tap.calls > 10);
    assert_int_equal(weft_offload_to(tap.pool, count, &runs, NULL, SOON), 0);
    weft_pool_stop(tap.pool);
    await_value(&tap.calls, -1);
    tap_close(&tap);
}

TEST(stopping_ends_a_watch_with_an_error)
{
    struct tap tap;

    tap_open(&tap, LEADERS(.threads = 2), NULL);
    assert_int_equal(watch(&tap, on_ready), 0);
    weft_pool_stop(tap.pool);
    await_value(&tap.calls, 1);
    assert_int_equal(tap.ready, -ESHUTDOWN);
    assert_int_equal(watch(&tap, on_ready), -ESHUTDOWN);
    tap_close(&tap);
}

TEST(what_cannot_be_watched_says_why)
{
    weft_pool *pool = LEADERS(.threads = 1);
    const int file = open("/proc/self/exe", O_RDONLY);

    assert_int_equal(weft_pool_watch(pool, -1, POLLIN, on_ready, NULL), -EBADF);
    assert_int_equal(weft_pool_watch(pool, INT_MAX, POLLIN, on_ready, NULL), -EBADF);
    assert_int_equal(weft_pool_watch(pool, file, POLLIN, on_ready, NULL), -EPERM);
    assert_int_equal(weft_pool_watch(weft_pool_find("default"), 0, POLLIN, on_ready, NULL),
                     -ENOTSUP);
    assert_false(weft_pool_unwatch(pool, INT_MAX));
    close(file);
}

struct turn {
    struct gate gate;
    unsigned thread;
};

static int take_turn(void *argument)
{
    struct turn *turn = argument;

    turn->thread = weft_thread_index(weft_thread_self());
    return pass_gate(&turn->gate);
}

/* Has one task each hold all four threads, and says which thread took which. */
static void occupy(weft_pool *pool, struct work_item work_items[4], struct turn turns[4])
{
    for (int i = 0; i < 4; i++) {
        turns[i] = (struct turn){0};
        work_items[i] = (struct work_item){pool, take_turn, &turns[i]};
        work_item_start(&work_items[i]);
        await_value(&turns[i].gate.arrived, 1);
    }
}

/* The one free thread is past its task and sleeps, which only a leader does without being idle. */
static void await_lead(const weft_pool *pool)
{
    const struct pool_thread *first = &pool->threads[0];

    AWAIT(first->steps % 2 == 0 && thread_is_blocked(first->id));
}

/* Threads 0 to 3 come free in that order, so 0 leads. Returns who handles the next four events. */
static unsigned order_of(weft_pool *pool)
{
    struct work_item work_items[4];
    struct turn turns[4];
    unsigned order = 0;

    occupy(pool, work_items, turns);
    for (unsigned i = 0; i < 4; i++) {
        assert_int_equal(turns[i].thread, i);
        turns[i].gate.open = true;
        assert_int_equal(join(work_items[i].fiber), 0);
        if (i == 0)
            await_lead(pool);
        await_idle(pool, i);
    }
    occupy(pool, work_items, turns);
    for (unsigned i = 0; i < 4; i++) {
        order = order << 4 | turns[i].thread;
        turns[i].gate.open = true;
        assert_int_equal(join(work_items[i].fiber), 0);
    }
    return order;
}

TEST(followers_are_promoted_in_the_order_asked_for)
{
    weft_pool *ranked = LEADERS(.threads = 4, .promotion = WEFT_PROMOTE_PRIORITY);

    assert_int_equal(order_of(LEADERS(.threads = 4, .promotion = WEFT_PROMOTE_FIFO)), 0x0123);
    assert_int_equal(order_of(LEADERS(.threads = 4, .promotion = WEFT_PROMOTE_LIFO)), 0x0321);
    weft_thread_set_priority(weft_pool_thread(ranked, 2), 5);
    assert_int_equal(order_of(ranked), 0x0213);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_watch_fires_once_when_its_descriptor_is_ready),
        cmocka_unit_test(a_follower_leads_while_the_leader_handles_its_event),
        cmocka_unit_test(a_watch_is_taken_back_or_runs_and_never_both),
        cmocka_unit_test(a_busy_descriptor_does_not_starve_tasks),
        cmocka_unit_test(stopping_ends_a_watch_with_an_error),
        cmocka_unit_test(what_cannot_be_watched_says_why),
        cmocka_unit_test(followers_are_promoted_in_the_order_asked_for),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
