/* The congestion algorithms alone, against the formulas of their RFCs. */
#include <math.h>

#include "stack/tcp/congestion/loss_based.h"
#include "support/support.h"

enum { MSS = 1000 };

static weft_time now = WEFT_SECOND;
static struct loss_based controller;

/* A window's worth of ACKs in each round trip. */
static void run(const struct congestion_ops *ops, struct congestion *congestion, uint32_t rtt_us,
                unsigned rounds)
{
    for (; rounds > 0; rounds--) {
        const uint32_t acks = congestion->window / MSS;

        for (uint32_t i = 0; i < acks; i++) {
            now += rtt_us * WEFT_MICROSECOND / acks;
            ops->on_ack(congestion,
                        &(struct congestion_input){now, MSS, rtt_us, .was_window_limited = true,
                                                   .delivered = MSS});
        }
    }
}

static void begin_recovery(struct congestion *congestion, enum tcp_phase phase)
{
    congestion->ops->on_event(congestion, CONGESTION_RECOVERY_BEGINS,
                              &(struct congestion_input){.mss = MSS, .phase = phase});
}

static struct congestion after_loss(const struct congestion_ops *ops, uint32_t segments)
{
    struct congestion congestion = {.window = segments * MSS, .ops = ops, .state = &controller};

    controller = (struct loss_based){0};
    begin_recovery(&congestion, TCP_PHASE_RECOVERING);
    congestion.window = congestion.threshold;
    return congestion;
}

TEST(newreno_adds_a_segment_in_each_round_trip)
{
    struct congestion congestion = after_loss(&congestion_newreno, 100);

    run(&congestion_newreno, &congestion, 1000, 30);
    assert_int_equal(congestion.window, 80 * MSS);
}

TEST(cubic_follows_its_curve_on_a_long_path)
{
    struct congestion congestion = after_loss(&congestion_cubic, 1000);
    const double plateau_s = cbrt(300 / 0.4);

    assert_int_equal(congestion.window, 700 * MSS);
    for (unsigned second = 1; second <= 20; second++) {
        const double segments = 0.4 * pow(second - plateau_s, 3) + 1000;

        run(&congestion_cubic, &congestion, 100000, 10);
        assert_in_range(congestion.window, segments * MSS * 0.99, segments * MSS * 1.01);
    }
}

TEST(cubic_keeps_up_with_reno_on_a_short_path)
{
    struct congestion congestion = after_loss(&congestion_cubic, 100);

    run(&congestion_cubic, &congestion, 100, 40);
    assert_in_range(congestion.window, 90 * MSS, 92 * MSS); /* 0.53 a round trip */
    run(&congestion_cubic, &congestion, 100, 37);
    assert_in_range(congestion.window, 119 * MSS, 121 * MSS); /* and 1 past the old window */
}

TEST(cubic_does_not_count_a_pause_and_yields_to_a_newcomer)
{
    struct congestion congestion = after_loss(&congestion_cubic, 1000);

    run(&congestion_cubic, &congestion, 100000, 1);
    now += 100 * WEFT_SECOND;
    run(&congestion_cubic, &congestion, 100000, 2);
    assert_in_range(congestion.window, 720 * MSS, 760 * MSS);

    congestion.window = 800 * MSS;
    begin_recovery(&congestion, TCP_PHASE_RECOVERING);
    assert_in_range(controller.avoidance.cubic.plateau, 680 * MSS - 1, 680 * MSS);
    begin_recovery(&congestion, TCP_PHASE_TIMED_OUT);
    assert_int_equal(controller.avoidance.cubic.plateau, 0);
}

