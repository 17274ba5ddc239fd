/* Offloads and pools, in each way to dispatch. */
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "in_pool.h"

/* A pool whose one thread is held at the gate. */
struct jam {
    weft_pool *pool;
    struct gate gate;
    struct work_item work_item;
};

static void jam(struct jam *jam, weft_pool_config config)
{
    config.threads = config.max_threads = 1;
    *jam = (struct jam){new_pool(config)};
    jam->work_item = (struct work_item){jam->pool, pass_gate, &jam->gate};
    work_item_start(&jam->work_item);
    await_value(&jam->gate.arrived, 1);
}

static void unjam(struct jam *jam)
{
    jam->gate.open = true;
    assert_int_equal(join(jam->work_item.fiber), 0);
    assert_int_equal(jam->work_item.result, 42);
}

static void queue_counts(struct jam *jam, struct work_item *work_items, size_t size,
                         _Atomic int *runs)
{
    for (size_t i = 0; i < size; i++) {
        work_items[i] = (struct work_item){jam->pool, count, runs};
        work_item_start(&work_items[i]);
        AWAIT(weft_pool_read(jam->pool).waiting == i + 1);
    }
}

static int note_cpus(void *cpus)
{
    sched_getaffinity(0, sizeof(cpu_set_t), cpus);
    return gettid();
}

static int offload_from_here(void *argument)
{
    const pid_t reactor = gettid();
    cpu_set_t own;
    cpu_set_t theirs;
    cpu_set_t allowed;
    int thread;

    note_cpus(&own);
    assert_int_equal(weft_offload(note_cpus, &theirs, &thread, SOON), 0);
    assert_int_not_equal(thread, reactor);
    assert_int_equal(gettid(), reactor);
    sched_getaffinity(getpid(), sizeof allowed, &allowed);
    if (CPU_COUNT(&allowed) == (int)weft_reactor_count())
        return !CPU_EQUAL(&theirs, &allowed);
    CPU_AND(&own, &own, &theirs);
    return CPU_COUNT(&own);
}

TEST(a_task_keeps_off_the_reactors_cpus_and_its_fiber_resumes_at_home)
{
    int result;

    assert_int_equal(weft_call_on_all(offload_from_here, NULL, &result, SOON), 0);
    assert_int_equal(result, 0);
}

TEST(threads_start_on_demand)
{
    weft_pool *pool = POOL(.dispatch = MODE, .threads = 6);
    struct gate gate = {0};
    struct work_item work_items[6];

    assert_int_equal(weft_pool_read(pool).threads, 0);
    for (int i = 0; i < 6; i++) {
        work_items[i] = (struct work_item){pool, pass_gate, &gate};
        work_item_start(&work_items[i]);
        await_value(&gate.arrived, i + 1);
        assert_in_range(weft_pool_read(pool).threads, i + 1, i + 3);
    }
    gate.open = true;
    for (int i = 0; i < 6; i++)
        assert_int_equal(join(work_items[i].fiber), 0);
}

TEST(a_task_is_withdrawn_only_before_it_starts)
{
    struct jam jammed;
    struct work_item queued[2];
    _Atomic int runs = 0;

    jam(&jammed, (weft_pool_config){.dispatch = MODE});
    assert_int_equal(weft_offload_to(jammed.pool, count, &runs, NULL, BRIEFLY), -ETIMEDOUT);
    queue_counts(&jammed, queued, 2, &runs);
    weft_cancel(queued[0].fiber);
    assert_int_equal(join(queued[0].fiber), -ECANCELED);
    assert_int_equal(weft_pool_read(jammed.pool).waiting, 1);
    weft_cancel(jammed.work_item.fiber);
    assert_int_equal(weft_join(jammed.work_item.fiber, NULL, BRIEFLY), -ETIMEDOUT);
    unjam(&jammed);
    assert_int_equal(join(queued[1].fiber), 0);
    assert_int_equal(runs, 1);
}

TEST(a_task_that_is_late_or_cancelled_from_the_start_never_runs)
{
    _Atomic int runs = 0;
    struct work_item work_item = {weft_pool_find("default"), count, &runs};

    for (int i = 0; i < 100; i++)
        assert_int_equal(weft_offload(count, &runs, NULL, weft_now()), -ETIMEDOUT);
    work_item_start(&work_item);
    weft_cancel(work_item.fiber);
    assert_int_equal(join(work_item.fiber), -ECANCELED);
    assert_int_equal(runs, 0);
}

