/* Pools round the start and the end of the runtime, which each test runs for itself. */
#include <unistd.h>

#include "in_pool.h"
#include "pool/pools.h"

static int run(int (*start)(void *), void *argument)
{
    char name[] = "test";

    return weft_main(1, (char *[]){name, NULL}, start, argument);
}

static int do_nothing(void *argument)
{
    return 0;
}

TEST(calls_are_refused_before_and_after_the_runtime)
{
    weft_pool *pool;

    for (int i = 0; i < 2; i++) {
        assert_int_equal(weft_call_in(0, do_nothing, NULL, NULL, WEFT_FOREVER), -ESHUTDOWN);
        assert_int_equal(weft_post(0, (weft_continuation){0}), -ESHUTDOWN);
        assert_int_equal(weft_pool_new(&pool, &(weft_pool_config){"early"}), -ESHUTDOWN);
        assert_null(weft_pool_find("default"));
        assert_int_equal(run(do_nothing, NULL), 0);
    }
}

struct ending {
    _Atomic int continued;
    _Atomic int cleaned_up;
    weft_ticket ticket;
};

static void continue_late(void *argument, int result)
{
    struct ending *ending = argument;

    usleep(5000);
    assert_int_equal(result, -ESHUTDOWN);
    ending->continued++;
}

static void clean_up(void *local, void *argument)
{
    struct ending *ending = argument;

    assert_int_equal(ending->continued, 2);
    assert_int_equal(weft_offload(count, &ending->cleaned_up, NULL, SOON), 0);
    assert_int_equal(weft_post(0, (weft_continuation){0}), -ESHUTDOWN);
}

static int leave_work_behind(void *argument)
{
    struct ending *ending = argument;
    const weft_continuation then = {continue_late, ending};
    weft_local *local;

    assert_false(weft_unschedule(ending->ticket));
    assert_int_equal(weft_local_new(&local, 1, NULL, clean_up, ending), 0);
    assert_int_equal(weft_schedule_on_pool(NULL, POOL(.threads = 1), NULL, then, WEFT_FOREVER), 0);
    return weft_schedule_on_thread(&ending->ticket, weft_thread_self(), NULL, then, WEFT_FOREVER);
}

TEST(continuations_end_before_a_teardown_which_can_still_offload)
{
    struct ending first = {0};

    assert_int_equal(run(leave_work_behind, &first), 0);
    assert_true(first.cleaned_up > 0);

    struct ending second = {.ticket = first.ticket};

    assert_int_equal(run(leave_work_behind, &second), 0);
}

static int stop_and_go_on(void *finished)
{
    weft_stop();
    usleep(50000);
    return count(finished);
}

static int offload_across_shutdown(void *finished)
{
    return weft_offload(stop_and_go_on, finished, NULL, WEFT_FOREVER);
}

TEST(shutdown_waits_for_a_task_that_has_started)
{
    _Atomic int finished = 0;

    assert_int_equal(run(offload_across_shutdown, &finished), 0);
    assert_int_equal(finished, 1);
}

enum { NAME_THREADS = 16, NAMES_QUEUED = 1024 };

static struct gate slow_names;
static _Atomic int names_done;

static void look_up(struct task *task)
{
    pass_gate(&slow_names);
    names_done++;
}

static int fill_names(void *argument)
{
    static struct task tasks[NAME_THREADS + NAMES_QUEUED];

    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        tasks[i].run = look_up;
        assert_int_equal(pool_submit(pools.names, &tasks[i]), 0);
        if (i < NAME_THREADS)
            await_value(&slow_names.arrived, (int)i + 1);
    }
    return pool_submit(pools.names, &(struct task){.run = look_up}) != -ENOBUFS;
}

TEST(shutdown_does_not_wait_for_look_ups_and_loses_none)
{
    assert_int_equal(run(fill_names, NULL), 0);
    slow_names.open = true;
    for (const weft_time deadline = SOON; names_done < NAME_THREADS + NAMES_QUEUED; usleep(1000))
        assert_true(weft_now() < deadline);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_are_refused_before_and_after_the_runtime),
        cmocka_unit_test(continuations_end_before_a_teardown_which_can_still_offload),
        cmocka_unit_test(shutdown_waits_for_a_task_that_has_started),
        cmocka_unit_test(shutdown_does_not_wait_for_look_ups_and_loses_none),
    };

    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
