/* An HTTP server to look into. It has metrics of its own, and stalls or parks fibers on request. */
#include <stdlib.h>
#include <unistd.h>
#include <weft/http.h>
#include <weft/weft.h>

static weft_metric *visits;
static weft_metric *seen_by;
static weft_metric *latency;

static int visit_aside(void *argument)
{
    weft_metric_add(visits, 1);
    return 0;
}

/* Each request counts twice: here, and on the pool. */
static int visit(weft_request *request, void *argument)
{
    weft_metric_add(visits, 1);
    weft_metric_set(seen_by, 1);
    weft_metric_observe(latency, 0.25);
    weft_count_requests(3);
    weft_offload(visit_aside, NULL, NULL, WEFT_FOREVER);
    return weft_http_reply_status(request, 200);
}

/* Until a byte comes on standard input. */
__attribute__((noinline)) static int stall(weft_request *request, void *argument)
{
    char byte;

    return weft_http_reply_status(request, read(STDIN_FILENO, &byte, 1) == 1 ? 200 : 500);
}

static int prepare_sleep(void *argument)
{
    return weft_sleep(3600 * WEFT_SECOND);
}

static int compute(void *argument)
{
    for (const weft_time until = weft_after(20 * WEFT_MILLISECOND); weft_now() < until;) {
    }
    return 0;
}

static int spawn(weft_request *request, void *argument)
{
    const char *dozing = weft_http_query(request, "dozing");

    for (long count = dozing ? strtol(dozing, NULL, 10) : 5; count > 0; count--)
        if (weft_spawn(NULL, dozing ? prepare_sleep : compute, NULL) < 0)
            return -ENOMEM;
    return weft_http_reply_status(request, 200);
}

static int start(void *address)
{
    const weft_route routes[] = {
        {"GET /visit", visit}, {"GET /stall", stall}, {"GET /spawn", spawn}, {NULL}};
    const char *const labels[] = {"path", "/visit \"\\\n\xff", NULL};
    int error =
        weft_metric_new(&visits, &(weft_metric_config){WEFT_COUNTER, "visits_total", "V.", labels});

    if (!error)
        error = weft_metric_new(&seen_by, &(weft_metric_config){WEFT_GAUGE, "seen_by", "S."});
    if (!error)
        error =
            weft_metric_new(&latency, &(weft_metric_config){WEFT_HISTOGRAM, "visit_seconds", "L."});
    return error ? error : weft_http_serve_routes(*(const char **)address, routes);
}

int main(int argc, char **argv)
{
    const char *address = NULL;
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:0", "Where", weft_parse_address, (void *)&address},
        {NULL}};

    return weft_run(argc, argv, &(weft_program){NULL, options, start, (void *)&address});
}
