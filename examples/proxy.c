/* weft-proxy: relays each connection to an upstream server, with its half-closes and resets. */
#include <weft/weft.h>

static const char *listen_address;
static const char *upstream_address;
static weft_time connect_timeout;

struct direction {
    weft_conn *from;
    weft_conn *to;
    weft_fiber *opposite;
};

/* Back-pressure comes from the call that waits for room. */
static int relay(void *argument)
{
    const struct direction *direction = argument;
    ssize_t size;

    do
        size = weft_forward(direction->from, direction->to, WEFT_FOREVER);
    while (size > 0);
    if (size == 0)
        size = weft_shutdown(direction->to);
    if (size < 0)
        weft_cancel(direction->opposite);
    return (int)size;
}

/* Returns 0 if both streams ended cleanly. */
static int relay_both_ways(weft_conn *client, weft_conn *upstream)
{
    struct direction replies = {upstream, client, weft_self()};
    struct direction requests = {client, upstream};
    int replies_result = weft_spawn(&requests.opposite, relay, &replies);

    if (replies_result < 0)
        return replies_result;

    const int requests_result = relay(&requests);

    /* A cancelled fiber cannot wait, and the other must not outlive these structs. */
    while (weft_join(requests.opposite, &replies_result, WEFT_FOREVER) < 0) {
        weft_cancel(requests.opposite);
        weft_yield();
    }
    return requests_result < 0 ? requests_result : replies_result;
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
    error = relay_both_ways(client, upstream);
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
