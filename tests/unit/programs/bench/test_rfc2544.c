/* The procedures of RFC 2544, against a model of a forwarder whose limits are known. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "programs/bench/packets_search.h"
#include "support/support.h"

#define TRIAL_SECONDS 10.0

enum { SEEDS = 2000 };

static struct model {
    double generator_rate;
    double rate;
    double queue;
    double delay_us;
    double background_loss; /* a share of every trial's frames */
    double pause_chance;    /* that the forwarder stops for 1% of a trial */
    double sender_share;    /* if not 0, a paced trial sends only this share of what was asked */
    unsigned failing_trial; /* counted from 1 */

    unsigned short random[3];
    unsigned trials;
    double best_lossless_rate;
    double kept_rate;
    double last_rate;
} model;

static int run(const struct offer *offer, struct outcome *outcome)
{
    const double asked = offer->rate * (model.sender_share > 0 ? model.sender_share : 1);
    const double rate = asked > 0 ? MIN(asked, model.generator_rate) : model.generator_rate;
    const double sent = offer->frames ? (double)offer->frames : ceil(rate * TRIAL_SECONDS);
    const double seconds = sent / rate;
    const bool pauses = erand48(model.random) < model.pause_chance;
    const double excess = MAX(sent - model.rate * seconds, 0);
    const double lost = ceil(MAX(excess - model.queue, 0)) + floor(sent * model.background_loss);
    const double latency_us = model.delay_us + MIN(excess / 2, model.queue) / model.rate * 1e6;

    *outcome = (struct outcome){.sent = (uint64_t)sent,
                                .lost = (uint64_t)(lost + (pauses ? ceil((sent - lost) / 100) : 0)),
                                .seconds = seconds,
                                .latency_p10_us = latency_us,
                                .latency_us = latency_us};
    model.last_rate = outcome_rate(outcome);
    if (outcome->lost == 0)
        model.best_lossless_rate = MAX(model.best_lossless_rate, model.last_rate);
    return ++model.trials == model.failing_trial ? -ECANCELED : 0;
}

static void keep(void)
{
    model.kept_rate = model.last_rate;
}

static const struct tester tester = {run, keep, .burst_searches = 3};

/* The queue holds under 0.1% of a trial, so that it adds little to the throughput. */
static void choose_model(unsigned short seed)
{
    model = (struct model){.random = {seed, 1, seed}};
    model.rate = 1e5 * pow(100, erand48(model.random));
    model.generator_rate = model.rate * (2 + 200 * pow(erand48(model.random), 3));
    model.queue = floor(100 + 900 * erand48(model.random));
    model.delay_us = 10 + 5000 * erand48(model.random);
}

static bool is_near(double found, double exact)
{
    return fabs(found - exact) <= ACCURACY * exact;
}

static struct finding search(const struct tester *with)
{
    struct finding found;

    assert_int_equal(search_limit(with, (struct offer){.rate = with->most_rate}, &found), 0);
    assert_int_equal(found.trials, model.trials);
    return found;
}

static void a_sweep_finds_the_rate_the_queue_and_the_delay(void **state)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        struct rfc2544 result;

        choose_model(seed);
        assert_int_equal(rfc2544_measure(&tester, 64, &result), 0);
        if (result.noisy || !is_near(outcome_rate(&result.throughput.best), model.rate) ||
            !is_near(result.queue_frames, model.queue) ||
            !is_near(result.unloaded.latency_us, model.delay_us) ||
            !is_near(result.back_to_back_frames,
                     model.queue / (1 - model.rate / model.generator_rate)))
            fail_msg("seed %u", seed);
    }
}

static void frame_loss_steps_down_until_two_trials_lose_nothing(void **state)
{
    struct rfc2544 result;

    model = (struct model){.generator_rate = 1e6, .rate = 7.5e5, .queue = 1};
    assert_int_equal(rfc2544_measure(&tester, 64, &result), 0);
    assert_int_equal(result.loss_count, 5);
    for (unsigned step = 0; step < result.loss_count; step++)
        assert_float_equal(result.loss_percent[step], MAX(100 - 75 / loss_step_share(step), 0),
                           0.01);
}

static void with_pauses_a_search_is_right_or_says_that_it_is_noisy(void **state)
{
    unsigned right = 0;

    for (unsigned seed = 0; seed < SEEDS; seed++) {
        choose_model(seed);
        model.pause_chance = 0.4;

        const struct finding found = search(&tester);
        const double rate = outcome_rate(&found.best);

        if (found.at_ceiling || rate != model.best_lossless_rate || rate != model.kept_rate ||
            (rate > 0 && !found.noisy && rate < model.rate * (1 - ACCURACY)))
            fail_msg("seed %u: %.0f of %.0f", seed, rate, model.rate);
        right += is_near(rate, model.rate);
    }
    assert_true(right > SEEDS / 2);
}

static void a_trial_counts_for_what_it_sent_and_not_for_what_was_asked(void **state)
{
    choose_model(1);
    model.sender_share = 0.5;

    const struct finding found = search(&tester);

    assert_true(outcome_rate(&found.best) == model.best_lossless_rate);
    assert_true(found.noisy && !found.at_ceiling);
}

static void a_path_that_loses_nothing_takes_one_trial(void **state)
{
    model = (struct model){.generator_rate = 1e6, .rate = 2e6};

    const struct finding found = search(&tester);

    assert_true(found.at_ceiling && !found.noisy && found.trials == 1);
}

static void a_permitted_loss_looks_past_a_lossy_link(void **state)
{
    choose_model(2);
    model.background_loss = 0.001;
    assert_true(outcome_rate((struct outcome[]){search(&tester).best}) < model.rate / 100);
    model.trials = 0;

    const struct finding found = search(&(struct tester){run, .permitted_loss = 0.05});

    assert_true(is_near(outcome_rate(&found.best), model.rate / 0.951) && !found.noisy);
}

static void an_error_in_any_trial_ends_the_sweep(void **state)
{
    struct rfc2544 result;

    choose_model(3);
    assert_int_equal(rfc2544_measure(&tester, 64, &result), 0);
    for (unsigned trial = model.trials; trial > 0; trial--) {
        choose_model(3);
        model.failing_trial = trial;
        assert_int_equal(rfc2544_measure(&tester, 64, &result), -ECANCELED);
        assert_int_equal(model.trials, trial);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sweep_finds_the_rate_the_queue_and_the_delay),
        cmocka_unit_test(frame_loss_steps_down_until_two_trials_lose_nothing),
        cmocka_unit_test(with_pauses_a_search_is_right_or_says_that_it_is_noisy),
        cmocka_unit_test(a_trial_counts_for_what_it_sent_and_not_for_what_was_asked),
        cmocka_unit_test(a_path_that_loses_nothing_takes_one_trial),
        cmocka_unit_test(a_permitted_loss_looks_past_a_lossy_link),
        cmocka_unit_test(an_error_in_any_trial_ends_the_sweep),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
