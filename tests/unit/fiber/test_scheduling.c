/* Slices, groups and limits, simulated: computing is reading the clock, and order is exact. */
#include <math.h>

#include "fiber/scheduler.h"
#include "support/in_sim.h"

#define SLICE WEFT_MILLISECOND

static uint64_t seed;

static void compute(weft_time duration)
{
    for (const weft_time until = weft_after(duration); weft_now() < until;) {
    }
}

static weft_fiber *spawn_in(const weft_group *group, int (*function)(void *), void *argument)
{
    weft_fiber *fiber;

    CHECK(weft_spawn_with(&fiber, function, argument, &(weft_spawn_options){.group = group}) == 0);
    return fiber;
}

static int stop(weft_fiber *fiber)
{
    int result;

    weft_cancel(fiber);
    CHECK(weft_join(fiber, &result, WEFT_FOREVER) == 0);
    return result;
}

static void run(int (*start)(void *), void *argument)
{
    assert_int_equal(weft_sim_wait(HOST(2, start, argument), MINUTE), 0);
}

enum call { CHECKPOINT, CHANNEL, SELECT, SEMAPHORE, MUTEX, WRITE, AWAIT, YIELD, CALLS };

struct hog {
    enum call call;
    weft_time step;
    bool stopped;
    weft_time used;
};

static void answer_at_once(void *argument, weft_continuation done)
{
    weft_continue(done, 0);
}

/* None of its calls ever has to wait. */
static int hog(void *argument)
{
    struct hog *self = argument;
    weft_conn *conn = self->call == WRITE ? dial() : NULL;
    weft_semaphore semaphore = {.count = SIZE_MAX};
    weft_mutex mutex = {0};
    weft_chan *chan;

    CHECK(weft_chan_new(&chan, 0, 1 << 30) == 0);
    for (; !self->stopped; self->used += self->step) {
        compute(self->step);
        if (self->call == CHECKPOINT)
            weft_checkpoint();
        else if (self->call == CHANNEL)
            weft_chan_send(chan, NULL, WEFT_FOREVER);
        else if (self->call == SELECT)
            weft_select(&(weft_case){.send = chan}, 1, WEFT_FOREVER);
        else if (self->call == SEMAPHORE)
            weft_semaphore_acquire(&semaphore, WEFT_FOREVER);
        else if (self->call == MUTEX && weft_mutex_lock(&mutex, WEFT_FOREVER) == 0)
            weft_mutex_unlock(&mutex);
        else if (self->call == WRITE)
            weft_write(conn, "x", 1, WEFT_FOREVER);
        else if (self->call == AWAIT)
            weft_await(answer_at_once, NULL);
        else
            weft_yield();
    }
    weft_chan_free(chan);
    if (conn)
        weft_abort(conn);
    return 0;
}

static int ping_beside_hogs(void *argument)
{
    weft_conn *conn = dial();

    for (enum call call = CHECKPOINT; call < CALLS; call++) {
        for (weft_time step = WEFT_MICROSECOND; step < SLICE; step *= 20) {
            struct hog work = {call, step};
            weft_fiber *fiber = spawn_in(NULL, hog, &work);

            /* The first slow step after a stride of quick ones is the monitor's to catch. */
            while (work.used == 0)
                weft_sleep(SLICE);
            for (int i = 0; i < 3; i++) {
                const weft_time began = weft_now();

                CHECK(ping(conn) == 0);
                CHECK(weft_now() - began < 5 * (SLICE + step));
            }
            work.stopped = true;
            stop(fiber);
        }
    }
    CHECK(weft_counter("slices_used") > 0);
    return weft_close(conn, WEFT_FOREVER);
}

TEST(input_is_polled_whichever_call_a_busy_fiber_makes)
{
    HOST(1, serve_echo);
    run(ping_beside_hogs, NULL);
}

