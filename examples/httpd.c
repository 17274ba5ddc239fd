/* weft-httpd: an HTTP server with the routes that benchmarks and tests ask for. */
#include <stdio.h>
#include <weft/http.h>
#include <weft/weft.h>

enum { MAX_SLEEP_MS = 60000 };

static const char *listen_address;
static weft_http_config config;

static int reply_text(weft_request *request, int status, const char *text)
{
    return weft_http_reply(request, status, "text/plain", text, strlen(text));
}

static int get_plaintext(weft_request *request)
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
static int get_json(weft_request *request)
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

static int echo_body(weft_request *request)
{
    weft_span body;
    const int error = weft_http_body(request, &body);

    if (error)
        return error;
    return weft_http_reply(request, 200, "application/octet-stream", body.data, body.size);
}

/* The value of `ms` in the query, or -1. */
static long milliseconds_in(weft_span query)
{
    const char *end = query.data + query.size;
    const char *at = query.data;
    long value = -1;

    while (end - at >= 3 && memcmp(at, "ms=", 3) != 0) {
        const char *next = memchr(at, '&', (size_t)(end - at));

        at = next ? next + 1 : end;
    }
    if (end - at < 3)
        return -1;
    for (at += 3; at < end && *at != '&'; at++) {
        if (*at < '0' || *at > '9' || value > MAX_SLEEP_MS)
            return -1;
        value = (value < 0 ? 0 : value * 10) + (*at - '0');
    }
    return value;
}

static int get_sleep(weft_request *request)
{
    const long milliseconds = milliseconds_in(request->query);

    if (milliseconds < 0 || milliseconds > MAX_SLEEP_MS)
        return reply_text(request, 400, "Expected /sleep?ms=N, with N from 0 to 60000\n");

    const int error = weft_sleep(milliseconds * WEFT_MILLISECOND);

    return error ? error : reply_text(request, 200, WEFT_TEXT("Slept %ld ms\n", milliseconds));
}

static int get_reactor(weft_request *request)
{
    return reply_text(request, 200, WEFT_TEXT("%u\n", weft_reactor_id()));
}

static int get_index(weft_request *request)
{
    return reply_text(request, 200,
                      "Weft is serving /plaintext, /json, /echo, /sleep?ms=N and /reactor\n");
}

static int only_get(weft_request *request, int (*get)(weft_request *request))
{
    if (weft_span_is(request->method, "GET") || weft_span_is(request->method, "HEAD"))
        return get(request);
    weft_http_add_header(request, "Allow", "GET, HEAD");
    return reply_text(request, 405, "405 Method Not Allowed\n");
}

static int route(weft_request *request, void *arg)
{
    const weft_span path = request->path;

    if (weft_span_is(path, "/"))
        return only_get(request, get_index);
    if (weft_span_is(path, "/echo"))
        return echo_body(request);
    if (weft_span_is(path, "/json"))
        return only_get(request, get_json);
    if (weft_span_is(path, "/plaintext"))
        return only_get(request, get_plaintext);
    if (weft_span_is(path, "/reactor"))
        return only_get(request, get_reactor);
    if (weft_span_is(path, "/sleep"))
        return only_get(request, get_sleep);
    return reply_text(request, 404, "404 Not Found\n");
}

static int start(void *arg)
{
    config.handler = route;
    return weft_serve(listen_address, weft_http_connection, &config);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8080", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_address, &listen_address},
        {"max-body", "SIZE", "16MiB", "The largest request body", weft_parse_size,
         &config.max_body_size},
        {"head-timeout", "TIME", "10s", "How long a client has to send a request's head",
         weft_parse_duration, &config.head_timeout},
        {"idle-timeout", "TIME", "60s", "How long a client may be silent, or not read",
         weft_parse_duration, &config.idle_timeout},
        {NULL},
    };

    return weft_run(argc, argv,
                    &(weft_program){"Serves /plaintext, /json, /echo, /sleep?ms=N and /reactor.",
                                    options, start});
}
