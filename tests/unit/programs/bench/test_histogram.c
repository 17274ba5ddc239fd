/* weft-bench's histogram, against exact percentiles. */
#include <stdlib.h>

#include "programs/bench/histogram.h"
#include "support/support.h"

static struct histogram histogram;

static int empty(void **state)
{
    histogram = (struct histogram){0};
    return 0;
}

static void check_near(weft_time found, weft_time exact)
{
    assert_true(llabs(found - exact) <= exact / 100);
}

static void every_magnitude_is_kept_to_one_percent(void **state)
{
    for (unsigned bits = 0; bits < 63; bits++) {
        const weft_time power = (weft_time)1 << bits;
        const weft_time values[] = {power - 1, power, power + power / 3, power - 1 + power};

        for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
            empty(state);
            histogram_add(&histogram, values[i]);
            check_near(histogram_percentile(&histogram, 0.5), values[i]);
        }
    }
}

static void one_in_ten_thousand_shows_only_above_p9999(void **state)
{
    for (weft_time value = 1; value < 10000; value++)
        histogram_add(&histogram, value * WEFT_MICROSECOND);
    histogram_add(&histogram, WEFT_SECOND);
    check_near(histogram_percentile(&histogram, 0.5), 5000 * WEFT_MICROSECOND);
    check_near(histogram_percentile(&histogram, 0.9999), 9999 * WEFT_MICROSECOND);
    check_near(histogram_percentile(&histogram, 1), WEFT_SECOND);
}

static void subtracting_undoes_merging(void **state)
{
    static struct histogram other;

    assert_int_equal(histogram_percentile(&histogram, 1), 0);
    histogram_add(&histogram, 10);
    histogram_add(&other, 20);
    histogram_merge(&histogram, &other);
    assert_int_equal(histogram_percentile(&histogram, 1), 20);
    histogram_subtract(&histogram, &other);
    assert_int_equal(histogram_percentile(&histogram, 1), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_magnitude_is_kept_to_one_percent),
        cmocka_unit_test_setup(one_in_ten_thousand_shows_only_above_p9999, empty),
        cmocka_unit_test_setup(subtracting_undoes_merging, empty),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
