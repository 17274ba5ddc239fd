/* Middleware: handlers that call another. One serves every request, and one guards a route. */
#include <weft/http.h>
#include <weft/weft.h>

static const char *listen_address;
static weft_time timeout;

/* What every request gets. `router` is what it wraps. */
static int with_defaults(weft_request *request, void *router)
{
    static _Atomic unsigned long last_id;
    const char *id = WEFT_TEXT("%lu", ++last_id);

    weft_http_add_header(request, "Request-Id", id);
    weft_http_keep_fields(request);
    weft_http_log_field(request, "id", id);
    weft_http_set_deadline(request, weft_after(timeout));
    weft_http_compress(request);

    const int result = weft_http_route(request, router);

    if (request->reply_status == 401)
        weft_log(WEFT_WARNING, "a client was turned away", "id", id);
    return result;
}

/* `inner` is a weft_route, for its handler and its arg. */
static int with_user(weft_request *request, void *inner)
{
    const weft_route *route = inner;
    char user[] = "guest";

    if (!weft_span_is(weft_http_header(request, "Authorization"), "Bearer open-sesame")) {
        weft_http_add_header(request, "WWW-Authenticate", "Bearer");
        return weft_http_reply_status(request, 401);
    }
    weft_http_log_field(request, "user", user);

    const int error = weft_http_set_state(request, "user", user);

    return error ? error : route->handler(request, route->arg);
}

/* curl --compressed -H 'Authorization: Bearer open-sesame' localhost:8080/report */
static int report(weft_request *request, void *arg)
{
    const char *line = WEFT_TEXT("A line for %s\n", (const char *)weft_http_state(request, "user"));
    int error = weft_http_begin(request, 200, "text/plain", WEFT_HTTP_UNKNOWN_LENGTH);

    for (int i = 0; i < 100 && !error; i++)
        error = weft_http_write(request, line, strlen(line));
    return error;
}

/* The deadline ends it, and the client gets 503. */
static int dawdle(weft_request *request, void *arg)
{
    return weft_sleep(3600 * WEFT_SECOND);
}

static int start(void *arg)
{
    static weft_route guarded = {.handler = report};
    const weft_route routes[] = {
        {"GET /report", with_user, &guarded}, {"GET /slow", dawdle}, {NULL}};
    weft_router *router;
    int error = weft_router_new(&router, routes);

    if (error)
        return error;
    error = weft_serve(listen_address, weft_http_connection,
                       &(weft_http_config){with_defaults, router, .access_log = true});
    weft_router_free(router);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8080", "Where to serve", weft_parse_addresses,
         &listen_address, .separator = ','},
        {"timeout", "TIME", "5s", "How long a request may take", weft_parse_duration, &timeout,
         .positive = true},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Shows middleware.", options, start});
}
