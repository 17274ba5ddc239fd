/* Programs that must be watched from outside: they crash, hang, or push the process to a limit. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/http.h>
#include <weft/weft.h>

static const char *name;

static int run_named(const char *fiber_name, int (*function)(void *))
{
    weft_fiber *fiber;

    weft_spawn(&fiber, function, NULL);
    weft_set_name(fiber, fiber_name);
    return weft_join(fiber, NULL, WEFT_FOREVER);
}

static int recurse(void *argument)
{
    volatile char frame[100] = {1};

    return frame[0] ? recurse((void *)frame) + frame[1] : 0;
}

/* Larger than the stack and its guard together, and touched only at the far end. */
static int leap(void *argument)
{
    volatile char frame[400 * 1024];

    frame[0] = 1;
    return frame[0];
}

static int overrun(void *argument)
{
    char array[16];
    char *volatile pointer = array;

    weft_yield();
    memset(pointer, 0, sizeof array + strlen(name));
    return array[0];
}

static int write_to(void *conn)
{
    return (int)weft_write(conn, "a", 1, WEFT_FOREVER);
}

static int touch_from_afar(void)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_listener *listener;
    weft_conn *conn;

    weft_listen(&listener, "127.0.0.1:0");
    weft_connect(&conn, weft_address_format(weft_listener_address(listener), text), WEFT_FOREVER);
    return weft_call_on(1, write_to, conn, NULL, WEFT_FOREVER);
}

static int park(void *argument)
{
    return weft_sleep(WEFT_FOREVER);
}

/* Each request parks as many fibers as it can, up to 100,000, or ends those that are parked. */
static int crowd(weft_request *request, void *argument)
{
    static weft_fiber *fibers[100000];
    static size_t count;

    while (weft_span_is(request->path, "/park") && count < 100000 &&
           weft_spawn(&fibers[count], park, NULL) == 0)
        count++;
    for (; weft_span_is(request->path, "/end") && count > 0; count--) {
        weft_cancel(fibers[count - 1]);
        weft_detach(fibers[count - 1]);
    }

    const char *text = WEFT_TEXT("%zu", count);

    return weft_http_reply(request, 200, NULL, text, strlen(text));
}

static int do_nothing(void *argument)
{
    return 7;
}

static int call_until_cancelled(void *argument)
{
    int result = 7;
    int error;

    while (
        !(error = weft_call_on(1 - weft_reactor_id(), do_nothing, NULL, &result, WEFT_FOREVER)) &&
        result == 7) {
    }
    if (error != -ECANCELED)
        abort();
    return 0;
}

static int flood(void *argument)
{
    for (int i = 0; i < 400; i++)
        weft_spawn(NULL, call_until_cancelled, NULL);
    return 0;
}

static int stop_during_flood(void)
{
    weft_call_on_all(flood, NULL, NULL, WEFT_FOREVER);
    weft_sleep(weft_now() % (2 * WEFT_MILLISECOND));
    weft_stop();
    return weft_sleep(WEFT_FOREVER);
}

static int log_setup(void *state, void *event)
{
    weft_log(WEFT_INFO, "setup");
    return 0;
}

static void log_teardown(void *state, void *argument)
{
    weft_log(WEFT_INFO, "teardown");
}

static int log_handler(weft_conn *conn, void *argument)
{
    weft_log(WEFT_INFO, "handler began");
    weft_read(conn, &(char){0}, 1, WEFT_FOREVER);
    weft_log(WEFT_INFO, "handler ended");
    return 0;
}

static int show_order(void)
{
    weft_local *local;

    weft_local_new(&local, 1, log_setup, log_teardown, NULL);
    weft_spawn(NULL, park, NULL);
    weft_serve("127.0.0.1:0", log_handler, NULL);
    weft_log(WEFT_INFO, "served");
    return weft_sleep(WEFT_MILLISECOND) == 0 ? 0 : 3;
}

