/* Routes with parameters, a streamed reply, a streamed upload and an upgrade. */
#include <weft/http.h>
#include <weft/weft.h>

static const char *listen_address;

/* curl 'localhost:8080/hello/world?greeting=Good+day' */
static int greet(weft_request *request, void *arg)
{
    const char *greeting = weft_http_query(request, "greeting");
    const char *text =
        WEFT_TEXT("%s, %s\n", greeting ? greeting : "Hello", weft_http_param(request, "name"));

    return weft_http_reply(request, 200, "text/plain; charset=utf-8", text, strlen(text));
}

/* curl -N localhost:8080/ticks */
static int send_ticks(weft_request *request, void *arg)
{
    int error = weft_http_cancel_on_leave(request);
    unsigned long count = 0;

    if (!error)
        error = weft_http_begin(request, 200, "text/event-stream", WEFT_HTTP_UNKNOWN_LENGTH);
    while (!error && !weft_stopping()) {
        const char *event = WEFT_TEXT("data: %lu\n\n", ++count);

        error = weft_http_write(request, event, strlen(event));
        if (!error)
            error = weft_sleep(100 * WEFT_MILLISECOND);
    }
    if (weft_http_client_left(request))
        weft_log(WEFT_INFO, "left", "ticks", WEFT_TEXT("%lu", count));
    return error;
}

/* curl -T FILE localhost:8080/shout */
static int shout(weft_request *request, void *arg)
{
    char piece[16 * 1024];
    ssize_t size = weft_http_begin(request, 200, "text/plain", WEFT_HTTP_UNKNOWN_LENGTH);

    while (size == 0 && (size = weft_http_read(request, piece, sizeof piece)) > 0) {
        for (ssize_t i = 0; i < size; i++)
            if (piece[i] >= 'a' && piece[i] <= 'z')
                piece[i] -= 'a' - 'A';
        size = weft_http_write(request, piece, (size_t)size);
    }
    return (int)size;
}

static int echo(weft_conn *conn, void *arg)
{
    const weft_time deadline = weft_after(60 * WEFT_SECOND);
    const ssize_t size = weft_available(conn) > 0 ? weft_forward(conn, conn, deadline) : 0;

    if (size < 0)
        return (int)size;
    if (weft_stopping())
        return weft_write(conn, "goodbye\n", 8, deadline) < 0 ? -EIO : 0;
    return weft_idle(conn, deadline);
}

/* For a request with `Connection: upgrade` and `Upgrade: echo`. */
static int switch_to_echo(weft_request *request, void *arg)
{
    return weft_http_upgrade(request, "echo", echo, NULL);
}

static int start(void *arg)
{
    const weft_route routes[] = {
        {"GET /hello/{name}", greet},
        {"GET /ticks", send_ticks},
        {"PUT /shout", shout},
        {"GET /raw", switch_to_echo},
        {NULL},
    };

    return weft_http_serve_routes(listen_address, routes);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8080", "Where to serve", weft_parse_addresses,
         &listen_address, .separator = ','},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Shows routes and streams.", options, start});
}
