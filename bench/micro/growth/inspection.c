/* Metrics, dumps and the admin pages. The pages need WEFT_ADMIN to be set. */
#include <weft/client.h>

#include "growth.h"

/* The first round makes them, and later ones find them. */
static void series(void)
{
    for (uint64_t i = 0; i < count; i++) {
        const char *const labels[] = {"route", WEFT_TEXT("/api/items/%lu", i), NULL};
        const weft_metric_config config = {WEFT_COUNTER, "calls_total", "Calls.", labels};
        weft_metric *metric;

        REQUIRE(weft_metric_new(&metric, &config) == 0);
        weft_metric_add(metric, 1);
    }
}

static void fetch_page(const char *path)
{
    const weft_fetch_request request = {WEFT_TEXT("http://%s%s", getenv("WEFT_ADMIN"), path)};
    weft_client *client;
    weft_fetch *fetch;

    REQUIRE(weft_client_new(&client, NULL) == 0);
    REQUIRE(weft_client_fetch(client, &fetch, &request, WEFT_FOREVER) == 0 && fetch->status == 200);
    weft_fetch_free(fetch);
    weft_client_free(client);
}

static void metrics_page(void)
{
    fetch_page("/metrics");
}

static void fibers_page(void)
{
    fetch_page("/fibers");
}

static void dump(void)
{
    FILE *out = fopen("/dev/null", "we");

    REQUIRE(out && weft_dump_fibers(out) == 0);
    fclose(out);
}

static void park(void)
{
    park_fibers(NULL);
}

const struct growth_case inspection_cases[] = {
    {"series", NULL, series},
    {"metrics-of-series", series, metrics_page},
    {"metrics-of-fibers", park, metrics_page},
    {"fibers-page", park, fibers_page},
    {"dump", park, dump},
    {0},
};
