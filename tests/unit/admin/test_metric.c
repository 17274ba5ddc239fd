/* A program's own metrics, from threads that are not reactors. metered.c uses them on reactors. */
#include <math.h>
#include <pthread.h>
#include <weft/metrics.h>

#include "admin/exposition.h"
#include "support/support.h"

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static weft_metric *make(weft_metric_config config)
{
    weft_metric *metric;

    REQUIRE(weft_metric_new(&metric, &config) == 0);
    return metric;
}

static void check_page_has(const char *wanted)
{
    char *page;
    size_t size;
    FILE *out = open_memstream(&page, &size);

    write_program_metrics(out);
    REQUIRE(fclose(out) == 0);
    if (!strstr(page, wanted))
        fail_msg("%s\nis not in\n%s", wanted, page);
    free(page);
}

TEST(series_of_one_name_are_written_together_and_found_again)
{
    weft_metric *first =
        make((weft_metric_config){WEFT_COUNTER, "a_total", "A.", LABELS("y", "1", "x", "2")});
    weft_metric *gauge = make((weft_metric_config){WEFT_GAUGE, "b", "B\\\n\"."});

    weft_metric_add(make((weft_metric_config){WEFT_COUNTER, "a_total", "A."}), 0.1);
    assert_ptr_equal(first, make((weft_metric_config){WEFT_COUNTER, "a_total", "A.",
                                                      LABELS("x", "2", "z", "", "y", "1")}));
    weft_metric_add(first, 3);
    weft_metric_add(first, -1);
    weft_metric_add(first, NAN);
    weft_metric_set(gauge, 5);
    weft_metric_add(gauge, -7);
    check_page_has("# HELP a_total A.\n# TYPE a_total counter\n"
                   "a_total{x=\"2\",y=\"1\"} 3\na_total 0.1\n"
                   "# HELP b B\\\\\\n\".\n# TYPE b gauge\nb -2\n");
}

TEST(a_bucket_includes_its_bound)
{
    weft_metric *sizes = make((weft_metric_config){WEFT_HISTOGRAM, "size", "S.", LABELS("k", "v"),
                                                   (const double[]){-1, 0.5, 10}, 3});
    const double values[] = {-3, 0.5, 0.75, 10, 11, NAN};

    for (size_t i = 0; i < COUNT_OF(values); i++)
        weft_metric_observe(sizes, values[i]);
    assert_true(weft_metric_read(sizes) == 5);
    check_page_has("size_bucket{k=\"v\",le=\"-1\"} 1\nsize_bucket{k=\"v\",le=\"0.5\"} 2\n"
                   "size_bucket{k=\"v\",le=\"10\"} 4\nsize_bucket{k=\"v\",le=\"+Inf\"} 5\n"
                   "size_sum{k=\"v\"} 19.25\nsize_count{k=\"v\"} 5\n");
}

TEST(any_label_stays_a_label)
{
    make((weft_metric_config){WEFT_GAUGE, "odd", "O.",
                              LABELS("k", "\"} 1\n\\é€😀\xc0\xaf\xed\xa0\x80\xe2\x82")});
    check_page_has("odd{k=\"\\\"} 1\\n\\\\é€😀�������\"} 0\n");
}

TEST(what_prometheus_would_refuse_is_refused)
{
    const weft_metric_config wrong[] = {
        {WEFT_GAUGE, NULL, "H."},
        {WEFT_GAUGE, "", "H."},
        {WEFT_GAUGE, "9lives", "H."},
        {WEFT_GAUGE, "a-b", "H."},
        {WEFT_GAUGE, "weft_fibers", "H."},
        {WEFT_GAUGE, "c_total", "H."},
        {WEFT_GAUGE, "size_count", "H."},
        {WEFT_COUNTER, "c", "H."},
        {WEFT_GAUGE, "c", NULL},
        {WEFT_GAUGE, "c", "H.", LABELS("le", "1")},
        {WEFT_GAUGE, "c", "H.", LABELS("__name__", "1")},
        {WEFT_GAUGE, "c", "H.", LABELS("k", "1", "k", "2")},
        {WEFT_GAUGE, "c", "H.", LABELS("k")},
        {WEFT_GAUGE, "c", "H.", NULL, (const double[]){1}, 1},
        {WEFT_HISTOGRAM, "c", "H.", NULL, (const double[]){1, 1}, 2},
        {WEFT_HISTOGRAM, "c", "H.", NULL, (const double[]){INFINITY}, 1},
        {WEFT_HISTOGRAM, "c", "H.", NULL, (const double[]){1}, 0},
        {WEFT_HISTOGRAM, "taken", "H.", LABELS("k", "v")},
    };
    weft_metric *metric = NULL;

    make((weft_metric_config){WEFT_GAUGE, "taken", "H."});
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(weft_metric_new(&metric, &wrong[i]), -EINVAL);
    assert_null(metric);
}

static void *count_up(void *argument)
{
    weft_metric *metric = make((weft_metric_config){WEFT_COUNTER, "shared_total", "S."});

    for (int i = 0; i < 200000; i++)
        weft_metric_add(metric, 1);
    return metric;
}

TEST(other_threads_lose_no_update)
{
    pthread_t other;

    REQUIRE(pthread_create(&other, NULL, count_up, NULL) == 0);

    const weft_metric *metric = count_up(NULL);

    pthread_join(other, NULL);
    assert_true(weft_metric_read(metric) == 400000);
}

TEST(series_have_a_bound)
{
    weft_metric *metric = NULL;
    int error = 0;
    int made = 0;

    for (; !error && made <= 4096; made++)
        error = weft_metric_new(&metric, &(weft_metric_config){WEFT_HISTOGRAM, "many", "M.",
                                                               LABELS("n", WEFT_TEXT("%d", made))});
    assert_int_equal(error, -ENOSPC);
    assert_in_range(made, 4080, 4096);
    weft_metric_observe(metric, 99);
    assert_true(weft_metric_read(metric) == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(series_of_one_name_are_written_together_and_found_again),
        cmocka_unit_test(a_bucket_includes_its_bound),
        cmocka_unit_test(any_label_stays_a_label),
        cmocka_unit_test(what_prometheus_would_refuse_is_refused),
        cmocka_unit_test(other_threads_lose_no_update),
        cmocka_unit_test(series_have_a_bound),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
