/* Each case is a mistake that must abort with a message. */
#include <string.h>
#include <weft/weft.h>

static const char *name;
static weft_fiber *fiber;
static weft_mutex mutex;
static weft_pin pin;
static weft_ticket ticket;
static weft_continuation kept;
static weft_chan *chan;

static bool is(const char *which)
{
    return strcmp(name, which) == 0;
}

static int do_nothing(void *argument)
{
    return 0;
}

static void release(weft_pin *released)
{
}

static void keep_and_continue(void *argument, weft_continuation done)
{
    kept = done;
    weft_continue(done, 0);
}

static void continue_the_last(void *argument, weft_continuation done)
{
    weft_continue(kept, 0);
}

static int receive(void *argument)
{
    return weft_chan_recv(chan, NULL, WEFT_FOREVER);
}

static void wait_somehow(void *argument, int result)
{
    if (is("sleep-in-continuation"))
        weft_sleep(1);
    else if (is("await-in-continuation"))
        weft_await(keep_and_continue, NULL);
    else if (is("yield-in-continuation"))
        weft_yield();
    else
        receive(NULL);
}

static void wait_in_start(void *argument, weft_continuation done)
{
    receive(NULL);
}

static int touch(void *argument)
{
    if (is("fiber-from-afar"))
        weft_yield_to(fiber);
    else if (is("mutex-from-afar"))
        weft_mutex_lock(&mutex, WEFT_FOREVER);
    else if (is("pin-from-afar"))
        weft_pin_drop(&pin);
    else if (is("ticket-from-afar"))
        weft_unschedule(ticket);
    else
        weft_continue(kept, 0);
    return 0;
}

/* The fiber has ended, and its joiner has yet to run. */
static int take_from_joiner(void *argument)
{
    if (is("detach-under-joiner"))
        weft_detach(fiber);
    else
        weft_join(fiber, NULL, WEFT_FOREVER);
    return 0;
}

static int start(void *argument)
{
    weft_spawn(&fiber, do_nothing, NULL);
    weft_chan_new(&chan, 0, 0);
    weft_mutex_lock(&mutex, WEFT_FOREVER);
    weft_pin_init(&pin, release);
    weft_schedule(&ticket, weft_then(NULL, NULL, NULL), WEFT_SECOND);
    weft_await(keep_and_continue, NULL);
    if (strstr(name, "-from-afar")) {
        weft_call_on(1, touch, NULL, NULL, WEFT_FOREVER);
    } else if (strstr(name, "-in-continuation")) {
        weft_schedule(NULL, weft_then(wait_somehow, NULL, NULL), 0);
    } else if (is("wait-in-nested")) {
        weft_continue(weft_then(wait_somehow, NULL, NULL), 0);
    } else if (is("wait-in-await")) {
        weft_await(wait_in_start, NULL);
    } else if (is("continue-twice")) {
        weft_await(continue_the_last, NULL);
    } else if (is("free-in-use")) {
        weft_spawn(NULL, receive, NULL);
        weft_yield();
        weft_chan_free(chan);
    } else if (strstr(name, "-under-joiner")) {
        weft_spawn(&fiber, do_nothing, NULL);
        weft_spawn(NULL, take_from_joiner, NULL);
        weft_join(fiber, NULL, WEFT_FOREVER);
    }
    for (int i = 0; i < 2; i++) {
        if (is("join-twice"))
            weft_join(fiber, NULL, WEFT_FOREVER);
        else if (is("drop-twice"))
            weft_pin_drop(&pin);
        else if (is("unlock-twice"))
            weft_mutex_unlock(&mutex);
        if (is("join-after-reuse") && weft_join(fiber, NULL, WEFT_FOREVER) == 0)
            weft_spawn(&(weft_fiber *){NULL}, do_nothing, NULL);
    }
    return weft_sleep(WEFT_MILLISECOND);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {{"name", "NAME", NULL, NULL, weft_parse_text, &name, true},
                                   {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