TEST(a_deadline_holds_while_the_reactor_is_too_busy_to_see_it)
{
    struct jam jammed;
    _Atomic int runs = 0;

    jam(&jammed, (weft_pool_config){.dispatch = MODE});

    struct work_item work_item = {jammed.pool, count, &runs, weft_after(50 * WEFT_MILLISECOND)};

    work_item_start(&work_item);
    AWAIT(weft_pool_read(jammed.pool).waiting == 1 || weft_now() > work_item.deadline);
    while (weft_now() <= work_item.deadline)
        usleep(1000);
    jammed.gate.open = true;
    usleep(10000);
    assert_int_equal(join(work_item.fiber), -ETIMEDOUT);
    unjam(&jammed);
    assert_int_equal(runs, 0);
}

TEST(a_full_queue_holds_callers_back_in_order)
{
    struct jam jammed;
    struct work_item work_items[5];
    _Atomic int runs = 0;

    jam(&jammed, (weft_pool_config){.dispatch = MODE, .queue_limit = 2});
    queue_counts(&jammed, work_items, 5, &runs);
    assert_int_equal(weft_pool_read(jammed.pool).overflows, 3);
    assert_int_equal(
        weft_offload_to(jammed.pool, count, &runs, NULL, weft_after(100 * WEFT_MILLISECOND)),
        -ENOBUFS);
    unjam(&jammed);
    for (int i = 0; i < 5; i++) {
        assert_int_equal(join(work_items[i].fiber), 0);
        assert_int_equal(work_items[i].result, i + 1);
    }
}

TEST(a_full_queue_can_refuse_at_once)
{
    struct jam jammed;
    struct work_item work_items[2];
    _Atomic int runs = 0;

    jam(&jammed, (weft_pool_config){.dispatch = MODE, .queue_limit = 2, .refuse_when_full = true});
    queue_counts(&jammed, work_items, 2, &runs);
    assert_int_equal(weft_offload_to(jammed.pool, count, &runs, NULL, WEFT_FOREVER), -ENOBUFS);
    unjam(&jammed);
    assert_int_equal(join(work_items[0].fiber) | join(work_items[1].fiber), 0);
    assert_int_equal(weft_offload_to(jammed.pool, count, &runs, NULL, SOON), 0);
    assert_int_equal(runs, 3);
}

TEST(a_stopped_pool_refuses_more_and_runs_what_it_has)
{
    struct jam jammed;
    struct work_item work_items[3];
    _Atomic int runs = 0;
    cpu_set_t cpus;
    int thread;

    jam(&jammed, (weft_pool_config){.dispatch = MODE});
    queue_counts(&jammed, work_items, 2, &runs);
    work_items[2] = (struct work_item){jammed.pool, note_cpus, &cpus};
    work_item_start(&work_items[2]);
    AWAIT(weft_pool_read(jammed.pool).waiting == 3);
    assert_int_equal(weft_pool_stop(jammed.pool), 0);
    assert_int_equal(weft_offload_to(jammed.pool, count, &runs, &thread, SOON), -ESHUTDOWN);
    unjam(&jammed);
    for (int i = 0; i < 3; i++)
        assert_int_equal(join(work_items[i].fiber), 0);
    assert_int_equal(runs, 2);
    thread = work_items[2].result;
    AWAIT(access(WEFT_TEXT("/proc/self/task/%d", thread), F_OK) < 0);
}

TEST(a_pool_is_found_by_name_until_it_stops)
{
    const weft_pool_config config = {"hashing"};
    weft_pool *pool;
    weft_pool *second;

    assert_null(weft_pool_find("hashing"));
    assert_int_equal(weft_pool_new(&pool, &config), 0);
    assert_ptr_equal(weft_pool_find("hashing"), pool);
    assert_int_equal(weft_pool_new(&second, &config), -EEXIST);
    assert_int_equal(weft_pool_stop(pool), 0);
    assert_null(weft_pool_find("hashing"));
    assert_int_equal(weft_pool_new(&second, &config), 0);
    assert_int_equal(weft_pool_stop(weft_pool_find("reactors")), -EINVAL);
    assert_int_equal(weft_offload_to(weft_pool_find("reactors"), count, NULL, NULL, SOON), -EINVAL);
    assert_int_equal(weft_offload_to(weft_pool_find("absent"), count, NULL, NULL, SOON), -EINVAL);
}