static int compete(void *argument)
{
    static weft_group groups[3];
    const unsigned *shares = argument;
    struct hog hogs[3][4];
    weft_fiber *fibers[3][4];
    size_t counts[3];
    weft_time total = 0;

    /* Neither the number of a group's fibers nor how they yield may matter. */
    for (size_t g = 0; g < 3; g++) {
        groups[g].shares = shares[g];
        counts[g] = 1 + random_below(&seed, 4);
        for (size_t i = 0; i < counts[g]; i++) {
            hogs[g][i] = (struct hog){random_below(&seed, 2) ? YIELD : CHECKPOINT,
                                      (1 + random_below(&seed, 300)) * WEFT_MICROSECOND};
            fibers[g][i] = spawn_in(&groups[g], hog, &hogs[g][i]);
        }
    }
    weft_sleep(200 * WEFT_MILLISECOND);

    weft_time used[3] = {0};

    for (size_t g = 0; g < 3; g++) {
        for (size_t i = 0; i < counts[g]; i++) {
            hogs[g][i].stopped = true;
            used[g] += hogs[g][i].used;
        }
        total += used[g];
        CHECK(is_about(weft_group_time(&groups[g]), used[g], used[g] / 8 + 4 * SLICE));
    }
    for (size_t g = 0; g < 3; g++) {
        CHECK(fabs((double)used[g] / (double)total -
                   (double)shares[g] / (shares[0] + shares[1] + shares[2])) < 0.03);
        for (size_t i = 0; i < counts[g]; i++)
            stop(fibers[g][i]);
    }
    return 0;
}

TEST(groups_get_the_core_in_proportion_to_their_shares)
{
    run(compete, (unsigned[]){1, 2, 7});
    for (unsigned host = 3; host < 8; host++) {
        unsigned shares[] = {1 + random_below(&seed, 1000), 1 + random_below(&seed, 1000),
                             1 + random_below(&seed, 1000)};

        assert_int_equal(weft_sim_wait(HOST(host, compete, shares), MINUTE), 0);
    }
}

static int arrive_late(void *argument)
{
    static const weft_group early = {"early"};
    static const weft_group late = {"late"};
    struct hog first = {CHECKPOINT, 10 * WEFT_MICROSECOND};
    struct hog second = first;

    CHECK(weft_group_enter(&late) == 0 && weft_group_enter(NULL) == 0);

    weft_fiber *fibers[] = {spawn_in(&early, hog, &first), NULL};

    weft_sleep(100 * WEFT_MILLISECOND);
    first.used = 0;
    fibers[1] = spawn_in(&late, hog, &second);
    weft_sleep(50 * WEFT_MILLISECOND);
    CHECK(llabs(first.used - second.used) < 3 * SLICE);
    first.stopped = second.stopped = true;
    return stop(fibers[0]) + stop(fibers[1]);
}

TEST(a_group_saves_nothing_up_while_it_is_idle)
{
    run(arrive_late, NULL);
}

static const weft_group urgent = {"urgent", .urgent = true};

static weft_time longest_sleep(void)
{
    weft_time longest = 0;

    for (int i = 0; i < 10; i++) {
        const weft_time began = weft_now();

        weft_sleep(WEFT_MICROSECOND);

        const weft_time slept = weft_now() - began;

        longest = MAX(longest, slept);
    }
    return longest;
}

static int jump_the_queue(void *argument)
{
    struct hog work = {CHECKPOINT, 10 * WEFT_MICROSECOND};
    weft_fiber *fibers[10];

    for (size_t i = 0; i < COUNT_OF(fibers); i++)
        fibers[i] = spawn_in(NULL, hog, &work);
    CHECK(longest_sleep() > 9 * SLICE);
    CHECK(weft_group_enter(&urgent) == 0);
    CHECK(longest_sleep() < SLICE + SLICE / 10);

    /* Even one that never rests leaves the others half. */
    work.used = 0;
    for (const weft_time until = weft_after(40 * SLICE); weft_now() < until;)
        weft_checkpoint();
    CHECK(is_about(work.used, 18 * SLICE, 3 * SLICE));
    work.stopped = true;
    for (size_t i = 0; i < COUNT_OF(fibers); i++)
        stop(fibers[i]);
    return 0;
}

TEST(an_urgent_fiber_waits_for_one_slice_and_starves_nobody)
{
    run(jump_the_queue, NULL);
}

static int note(void *flag)
{
    return *(bool *)flag = true;
}

