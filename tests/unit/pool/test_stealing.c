/* Subtasks, stealing, and the monitor's hand-over to spare threads. */
#include <unistd.h>

#include "in_pool.h"

enum { BLOCKERS = 64 };

static int offload(weft_pool *pool, int (*function)(void *), void *argument)
{
    int result;

    assert_int_equal(weft_offload_to(pool, function, argument, &result, SOON), 0);
    return result;
}

static int fibonacci(void *argument)
{
    const int n = *(const int *)argument;
    weft_subtask first;

    if (n < 2)
        return n;
    weft_subtask_spawn(&first, fibonacci, &(int){n - 1});

    const int second = fibonacci(&(int){n - 2});

    return weft_subtask_wait(&first) + second;
}

TEST(subtasks_give_their_results)
{
    for (unsigned threads = 1; threads <= 4; threads++)
        assert_int_equal(offload(POOL(.dispatch = MODE, .threads = threads), fibonacci, &(int){20}),
                         6765);
}

TEST(subtasks_need_no_spare_thread_and_no_pool)
{
    assert_int_equal(offload(POOL(.threads = 2, .max_threads = 2), fibonacci, &(int){20}), 6765);
    assert_int_equal(offload(POOL(.max_threads = 1), fibonacci, &(int){20}), 6765);
    assert_int_equal(fibonacci(&(int){10}), 55);
}

static int spawn_many(void *argument)
{
    enum { MANY = 3000 };
    static weft_subtask subtasks[MANY];
    _Atomic int runs = 0;
    int sum = 0;

    for (int i = 0; i < MANY; i++)
        weft_subtask_spawn(&subtasks[i], count, &runs);

    const int ran_at_once = runs;

    for (int i = 0; i < MANY; i++)
        sum += weft_subtask_wait(&subtasks[i * 7 % MANY]);
    assert_int_equal(sum, MANY * (MANY + 1) / 2);
    return MANY - ran_at_once;
}

TEST(past_the_bound_a_subtask_runs_at_once_and_any_order_of_waiting_works)
{
    assert_int_equal(offload(POOL(.max_threads = 1), spawn_many, NULL), 1024);
}

/* Its subtasks wait for each other, so each must be on a thread of its own. */
static int fan_out(void *argument)
{
    struct gate *gate = argument;
    weft_subtask subtasks[3];
    int sum = 0;

    for (size_t i = 0; i < COUNT_OF(subtasks); i++)
        weft_subtask_spawn(&subtasks[i], pass_gate, gate);
    for (size_t i = 0; i < COUNT_OF(subtasks); i++)
        sum += weft_subtask_wait(&subtasks[i]);
    return sum;
}

static weft_pool_stats fan_out_on(weft_pool *pool)
{
    struct gate gate = {0};
    struct work_item work_item = {pool, fan_out, &gate};

    work_item_start(&work_item);
    await_value(&gate.arrived, 3);
    gate.open = true;
    assert_int_equal(join(work_item.fiber), 0);
    assert_int_equal(work_item.result, 3 * 42);
    return weft_pool_read(pool);
}

TEST(idle_threads_steal_subtasks)
{
    const weft_pool_stats stats = fan_out_on(POOL(.threads = 4, .max_threads = 4));

    assert_true(stats.steals >= 2);
    assert_int_equal(stats.hand_overs, 0);
}

TEST(spares_run_the_subtasks_of_a_thread_that_blocks)
{
    assert_true(fan_out_on(POOL(.threads = 1)).hand_overs >= 1);
}

static void start_all(struct work_item *work_items, int size, struct work_item each)
{
    for (int i = 0; i < size; i++) {
        work_items[i] = each;
        work_item_start(&work_items[i]);
    }
}

static void open_and_join(struct gate *gate, const struct work_item *work_items, int size)
{
    gate->open = true;
    for (int i = 0; i < size; i++)
        assert_int_equal(join(work_items[i].fiber), 0);
    assert_int_equal(gate->arrived, size);
}

TEST(sixty_four_tasks_block_together_on_the_default_pool)
{
    struct work_item work_items[BLOCKERS];
    struct gate gate = {0};

    start_all(work_items, BLOCKERS,
              (struct work_item){weft_pool_find("default"), pass_gate, &gate});
    await_value(&gate.arrived, BLOCKERS);
    open_and_join(&gate, work_items, BLOCKERS);
}

TEST(spares_stop_at_the_limit_and_are_used_again)
{
    weft_pool *pool = POOL(.threads = 2, .max_threads = 5);
    struct work_item work_items[BLOCKERS];

    for (int round = 0; round < 2; round++) {
        struct gate gate = {0};

        start_all(work_items, BLOCKERS, (struct work_item){pool, pass_gate, &gate});
        await_value(&gate.arrived, 5);
        weft_sleep(20 * WEFT_MILLISECOND);
        assert_int_equal(gate.arrived, 5);
        assert_int_equal(weft_pool_read(pool).threads, 5);
        open_and_join(&gate, work_items, BLOCKERS);
        await_idle(pool, 5);
    }
}

