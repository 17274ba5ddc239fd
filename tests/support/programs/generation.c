/* One of a line of servers that take over from each other. Each answer is "PID REACTOR". */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/http.h>
#include <weft/weft.h>

static const char *address;
static const char *second_address;
static const char *lone_address;
static const char *backend;
static const char *gate;
static weft_time lag;
static bool failing;

#define IDENTITY WEFT_TEXT("%d %u", getpid(), weft_reactor_id())

static bool await_file(const char *path)
{
    while (access(path, F_OK) < 0)
        if (weft_sleep(2 * WEFT_MILLISECOND) < 0)
            return false;
    return true;
}

static int echo(weft_request *request)
{
    weft_span body;
    const int error = weft_http_body(request, &body);

    return error ? error : weft_http_reply(request, 200, NULL, body.data, body.size);
}

/* ?until=FILE holds the reply until that exists, ?stuck=FILE the reactor, and ?echo echoes. */
static int on_request(weft_request *request, void *arg)
{
    const char *until = weft_http_query(request, "until");
    const char *stuck = weft_http_query(request, "stuck");
    const char *text = IDENTITY;

    if (weft_http_query(request, "echo"))
        return echo(request);
    if (until || stuck)
        weft_log(WEFT_INFO, "holding", "reactor", WEFT_TEXT("%u", weft_reactor_id()));
    if (until && !await_file(until))
        return -ECANCELED;
    while (stuck && access(stuck, F_OK) < 0)
        usleep(2000);
    return weft_http_reply(request, 200, NULL, text, strlen(text));
}

static int on_datagrams(weft_udp *udp, void *arg)
{
    const char *text = IDENTITY;
    weft_datagram datagram;

    while (weft_udp_receive(udp, &datagram, 1, WEFT_FOREVER) > 0)
        weft_udp_reply(udp, &datagram, text, strlen(text), WEFT_FOREVER);
    return 0;
}

static int greet_alone(void *listener)
{
    const char *text = IDENTITY;

    for (weft_conn *conn; weft_accept(listener, &conn, WEFT_FOREVER) == 0;
         weft_close(conn, WEFT_FOREVER))
        weft_write(conn, text, strlen(text), WEFT_FOREVER);
    return 0;
}

static int greet_backend(void)
{
    weft_conn *conn;
    const int error = weft_connect(&conn, backend, weft_after(10 * WEFT_SECOND));

    if (error)
        return error;
    weft_write(conn, "hello", 5, WEFT_FOREVER);
    weft_close(conn, WEFT_FOREVER);
    return 0;
}

static int block(void *arg)
{
    usleep((useconds_t)(lag / WEFT_MICROSECOND));
    weft_log(WEFT_INFO, "caught up");
    return 0;
}

static int fall_behind(void *arg)
{
    return weft_spawn(NULL, block, NULL);
}

static int refuse_if_asked(void *arg)
{
    return failing ? -EIO : 0;
}

static int start(void *arg)
{
    static weft_http_config http = {.handler = on_request};
    weft_server *servers[3];
    weft_listener *listener;
    int error = 0;

    if (lag)
        error = weft_call_on(weft_reactor_count() - 1, fall_behind, NULL, NULL, WEFT_FOREVER);
    if (!error)
        error = weft_server_start(&servers[0], address, weft_http_connection, &http);
    if (!error)
        error = weft_server_start_udp(&servers[1], address, on_datagrams, NULL);
    if (!error && second_address)
        error = weft_server_start(&servers[2], second_address, weft_http_connection, &http);
    if (!error && lone_address && !(error = weft_listen(&listener, lone_address)))
        error = weft_spawn(NULL, greet_alone, listener);
    if (!error && backend)
        error = greet_backend();
    if (error)
        return error;
    weft_log(WEFT_INFO, "bound");
    return !gate || await_file(gate) ? weft_server_wait(servers[0]) : 0;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", NULL, "For HTTP and UDP", weft_parse_address, &address},
        {"also", "ADDRESS", NULL, "For HTTP", weft_parse_address, &second_address},
        {"lone", "ADDRESS", NULL, "For weft_listen", weft_parse_address, &lone_address},
        {"backend", "ADDRESS", NULL, "To greet before it is ready", weft_parse_address, &backend},
        {"gate", "FILE", NULL, "It is not ready until this exists", weft_parse_text, &gate},
        {"lag", "TIME", "0", "How late the last reactor is", weft_parse_duration, &lag},
        {"fail", "on|off", "off", "Its hook fails once it is ready", weft_parse_switch, &failing},
        {NULL},
    };

    weft_on_phase(WEFT_PHASE_READY, refuse_if_asked, NULL);
    return weft_run(argc, argv, &(weft_program){"Says who answers.", options, start});
}
