/* weft-proxy: relays each connection to an upstream server, with its half-closes and resets. */
#include <weft/weft.h>

static const char *listen_address;
static const char *upstream_address;
static weft_time connect_timeout;

/* A relay has no deadline, so only probes can free one whose peer has vanished. */
#define PROBE_AFTER (300 * WEFT_SECOND)
#define PROBE_INTERVAL (100 * WEFT_SECOND)
enum { PROBES = 3 };

struct direction {
    weft_conn *from;
    weft_conn *to;
};

/* Back-pressure comes from the call that waits for room. */
static int relay(void *argument)
{
    const struct direction *direction = argument;
    ssize_t size;

    do
        size = weft_forward(direction->from, direction->to, WEFT_FOREVER);
    while (size > 0);
    return size == 0 ? weft_shutdown(direction->to) : (int)size;
}

/* If one direction fails, the scope cancels the other. */
static int relay_both_ways(weft_scope *scope, void *argument)
{
    struct direction *directions = argument;
    const int error = weft_scope_spawn(scope, relay, &directions[1]);

    return error ? error : relay(&directions[0]);
}

static int serve(weft_conn *client, void *arg)
{
    weft_conn *upstream;
    int error = weft_connect(&upstream, upstream_address, weft_after(connect_timeout));

    if (error) {
        weft_log(WEFT_WARNING, "cannot reach the upstream", "upstream", upstream_address, "cause",
                 weft_strerror(error));
        return error;
    }

    struct direction directions[] = {{client, upstream}, {upstream, client}};

    weft_keep_alive(client, PROBE_AFTER, PROBE_INTERVAL, PROBES);
    weft_keep_alive(upstream, PROBE_AFTER, PROBE_INTERVAL, PROBES);
    error = weft_scope_run(relay_both_ways, directions, WEFT_FOREVER);
    if (!error)
        return weft_close(upstream, WEFT_FOREVER);
    weft_abort(upstream);
    return error;
}

static int start(void *arg)
{
    if (upstream_address)
        return weft_serve(listen_address, serve, NULL);
    weft_log(WEFT_ERROR, "--upstream is missing", "fix", "see --help");
    return 2;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8000", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_address, &listen_address},
        {"upstream", "ADDRESS", NULL, "Where to relay to", weft_parse_address, &upstream_address},
        {"connect-timeout", "TIME", "10s", "How long the upstream has to accept",
         weft_parse_duration, &connect_timeout},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Relays TCP connections.", options, start});
}
