/* The figures of `weft top`, from pages that are made up. */
#include "support/support.h"
#include "weft/top.h"

static struct top top;

static void take(weft_time at, const char *text)
{
    char *page = strdup(text);

    top.before = top.now;
    reading_parse(&top.now, page);
    top.now.taken_at = at;
    top_advance(&top);
    free(page);
}

static void check_cell(const struct row *row, const char *title, const char *wanted)
{
    const struct column *column = columns;
    char text[CELL_SIZE];

    while (strcmp(column->title, title) != 0)
        column++;
    assert_string_equal(format_cell(text, column, row), wanted);
}

TEST(rates_and_percentiles_are_of_the_last_interval)
{
    take(WEFT_SECOND, "weft_http_requests_total{reactor=\"0\"} 1000\n"
                      "weft_busy_seconds_total{reactor=\"1\"} 7\n"
                      "weft_loop_latency_seconds_bucket{reactor=\"0\",le=\"0.001\"} 9000\n"
                      "weft_loop_latency_seconds_bucket{reactor=\"0\",le=\"0.002\"} 9000\n"
                      "weft_loop_latency_seconds_bucket{reactor=\"0\",le=\"+Inf\"} 9000\n");
    take(3 * WEFT_SECOND, "# HELP weft_fibers 9\nother 1\nweft_fibers{reactor=\"99999\"} 1\n"
                          "weft_http_requests_total{reactor=\"0\"} 4000\n"
                          "weft_program_requests_total{reactor=\"1\"} 5\n"
                          "weft_busy_seconds_total{reactor=\"0\"} 0.5\n"
                          "weft_busy_seconds_total{reactor=\"1\"} 7\n"
                          "weft_stalled{reactor=\"1\"} 1\n"
                          "weft_turn_age_seconds{reactor=\"1\"} 1.5\n"
                          "weft_drops_total{reactor=\"0\",reason=\"a\"} 2\n"
                          "weft_drops_total{reactor=\"0\",reason=\"b\"} 4\n"
                          "weft_loop_latency_seconds_bucket{reactor=\"0\",le=\"0.001\"} 9098\n"
                          "weft_loop_latency_seconds_bucket{reactor=\"0\",le=\"0.002\"} 9100\n"
                          "weft_loop_latency_seconds_bucket{reactor=\"0\",le=\"+Inf\"} 9100\n");
    assert_int_equal(top.now.core_count, 2);
    check_cell(&top.rows[0], "REQ/s", "1.50k");
    check_cell(&top.rows[0], "BUSY", "25%");
    check_cell(&top.rows[0], "DROP/s", "3");
    check_cell(&top.rows[0], "LOOP", "2.00ms");
    check_cell(&top.rows[1], "REQ/s", "2.5");
    check_cell(&top.rows[1], "BUSY", "STALL");
    check_cell(&top.rows[1], "LOOP", "-");
    assert_true(top.all.busy[HISTORY - 1] == 0.5);
}

TEST(a_count_fits_five_columns)
{
    char text[CELL_SIZE];
    uint64_t seed = 1;

    assert_string_equal(format_count(text, 999.6), "1.00k");
    assert_string_equal(format_count(text, 99960), "100k");
    for (int i = 0; i < 100000; i++) {
        const double value = (double)(random_next(&seed) >> (12 + i % 52)) / 7;

        assert_in_range(strlen(format_count(text, value)), 1, 5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rates_and_percentiles_are_of_the_last_interval),
        cmocka_unit_test(a_count_fits_five_columns),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
