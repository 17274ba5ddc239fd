/* Continuations, pins, and the adaptors between callbacks and fibers. */
#include "fiber/scheduler.h"
#include "support/in_runtime.h"

struct record {
    weft_pin pin;
    _Atomic int calls;
    _Atomic int releases;
    int result;
    weft_time at;
    weft_ticket ticket;
};

static void release(weft_pin *pin)
{
    container_of(pin, struct record, pin)->releases++;
}

static void note(void *argument, int result)
{
    struct record *record = argument;

    assert_int_equal(record->releases, 0);
    record->calls++;
    record->result = result;
    record->at = weft_now();
}

/* The continuation has the only reference. */
static weft_continuation pinned(void (*function)(void *, int), struct record *record)
{
    *record = (struct record){0};
    weft_pin_init(&record->pin, release);

    const weft_continuation then = weft_then(function, record, &record->pin);

    weft_pin_drop(&record->pin);
    return then;
}

TEST(a_pin_is_released_by_its_last_holder)
{
    struct record record;
    const weft_continuation then = pinned(note, &record);

    weft_pin_hold(&record.pin);
    weft_continue(then, 0);
    assert_true(record.calls == 1 && record.releases == 0);
    weft_pin_drop(&record.pin);
    assert_int_equal(record.releases, 1);
}

TEST(a_continuation_runs_after_its_delay_on_the_loop_and_then_lets_go)
{
    struct record soon;
    struct record later;
    const uint64_t fibers_made = current_scheduler->last_id;
    const weft_time began = weft_now();

    assert_int_equal(weft_schedule(&later.ticket, pinned(note, &later), WEFT_MILLISECOND), 0);
    assert_int_equal(weft_schedule(NULL, pinned(note, &soon), 0), 0);
    assert_int_equal(soon.calls, 0);
    await_value(&later.releases, 1);
    assert_true(soon.calls == 1 && soon.releases == 1 && later.calls == 1);
    assert_true(soon.at <= later.at && later.at >= began + WEFT_MILLISECOND);
    assert_int_equal(current_scheduler->last_id, fibers_made);
}

TEST(a_ticket_cancels_its_own_continuation_or_nothing)
{
    struct record first;
    struct record second;

    for (weft_time delay = 0; delay <= WEFT_MILLISECOND; delay += WEFT_MILLISECOND) {
        weft_schedule(&first.ticket, pinned(note, &first), delay);
        assert_true(weft_unschedule(first.ticket));
        assert_int_equal(first.releases, 1);
        weft_schedule(&second.ticket, pinned(note, &second), delay);
        assert_ptr_equal(first.ticket.record, second.ticket.record);
        assert_false(weft_unschedule(first.ticket));
        await_value(&second.calls, 1);
        assert_false(weft_unschedule(second.ticket));
        assert_int_equal(first.calls, 0);
    }
    assert_false(weft_unschedule((weft_ticket){0}));
}

static void stop_at_three(void *argument, int result)
{
    struct record *record = argument;

    if (record->calls == 2)
        assert_true(weft_unschedule(record->ticket));
    note(record, result);
}

TEST(a_repeat_skips_what_it_missed_and_can_cancel_itself)
{
    struct record record;

    assert_int_equal(weft_repeat(&record.ticket, pinned(note, &record), 0), -EINVAL);
    assert_int_equal(record.releases, 1);
    weft_repeat(&record.ticket, pinned(stop_at_three, &record), 2 * WEFT_MILLISECOND);

    const weft_time busy_until = weft_after(10 * WEFT_MILLISECOND);

    while (weft_now() < busy_until) {
    }
    await_value(&record.releases, 1);
    assert_int_equal(record.calls, 3);
    assert_true(record.at > busy_until + 2 * WEFT_MILLISECOND);
}

static void add_at_once(int a, long b, weft_continuation done)
{
    weft_continue(done, a + (int)b);
}

static void finish_later(weft_time delay, weft_ticket *ticket, weft_continuation done)
{
    weft_schedule(ticket, done, delay);
}

WEFT_BLOCKING_VERSION(add, add_at_once, int, long);
WEFT_BLOCKING_VERSION(finish, finish_later, weft_time, weft_ticket *);

static int count(void *counter)
{
    return ++*(_Atomic int *)counter;
}

TEST(a_callback_that_fires_at_once_costs_no_switch)
{
    const int64_t slices_before = weft_counter("slices_used");
    int64_t switches = 0;

    for (int i = 0; i < 1000; i++) {
        _Atomic int others = 0;
        weft_fiber *other = spawn(count, &others);

        assert_int_equal(add(i, 2), i + 2);
        switches += others;
        join(other);
    }
    assert_in_range(switches, 0, MIN(weft_counter("slices_used") - slices_before, 900));
}

static int finish_in_an_hour(void *ticket)
{
    return finish(3600 * WEFT_SECOND, ticket);
}

