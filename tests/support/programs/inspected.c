/* Programs to look into: they stall, or stand still with a fiber in each state. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <weft/weft.h>

/* Each must be a frame of its own, with its own name, and not end in a tail call. */
#define FRAME __attribute__((noinline, used)) static

static const char *name;
static _Atomic bool done;

FRAME int compute_for(weft_time duration)
{
    for (const weft_time until = weft_after(duration); weft_now() < until && !done;) {
    }
    return 0;
}

/* Returns 1 if something cut the sleep short. */
FRAME int block_for(weft_time duration)
{
    return nanosleep(&(struct timespec){0, duration}, NULL) != 0;
}

FRAME int stall_twice(void *argument)
{
    int result = 0;

    weft_set_name(weft_self(), "the \"culprit\"");
    for (int i = 0; i < 2; i++) {
        result += (strcmp(name, "compute") == 0 ? compute_for : block_for)(600 * WEFT_MILLISECOND);
        weft_sleep(WEFT_MILLISECOND);
    }
    return result;
}

static int stop(void *argument)
{
    done = true;
    return 0;
}

/* Its quick calls make the runtime read the clock seldom, so only the monitor can end its slice. */
static int slow_down(void)
{
    weft_semaphore semaphore = {.count = SIZE_MAX};
    int slow_calls = 0;

    weft_sleep(0);
    for (int i = 0; i < 130; i++)
        weft_semaphore_acquire(&semaphore, WEFT_FOREVER);
    for (weft_spawn(NULL, stop, NULL); !done; slow_calls++) {
        compute_for(100 * WEFT_MILLISECOND);
        weft_semaphore_acquire(&semaphore, WEFT_FOREVER);
    }
    printf("%d\n", slow_calls);
    return 0;
}

FRAME int receive_deep_down(weft_chan *chan)
{
    volatile char frame[20 * 1024];

    frame[0] = 1;
    return weft_chan_recv(chan, NULL, weft_after(100 * WEFT_SECOND)) + frame[0];
}

FRAME int receive(void *chan)
{
    return receive_deep_down(chan) + 1;
}

FRAME int keep_yielding(void *argument)
{
    while (weft_yield() == 0) {
    }
    return 0;
}

FRAME int do_nothing(void *argument)
{
    return 0;
}

FRAME int hog_reactor(void *argument)
{
    return compute_for(60 * WEFT_SECOND) + 1;
}

FRAME int show_fibers(void)
{
    static const weft_group batch = {"batch"};
    weft_fiber *ended;
    weft_chan *chan;

    weft_chan_new(&chan, 0, 0);
    weft_spawn_with(NULL, receive, chan, &(weft_spawn_options){"receiver", 64 * 1024UL});
    weft_spawn_with(&ended, do_nothing, NULL, &(weft_spawn_options){"two\nlines"});
    weft_spawn_with(NULL, keep_yielding, NULL, &(weft_spawn_options){"yielder", .group = &batch});
    if (strcmp(name, "dump-stalled") == 0)
        weft_colour_start(1, hog_reactor, NULL, WEFT_FOREVER, weft_then(NULL, NULL, NULL));
    weft_sleep(50 * WEFT_MILLISECOND);
    weft_spawn(NULL, do_nothing, NULL);
    weft_spawn(NULL, do_nothing, NULL);
    weft_schedule(NULL, weft_then(NULL, NULL, NULL), 0);
    if (strcmp(name, "crash") == 0)
        abort();

    const int error = weft_dump_fibers(stdout);

    done = true;
    weft_chan_close(chan);
    weft_yield();
    weft_chan_free(chan);
    return error;
}

static int start(void *argument)
{
    if (strcmp(name, "compute") == 0 || strcmp(name, "block") == 0)
        return stall_twice(NULL);
    return strcmp(name, "slow-down") == 0 ? slow_down() : show_fibers();
}

int main(int argc, char **argv)
{
    const weft_option options[] = {{"name", "NAME", NULL, NULL, weft_parse_text, &name, true},
                                   {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
