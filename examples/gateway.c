/* weft-gateway: passes HTTP requests to an upstream service, and streams both bodies at once. */
#include <weft/client.h>
#include <weft/weft.h>

static const char *listen_address;
static const char *upstream_url;
static const char *ca_file;
static weft_time timeout;
static uint64_t max_connections;
static weft_client_config client_config;
static weft_http_config server_config;

struct relay {
    weft_request *request;
    weft_fetch *fetch;
    weft_time reply_due; /* the upstream's time runs only once it has the whole request */
    const char *why;     /* the upstream last failed */
    bool client_failed;
};

static int upload(void *argument)
{
    struct relay *relay = argument;
    char piece[32 * 1024];
    ssize_t size = 0;
    int error = 0;

    while (!error && (size = weft_http_read(relay->request, piece, sizeof piece)) > 0)
        error = weft_fetch_write(relay->fetch, piece, (size_t)size, weft_after(timeout));
    if (!error && size == 0)
        error = weft_fetch_end(relay->fetch, NULL, 0, weft_after(timeout));
    relay->reply_due = error == -ETIMEDOUT ? weft_now() : weft_after(timeout);
    relay->client_failed |= size < 0 && size != -ECANCELED;
    /* An upstream that takes no more may yet say why, so only the client's errors end the scope. */
    return size < 0 ? (int)size : 0;
}

static int download(struct relay *relay)
{
    const void *piece;
    ssize_t size = 0;
    int error;

    do {
        const weft_time check_at = weft_after(timeout);

        error = weft_fetch_wait(relay->fetch,
                                relay->reply_due < check_at ? relay->reply_due : check_at);
    } while (error == -ETIMEDOUT && weft_now() < relay->reply_due);
    if (!error)
        error = weft_fetch_relay_head(relay->fetch, relay->request);
    while (!error && (size = weft_fetch_next(relay->fetch, &piece, weft_after(timeout))) > 0) {
        error = weft_http_write(relay->request, piece, (size_t)size);
        relay->client_failed |= error < 0;
    }
    return error ? error : (int)size;
}

static int both_ways(weft_scope *scope, void *argument)
{
    struct relay *relay = argument;
    int error = weft_scope_spawn(scope, upload, relay);

    if (!error)
        error = download(relay);
    if (!error)
        weft_scope_cancel(scope);
    return error;
}

static int handle(weft_request *request, void *client)
{
    char peer[WEFT_ADDRESS_TEXT_SIZE];
    struct relay relay = {request, .reply_due = WEFT_FOREVER};
    weft_address address = {0};

    /* It replaces the client's own, which could say anything. */
    weft_peer_address(request->conn, &address);
    weft_address_format(&address, peer);

    const char *from = WEFT_TEXT("for=\"%s\"", peer);
    const weft_http_field forwarded = {{"Forwarded", strlen("Forwarded")}, {from, strlen(from)}};
    const weft_fetch_request outgoing = {.url = upstream_url,
                                         .forwarded = request,
                                         .fields = &forwarded,
                                         .field_count = 1,
                                         .why = &relay.why};
    int error = weft_http_cancel_on_leave(request);

    if (!error)
        error = weft_client_start(client, &relay.fetch, &outgoing, weft_after(timeout));
    if (!error && relay.fetch->wants_body) {
        error = weft_scope_run(both_ways, &relay, WEFT_FOREVER);
    } else if (!error) {
        relay.reply_due = weft_after(timeout);
        error = download(&relay);
    }
    weft_fetch_free(relay.fetch); /* which resets an unfinished exchange, so the upstream stops */
    if (!error || error == -ECANCELED || relay.client_failed || weft_http_client_left(request))
        return error;
    weft_log(WEFT_WARNING, "the upstream failed", "cause",
             relay.why ? relay.why : weft_strerror(error));
    /* If the reply has begun this does nothing, and the error cuts it short. */
    weft_http_reply_status(request, error == -ETIMEDOUT       ? 504
                                    : weft_is_overload(error) ? 503
                                                              : 502);
    return error;
}

static int start(void *arg)
{
    weft_client *client = NULL;
    int error = ca_file ? weft_tls_client_new(&client_config.pool.tls,
                                              &(weft_tls_config){.ca_file = ca_file})
                        : 0;

    client_config.pool.max_connections = max_connections;
    if (!error)
        error = weft_client_new(&client, &client_config);
    server_config.handler = handle;
    server_config.arg = client;
    if (!error)
        error = weft_serve(listen_address, weft_http_connection, &server_config);
    weft_client_free(client);
    weft_tls_free(client_config.pool.tls);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"upstream", "URL", NULL, "The service: http://host:port or https://host:port",
         weft_parse_origin, &upstream_url, true},
        {"listen", "ADDRESS", "127.0.0.1:8000", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_addresses, &listen_address, .separator = ','},
        {"backends", "ADDRESSES", NULL, "Where to connect instead of the URL's host, with commas",
         weft_parse_addresses, &client_config.pool.address, .separator = ','},
        {"lookup-interval", "TIME", "30s", "How often names are looked up afresh",
         weft_parse_duration, &client_config.pool.lookup_interval, .positive = true},
        {"ca-file", "FILE", NULL, "Who may sign an https upstream's certificate", weft_parse_text,
         &ca_file},
        {"prior-knowledge", NULL, NULL, "Speak HTTP/2 to an http:// upstream", weft_parse_switch,
         &client_config.prior_knowledge},
        {"timeout", "TIME", "60s", "How long the upstream may be silent", weft_parse_duration,
         &timeout, .positive = true},
        {"upstream-connections", "COUNT", "1024", "The most, from each reactor", weft_parse_count,
         &max_connections},
        {"max-body", "SIZE", "1GiB", "The largest request body", weft_parse_size,
         &server_config.max_body_size, .positive = true},
        {NULL},
    };

    return weft_run(argc, argv,
                    &(weft_program){"Passes HTTP requests on to a service.", options, start});
}
