/* Fetches one URL over and over, as bench/peers/client.go does, and logs the rate. */
#include <inttypes.h>
#include <stdlib.h>
#include <weft/client.h>
#include <weft/weft.h>

static const char *url;
static const char *expected;
static uint64_t fibers;
static uint64_t size;
static weft_time duration;

struct run {
    weft_client *client;
    char *body; /* to post, and to get back */
    weft_time end;
    uint64_t replies;
};

static int fetch_until_the_end(void *argument)
{
    struct run *run = argument;
    const char *why = NULL;
    const weft_fetch_request request = {url, .body = run->body, .length = size, .why = &why};
    const weft_span wanted =
        size ? (weft_span){run->body, size} : (weft_span){expected, strlen(expected)};

    while (weft_now_coarse() < run->end) {
        weft_fetch *fetch;
        const int error =
            weft_client_fetch(run->client, &fetch, &request, weft_after(10 * WEFT_SECOND));

        if (error) {
            weft_log(WEFT_ERROR, "a fetch failed", "cause", why);
            return error;
        }

        const bool right = fetch->status == 200 && fetch->body.size == wanted.size &&
                           memcmp(fetch->body.data, wanted.data, wanted.size) == 0;

        weft_fetch_free(fetch);
        if (!right) {
            weft_log(WEFT_ERROR, "a reply is wrong");
            return -EBADMSG;
        }
        run->replies++;
    }
    return 0;
}

static int spawn_all(weft_scope *scope, void *run)
{
    int error = 0;

    for (uint64_t i = 0; i < fibers && !error; i++)
        error = weft_scope_spawn(scope, fetch_until_the_end, run);
    return error;
}

static int start(void *arg)
{
    struct run run = {.body = malloc(size + 1)};
    int error = run.body ? weft_client_new(&run.client,
                                           &(weft_client_config){.pool.max_connections = fibers})
                         : -ENOMEM;

    for (uint64_t i = 0; i < size && !error; i++)
        run.body[i] = (char)('a' + i % 26);

    const weft_time began = weft_now();

    run.end = began + duration;
    if (!error)
        error = weft_scope_run(spawn_all, &run, WEFT_FOREVER);
    if (!error)
        weft_log(
            WEFT_INFO, "fetched", "requests", WEFT_TEXT("%" PRIu64, run.replies), "rate",
            WEFT_TEXT("%.1f", (double)run.replies * WEFT_SECOND / (double)(weft_now() - began)));
    weft_client_free(run.client);
    free(run.body);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"url", "URL", NULL, "What to fetch", weft_parse_url, &url, true},
        {"expect", "TEXT", "", "The body of each reply", weft_parse_text, &expected},
        {"size", "SIZE", "0", "Post this much, and expect it back", weft_parse_size, &size},
        {"connections", "COUNT", "128", "A fiber for each", weft_parse_count, &fibers},
        {"duration", "TIME", "3s", "For how long", weft_parse_duration, &duration},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Measures the HTTP client.", options, start});
}