TEST(an_await_outlasts_a_cancel_and_ends_if_its_continuation_is_discarded)
{
    weft_ticket ticket;
    weft_fiber *fiber = spawn(finish_in_an_hour, &ticket);

    assert_int_equal(finish(WEFT_MILLISECOND, NULL), 0);
    weft_cancel(fiber);
    assert_int_equal(weft_join(fiber, NULL, BRIEFLY), -ETIMEDOUT);
    weft_unschedule(ticket);
    assert_int_equal(join(fiber), -ECANCELED);
}

/* A million frames would not fit any stack here. */
static void go_on(void *steps, int left)
{
    ++*(_Atomic int *)steps;
    if (left > 1)
        add_at_once(left, -1, weft_then(go_on, steps, NULL));
}

TEST(a_chain_of_callbacks_that_fire_at_once_does_not_recurse_without_bound)
{
    _Atomic int steps = 0;

    go_on(&steps, 1000000);
    assert_in_range(steps, 32, 34);
    await_value(&steps, 1000000);
}

static int sleep_and_measure(weft_time duration, const char *text, int a, int b, int c, int d)
{
    weft_sleep(duration);
    return (int)strlen(text) * 10000 + a * 1000 + b * 100 + c * 10 + d;
}

WEFT_CALLBACK_VERSION(measure_later, sleep_and_measure, weft_time, const char *, int, int, int,
                      int);
WEFT_BLOCKING_VERSION(measure, measure_later, weft_time, const char *, int, int, int, int);

static void begin_measuring(void *record, int result)
{
    measure_later(WEFT_MILLISECOND, "four", 1, 2, 3, 4, pinned(note, record));
}

TEST(callback_code_calls_a_blocking_function_and_the_adaptors_compose)
{
    struct record record = {0};

    weft_schedule(NULL, weft_then(begin_measuring, &record, NULL), 0);
    await_value(&record.releases, 1);
    assert_int_equal(record.result, 41234);
    assert_int_equal(measure(0, "a", 5, 6, 7, 8), 15678);

    weft_set_limits(&(weft_limits){.max_fibers = 1});
    weft_start(count, NULL, pinned(note, &record));
    assert_true(record.result == -EAGAIN && record.releases == 1);
    weft_set_limits(&(weft_limits){0});
}

static void try_twice(void *chan, int result)
{
    assert_int_equal(weft_chan_send(chan, &result, 0), 0);
    assert_int_equal(weft_chan_send(chan, &result, 0), -ETIMEDOUT);
}

TEST(a_continuation_can_try_a_call_with_a_deadline_that_has_passed)
{
    weft_chan *chan;
    int item;

    weft_chan_new(&chan, sizeof item, 1);
    weft_continue(weft_then(try_twice, chan, NULL), 7);
    assert_int_equal(weft_chan_recv(chan, &item, SOON), 0);
    assert_int_equal(item, 7);
    weft_chan_free(chan);
}

static void schedule_again(void *ticket, int result)
{
    weft_schedule(ticket, weft_then(schedule_again, ticket, NULL), 0);
}

TEST(one_that_schedules_itself_starves_nobody)
{
    _Atomic int calls = 0;
    weft_ticket ticket;

    schedule_again(&ticket, 0);
    assert_int_equal(weft_sleep(WEFT_MILLISECOND), 0);
    assert_int_equal(weft_call_on(0, count, &calls, NULL, SOON), 0);
    assert_true(weft_unschedule(ticket));
}

static struct record left_pending;

TEST(shutdown_discards_what_is_pending)
{
    static weft_ticket ticket;

    weft_schedule(NULL, pinned(note, &left_pending), 3600 * WEFT_SECOND);
    assert_int_equal(weft_spawn(NULL, finish_in_an_hour, &ticket), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pin_is_released_by_its_last_holder),
        cmocka_unit_test(a_continuation_runs_after_its_delay_on_the_loop_and_then_lets_go),
        cmocka_unit_test(a_ticket_cancels_its_own_continuation_or_nothing),
        cmocka_unit_test(a_repeat_skips_what_it_missed_and_can_cancel_itself),
        cmocka_unit_test(a_callback_that_fires_at_once_costs_no_switch),
        cmocka_unit_test(an_await_outlasts_a_cancel_and_ends_if_its_continuation_is_discarded),
        cmocka_unit_test(a_chain_of_callbacks_that_fire_at_once_does_not_recurse_without_bound),
        cmocka_unit_test(callback_code_calls_a_blocking_function_and_the_adaptors_compose),
        cmocka_unit_test(a_continuation_can_try_a_call_with_a_deadline_that_has_passed),
        cmocka_unit_test(one_that_schedules_itself_starves_nobody),
        cmocka_unit_test(shutdown_discards_what_is_pending),
    };
    const int status = run_in_runtime(argc, argv, tests, COUNT_OF(tests));

    return status || left_pending.calls != 0 || left_pending.releases != 1;
}
