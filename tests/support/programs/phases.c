/* Logs each step of its life. A request is one letter, which says what its handler does. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/weft.h>

static const char *const names[] = {"starting",   "started",   "ready",    "not-ready", "draining",
                                    "cancelling", "finishing", "stopping", "stopped"};
static const char *failing = "";
static const char *hanging = "";

static void say(const char *event)
{
    weft_log(WEFT_INFO, "event", "is", event, "ready", weft_is_ready() ? "yes" : "no");
}

static int on_phase(void *name)
{
    say(name);
    if (strcmp(name, hanging) == 0)
        sleep(60);
    return strcmp(name, failing) == 0 ? -EIO : 0;
}

static int say_too(void *event)
{
    say(event);
    return 0;
}

static int block_briefly(void *argument)
{
    usleep(1500 * 1000);
    say("task ended");
    return 0;
}

static int block_for_long(void *argument)
{
    say("task began");
    return (int)sleep(60);
}

static int handle(weft_conn *conn, void *argument)
{
    char letter;

    if (weft_available(conn) == 0 || weft_read(conn, &letter, 1, 0) != 1)
        return weft_idle(conn, WEFT_FOREVER);
    weft_write(conn, &letter, 1, WEFT_FOREVER);
    weft_flush(conn, WEFT_FOREVER);
    if (letter == 'r' && weft_read(conn, &letter, 1, WEFT_FOREVER) == 1)
        say("request finished");
    else if (letter == 'c' && weft_sleep(WEFT_FOREVER) == -ECANCELED)
        say("handler cancelled");
    else if (letter == 't' || letter == 'T')
        weft_offload(letter == 't' ? block_briefly : block_for_long, NULL, NULL, WEFT_FOREVER);
    for (volatile bool looping = letter == 'l'; looping;) {
    }
    return weft_idle(conn, WEFT_FOREVER);
}

static void tear_down(void *state, void *argument)
{
    say("teardown");
}

static int start(void *argument)
{
    weft_local *local;

    say("start");
    if (weft_on_phase(WEFT_PHASE_STARTED, say_too, NULL) != -EALREADY)
        return -EPROTO;
    weft_on_phase(WEFT_PHASE_READY, say_too, (void *)"ready too");
    weft_local_new(&local, 1, NULL, tear_down, NULL);
    return weft_serve("127.0.0.1:0", handle, NULL);
}

static void on_exiting(void)
{
    say("exit handler");
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"fail", "PHASE", NULL, NULL, weft_parse_text, &failing},
        {"hang", "PHASE", NULL, NULL, weft_parse_text, &hanging},
        {NULL},
    };

    atexit(on_exiting);
    for (weft_phase phase = WEFT_PHASE_STARTING; phase <= WEFT_PHASE_STOPPED; phase++)
        weft_on_phase(phase, on_phase, (void *)names[phase]);
    weft_on_phase(WEFT_PHASE_STOPPED, say_too, (void *)"stopped first");
    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
