/* weft-proxy: relays each connection to an upstream server, with its half-closes and resets. */
#include <weft/upstream.h>
#include <weft/weft.h>

static const char *listen_address;

/* Each client has a connection of its own, so the limit on clients is the only one. */
static weft_upstream_config config = {.max_connections = INT32_MAX};

/* A relay has no deadline, so only probes can free one whose peer has vanished. */
#define PROBE_AFTER (300 * WEFT_SECOND)
#define PROBE_INTERVAL (100 * WEFT_SECOND)
enum { PROBES = 3 };

static int serve(weft_conn *client, void *upstream)
{
    weft_lease *lease;
    const char *why;
    int error = weft_upstream_acquire(upstream, &lease, &why, WEFT_FOREVER);

    if (error) {
        weft_log(WEFT_WARNING, "cannot reach the upstream", "upstream", config.address, "cause",
                 why);
        return error;
    }
    weft_keep_alive(client, PROBE_AFTER, PROBE_INTERVAL, PROBES);
    weft_keep_alive(lease->conn, PROBE_AFTER, PROBE_INTERVAL, PROBES);
    error = weft_relay(client, lease->conn);
    weft_lease_release(lease, error ? WEFT_LEASE_ABANDON : WEFT_LEASE_CLOSE);
    return error;
}

static int start(void *arg)
{
    weft_upstream *upstream = NULL;

    if (!config.address) {
        weft_log(WEFT_ERROR, "--upstream is missing", "fix", "see --help");
        return 2;
    }

    int error = weft_upstream_new(&upstream, &config);

    if (!error)
        error = weft_serve(listen_address, serve, upstream);
    weft_upstream_free(upstream);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8000", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_addresses, &listen_address, .separator = ','},
        {"upstream", "ADDRESS", NULL, "Where to relay to. Several take turns", weft_parse_addresses,
         &config.address, .separator = ','},
        {"connect-timeout", "TIME", "10s", "How long the upstream has to accept",
         weft_parse_duration, &config.connect_timeout, .positive = true},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Relays TCP connections.", options, start});
}
