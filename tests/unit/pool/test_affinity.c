/* Each case of scheduling with affinity, on each kind of pool and on the reactors. Needs two. */
#include <pthread.h>

#include "in_pool.h"

enum { THE_REACTORS = WEFT_LEADER_FOLLOWERS + 1 };

#define ON_EACH_POOL(test) IN_EACH_MODE(test), IN_MODE(test, (weft_dispatch)THE_REACTORS)

struct probe {
    weft_thread *thread;
    weft_time time;
    int result;
    _Atomic int runs;
};

static void note(void *argument, int result)
{
    struct probe *probe = argument;

    probe->thread = weft_thread_self();
    probe->time = weft_now();
    probe->result = result;
    probe->runs++;
}

static weft_continuation noting(struct probe *probe)
{
    return (weft_continuation){note, probe};
}

static weft_thread *ran_on(struct probe *probe)
{
    await_value(&probe->runs, 1);
    assert_int_equal(probe->result, 0);
    return probe->thread;
}

static weft_pool *pool_for(void **state)
{
    return (int)MODE == THE_REACTORS ? weft_pool_find("reactors")
                                     : POOL(.dispatch = MODE, .threads = 2);
}

/* A thread of no pool that a test schedules on. */
static weft_thread *outsider(void)
{
    return weft_pool_thread(weft_pool_find("default"), 0);
}

struct request {
    weft_pool *pool;
    weft_affinity *affinity;
    struct probe probe;
};

static void schedule_request(void *argument, int result)
{
    struct request *request = argument;

    assert_int_equal(
        weft_schedule_on_pool(NULL, request->pool, request->affinity, noting(&request->probe), 0),
        0);
}

/* Has `caller` schedule on the pool, and returns where that ran. */
static weft_thread *from(weft_thread *caller, weft_pool *pool, weft_affinity *affinity)
{
    struct request request = {pool, affinity};

    assert_int_equal(
        weft_schedule_on_thread(NULL, caller, NULL, weft_then(schedule_request, &request, NULL), 0),
        0);
    return ran_on(&request.probe);
}

static void assert_follows(weft_thread *thread, const weft_thread *last, weft_pool *pool)
{
    assert_ptr_equal(weft_thread_pool(thread), pool);
    if (last)
        assert_ptr_equal(thread, weft_pool_thread(pool, 1 - weft_thread_index(last)));
}

TEST(no_affinity_from_outside_goes_round_and_becomes_the_affinity)
{
    weft_pool *pool = pool_for(state);
    weft_thread *last = NULL;

    for (int i = 0; i < 4; i++) {
        weft_affinity affinity = {0};
        weft_thread *thread = from(outsider(), pool, &affinity);

        assert_follows(thread, last, pool);
        assert_ptr_equal(weft_affinity_get(&affinity), thread);
        last = thread;
    }
}

TEST(no_affinity_from_inside_stays_and_becomes_the_affinity)
{
    weft_pool *pool = pool_for(state);

    for (unsigned i = 0; i < 4; i++) {
        weft_affinity affinity = {0};
        weft_thread *caller = weft_pool_thread(pool, i / 2);

        assert_ptr_equal(from(caller, pool, &affinity), caller);
        assert_ptr_equal(weft_affinity_get(&affinity), caller);
    }
}

TEST(an_affinity_in_another_pool_goes_round_whoever_calls_and_is_kept)
{
    weft_pool *pool = pool_for(state);
    weft_affinity affinity = {outsider()};
    weft_thread *last = NULL;

    for (int i = 0; i < 6; i++) {
        weft_thread *thread = from(i < 3 ? outsider() : weft_pool_thread(pool, 0), pool, &affinity);

        assert_follows(thread, last, pool);
        assert_ptr_equal(weft_affinity_get(&affinity), outsider());
        last = thread;
    }
}

TEST(an_affinity_in_the_pool_is_followed_whoever_calls)
{
    weft_pool *pool = pool_for(state);
    weft_thread *own = weft_pool_thread(pool, 1);
    weft_thread *const callers[] = {outsider(), outsider(), weft_pool_thread(pool, 0), own};
    weft_affinity affinity = {own};

    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_ptr_equal(from(callers[i], pool, &affinity), own);
        assert_ptr_equal(weft_affinity_get(&affinity), own);
    }
}