TEST(a_wrong_configuration_is_refused)
{
    const weft_pool_config wrong[] = {
        {NULL},
        {""},
        {"a name of more than thirty-one bytes"},
        {"mode", 3},
        {"order", .promotion = 3},
        {"many", .threads = 4097},
        {"few", .threads = 3, .max_threads = 2},
        {"idle", .spare_idle = -1},
        {"spares", WEFT_HALF_SYNC, .threads = 2, .max_threads = 3},
    };
    weft_pool *pool;

    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(weft_pool_new(&pool, &wrong[i]), -EINVAL);
}

/* No address space has room for such a stack, so pthread_create fails as it does at a limit. */
static void allow_threads(bool allowed)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, allowed ? 8 * MIB : (size_t)1 << 60);
    assert_int_equal(pthread_setattr_default_np(&attributes), 0);
    pthread_attr_destroy(&attributes);
}

TEST(a_pool_that_can_start_no_thread_refuses_until_it_can)
{
    weft_pool *pool = POOL(.dispatch = MODE);
    weft_affinity affinity = {0};
    _Atomic int runs = 0;

    allow_threads(false);
    assert_int_equal(weft_offload_to(pool, count, &runs, NULL, WEFT_FOREVER), -EAGAIN);
    assert_int_equal(weft_schedule_on_pool(NULL, pool, &affinity, (weft_continuation){0}, 0),
                     -EAGAIN);
    assert_null(weft_affinity_get(&affinity));
    assert_int_equal(weft_pool_watch(pool, STDERR_FILENO, POLLOUT, NULL, NULL),
                     MODE == WEFT_LEADER_FOLLOWERS ? -EAGAIN : -ENOTSUP);
    assert_int_equal(weft_pool_read(pool).waiting, 0);
    allow_threads(true);
    assert_int_equal(weft_offload_to(pool, count, &runs, NULL, SOON), 0);
    assert_int_equal(runs, 1);
}

TEST(tasks_wait_for_the_threads_that_there_are_when_no_more_can_start)
{
    weft_pool *pool = POOL(.dispatch = MODE, .threads = 4);
    struct gate gate = {0};
    struct work_item work_items[8];
    _Atomic int runs = 0;

    assert_int_equal(weft_offload_to(pool, count, &runs, NULL, SOON), 0);
    allow_threads(false);

    const unsigned threads = weft_pool_read(pool).threads;

    for (size_t i = 0; i < COUNT_OF(work_items); i++) {
        work_items[i] = (struct work_item){pool, pass_gate, &gate};
        work_item_start(&work_items[i]);
    }
    await_value(&gate.arrived, (int)threads);
    AWAIT(weft_pool_read(pool).waiting == COUNT_OF(work_items) - threads);
    gate.open = true;
    for (size_t i = 0; i < COUNT_OF(work_items); i++)
        assert_int_equal(join(work_items[i].fiber), 0);
    assert_int_equal(gate.arrived, COUNT_OF(work_items));
    assert_int_equal(weft_pool_read(pool).threads, threads);
    allow_threads(true);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_task_keeps_off_the_reactors_cpus_and_its_fiber_resumes_at_home),
        IN_EACH_MODE(threads_start_on_demand),
        IN_EACH_MODE(a_task_is_withdrawn_only_before_it_starts),
        cmocka_unit_test(a_task_that_is_late_or_cancelled_from_the_start_never_runs),
        IN_EACH_MODE(a_deadline_holds_while_the_reactor_is_too_busy_to_see_it),
        IN_EACH_MODE(a_full_queue_holds_callers_back_in_order),
        IN_EACH_MODE(a_full_queue_can_refuse_at_once),
        IN_EACH_MODE(a_stopped_pool_refuses_more_and_runs_what_it_has),
        cmocka_unit_test(a_pool_is_found_by_name_until_it_stops),
        cmocka_unit_test(a_wrong_configuration_is_refused),
        IN_EACH_MODE(a_pool_that_can_start_no_thread_refuses_until_it_can),
        IN_EACH_MODE(tasks_wait_for_the_threads_that_there_are_when_no_more_can_start),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
