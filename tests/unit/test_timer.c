/* The timer wheel, against the obvious model. */
#include "base/timer.h"
#include "support.h"

enum { TIMERS = 200, TICK = 1 << WHEEL_TICK_BITS };

struct tracked {
    struct timer timer;
    weft_time due;
    weft_time set_at;
};

static struct wheel wheel;
static weft_time now;
static unsigned fired;

static void on_fire(struct timer *timer)
{
    struct tracked *tracked = container_of(timer, struct tracked, timer);

    assert_true(tracked->due <= now);
    tracked->due = WEFT_FOREVER;
    fired++;
}

static weft_time random_span(uint64_t *seed, unsigned bits)
{
    return (weft_time)(random_next(seed) >> (63 - random_below(seed, bits)));
}

static void change_one(struct tracked *tracked, uint64_t *seed)
{
    const unsigned action = random_below(seed, 8);

    tracked->due = action < 2 ? WEFT_FOREVER : now + random_span(seed, 50) - TICK;
    tracked->set_at = now;
    if (action == 0)
        timer_cancel(&tracked->timer);
    else if (action == 1)
        timer_pause(&tracked->timer);
    else
        timer_set(&wheel, &tracked->timer, tracked->due);
}

TEST(timers_fire_once_and_within_a_tick)
{
    struct tracked timers[TIMERS];
    uint64_t seed = 1;

    wheel_init(&wheel, now = 123456789);
    for (size_t i = 0; i < TIMERS; i++) {
        timer_init(&timers[i].timer, on_fire);
        timers[i].due = WEFT_FOREVER;
    }
    for (unsigned step = 0; step < 100000; step++) {
        change_one(&timers[random_below(&seed, TIMERS)], &seed);
        now += random_span(&seed, step % 100 ? 22 : 44);
        wheel_advance(&wheel, now);
        for (size_t i = 0; i < TIMERS; i++) {
            const weft_time effective = MAX(timers[i].due, timers[i].set_at);

            assert_true(effective > now - TICK);
            assert_true(wheel.next_due - TICK <= effective);
        }
    }
    assert_true(fired > 10000);
}

TEST(the_farthest_deadline_does_not_wrap)
{
    struct tracked far = {.due = WEFT_FOREVER - 1};

    wheel_init(&wheel, now = 0);
    timer_init(&far.timer, on_fire);
    timer_set(&wheel, &far.timer, far.due);
    wheel_advance(&wheel, now = WEFT_FOREVER / 2);
    assert_true(wheel.next_due > now);
    assert_true(timer_running(&far.timer));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_once_and_within_a_tick),
        cmocka_unit_test(the_farthest_deadline_does_not_wrap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
