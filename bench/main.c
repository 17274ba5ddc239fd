/* weft-bench: a load generator on the public API, so that it runs on every driver. */
#include <stdlib.h>
#include <string.h>

#include "load.h"

enum { EXIT_USAGE = 2, MAX_BODY = 1 << 30, MAX_PIPELINED_BODIES = 256 << 10, MAX_PIPELINE = 1024 };

static struct load load;
static struct tally *tallies; /* by reactor */

static int drive(void *arg)
{
    const unsigned id = weft_reactor_id();
    const unsigned count = weft_reactor_count();

    return http_drive(&load, load.connections / count + (id < load.connections % count),
                      &tallies[id]);
}

static int conclude(void)
{
    struct tally *sum = &tallies[0];

    for (unsigned id = 1; id < weft_reactor_count(); id++)
        tally_merge(sum, &tallies[id]);
    /* A rate of zero would look like a result. */
    if (sum->replies == 0) {
        weft_log(WEFT_ERROR,
                 sum->first_failure[0] ? sum->first_failure
                                       : WEFT_TEXT("no reply from %s", load.address),
                 "fix", "check the URL, and that the server is running");
        return EXIT_FAILURE;
    }
    report_print(&load, sum);
    if (!sum->first_failure[0])
        return EXIT_SUCCESS;
    weft_log(WEFT_ERROR, "some requests failed", "first", sum->first_failure);
    return EXIT_FAILURE;
}

static int wrong_usage(const char *rule)
{
    weft_log(WEFT_ERROR, rule, "fix", "see --help");
    return EXIT_USAGE;
}

static int start(void *arg)
{
    int result = 0;

    if (load.duration == 0 || load.timeout == 0)
        return wrong_usage("--duration and --timeout must be more than 0");
    if (load.body_size > MAX_BODY || load.pipeline > MAX_PIPELINE)
        return wrong_usage("--size may be at most 1GiB, and --pipeline 1024");
    /* A batch is written before any reply is read, so a larger one could jam both directions. */
    if (load.pipeline > 1 && load.pipeline * load.body_size > MAX_PIPELINED_BODIES)
        return wrong_usage("--pipeline times --size may be at most 256KiB");
    tallies = calloc(weft_reactor_count(), sizeof *tallies);

    int error = tallies ? http_prepare(&load) : -ENOMEM;

    if (!error) {
        weft_ready();
        error = weft_call_on_all(drive, NULL, &result, WEFT_FOREVER);
    }
    if (!error)
        error = result ? result : conclude();
    free(load.requests);
    free(tallies);
    return error;
}

static const char *parse_mode(const char *text, void *target)
{
    return strcasecmp(text, "http") == 0 ? NULL : "http";
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"mode", "MODE", NULL, "http", parse_mode, NULL, true},
        {"url", "URL", NULL, "Such as http://127.0.0.1:8080/plaintext", http_parse_url, &load,
         true},
        {"connections", "COUNT", "128", "Over all reactors", weft_parse_count, &load.connections},
        {"pipeline", "COUNT", "1", "Requests that a connection sends at a time", weft_parse_count,
         &load.pipeline},
        {"duration", "TIME", "3s", "How long to run", weft_parse_duration, &load.duration},
        {"timeout", "TIME", "2s", "How long a connect or a reply may take", weft_parse_duration,
         &load.timeout},
        {"size", "SIZE", "0", "POST a body of this size", weft_parse_size, &load.body_size},
        {"close", NULL, NULL, "Use a new connection each time", weft_parse_switch, &load.close},
        {"expect", "TEXT", NULL, "The body that every reply must have", weft_parse_text,
         &load.expected_body},
        {"json", NULL, NULL, "Print the result as one JSON object", weft_parse_switch, &load.json},
        {NULL},
    };

    return weft_run(
        argc, argv,
        &(weft_program){"Measures a server's request rate and latency.", options, start});
}
