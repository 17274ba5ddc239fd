/* Fibers, and the wait primitive. */
#include <fenv.h>
#include <signal.h>
#include <unistd.h>

#include "fiber/wait.h"
#include "support/in_runtime.h"

static char trace[16];

static int take_turns(void *letter)
{
    for (int i = 0; i < 2; i++) {
        trace[strlen(trace)] = *(const char *)letter;
        weft_yield();
    }
    return *(const char *)letter;
}

TEST(fibers_take_turns_and_return_results)
{
    weft_fiber *first = spawn(take_turns, &(char){'a'});
    weft_fiber *second = spawn(take_turns, &(char){'b'});

    assert_int_equal(join(second), 'b');
    assert_int_equal(join(first), 'a');
    assert_string_equal(trace, "abab");
}

static int sleep_for_ever(void *argument)
{
    const int result = weft_sleep(WEFT_FOREVER);

    assert_int_equal(weft_sleep(WEFT_FOREVER), -ECANCELED);
    assert_int_equal(weft_yield(), -ECANCELED);
    return result;
}

TEST(a_join_can_time_out_and_a_cancel_sticks)
{
    weft_fiber *parked = spawn(sleep_for_ever, NULL);

    assert_int_equal(weft_join(parked, NULL, BRIEFLY), -ETIMEDOUT);

    weft_fiber *unstarted = spawn(sleep_for_ever, NULL);

    weft_cancel(unstarted);
    weft_cancel(parked);
    assert_int_equal(join(parked), -ECANCELED);
    assert_int_equal(join(unstarted), -ECANCELED);
    assert_int_equal(weft_join(weft_self(), NULL, SOON), -EDEADLK);
}

static int yield_until_cancelled(void *argument)
{
    while (weft_yield() == 0) {
    }
    return 0;
}

TEST(sleep_is_never_short_nor_starved_by_busy_fibers)
{
    weft_fiber *busy = spawn(yield_until_cancelled, NULL);

    for (weft_time span = 0; span < 5 * WEFT_MILLISECOND; span = 3 * span + 1) {
        const weft_time start = weft_now();

        assert_int_equal(weft_sleep(span), 0);
        assert_true(weft_now() - start >= span);
    }
    weft_cancel(busy);
    join(busy);
    assert_int_equal(weft_after(WEFT_FOREVER), WEFT_FOREVER);
}

static int wait_on_both(void *argument)
{
    struct list *queues = argument;
    struct clause clauses[2];

    wait_add(current_scheduler, &clauses[0], &queues[0], 10);
    wait_add(current_scheduler, &clauses[1], &queues[1], 11);
    return wait_park(current_scheduler, "either", SOON);
}

TEST(the_first_clause_to_fire_wins_and_withdraws_the_rest)
{
    struct list queues[2];

    list_init(&queues[0]);
    list_init(&queues[1]);

    weft_fiber *fiber = spawn(wait_on_both, queues);

    weft_yield();
    wake_all(&queues[1]);
    assert_true(list_empty(&queues[0]));
    weft_cancel(fiber);
    assert_int_equal(join(fiber), 11);
}

static int fail_then_yield(void *path)
{
    const pid_t thread = gettid();

    assert_int_equal(chdir(path), -1);
    weft_yield();
    weft_call_on(weft_reactor_count() - 1, take_turns, &(char){0}, NULL, SOON);
    assert_int_equal(gettid(), thread);
    return errno;
}

TEST(each_fiber_keeps_its_errno_and_its_thread)
{
    weft_fiber *missing = spawn(fail_then_yield, (char[]){"/no/such/place"});
    weft_fiber *not_directory = spawn(fail_then_yield, (char[]){"/dev/null"});

    assert_int_equal(join(missing), ENOENT);
    assert_int_equal(join(not_directory), ENOTDIR);
}

static void set_flush_to_zero(void)
{
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8000);
#else
    uint64_t control;

    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
}

static int keep_modes(void *changed)
{
    volatile double tiny = 0x1p-1022;
    volatile double one = 1;

    if (changed) {
        fesetround(FE_DOWNWARD);
        set_flush_to_zero();
    } else {
        assert_string_equal(WEFT_TEXT("%.2f", 2 * one / 3), "0.67");
    }
    for (int i = 0; i < 200000; i++) {
        weft_yield();
        assert_int_equal(fegetround(), changed ? FE_DOWNWARD : FE_TONEAREST);
        assert_int_equal(one / 10 < 0.1, changed != NULL);
        assert_int_equal(tiny / 4 == 0, changed != NULL);
    }
    return 0;
}

static _Atomic int signals;

static void count_signal(int number)
{
    signals++;
}

TEST(each_fiber_keeps_its_floating_point_modes_under_signals)
{
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid()};
    timer_t timer;

    signal(SIGALRM, count_signal);
    assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 1}}, NULL);

    weft_fiber *changed = spawn(keep_modes, &timer);
    weft_fiber *plain = spawn(keep_modes, NULL);

    join(changed);
    join(plain);
    timer_delete(timer);
    assert_true(signals > 0);
}

static int descend(int depth)
{
    volatile char frame[300];

    frame[depth] = 1;
    return (depth == 0 ? weft_sleep(WEFT_FOREVER) : descend(depth - 1)) * frame[depth];
}

static int wait_deep_down(void *depth)
{
    return descend(*(int *)depth);
}

