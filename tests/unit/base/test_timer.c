/* The timer wheel, against the obvious model; and a reactor's timeouts, against their input. */
#include "base/timer.h"
#include "fiber/wait.h"
#include "reactor/reactor.h"
#include "support/support.h"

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

enum { WAITS = 50, POLL_BATCH = 4, QUEUE_SIZE = 256, OTHER_INPUT = WAITS };

/* A driver that delivers a few events in each poll, oldest first, and the waits that they end. */
static struct flood {
    struct poller poller;
    unsigned queue[QUEUE_SIZE];
    size_t head;
    size_t tail;
    struct wait {
        struct timer timer;
        weft_time deadline;
        weft_time input_at; /* when it was queued, or WEFT_FOREVER */
    } waits[WAITS];
    unsigned timeouts;
    unsigned postponed;
} flood;

static weft_time read_now(const struct clock *clock)
{
    return now;
}

static bool deliver_batch(struct poller *poller)
{
    for (unsigned i = 0; i < POLL_BATCH && flood.head < flood.tail; i++) {
        const unsigned event = flood.queue[flood.head++ % QUEUE_SIZE];

        if (event != OTHER_INPUT)
            timer_pause(&flood.waits[event].timer);
    }
    return true;
}

static size_t polls_needed(struct poller *poller)
{
    return howmany(flood.tail - flood.head, POLL_BATCH);
}

static void flush_nothing(struct poller *poller)
{
}

static void on_timeout(struct timer *timer)
{
    const struct wait *wait = container_of(timer, struct wait, timer);

    if (wait_postpone_timeout(current_scheduler, timer)) {
        flood.postponed++;
        return;
    }
    assert_true(now >= wait->deadline);
    assert_true(wait->input_at >= wait->deadline);
    flood.timeouts++;
}

static void queue_input(uint64_t *seed)
{
    const unsigned chosen = random_below(seed, UINT64_C(4) * WAITS);

    if (chosen < WAITS && flood.waits[chosen].input_at == WEFT_FOREVER &&
        flood.tail - flood.head < QUEUE_SIZE) {
        flood.waits[chosen].input_at = now;
        flood.queue[flood.tail++ % QUEUE_SIZE] = chosen;
    }
    while (flood.tail - flood.head < QUEUE_SIZE / 2)
        flood.queue[flood.tail++ % QUEUE_SIZE] = OTHER_INPUT;
}

static void under_endless_input_timeouts_fire_but_never_ahead_of_their_own(void **state)
{
    enum { TURNS = 400, LATEST_DEADLINE_TURNS = 200 };
    static const struct clock clock = {read_now};

    for (uint64_t round = 1; round <= 50; round++) {
        uint64_t seed = round;
        struct reactor_group group = {.count = 1, .reactors = (struct reactor *[1]){NULL}};

        now = WEFT_SECOND;
        flood = (struct flood){.poller = {deliver_batch, flush_nothing, .backlog = polls_needed}};

        struct reactor *reactor = reactor_new(&group, 0, &clock);

        assert_non_null(reactor);
        reactor->pollers[reactor->poller_count++] = &flood.poller;
        reactor_enter(reactor);
        for (struct wait *wait = flood.waits; wait < flood.waits + WAITS; wait++) {
            wait->deadline =
                now + 1 + random_below(&seed, LATEST_DEADLINE_TURNS) * WEFT_MILLISECOND;
            wait->input_at = WEFT_FOREVER;
            timer_init(&wait->timer, on_timeout);
            timer_set(&reactor->scheduler.wheel, &wait->timer, wait->deadline);
        }
        for (unsigned turn = 0; turn < TURNS; turn++) {
            queue_input(&seed);
            now += (random_below(&seed, 100) == 0 ? 50 : 1) * WEFT_MILLISECOND;
            reactor_turn(reactor);
        }
        for (size_t i = 0; i < WAITS; i++)
            assert_false(timer_running(&flood.waits[i].timer));
        assert_true(flood.timeouts > 0 && flood.postponed > 0);
        reactor_enter(NULL);
        reactor_free(reactor);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_once_and_within_a_tick),
        cmocka_unit_test(the_farthest_deadline_does_not_wrap),
        cmocka_unit_test(under_endless_input_timeouts_fire_but_never_ahead_of_their_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