TEST(a_named_thread_sets_the_affinity_only_if_there_was_none)
{
    weft_pool *pool = pool_for(state);
    weft_affinity affinity = {0};

    for (unsigned i = 2; i-- > 0;) {
        weft_thread *named = weft_pool_thread(pool, i);
        struct probe probe = {0};

        assert_int_equal(weft_schedule_on_thread(NULL, named, &affinity, noting(&probe), 0), 0);
        assert_ptr_equal(ran_on(&probe), named);
        assert_ptr_equal(weft_affinity_get(&affinity), weft_pool_thread(pool, 1));
    }
}

TEST(its_own_thread_is_the_one_set_and_an_error_once_cleared)
{
    weft_thread *own = weft_pool_thread(pool_for(state), 1);
    weft_affinity affinity = {0};
    struct probe probe = {0};
    weft_ticket ticket;

    weft_affinity_set(&affinity, own);
    assert_int_equal(weft_schedule_on_affinity(NULL, &affinity, noting(&probe), 0), 0);
    assert_ptr_equal(ran_on(&probe), own);
    weft_affinity_clear(&affinity);
    assert_null(weft_affinity_get(&affinity));
    assert_int_equal(weft_schedule_on_affinity(&ticket, &affinity, noting(&probe), 0), -ESRCH);
    assert_false(weft_unschedule(ticket));
}

TEST(each_call_takes_a_delay_and_can_be_cancelled)
{
    enum { DELAY = 5 * WEFT_MILLISECOND };
    weft_pool *pool = pool_for(state);
    weft_thread *thread = weft_pool_thread(pool, 1);
    weft_affinity affinity = {thread};
    const weft_time began = weft_now();
    struct probe probes[2][3] = {0};
    weft_ticket tickets[2][3];

    /* The far ones first, so that the thread has to wake sooner than it had planned. */
    for (int i = 0; i < 2; i++) {
        const weft_time delay = i == 0 ? 100 * WEFT_SECOND : DELAY;
        weft_ticket *out = tickets[i];

        weft_schedule_on_pool(&out[0], pool, &affinity, noting(&probes[i][0]), delay);
        weft_schedule_on_thread(&out[1], thread, NULL, noting(&probes[i][1]), delay);
        weft_schedule_on_affinity(&out[2], &affinity, noting(&probes[i][2]), delay);
        weft_sleep(WEFT_MILLISECOND);
    }
    for (int call = 0; call < 3; call++) {
        assert_ptr_equal(ran_on(&probes[1][call]), thread);
        assert_true(probes[1][call].time >= began + DELAY);
        assert_false(weft_unschedule(tickets[1][call]));
        assert_true(weft_unschedule(tickets[0][call]));
        assert_false(weft_unschedule(tickets[0][call]));
        assert_int_equal(probes[0][call].runs, 0);
    }
}

TEST(an_old_handle_does_not_cancel_what_has_its_record_now)
{
    struct probe probe = {0};
    weft_ticket old;
    weft_ticket new;

    weft_schedule_on_thread(&old, weft_thread_self(), NULL, noting(&probe), 0);
    assert_true(weft_unschedule(old));
    weft_schedule_on_thread(&new, weft_thread_self(), NULL, noting(&probe), 0);
    assert_ptr_equal(new.record, old.record);
    assert_false(weft_unschedule(old));
    assert_ptr_equal(ran_on(&probe), weft_thread_self());
}

struct pinned {
    weft_pin pin;
    struct probe released;
};

static void release(weft_pin *pin)
{
    note(&container_of(pin, struct pinned, pin)->released, 0);
}

TEST(a_pin_is_dropped_at_home_after_a_run_a_cancel_or_a_refusal)
{
    weft_thread *thread = weft_pool_thread(pool_for(state), 1);
    struct pinned pinned = {0};
    struct probe probe = {0};
    weft_ticket ticket;

    weft_pin_init(&pinned.pin, release);
    weft_schedule_on_thread(&ticket, thread, NULL, weft_then(note, &probe, &pinned.pin),
                            WEFT_FOREVER);
    assert_true(weft_unschedule(ticket));
    assert_int_equal(
        weft_schedule_on_pool(NULL, NULL, NULL, weft_then(note, &probe, &pinned.pin), 0), -EINVAL);
    weft_schedule_on_thread(NULL, thread, NULL, weft_then(note, &probe, &pinned.pin), 0);
    weft_pin_drop(&pinned.pin);
    assert_ptr_equal(ran_on(&pinned.released), weft_thread_self());
    assert_int_equal(probe.runs, 1);
}