TEST(stacks_are_used_again_after_a_cancel_deep_down)
{
    const size_t mapped = current_scheduler->stacks[USUAL_STACK_POOL].mapped;

    for (int i = 0; i < 10000; i++) {
        weft_fiber *fiber = spawn(wait_deep_down, &(int){i % 100});

        weft_yield();
        weft_cancel(fiber);
        assert_int_equal(join(fiber), -ECANCELED);
    }
    assert_int_equal(current_scheduler->stacks[USUAL_STACK_POOL].mapped, mapped);
}

static int count_and_end(void *counter)
{
    ++*(_Atomic int *)counter;
    return 0;
}

TEST(a_burst_of_detached_fibers_gives_its_memory_back)
{
    const struct stack_pool *stacks = &current_scheduler->stacks[USUAL_STACK_POOL];
    _Atomic int ended = 0;

    for (int i = 0; i < 600; i++)
        assert_int_equal(weft_spawn(NULL, count_and_end, &ended), 0);
    await_value(&ended, 600);
    for (const weft_time deadline = SOON; stacks->count - stacks->cold > 64;
         weft_sleep(10 * WEFT_MILLISECOND))
        assert_true(weft_now() < deadline);
}

static int note_letter(void *letter)
{
    trace[strlen(trace)] = *(const char *)letter;
    return 0;
}

static int hand_back_and_forth(void *other)
{
    while (weft_yield_to(*(weft_fiber **)other) == 0) {
    }
    return 0;
}

TEST(a_fiber_hands_the_core_straight_to_another)
{
    memset(trace, 0, sizeof trace);

    weft_fiber *first = spawn(note_letter, &(char){'a'});
    weft_fiber *second = spawn(note_letter, &(char){'b'});

    assert_int_equal(weft_yield_to(second), 0);
    assert_string_equal(trace, "ba");
    assert_int_equal(weft_yield_to(first), -EAGAIN);
    assert_int_equal(weft_yield_to(weft_self()), 0);
    join(first);
    join(second);

    first = spawn(hand_back_and_forth, &second);
    second = spawn(hand_back_and_forth, &first);
    assert_int_equal(weft_sleep(WEFT_MILLISECOND), 0);
    weft_cancel(first);
    assert_int_equal(join(second), 0);
    join(first);
}

static void note_value(void *letter)
{
    weft_yield();
    note_letter(letter);
}

static const weft_key keys[] = {{note_value}, {note_value}};

static int keep_values(void *text)
{
    char *letters = text;

    assert_null(weft_key_get(&keys[0]));
    for (int i = 0; i < 3; i++)
        assert_int_equal(weft_key_set(&keys[i % 2], letters + i), 0);
    weft_yield();
    assert_ptr_equal(weft_key_get(&keys[0]), letters + 2);
    return 0;
}

TEST(each_fiber_and_each_call_has_its_own_values_until_it_ends)
{
    memset(trace, 0, sizeof trace);
    assert_int_equal(weft_key_set(&keys[0], (char[]){"!"}), 0);
    join(spawn(keep_values, (char[]){"abc"}));
    assert_int_equal(weft_call_on(0, keep_values, (char[]){"def"}, NULL, SOON), 0);
    assert_int_equal(weft_key_set(&keys[0], NULL), 0);
    assert_string_equal(trace, "abcdef!");
}

static int fill_stack(void *size)
{
    volatile char frame[*(size_t *)size];

    frame[0] = 1;
    return frame[0] + (int)(weft_self()->pool->size / KIB);
}

TEST(a_stack_has_the_size_that_was_asked_for)
{
    const size_t asked[] = {1, 16 * KIB + 1, 0, 3 * MIB, 64 * MIB};
    const size_t given[] = {16 * KIB, 32 * KIB, 256 * KIB, 4 * MIB, 64 * MIB};
    weft_fiber *fiber;

    for (size_t i = 0; i < COUNT_OF(asked); i++) {
        size_t used = given[i] - 10 * KIB;

        assert_int_equal(weft_spawn_with(&fiber, fill_stack, &used,
                                         &(weft_spawn_options){.stack_size = asked[i]}),
                         0);
        assert_int_equal(join(fiber), 1 + given[i] / KIB);
    }
    assert_int_equal(weft_spawn_with(&fiber, fill_stack, NULL,
                                     &(weft_spawn_options){.stack_size = 64 * MIB + 1}),
                     -EINVAL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fibers_take_turns_and_return_results),
        cmocka_unit_test(a_join_can_time_out_and_a_cancel_sticks),
        cmocka_unit_test(sleep_is_never_short_nor_starved_by_busy_fibers),
        cmocka_unit_test(the_first_clause_to_fire_wins_and_withdraws_the_rest),
        cmocka_unit_test(each_fiber_keeps_its_errno_and_its_thread),
        cmocka_unit_test(each_fiber_keeps_its_floating_point_modes_under_signals),
        cmocka_unit_test(stacks_are_used_again_after_a_cancel_deep_down),
        cmocka_unit_test(a_burst_of_detached_fibers_gives_its_memory_back),
        cmocka_unit_test(a_fiber_hands_the_core_straight_to_another),
        cmocka_unit_test(each_fiber_and_each_call_has_its_own_values_until_it_ends),
        cmocka_unit_test(a_stack_has_the_size_that_was_asked_for),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