static int compute_until_open(void *argument)
{
    struct gate *gate = argument;

    gate->arrived++;
    while (!atomic_load_explicit(&gate->open, memory_order_relaxed))
        continue;
    return 0;
}

TEST(a_long_task_does_not_hold_up_the_next)
{
    weft_pool *pool = POOL(.threads = 1);
    struct gate gate = {0};
    struct work_item hog = {pool, compute_until_open, &gate};
    _Atomic int runs = 0;

    work_item_start(&hog);
    await_value(&gate.arrived, 1);
    assert_int_equal(offload(pool, count, &runs), 1);
    assert_true(weft_pool_read(pool).hand_overs >= 1);
    open_and_join(&gate, &hog, 1);
}

TEST(a_task_is_withdrawn_from_a_run_queue_too)
{
    weft_pool *pool = POOL(.max_threads = 1);
    struct work_item work_items[8];
    struct gate gate = {0};

    /* The thread takes them from the pool's queue together, and stops in the first. */
    start_all(work_items, 8, (struct work_item){pool, pass_gate, &gate});
    await_value(&gate.arrived, 1);
    for (int i = 7; i > 0; i--) {
        weft_cancel(work_items[i].fiber);
        assert_int_equal(join(work_items[i].fiber), -ECANCELED);
    }
    assert_int_equal(weft_pool_read(pool).waiting, 0);
    open_and_join(&gate, work_items, 1);
}

static int nap(void *runs)
{
    usleep(500);
    return count(runs);
}

TEST(idle_spares_leave_and_others_start_in_their_place)
{
    weft_pool *pool = POOL(.threads = 2, .spare_idle = WEFT_MILLISECOND);
    struct work_item work_items[BLOCKERS];
    _Atomic int runs = 0;
    uint64_t seed = 1;
    int expected = 0;

    for (int round = 0; round < 2; round++) {
        struct gate gate = {0};

        start_all(work_items, 8, (struct work_item){pool, pass_gate, &gate});
        await_value(&gate.arrived, 8);
        open_and_join(&gate, work_items, 8);
        AWAIT(weft_pool_read(pool).threads == 2);
    }
    /* Work comes just as they leave. */
    for (int round = 0; round < 100; round++) {
        const int size = 1 + (int)random_below(&seed, 16);

        start_all(work_items, size, (struct work_item){pool, nap, &runs});
        for (int i = 0; i < size; i++)
            assert_int_equal(join(work_items[i].fiber), 0);
        expected += size;
        weft_sleep((weft_time)random_below(&seed, 2 * WEFT_MILLISECOND));
    }
    assert_int_equal(runs, expected);
    AWAIT(weft_pool_read(pool).threads == 2);
}

static void note_thread(void *id, int result)
{
    *(_Atomic int *)id = gettid();
}

TEST(a_spare_that_has_had_a_continuation_stays)
{
    weft_pool *pool = POOL(.threads = 1, .spare_idle = WEFT_MILLISECOND);
    _Atomic int ids[2][3] = {{0}};

    for (unsigned round = 0; round < 2; round++) {
        for (unsigned i = 0; i < 3; i++) {
            const weft_continuation then = {note_thread, &ids[round][i]};

            assert_int_equal(
                weft_schedule_on_thread(NULL, weft_pool_thread(pool, i), NULL, then, 0), 0);
            AWAIT(ids[round][i] != 0);
            assert_int_equal(ids[round][i], ids[0][i]);
        }
        weft_sleep(20 * WEFT_MILLISECOND);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_EACH_MODE(subtasks_give_their_results),
        cmocka_unit_test(subtasks_need_no_spare_thread_and_no_pool),
        cmocka_unit_test(past_the_bound_a_subtask_runs_at_once_and_any_order_of_waiting_works),
        cmocka_unit_test(idle_threads_steal_subtasks),
        cmocka_unit_test(spares_run_the_subtasks_of_a_thread_that_blocks),
        cmocka_unit_test(sixty_four_tasks_block_together_on_the_default_pool),
        cmocka_unit_test(spares_stop_at_the_limit_and_are_used_again),
        cmocka_unit_test(a_long_task_does_not_hold_up_the_next),
        cmocka_unit_test(a_task_is_withdrawn_from_a_run_queue_too),
        cmocka_unit_test(idle_spares_leave_and_others_start_in_their_place),
        cmocka_unit_test(a_spare_that_has_had_a_continuation_stays),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