TEST(stopping_ends_a_delay_with_an_error_and_refuses_more)
{
    weft_pool *pool = pool_for(state);
    weft_affinity affinity = {0};
    struct probe probe = {0};

    weft_schedule_on_pool(NULL, pool, NULL, noting(&probe), WEFT_FOREVER);
    weft_pool_stop(pool);
    await_value(&probe.runs, 1);
    assert_int_equal(probe.result, -ESHUTDOWN);
    for (int i = 0; i < 2; i++)
        assert_int_equal(weft_schedule_on_pool(NULL, pool, &affinity, noting(&probe), 0),
                         -ESHUTDOWN);
    assert_null(weft_affinity_get(&affinity));
}

TEST(a_thread_takes_a_bounded_number)
{
    enum { BOUND = 65536 };
    weft_pool *pool = POOL(.threads = 1);
    struct probe probe = {0};

    for (int i = 0; i < BOUND; i++)
        assert_int_equal(weft_schedule_on_pool(NULL, pool, NULL, noting(&probe), WEFT_FOREVER), 0);
    assert_int_equal(weft_schedule_on_pool(NULL, pool, NULL, noting(&probe), 0), -ENOBUFS);
    weft_pool_stop(pool);
    await_value(&probe.runs, BOUND);
}

static int sleep_and_name(void *argument)
{
    return weft_sleep(WEFT_MILLISECOND) + 10 + (int)weft_reactor_id();
}

static void *visit(void *argument)
{
    struct probe *probe = argument;
    int result;

    assert_null(weft_thread_self());
    for (unsigned id = 0; id < 2; id++) {
        assert_int_equal(weft_call_in(id, sleep_and_name, NULL, &result, SOON), 0);
        assert_int_equal(result, 10 + id);
    }
    assert_int_equal(weft_call_in(2, sleep_and_name, NULL, &result, SOON), -EINVAL);
    assert_int_equal(weft_call_in(1, count, &probe->runs, &result, weft_now()), -ETIMEDOUT);
    assert_int_equal(weft_post(1, noting(probe)), 0);
    return NULL;
}

TEST(a_foreign_thread_calls_and_posts_to_a_reactor)
{
    struct probe probe = {0};
    pthread_t thread;

    pthread_create(&thread, NULL, visit, &probe);
    assert_ptr_equal(ran_on(&probe), weft_pool_thread(weft_pool_find("reactors"), 1));
    pthread_join(thread, NULL);
}

static void hold_thread(void *gate, int result)
{
    pass_gate(gate);
    ((struct gate *)gate)->arrived = 0;
}

static int call_briefly(void *runs)
{
    return weft_call_in(1, count, runs, NULL, BRIEFLY);
}

TEST(a_call_in_to_a_stuck_reactor_is_withdrawn)
{
    struct gate gate = {0};
    _Atomic int runs = 0;
    int result;

    assert_int_equal(weft_post(1, weft_then(hold_thread, &gate, NULL)), 0);
    await_value(&gate.arrived, 1);
    assert_int_equal(weft_offload(call_briefly, &runs, &result, SOON), 0);
    assert_int_equal(result, -ETIMEDOUT);
    gate.open = true;
    assert_int_equal(weft_call_on(1, sleep_and_name, NULL, NULL, SOON), 0);
    assert_int_equal(gate.arrived + runs, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POOL(no_affinity_from_outside_goes_round_and_becomes_the_affinity),
        ON_EACH_POOL(no_affinity_from_inside_stays_and_becomes_the_affinity),
        ON_EACH_POOL(an_affinity_in_another_pool_goes_round_whoever_calls_and_is_kept),
        ON_EACH_POOL(an_affinity_in_the_pool_is_followed_whoever_calls),
        ON_EACH_POOL(a_named_thread_sets_the_affinity_only_if_there_was_none),
        ON_EACH_POOL(its_own_thread_is_the_one_set_and_an_error_once_cleared),
        ON_EACH_POOL(each_call_takes_a_delay_and_can_be_cancelled),
        ON_EACH_POOL(a_pin_is_dropped_at_home_after_a_run_a_cancel_or_a_refusal),
        IN_EACH_MODE(stopping_ends_a_delay_with_an_error_and_refuses_more),
        cmocka_unit_test(an_old_handle_does_not_cancel_what_has_its_record_now),
        cmocka_unit_test(a_thread_takes_a_bounded_number),
        cmocka_unit_test(a_foreign_thread_calls_and_posts_to_a_reactor),
        cmocka_unit_test(a_call_in_to_a_stuck_reactor_is_withdrawn),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
