/* Semaphores, mutexes, conditions, wait groups and scopes. */
#include "support/in_runtime.h"
#include "support/slow_value.h"

static struct {
    weft_semaphore semaphore;
    weft_mutex mutex;
    weft_cond cond;
    weft_wait_group group;
    int arrived;
    int inside;
    int most_inside;
    int finished;
} shared;

static void reset(void)
{
    memset(&shared, 0, sizeof shared);
}

/* Stays across a wait, and checks that those who came first leave first. */
static void stay_inside(int ticket)
{
    shared.inside++;
    shared.most_inside = MAX(shared.most_inside, shared.inside);
    weft_yield();
    shared.inside--;
    assert_int_equal(shared.finished++, ticket);
    weft_wait_group_done(&shared.group);
}

static int use_semaphore(void *argument)
{
    const int ticket = shared.arrived++;

    assert_int_equal(weft_semaphore_acquire(&shared.semaphore, SOON), 0);
    stay_inside(ticket);
    weft_semaphore_release(&shared.semaphore);
    return 0;
}

static int use_mutex(void *argument)
{
    const int ticket = shared.arrived++;

    assert_int_equal(weft_mutex_lock(&shared.mutex, SOON), 0);
    assert_int_equal(weft_mutex_lock(&shared.mutex, SOON), -EDEADLK);
    stay_inside(ticket);
    weft_mutex_unlock(&shared.mutex);
    return 0;
}

static void run_crowd(int (*member)(void *))
{
    weft_wait_group_add(&shared.group, 20);
    assert_int_equal(weft_wait_group_wait(&shared.group, BRIEFLY), -ETIMEDOUT);
    for (int i = 0; i < 20; i++)
        assert_int_equal(weft_spawn(NULL, member, NULL), 0);
    assert_int_equal(weft_wait_group_wait(&shared.group, SOON), 0);
    assert_int_equal(shared.finished, 20);
}

TEST(a_semaphore_lets_in_its_count_in_order)
{
    reset();
    assert_int_equal(weft_semaphore_acquire(&shared.semaphore, BRIEFLY), -ETIMEDOUT);
    for (int i = 0; i < 3; i++)
        weft_semaphore_release(&shared.semaphore);
    run_crowd(use_semaphore);
    assert_int_equal(shared.most_inside, 3);
    assert_int_equal(shared.semaphore.count, 3);
}

TEST(a_mutex_lets_in_one_in_order)
{
    reset();
    run_crowd(use_mutex);
    assert_int_equal(shared.most_inside, 1);
}

static int await_signal(void *argument)
{
    assert_int_equal(weft_mutex_lock(&shared.mutex, SOON), 0);

    const int error = weft_cond_wait(&shared.cond, &shared.mutex, SOON);

    shared.finished++;
    weft_mutex_unlock(&shared.mutex); /* which would abort if it did not hold it */
    return error;
}

TEST(a_condition_wakes_one_or_all_and_even_a_cancelled_waiter_gets_its_mutex_back)
{
    weft_fiber *waiters[4];

    reset();
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        waiters[i] = spawn(await_signal, NULL);
    weft_yield();
    assert_int_equal(weft_mutex_lock(&shared.mutex, SOON), 0);
    weft_cancel(waiters[0]);
    weft_cond_signal(&shared.cond);
    weft_yield();
    assert_int_equal(shared.finished, 0);
    weft_mutex_unlock(&shared.mutex);
    assert_int_equal(join(waiters[0]), -ECANCELED);
    assert_int_equal(join(waiters[1]), 0);
    assert_int_equal(shared.finished, 2);
    weft_cond_broadcast(&shared.cond);
    assert_int_equal(join(waiters[2]) | join(waiters[3]), 0);
    assert_int_equal(weft_cond_wait(&shared.cond, NULL, BRIEFLY), -ETIMEDOUT);
}

/* It takes some turns to clean up, which its scope must wait for. */
static int linger(void *argument)
{
    const int error = weft_sleep(10 * WEFT_SECOND);

    weft_yield();
    shared.finished++;
    return error;
}

static int return_soon(void *result)
{
    weft_sleep(WEFT_MILLISECOND);
    shared.finished++;
    return *(int *)result;
}

static int spawn_lingerers(weft_scope *scope, void *argument)
{
    assert_int_equal(weft_scope_spawn(scope, linger, NULL), 0);
    return weft_scope_spawn(scope, linger, NULL);
}

static int run_inner_scope(void *argument)
{
    return weft_scope_run(spawn_lingerers, NULL, WEFT_FOREVER);
}

static int spawn_one_and_an_inner_scope(weft_scope *scope, void *result)
{
    weft_scope_spawn(scope, run_inner_scope, NULL);
    weft_scope_spawn(scope, return_soon, result);
    return linger(NULL);
}

TEST(the_first_error_cancels_the_rest_to_any_depth_and_comes_back_when_they_have_ended)
{
    reset();
    assert_int_equal(weft_scope_run(spawn_one_and_an_inner_scope, &(int){-EIO}, SOON), -EIO);
    assert_int_equal(shared.finished, 4);
    assert_int_equal(weft_sleep(1), 0); /* the parent is not cancelled */
}

static int spawn_ten(weft_scope *scope, void *result)
{
    for (int i = 0; i < 10; i++)
        weft_scope_spawn(scope, return_soon, result);
    return 0;
}

static int find_answer(weft_scope *scope, void *argument)
{
    spawn_lingerers(scope, NULL);
    weft_yield();
    weft_scope_cancel(scope);
    return weft_scope_spawn(scope, linger, NULL);
}

TEST(a_scope_ends_with_its_last_fiber_its_deadline_or_its_own_cancel)
{
    reset();
    assert_int_equal(weft_scope_run(spawn_ten, &(int){1}, SOON), 0);
    assert_int_equal(shared.finished, 10);
    assert_int_equal(weft_scope_run(spawn_lingerers, NULL, BRIEFLY), -ETIMEDOUT);
    assert_int_equal(shared.finished, 12);
    assert_int_equal(weft_scope_run(find_answer, NULL, SOON), 0);
    assert_int_equal(shared.finished, 15);
}

static int spawn_keeper(weft_scope *scope, void *destroyed)
{
    return weft_scope_spawn(scope, keep_value, destroyed);
}

static void start_keeper(void *destroyed, weft_continuation done)
{
    weft_start(keep_value, destroyed, done);
}

TEST(a_value_on_the_callers_stack_is_destroyed_before_the_caller_goes_on)
{
    _Atomic int destroyed = 0;

    assert_int_equal(weft_scope_run(spawn_keeper, &destroyed, SOON), 0);
    assert_int_equal(destroyed, 1);
    assert_int_equal(weft_await(start_keeper, &destroyed), 0);
    assert_int_equal(destroyed, 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_semaphore_lets_in_its_count_in_order),
        cmocka_unit_test(a_mutex_lets_in_one_in_order),
        cmocka_unit_test(
            a_condition_wakes_one_or_all_and_even_a_cancelled_waiter_gets_its_mutex_back),
        cmocka_unit_test(
            the_first_error_cancels_the_rest_to_any_depth_and_comes_back_when_they_have_ended),
        cmocka_unit_test(a_scope_ends_with_its_last_fiber_its_deadline_or_its_own_cancel),
        cmocka_unit_test(a_value_on_the_callers_stack_is_destroyed_before_the_caller_goes_on),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
