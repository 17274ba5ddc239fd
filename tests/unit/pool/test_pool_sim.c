/* Offloads in a simulation, which has no threads. */
#include <unistd.h>

#include "support/in_sim.h"

static int thread_id(void *argument)
{
    return gettid();
}

static int through_subtask(void *argument)
{
    weft_subtask subtask;

    weft_subtask_spawn(&subtask, thread_id, NULL);
    return weft_subtask_wait(&subtask);
}

static int use_pools(void *finished)
{
    const weft_time began = weft_now();
    weft_pool *pool;
    int thread = 0;

    CHECK(weft_offload(thread_id, NULL, &thread, began) == -ETIMEDOUT && thread == 0);
    CHECK(weft_offload(thread_id, NULL, &thread, WEFT_FOREVER) == 0 && thread == gettid());
    CHECK(weft_pool_new(&pool, &(weft_pool_config){"hashing"}) == 0);
    CHECK(weft_offload_to(pool, through_subtask, NULL, &thread, WEFT_FOREVER) == 0);
    CHECK(thread == gettid() && is_about(weft_now(), began, WEFT_MILLISECOND));
    CHECK(weft_schedule_on_pool(NULL, pool, NULL, (weft_continuation){0}, 0) == -ENOTSUP);
    CHECK(weft_pool_watch(pool, STDIN_FILENO, POLLIN, NULL, NULL) == -ENOTSUP);
    CHECK(weft_pool_stop(pool) == -ENOTSUP && weft_post(0, (weft_continuation){0}) == -ENOTSUP);
    CHECK(!weft_thread_self() && !weft_pool_thread(pool, 0));
    *(bool *)finished = true;
    return 0;
}

TEST(an_offload_runs_on_the_simulations_own_thread)
{
    bool finished = false;

    assert_int_equal(weft_sim_wait(HOST(1, use_pools, .arg = &finished), HOUR), 0);
    assert_true(finished);
}

int main(void)
{
    const struct CMUnitTest tests[] = {SIM_TEST(an_offload_runs_on_the_simulations_own_thread)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
