/* Telling whether a NIC's clock is in step with the system's. */
#include "kernel/timestamp.h"
#include "support/support.h"

#define KERNEL_TIME (1800000000 * WEFT_SECOND + 123456789)

static void check_refused(weft_time nic_time)
{
    weft_time time = KERNEL_TIME;

    assert_false(adopt_nic_time(&time, nic_time));
    assert_int_equal(time, KERNEL_TIME);
}

TEST(a_clock_in_utc_or_tai_is_used)
{
    uint64_t seed = 1;

    for (int i = 0; i < 1000; i++) {
        const weft_time delay = (weft_time)(random_next(&seed) % (WEFT_MILLISECOND + 1));
        const weft_time leap_seconds = i % 2 ? 37 : 0;
        weft_time time = KERNEL_TIME;

        assert_true(adopt_nic_time(&time, KERNEL_TIME - delay + leap_seconds * WEFT_SECOND));
        assert_int_equal(time, KERNEL_TIME - delay);
    }
}

TEST(a_clock_that_runs_free_is_not)
{
    check_refused(KERNEL_TIME + 1);
    check_refused(KERNEL_TIME - WEFT_MILLISECOND - 1);
    check_refused(KERNEL_TIME - WEFT_SECOND);
    check_refused(KERNEL_TIME + WEFT_SECOND / 2);
    check_refused(KERNEL_TIME + 3600 * WEFT_SECOND);
    check_refused(5 * WEFT_SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_clock_in_utc_or_tai_is_used),
                                       cmocka_unit_test(a_clock_that_runs_free_is_not)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