static int reply_carelessly(weft_request *request, void *argument)
{
    const char *text = WEFT_TEXT("%d %d %d", weft_http_add_header(request, "A", "b\r\nC: d"),
                                 weft_http_add_header(request, "content-length", "1"),
                                 weft_http_reply(request, 200, "text\nplain", "", 0));

    weft_log(WEFT_INFO, "request", "text", "two\nlines \"quoted\" level=error");
    return weft_span_is(request->path, "/silent")
               ? 0
               : weft_http_reply(request, 200, NULL, text, strlen(text));
}

#define PEER "198.18.0.2:9"

/*
 * The first datagram waits for ARP. After it come 20 bursts of 1,000, more than there are frames.
 */
static int send_bursts(void *argument)
{
    weft_address peer;
    weft_udp *udp;
    int error = weft_udp_open(&udp, ":0");

    weft_address_parse(&peer, PEER);
    for (uint32_t number = 0; number <= 20000 && !error; number++) {
        error = weft_udp_send(udp, &peer, &number, sizeof number, WEFT_FOREVER);
        if (number % 1000 == 0)
            weft_sleep((number == 0 ? 200 : 20) * WEFT_MILLISECOND);
    }
    return error;
}

static int connect_many(void *argument)
{
    const char *peer = getenv("PEER");
    weft_conn *conn;
    int error = 0;

    for (int i = 0; i < 1000 && !error; i++)
        error = weft_connect(&conn, peer ? peer : PEER, WEFT_FOREVER);
    weft_log(WEFT_INFO, "connected", "timeouts",
             WEFT_TEXT("%ld", (long)weft_counter("tcp_retransmit_timeouts")));
    return error;
}

/* The last reactor goes first, since it is the one that may have no queue. */
static int run_and_stay(int (*function)(void *), unsigned reactors)
{
    int result = 0;

    weft_ready();
    for (unsigned i = 1; i <= reactors && result == 0; i++)
        weft_call_on(weft_reactor_count() - i, function, NULL, &result, WEFT_FOREVER);
    if (result < 0)
        return result;
    weft_log(WEFT_INFO, "done");
    return weft_sleep(WEFT_FOREVER);
}

static int hang(void)
{
    weft_ready();
    return (int)sleep(60);
}

static int start(void *argument)
{
    if (strcmp(name, "recurse") == 0 || strcmp(name, "leap") == 0)
        return run_named("the culprit", name[0] == 'r' ? recurse : leap);
    if (strcmp(name, "overrun") == 0)
        return run_named("overrun", overrun);
    if (strcmp(name, "touch-from-afar") == 0)
        return touch_from_afar();
    if (strcmp(name, "crowd") == 0)
        return weft_http_serve("127.0.0.1:0", crowd, NULL);
    if (strcmp(name, "careless") == 0)
        return weft_http_serve("127.0.0.1:0", reply_carelessly, NULL);
    if (strcmp(name, "stop-during-flood") == 0)
        return stop_during_flood();
    if (strcmp(name, "burst") == 0)
        return run_and_stay(send_bursts, 1);
    if (strcmp(name, "connect-many") == 0)
        return run_and_stay(connect_many, weft_reactor_count());
    if (strcmp(name, "order") == 0)
        return show_order();
    return strcmp(name, "hang") == 0 ? hang() : -EINVAL;
}

/* Runs the runtime --times over, and checks that each leaves the caller as it was. */
int main(int argc, char **argv)
{
    uint64_t times = 1;
    const weft_option options[] = {
        {"name", "NAME", NULL, NULL, weft_parse_text, &name, true},
        {"times", "COUNT", "1", NULL, weft_parse_count, &times},
        {NULL},
    };
    cpu_set_t before;
    cpu_set_t after;
    int status = 0;

    sched_getaffinity(0, sizeof before, &before);
    for (uint64_t i = 0; i < times && status == 0; i++)
        status = weft_run(argc, argv, &(weft_program){.options = options, .start = start});
    sched_getaffinity(0, sizeof after, &after);
    return CPU_EQUAL(&before, &after) ? status : 4;
}
