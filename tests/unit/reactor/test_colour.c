/* Colours: on the reactors that the options give, and on four in a simulation, seed by seed. */
#include <weft/sim.h>

#include "support/in_runtime.h"
#include "support/slow_value.h"

enum { COLOURS = 24, MOST_REACTORS = 4, PIECES = 400 };

/* Plain fields, so that ThreadSanitizer would see two reactors at one colour. */
static struct lane {
    bool busy;
    unsigned last[MOST_REACTORS]; /* by sender */
} lanes[COLOURS];

static _Atomic int worked[MOST_REACTORS];
static _Atomic int overlaps;

struct piece {
    unsigned colour;
    unsigned sender;
    unsigned number;
    weft_time wait;
    weft_wait_group *pending;
};

/* Multiples of a large power of two, as addresses are. */
static uint64_t colour_of(const struct piece *piece)
{
    return (uint64_t)piece->colour << 20;
}

static int work(void *argument)
{
    const struct piece *piece = argument;
    struct lane *lane = &lanes[piece->colour];

    assert_false(lane->busy);
    assert_true(piece->number > lane->last[piece->sender]);
    assert_int_equal(weft_reactor_id(), weft_colour_reactor(colour_of(piece)));
    lane->busy = true;
    lane->last[piece->sender] = piece->number;

    const int before = ++worked[weft_reactor_id()];

    if (piece->wait)
        weft_sleep(piece->wait);
    overlaps += worked[weft_reactor_id()] != before;
    lane->busy = false;
    return (int)piece->number;
}

static void on_done(void *argument, int result)
{
    const struct piece *piece = argument;

    assert_int_equal(result, piece->number);
    assert_int_equal(weft_reactor_id(), piece->sender);
    weft_wait_group_done(piece->pending);
}

static int send_pieces(void *first_seed)
{
    uint64_t seed = *(uint64_t *)first_seed << 32 | weft_reactor_id() << 24;
    struct piece pieces[PIECES];
    weft_wait_group pending = {.count = PIECES};

    for (unsigned i = 0; i < PIECES; i++) {
        struct piece *piece = &pieces[i];
        int result;

        *piece = (struct piece){random_below(&seed, COLOURS), weft_reactor_id(), i + 1,
                                random_below(&seed, 2) * (weft_time)random_below(&seed, 200000),
                                &pending};
        if (random_below(&seed, 20) > 0) {
            weft_colour_start(colour_of(piece), work, piece, WEFT_FOREVER,
                              weft_then(on_done, piece, NULL));
        } else {
            assert_int_equal(weft_colour_call(colour_of(piece), work, piece, &result, SOON), 0);
            on_done(piece, result);
        }
    }
    return weft_wait_group_wait(&pending, SOON);
}

static int send_from_all(void *seed)
{
    int result;
    int total = 0;

    memset(lanes, 0, sizeof lanes);
    overlaps = 0;
    assert_int_equal(weft_call_on_all(send_pieces, seed, &result, SOON), 0);
    for (unsigned id = 0; id < weft_reactor_count(); id++) {
        assert_true(worked[id] > PIECES / 3);
        total += worked[id];
        worked[id] = 0;
    }
    assert_int_equal(total, PIECES * weft_reactor_count());
    assert_true(overlaps > 0);
    return result;
}

TEST(one_colour_runs_in_order_and_alone_while_the_others_spread_and_overlap)
{
    assert_int_equal(send_from_all(&(uint64_t){0}), 0);
}

static int count(void *counter)
{
    return ++*(_Atomic int *)counter;
}

static int hold(void *gate)
{
    assert_int_equal(weft_colour_call(1, count, gate, NULL, SOON), -EDEADLK);
    await_value(gate, 1);
    return 0;
}

static void keep(void *kept, int result)
{
    *(_Atomic int *)kept = result;
}

TEST(work_whose_deadline_passes_in_the_queue_is_not_run)
{
    _Atomic int gate = 0;
    _Atomic int runs = 0;
    _Atomic int late = 0;

    weft_colour_start(1, hold, &gate, WEFT_FOREVER, weft_then(NULL, NULL, NULL));
    weft_colour_start(1, count, &runs, BRIEFLY, weft_then(keep, &late, NULL));
    assert_int_equal(weft_colour_call(1, count, &runs, NULL, BRIEFLY), -ETIMEDOUT);
    gate = 1;
    assert_int_equal(weft_colour_call(1, count, &runs, NULL, SOON), 0);
    assert_int_equal(runs, 1);
    assert_int_equal(late, -ETIMEDOUT);
}

TEST(starting_too_many_is_refused_at_once)
{
    _Atomic int runs = 0;
    _Atomic int result = 0;
    int started = -1;

    for (; result == 0; started++)
        weft_colour_start((uint64_t)started, count, &runs, WEFT_FOREVER,
                          weft_then(keep, &result, NULL));
    assert_int_equal(result, -EAGAIN);
    assert_int_equal(started, 65536);
    assert_int_equal(weft_counter("colour_refusals"), 1);
    await_value(&runs, started);
    assert_int_equal(weft_call_on_all(count, &runs, NULL, SOON), 0);
}

TEST(a_calls_values_are_destroyed_before_it_is_answered)
{
    _Atomic int destroyed = 0;

    assert_int_equal(weft_call_on(weft_reactor_count() - 1, keep_value, &destroyed, NULL, SOON), 0);
    assert_int_equal(destroyed, 1);
    assert_int_equal(weft_colour_call(1, keep_value, &destroyed, NULL, SOON), 0);
    assert_int_equal(destroyed, 2);
}

static int count_once(void *count)
{
    return ++*(int *)count;
}

static int count_by_colour(void *count)
{
    return weft_colour_call(1, count_once, count, NULL, SOON);
}

static int clean_up_after_a_cancel(void *count)
{
    weft_cancel(weft_self());
    assert_int_equal(weft_shielded(count_by_colour, count), 0);
    return weft_sleep(WEFT_SECOND);
}

TEST(a_cancelled_fiber_reaches_a_colour_under_a_shield_and_stays_cancelled)
{
    int count = 0;

    assert_int_equal(join(spawn(clean_up_after_a_cancel, &count)), -ECANCELED);
    assert_int_equal(count, 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_colour_runs_in_order_and_alone_while_the_others_spread_and_overlap),
        cmocka_unit_test(work_whose_deadline_passes_in_the_queue_is_not_run),
        cmocka_unit_test(a_cancelled_fiber_reaches_a_colour_under_a_shield_and_stays_cancelled),
        cmocka_unit_test(starting_too_many_is_refused_at_once),
        cmocka_unit_test(a_calls_values_are_destroyed_before_it_is_answered),
    };
    int status = run_in_runtime(argc, argv, tests, COUNT_OF(tests));

    for (uint64_t seed = 1; seed <= (WITH_TSAN ? 1 : 20) && status == 0; seed++) {
        weft_sim *sim;
        weft_sim_host *host;

        if (weft_sim_new(&sim, seed) < 0)
            return 1;
        if (weft_sim_add(sim, &host,
                         &(weft_sim_config){"10.0.0.1/24", send_from_all, &seed, MOST_REACTORS}) ==
            0)
            weft_sim_wait(host, 60 * WEFT_SECOND);
        status = weft_sim_end(sim) != 0;
    }
    return status;
}