static int wake_urgent_work(void *argument)
{
    static weft_group others[15];
    bool ran = false;
    weft_fiber *fiber = spawn_in(&urgent, note, &ran);

    weft_semaphore_acquire(&(weft_semaphore){.count = 1}, WEFT_FOREVER);
    CHECK(ran && stop(fiber));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK(weft_group_enter(&others[i]) == (i < 14 ? 0 : -ENOSPC));
    return weft_spawn_with(NULL, note, &ran, &(weft_spawn_options){.group = &others[14]}) + ENOSPC;
}

TEST(ordinary_work_makes_way_at_its_next_call_and_groups_are_bounded)
{
    run(wake_urgent_work, NULL);
}

static int start_too_late(void *argument)
{
    bool ran[2] = {false};
    weft_fiber *fibers[2];
    int results[2];

    for (int i = 0; i < 2; i++)
        weft_spawn_with(&fibers[i], note, &ran[i],
                        &(weft_spawn_options){.start_by = weft_after(i ? MINUTE : SLICE)});
    compute(2 * SLICE);
    for (int i = 0; i < 2; i++)
        weft_join(fibers[i], &results[i], WEFT_FOREVER);
    CHECK(!ran[0] && results[0] == -ETIMEDOUT && ran[1] && results[1] == 1);

    /* The call is delivered in the turn that its deadline passes, so only its target can tell. */
    CHECK(weft_call_on(0, note, &ran[0], NULL, weft_now()) == -ETIMEDOUT && !ran[0]);
    return weft_counter("expired") >= 1 ? 0 : -EPROTO;
}

TEST(work_that_is_still_queued_at_its_deadline_is_not_run)
{
    run(start_too_late, NULL);
}

static int park(void *argument)
{
    return weft_sleep(WEFT_FOREVER);
}

static int serve_within(void *limits)
{
    CHECK(weft_set_limits(limits) == 0);
    return serve_echo(NULL);
}

static int connect_past_two(void *argument)
{
    weft_conn *conns[3];

    for (int i = 0; i < 3; i++)
        CHECK(ping(conns[i] = dial()) == (i < 2 ? 0 : -ECONNRESET));
    CHECK(ping(conns[0]) == 0);
    for (int i = 0; i < 3; i++)
        weft_abort(conns[i]);
    return ping_once(NULL);
}

TEST(connections_past_the_limit_are_reset_until_others_leave)
{
    const weft_sim_host *server = HOST(1, serve_within, &(weft_limits){.max_connections = 2});

    run(connect_past_two, NULL);
    assert_int_equal(weft_sim_counter(server, "connections_refused"), 1);
}

TEST(connections_are_also_reset_at_the_limit_on_fibers)
{
    HOST(1, serve_within, &(weft_limits){.max_fibers = 3});
    run(connect_past_two, NULL);
}

static int spawn_past_three(void *argument)
{
    CHECK(weft_set_limits(&(weft_limits){.shed_after = -1}) == -EINVAL);
    CHECK(weft_set_limits(&(weft_limits){.max_fibers = 3}) == 0 &&
          weft_get_limits().max_fibers == 3);
    CHECK(weft_fiber_count() == 1);

    weft_fiber *fibers[] = {spawn_in(NULL, park, NULL), spawn_in(NULL, park, NULL)};

    CHECK(weft_spawn(NULL, park, NULL) == -EAGAIN && weft_fiber_count() == 3);

    weft_fiber *own;

    CHECK(fiber_spawn_own(&own, "own", park, NULL) == 0 && weft_fiber_count() == 3);
    stop(own);
    CHECK(weft_fiber_count() == 3);
    stop(fibers[0]);
    stop(spawn_in(NULL, park, NULL));
    stop(fibers[1]);
    return weft_counter("spawns_refused") == 1 && weft_fiber_count() == 1 ? 0 : -EPROTO;
}

TEST(spawning_fails_at_the_limit_and_works_again_below_it)
{
    run(spawn_past_three, NULL);
}

/* A request is a byte, and so is its reply. */
static struct {
    weft_time cost;
    weft_time next_at;
    weft_time ends_at;
    weft_time served;
    weft_time slowest;
    unsigned hooked;
} load;

