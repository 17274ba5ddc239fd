/* weft-httpd: static files, or the routes that benchmarks and tests ask for. */
#include <stdio.h>
#include <stdlib.h>
#include <weft/http.h>
#include <weft/tls.h>
#include <weft/websocket.h>
#include <weft/weft.h>

enum { MAX_SLEEP_MS = 60000 };

static const char *listen_address;
static const char *root_path;
static weft_socket_options socket_options;
static weft_http_config config;
static weft_tls_config tls_config;

static int reply_text(weft_request *request, int status, const char *text)
{
    return weft_http_reply(request, status, "text/plain", text, strlen(text));
}

static int get_plaintext(weft_request *request, void *arg)
{
    return reply_text(request, 200, "Hello, World!");
}

/* Needs room for six bytes for each of the text's, and two more. */
static char *put_json_string(char *at, const char *text)
{
    *at++ = '"';
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            at += sprintf(at, "\\u%04x", (unsigned)*text);
        else
            *at++ = *text;
    }
    *at++ = '"';
    return at;
}

/* TechEmpower's rules have the object made and serialised for each request. */
static int get_json(weft_request *request, void *arg)
{
    const struct {
        const char *message;
    } greeting = {"Hello, World!"};
    char json[160] = "{";
    char *at = put_json_string(json + 1, "message");

    *at++ = ':';
    at = put_json_string(at, greeting.message);
    *at++ = '}';
    return weft_http_reply(request, 200, "application/json", json, (size_t)(at - json));
}

static int echo_body(weft_request *request, void *arg)
{
    weft_span body;
    const int error = weft_http_body(request, &body);

    if (error)
        return error;
    return weft_http_reply(request, 200, "application/octet-stream", body.data, body.size);
}

static weft_time idle_deadline(void)
{
    const weft_time now = weft_now_coarse();

    return config.idle_timeout < WEFT_FOREVER - now ? now + config.idle_timeout : WEFT_FOREVER;
}

/* It holds no fiber while the client is silent. */
static int echo_messages(weft_ws *ws, void *arg)
{
    weft_span message;
    int kind;

    while ((kind = weft_ws_receive(ws, &message, 0)) > 0) {
        const int error = weft_ws_send(ws, kind, message.data, message.size, idle_deadline());

        if (error && error != -EPIPE) /* after its own close frame, it reads on to the client's */
            return error;
    }
    return kind == -ETIMEDOUT ? weft_idle(ws->conn, idle_deadline()) : kind;
}

static int get_websocket(weft_request *request, void *arg)
{
    const weft_ws_config options = {.max_message_size = config.max_body_size, .compress = true};

    return weft_ws_upgrade(request, &options, echo_messages, NULL);
}

static int get_sleep(weft_request *request, void *arg)
{
    const char *text = weft_http_query(request, "ms");
    char *end = NULL;
    const long milliseconds = text ? strtol(text, &end, 10) : -1;

    if (milliseconds < 0 || end == text || *end || milliseconds > MAX_SLEEP_MS)
        return reply_text(request, 400, "Expected /sleep?ms=N, with N from 0 to 60000\n");

    const int error = weft_sleep(milliseconds * WEFT_MILLISECOND);

    return error ? error : reply_text(request, 200, WEFT_TEXT("Slept %ld ms\n", milliseconds));
}

static int get_reactor(weft_request *request, void *arg)
{
    return reply_text(request, 200, WEFT_TEXT("%u\n", weft_reactor_id()));
}

static int get_index(weft_request *request, void *arg)
{
    return reply_text(request, 200,
                      "Weft is serving /plaintext, /json, /echo, /ws, /sleep?ms=N and /reactor\n");
}

static int serve_with(weft_handler *handler, void *arg)
{
    weft_server *server;
    const int error =
        weft_server_start_with(&server, listen_address, &socket_options, handler, arg);

    return error ? error : weft_server_wait(server);
}

static int serve(void)
{
    const weft_tls_identity *identity = &tls_config.identity;
    weft_tls *tls = NULL;

    if (!identity->certificate_file && !identity->key_file && !tls_config.ca_file)
        return serve_with(weft_http_connection, &config);
    if (!identity->certificate_file) {
        weft_log(WEFT_ERROR, "TLS needs a certificate", "fix", "add --tls-cert FILE");
        return 2;
    }
    tls_config.handshake_timeout = config.head_timeout;

    int error = weft_tls_server_new(&tls, &tls_config);

    if (!error)
        error = serve_with(weft_tls_connection,
                           &(weft_tls_service){tls, weft_http_connection, &config});
    weft_tls_free(tls);
    return error;
}

static int serve_routes(const weft_route *routes)
{
    weft_router *router;
    int error = weft_router_new(&router, routes);

    if (error)
        return error;
    config.handler = weft_http_route;
    config.arg = router;
    error = serve();
    weft_router_free(router);
    return error;
}

static int serve_files(void)
{
    weft_site *site;
    int error = weft_site_open(&site, root_path);

    if (error)
        return error;
    error = serve_routes((const weft_route[]){{"GET /{path...}", weft_http_files, site}, {NULL}});
    weft_site_close(site);
    return error;
}

static int start(void *arg)
{
    static const weft_route trials[] = {
        {"GET /plaintext", get_plaintext},
        {"GET /json", get_json},
        {"/echo", echo_body},
        {"GET /ws", get_websocket},
        {"GET /sleep", get_sleep},
        {"GET /reactor", get_reactor},
        {"GET /", get_index},
        {NULL},
    };

    return root_path ? serve_files() : serve_routes(trials);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8080", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_addresses, &listen_address, .separator = ','},
        {"root", "DIR", NULL, "Serve the files beneath it, and nothing else", weft_parse_text,
         &root_path},
        {"max-body", "SIZE", "16MiB", "The largest request body or WebSocket message",
         weft_parse_size, &config.max_body_size, .positive = true},
        {"head-timeout", "TIME", "10s", "How long a client has to send a request's head",
         weft_parse_duration, &config.head_timeout, .positive = true},
        {"idle-timeout", "TIME", "60s", "How long a client may be silent, or not read",
         weft_parse_duration, &config.idle_timeout, .positive = true},
        {"min-body-rate", "SIZE", "256", "The bytes a second that a request's body must keep up",
         weft_parse_size, &config.min_body_rate, .positive = true},
        {"access-log", NULL, NULL, "Log a line for each reply", weft_parse_switch,
         &config.access_log},
        {"only-http1", NULL, NULL, "Speak no HTTP/2", weft_parse_switch, &config.only_http1},
        {"proxy-protocol", NULL, NULL, "Require a PROXY header, which gives the client's address",
         weft_parse_switch, &socket_options.proxy_protocol},
        {"tls-cert", "FILE", NULL, "Serve HTTPS with this PEM certificate and its intermediates",
         weft_parse_text, &tls_config.identity.certificate_file},
        {"tls-key", "FILE", NULL, "Its private key, if that is in another file", weft_parse_text,
         &tls_config.identity.key_file},
        {"tls-client-ca", "FILE", NULL, "Demand a client certificate that one of these signed",
         weft_parse_text, &tls_config.ca_file},
        {"tls-reload", "TIME", "2s", "How often to see whether those files changed; 0 for never",
         weft_parse_duration, &tls_config.reload_interval},
        {NULL},
    };

    return weft_run(
        argc, argv,
        &(weft_program){"Serves /plaintext, /json, /echo, /ws, /sleep?ms=N and /reactor, or files.",
                        options, start});
}