/* Returns how many rounds slow start lasted, of those with these round trips. */
static size_t slow_start(const uint32_t *rtts_ms, size_t count, struct congestion *congestion)
{
    struct hystart hystart = {0};
    uint32_t ack = UINT32_MAX - 50000;
    size_t round = 0;

    *congestion = (struct congestion){10 * MSS, UINT32_MAX};
    for (; round < count && congestion->threshold == UINT32_MAX; round++) {
        const uint32_t end = ack + congestion->window;

        for (; (int32_t)(end - ack) > 0 && congestion->threshold == UINT32_MAX; ack += MSS)
            hystart_grow(&hystart, congestion, MSS, rtts_ms[round] * 1000, ack + MSS,
                         ack + congestion->window);
    }
    return round;
}

TEST(hystart_slows_when_the_round_trip_rises_and_ends_if_it_stays_up)
{
    const uint32_t steady[] = {50, 50, 53, 50, 55, 50, 50, 50, 50, 50};
    const uint32_t jitter[] = {50, 50, 60, 50, 50, 50, 50, 50, 50, 50};
    const uint32_t queued[] = {50, 50, 60, 61, 62, 63, 64, 65, 66, 67};
    struct congestion congestion;

    assert_int_equal(slow_start(steady, 10, &congestion), 10);
    assert_int_equal(congestion.window, 10 * MSS << 10);
    assert_int_equal(slow_start(jitter, 10, &congestion), 10);
    assert_in_range(congestion.window, 10 * MSS << 9, (10 * MSS << 10) - 1);
    assert_int_equal(slow_start(queued, 10, &congestion), 7);
    assert_in_range(congestion.threshold, 100 * MSS, 160 * MSS);
}

/* A segment leaves in each millisecond, and the ACKs of each `bunch` of them come at once. */
static uint64_t highest_sample(uint32_t rtt_ms, unsigned bunch)
{
    struct rate_sampler sampler = {0};
    const weft_time rtt = rtt_ms * WEFT_MILLISECOND;
    uint64_t highest = 0;

    for (unsigned ms = 0, acked = 0; ms < 20 * rtt_ms; ms++) {
        const weft_time at = now + ms * WEFT_MILLISECOND;

        for (; ms % bunch == 0 && acked + rtt_ms <= ms; acked++) {
            const struct rate_sample sample =
                rate_take_sample(&sampler, at, MSS, now + acked * WEFT_MILLISECOND, rtt);

            assert_false(sample.is_app_limited);
            highest = MAX(highest, sample.rate);
        }
        rate_note_sent(&sampler, at, rtt_ms * 1000, ms == 0);
    }
    return highest;
}

TEST(rate_samples_show_the_senders_rate_even_when_acks_come_in_bunches)
{
    for (unsigned bunch = 1; bunch <= 64; bunch *= 4)
        assert_in_range(highest_sample(100, bunch), 1000 * MSS * 0.99, 1000 * MSS * 1.01);
}

TEST(a_rate_sample_is_app_limited_until_the_gap_has_been_delivered)
{
    struct rate_sampler sampler = {0};

    rate_note_app_limited(&sampler, 0);
    for (unsigned round = 0; round < 2; round++, now += WEFT_SECOND) {
        rate_note_sent(&sampler, now, 1000, true);

        const struct rate_sample sample =
            rate_take_sample(&sampler, now + WEFT_MILLISECOND, MSS, now, WEFT_MILLISECOND);

        assert_int_equal(sample.rate, 1000 * MSS); /* the pause before it does not count */
        assert_int_equal(sample.is_app_limited, round == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(newreno_adds_a_segment_in_each_round_trip),
        cmocka_unit_test(cubic_follows_its_curve_on_a_long_path),
        cmocka_unit_test(cubic_keeps_up_with_reno_on_a_short_path),
        cmocka_unit_test(cubic_does_not_count_a_pause_and_yields_to_a_newcomer),
        cmocka_unit_test(hystart_slows_when_the_round_trip_rises_and_ends_if_it_stays_up),
        cmocka_unit_test(rate_samples_show_the_senders_rate_even_when_acks_come_in_bunches),
        cmocka_unit_test(a_rate_sample_is_app_limited_until_the_gap_has_been_delivered),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
