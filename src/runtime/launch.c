/* A runtime inside another program's process, with a new thread as its main one. */
#include <unistd.h>
#include <weft/chan.h>

#include "os/thread.h"
#include "runtime/runtime.h"

enum launch_state { NOT_LAUNCHED, STARTING, READY, ENDED, STUCK };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum launch_state state;
    struct runtime *runtime;
    pthread_t thread;
    _Atomic bool was_ready;
    int result;
} launch = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void set_state(enum launch_state state)
{
    pthread_mutex_lock(&launch.lock);
    launch.state = state;
    pthread_cond_broadcast(&launch.changed);
    pthread_mutex_unlock(&launch.lock);
}

static void say_ready(void)
{
    launch.was_ready = true;
    set_state(READY);
}

/* The threads that are stuck may still use what this one has on its stack. */
static void stay_stuck(void)
{
    set_state(STUCK);
    for (;;)
        pause();
}

static void *run_main_thread(void *runtime)
{
    pthread_setname_np(pthread_self(), "weft-main");
    launch.result = runtime_run(runtime);
    set_state(ENDED);
    return NULL;
}

/* For a program with no `start` of its own. */
static int wait_for_shutdown(void *unused)
{
    weft_ready();
    return weft_select(&(weft_case){.stopping = true}, 1, WEFT_FOREVER);
}

static enum launch_state await_state_after(enum launch_state earlier)
{
    pthread_mutex_lock(&launch.lock);
    while (launch.state != NOT_LAUNCHED && launch.state <= earlier)
        pthread_cond_wait(&launch.changed, &launch.lock);

    const enum launch_state state = launch.state;

    pthread_mutex_unlock(&launch.lock);
    return state;
}

static int launch_runtime(const weft_program *program, const char *const *settings,
                          size_t program_size, size_t option_size, bool (*step)(struct worker *))
{
    static const struct launch_hooks hooks = {say_ready, stay_stuck};
    struct runtime *runtime;
    int error = runtime_new(&runtime, program, program_size, option_size,
                            (struct option_source){.pairs = settings});

    if (error)
        return error;
    runtime->launched = &hooks;
    runtime->shared.step = step;
    runtime->program.start = runtime->program.start ?: wait_for_shutdown;
    launch.runtime = runtime;
    launch.was_ready = false;
    set_state(STARTING);
    error = pthread_create(&launch.thread, NULL, run_main_thread, runtime);
    if (error) {
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot start the main thread: %s", strerror(error)), "fix",
                 THREAD_FIX);
        set_state(NOT_LAUNCHED);
        runtime_free(runtime);
        return -error;
    }

    const enum launch_state state = await_state_after(STARTING);

    /* What happens after the ready line is for weft_wait to report, however soon it comes. */
    if (launch.was_ready)
        return 0;
    return state == ENDED && launch.result >= 0 ? 0 : weft_wait();
}

int weft_launch_sized(const weft_program *program, const char *const *settings, size_t program_size,
                      size_t option_size)
{
    return launch_runtime(program, settings, program_size, option_size, NULL);
}

static int run_until_shutdown(void *unused)
{
    say_ready();
    return weft_select(&(weft_case){.stopping = true}, 1, WEFT_FOREVER);
}

int runtime_launch_shared(const char *const *settings, bool (*step)(struct worker *worker))
{
    const weft_program program = {.start = run_until_shutdown};

    return launch_runtime(&program, settings, sizeof program, sizeof(weft_option), step);
}

int weft_wait(void)
{
    if (current_scheduler)
        log_misuse(__func__, "would block a reactor");

    const enum launch_state state = await_state_after(READY);

    if (state == NOT_LAUNCHED)
        log_misuse(__func__, "was called with no launched runtime to wait for");
    if (state == STUCK)
        return -ETIMEDOUT;
    pthread_join(launch.thread, NULL);

    const int result = launch.result;

    set_state(NOT_LAUNCHED);
    runtime_free(launch.runtime);
    return result;
}
