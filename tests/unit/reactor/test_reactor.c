/* Calls between reactors, and per-reactor state. Needs two reactors. */
#include <sched.h>
#include <stdatomic.h>

#include "support/in_runtime.h"

static int own_cpu(void *argument)
{
    cpu_set_t set;

    sched_getaffinity(0, sizeof set, &set);
    assert_int_equal(CPU_COUNT(&set), 1);
    *(unsigned *)argument = weft_reactor_id();
    return sched_getcpu();
}

TEST(a_call_runs_on_the_reactor_asked_for)
{
    int cpus[2];
    unsigned id;

    for (unsigned reactor = 0; reactor < 2; reactor++) {
        assert_int_equal(weft_call_on(reactor, own_cpu, &id, &cpus[reactor], SOON), 0);
        assert_int_equal(id, reactor);
    }
    assert_int_not_equal(cpus[0], cpus[1]);
    assert_int_equal(weft_call_on(weft_reactor_count(), own_cpu, &id, NULL, SOON), -EINVAL);
}

static int count_and_name(void *counter)
{
    ++*(_Atomic int *)counter;
    return -(int)weft_reactor_id();
}

TEST(a_call_on_all_gives_the_first_result)
{
    _Atomic int calls = 0;
    int result;

    assert_int_equal(weft_call_on_all(count_and_name, &calls, &result, SOON), 0);
    assert_int_equal(calls, weft_reactor_count());
    assert_int_equal(result, -1);
}

TEST(a_call_on_each_reaches_only_those_listed)
{
    const unsigned reactors[] = {1, weft_reactor_count()};
    _Atomic int calls = 0;
    int result;

    assert_int_equal(weft_call_on_each(reactors, 2, count_and_name, &calls, NULL, SOON), -EINVAL);
    assert_int_equal(weft_call_on_each(reactors, 0, count_and_name, &calls, NULL, SOON), 0);
    assert_int_equal(weft_call_on_each(reactors, 1, count_and_name, &calls, &result, SOON), 0);
    assert_int_equal(calls, 1);
    assert_int_equal(result, -1);
}

/* Blocks the whole reactor while the gate is 1. */
static int hold_reactor(void *gate)
{
    for (*(_Atomic int *)gate = 1; *(_Atomic int *)gate == 1;)
        sched_yield();
    return 42;
}

static int call_holder(void *gate)
{
    int result;
    const int error = weft_call_on(1, hold_reactor, gate, &result, SOON);

    return error ? error : result;
}

TEST(a_call_is_withdrawn_only_before_it_starts)
{
    _Atomic int gate = 0;
    _Atomic int calls = 0;
    weft_fiber *holder = spawn(call_holder, &gate);

    await_value(&gate, 1);
    for (int i = 0; i < 600; i++)
        assert_int_equal(weft_call_on(1, count_and_name, &calls, NULL, 0), -ETIMEDOUT);
    weft_cancel(holder);
    assert_int_equal(weft_join(holder, NULL, BRIEFLY), -ETIMEDOUT);
    gate = 2;
    assert_int_equal(join(holder), 42);
    assert_int_equal(weft_call_on(1, count_and_name, &calls, NULL, SOON), 0);
    assert_int_equal(calls, 1);
}

enum { CALLERS = 1000, CALLS_EACH = 20 };

static int call_the_other(void *counter)
{
    for (int i = 0; i < CALLS_EACH; i++)
        assert_int_equal(weft_call_on(1 - weft_reactor_id(), count_and_name, counter, NULL, SOON),
                         0);
    return 0;
}

static int flood(void *counter)
{
    weft_fiber *callers[CALLERS];

    if (weft_reactor_id() > 1)
        return 0;
    for (int i = 0; i < CALLERS; i++)
        callers[i] = spawn(call_the_other, counter);
    for (int i = 0; i < CALLERS; i++)
        join(callers[i]);
    return weft_counter("mailbox_full") == 0;
}

TEST(overfull_rings_lose_nothing_in_either_direction)
{
    _Atomic int calls = 0;
    int never_full;

    assert_int_equal(weft_call_on_all(flood, &calls, &never_full, SOON), 0);
    assert_int_equal(calls, 2 * CALLERS * CALLS_EACH);
    assert_false(never_full);
}

static _Atomic int live_states;

static int set_up(void *own, void *fail_on)
{
    assert_int_equal(*(unsigned *)own, 0);
    if (fail_on && *(unsigned *)fail_on == weft_reactor_id())
        return -EIO;
    *(unsigned *)own = 100 + weft_reactor_id();
    live_states++;
    return weft_sleep(WEFT_MILLISECOND);
}

static int sleep_for_ever(void *argument)
{
    return weft_sleep(WEFT_FOREVER);
}

static int leave_a_fiber(void *argument)
{
    return weft_spawn(NULL, sleep_for_ever, NULL);
}

static void tear_down(void *own, void *argument)
{
    assert_int_equal(weft_call_on_all(leave_a_fiber, NULL, NULL, SOON), 0);
    assert_int_equal(*(unsigned *)own, 100 + weft_reactor_id());
    assert_int_equal(weft_sleep(WEFT_MILLISECOND), 0);
    live_states--;
}

static int read_state(void *local)
{
    return (int)*(unsigned *)weft_local_get(local);
}

TEST(each_reactor_has_its_own_state_or_none_does)
{
    weft_local *local;
    int value;

    assert_int_equal(weft_local_new(&local, sizeof(unsigned), set_up, tear_down, &(unsigned){1}),
                     -EIO);
    assert_int_equal(live_states, 0);
    assert_int_equal(weft_local_new(&local, sizeof(unsigned), set_up, tear_down, NULL), 0);
    assert_int_equal(live_states, weft_reactor_count());
    assert_int_equal(weft_call_on(1, read_state, local, &value, SOON), 0);
    assert_int_equal(value, 101);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_runs_on_the_reactor_asked_for),
        cmocka_unit_test(a_call_on_all_gives_the_first_result),
        cmocka_unit_test(a_call_on_each_reaches_only_those_listed),
        cmocka_unit_test(a_call_is_withdrawn_only_before_it_starts),
        cmocka_unit_test(overfull_rings_lose_nothing_in_either_direction),
        cmocka_unit_test(each_reactor_has_its_own_state_or_none_does),
    };
    const int status = run_in_runtime(argc, argv, tests, COUNT_OF(tests));

    assert_int_equal(live_states, 0);
    return status;
}
