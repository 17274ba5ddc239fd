/* Which charts a result gets. One for which the result has no figures prints nothing. */
#include <math.h>

#include "chart.h"
#include "page.h"

enum { STEPS_A_NINE = 25, MOST_NINES = 6 };

static void print_timeline(FILE *page, const struct load *load)
{
    const struct timeline *timeline = &result.timeline;
    const struct figure *rate = result_find(NULL, 0, "rate");
    struct chart chart = {"Rate over time",
                          {"Seconds"},
                          {rate ? rate->label : ""},
                          .warm_up = (double)load->warm_up / WEFT_SECOND};

    chart_add_line(&chart, "");
    for (unsigned i = 1; i < timeline->count; i++) {
        const struct sample *from = &timeline->samples[i - 1];
        const struct sample *to = &timeline->samples[i];
        const double span = (double)(to->at - from->at);

        if (to->total >= from->total)
            chart_add_point(&chart, ((double)(to->at - timeline->origin) - span / 2) / WEFT_SECOND,
                            (double)(to->total - from->total) * WEFT_SECOND / span);
    }
    chart_print(&chart, page);
}

/* It ends at the highest percentile that the number of samples can show. */
static void print_percentiles(FILE *page)
{
    const double count = (double)histogram_count(&result.latency);
    struct chart chart = {
        "Latency by percentile", {"Percentile", NINES}, {"Microseconds", LOGARITHMIC}};

    chart_add_line(&chart, "");
    for (unsigned step = 0; step <= MOST_NINES * STEPS_A_NINE; step++) {
        const double nines = (double)step / STEPS_A_NINE;

        if (pow(10, nines) <= count)
            chart_add_point(&chart, nines,
                            (double)histogram_percentile(&result.latency, 1 - pow(10, -nines)) /
                                WEFT_MICROSECOND);
    }
    chart_print(&chart, page);
}

static void add_columns(struct chart *chart, const char *name, const char *table, const char *x_key,
                        const char *y_key)
{
    chart_add_line(chart, name);
    for (unsigned row = 0; result_find(table, row, x_key); row++)
        chart_add_point(chart, result_value(table, row, x_key), result_value(table, row, y_key));
}

static void print_search(FILE *page)
{
    const struct figure *limit = result_find(NULL, 0, "latency_limit_us");
    struct chart chart = {"Latency by rate", {"Offered a second"}, {"Microseconds", LOGARITHMIC}};

    if (!limit)
        return;
    add_columns(&chart, WEFT_TEXT("p%g of each trial", result_value(NULL, 0, "percentile")),
                "search", "offered_rate", "latency_us");
    chart_add_line(&chart, "Limit");
    chart_add_point(&chart, 0, limit->value);
    chart_add_point(&chart, result_value("search", 0, "offered_rate"), limit->value);
    chart_print(&chart, page);
}

static void print_by_size(FILE *page, const char *title, const char *unit,
                          const char *const names_and_keys[])
{
    struct chart chart = {title, {"Frame size, bytes"}, {unit}};

    for (const char *const *line = names_and_keys; *line; line += 2)
        add_columns(&chart, line[0], "sweep", "frame_size", line[1]);
    chart_print(&chart, page);
}

static void print_frame_loss(FILE *page)
{
    struct chart chart = {"Frame loss", {"Offered, % of the highest rate"}, {"Lost, %"}};
    const struct figure *size;
    double last_size = -1;

    for (unsigned row = 0; (size = result_find("frame_loss", row, "frame_size")); row++) {
        if (size->value != last_size)
            chart_add_line(&chart, WEFT_TEXT("%.0f bytes", size->value));
        last_size = size->value;
        chart_add_point(&chart, result_value("frame_loss", row, "offered_percent"),
                        result_value("frame_loss", row, "loss_percent"));
    }
    chart_print(&chart, page);
}

void page_print_charts(FILE *page, const struct load *load)
{
    print_search(page);
    print_timeline(page, load);
    print_percentiles(page);
    print_by_size(page, "Throughput", "Frames a second",
                  (const char *const[]){"Throughput", "throughput_pps", "Highest offered",
                                        "highest_offered_pps", NULL});
    print_by_size(page, "Latency", "Microseconds",
                  (const char *const[]){"At the throughput", "latency_us", "Unloaded",
                                        "unloaded_latency_us", NULL});
    print_frame_loss(page);
    print_by_size(page, "Back-to-back", "Frames in a burst",
                  (const char *const[]){"", "back_to_back_frames", NULL});
}