static int work_or_refuse(weft_conn *conn, void *argument)
{
    char byte;

    if (weft_available(conn) > 0 && weft_read(conn, &byte, 1, 0) == 1) {
        byte = weft_should_shed(conn) ? 'n' : 'x';
        for (int i = 0; i < 10 && byte == 'x'; i++) {
            compute(load.cost / 10);
            weft_checkpoint();
        }
        weft_write(conn, &byte, 1, WEFT_FOREVER);
    }
    return weft_idle(conn, WEFT_FOREVER);
}

static bool count_shed(weft_conn *conn, weft_time waited, void *argument)
{
    load.hooked++;
    CHECK(waited > 5 * SLICE);
    return argument != NULL;
}

static int serve_work(void *limits)
{
    CHECK(weft_set_limits(limits) == 0);
    return weft_serve(":7", work_or_refuse, NULL);
}

static int request_on_schedule(void *argument)
{
    weft_conn *conn = dial();

    while (load.next_at < load.ends_at) {
        const weft_time due = load.next_at += load.cost / 2;

        weft_sleep(due - weft_now());
        if (ping(conn) == 0) {
            const weft_time took = weft_now() - due;

            load.served += weft_now() < load.ends_at ? load.cost : 0;
            load.slowest = MAX(load.slowest, took);
        }
    }
    return weft_close(conn, WEFT_FOREVER);
}

static int spawn_clients(weft_scope *scope, void *argument)
{
    for (int i = 0; i < 200; i++)
        CHECK(weft_scope_spawn(scope, request_on_schedule, NULL) == 0);
    return 0;
}

#define LOAD_TIME (300 * WEFT_MILLISECOND)

static int offer_twice_the_capacity(void *argument)
{
    load.next_at = weft_after(10 * WEFT_MILLISECOND);
    load.ends_at = load.next_at + LOAD_TIME;
    load.served = load.slowest = load.hooked = 0;
    return weft_scope_run(spawn_clients, NULL, WEFT_FOREVER);
}

/* The costs are below a slice, and above. */
TEST(shedding_keeps_the_goodput_and_bounds_the_delay)
{
    weft_sim_host *server =
        HOST(1, serve_work, &(weft_limits){.shed_after = 5 * SLICE, count_shed, &load});

    for (unsigned i = 0; i < 2; i++) {
        const int64_t shed_before = weft_sim_counter(server, "shed");

        load.cost = i ? 3 * SLICE : SLICE / 3;
        assert_int_equal(weft_sim_wait(HOST(2 + i, offer_twice_the_capacity), MINUTE), 0);
        assert_in_range(load.served, LOAD_TIME * 85 / 100, LOAD_TIME);
        assert_in_range(load.slowest, 5 * SLICE, 9 * SLICE + 8 * load.cost);
        assert_int_equal(weft_sim_counter(server, "shed") - shed_before, load.hooked);
    }
}

TEST(the_hook_can_spare_a_request)
{
    const weft_sim_host *server =
        HOST(1, serve_work, &(weft_limits){.shed_after = 5 * SLICE, count_shed});

    load.cost = SLICE / 3;
    run(offer_twice_the_capacity, NULL);
    assert_true(load.hooked > 0 && load.slowest > LOAD_TIME / 2);
    assert_int_equal(weft_sim_counter(server, "shed"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(input_is_polled_whichever_call_a_busy_fiber_makes),
        SIM_TEST(groups_get_the_core_in_proportion_to_their_shares),
        SIM_TEST(a_group_saves_nothing_up_while_it_is_idle),
        SIM_TEST(an_urgent_fiber_waits_for_one_slice_and_starves_nobody),
        SIM_TEST(ordinary_work_makes_way_at_its_next_call_and_groups_are_bounded),
        SIM_TEST(work_that_is_still_queued_at_its_deadline_is_not_run),
        SIM_TEST(connections_past_the_limit_are_reset_until_others_leave),
        SIM_TEST(connections_are_also_reset_at_the_limit_on_fibers),
        SIM_TEST(spawning_fails_at_the_limit_and_works_again_below_it),
        SIM_TEST(shedding_keeps_the_goodput_and_bounds_the_delay),
        SIM_TEST(the_hook_can_spare_a_request),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
