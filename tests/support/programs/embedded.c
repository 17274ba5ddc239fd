/*
 * embedded CASE [NAME VALUE]...: a program that owns its process, and launches Weft with those
 * settings. It aborts if Weft has touched a signal or a limit.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <weft/http.h>
#include <weft/weft.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

struct process_state {
    sighandler_t handlers[NSIG];
    struct rlimit limits[RLIM_NLIMITS];
    cpu_set_t cpus;
};

static struct process_state at_first;
static const char *address = "127.0.0.1:0";
static _Atomic bool may_end;

static void fail(const char *condition)
{
    fprintf(stderr, "failed: %s\n", condition);
    abort();
}

static void read_state(struct process_state *state)
{
    struct sigaction action;

    for (int number = 1; number < NSIG; number++)
        state->handlers[number] = sigaction(number, NULL, &action) ? NULL : action.sa_handler;
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        getrlimit(resource, &state->limits[resource]);
    sched_getaffinity(0, sizeof state->cpus, &state->cpus);
}

static void check_untouched(void)
{
    static struct process_state now;

    read_state(&now);
    CHECK(memcmp(now.handlers, at_first.handlers, sizeof now.handlers) == 0);
    CHECK(memcmp(now.limits, at_first.limits, sizeof now.limits) == 0);
    CHECK(CPU_EQUAL(&now.cpus, &at_first.cpus));
}

static int reply(weft_request *request, void *arg)
{
    return weft_http_reply(request, 200, "text/plain", "embedded", 8);
}

static int serve(void *arg)
{
    return weft_http_serve(address, reply, NULL);
}

static int count_reactors(void *arg)
{
    return (int)weft_reactor_count();
}

static int compute_until_told(void *arg)
{
    weft_ready();
    while (!may_end)
        continue;
    return 7;
}

static void *stop_and_wait(void *result)
{
    weft_stop();
    *(int *)result = weft_wait();
    return NULL;
}

/* Serves until SIGTERM, which is the program's own to take. */
static int run_server(const char *const *settings)
{
    const weft_option options[] = {{"listen", "ADDRESS", NULL, NULL, weft_parse_address, &address},
                                   {NULL}};
    sigset_t terminate;

    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &terminate, NULL);

    const int error = weft_launch(&(weft_program){.options = options, .start = serve}, settings);

    if (error)
        return error;
    CHECK(weft_is_ready());
    sigwait(&terminate, &(int){0});
    check_untouched();
    weft_stop();
    return weft_wait();
}

static int run_three_times(const char *const *settings)
{
    int count = 0;

    for (int round = 0; round < 3; round++) {
        pthread_t other;
        int result = -1;

        CHECK(weft_launch(NULL, settings) == 0);
        CHECK(weft_launch(NULL, settings) == -EBUSY);
        CHECK(weft_call_in(0, count_reactors, NULL, &count, WEFT_FOREVER) == 0);
        check_untouched();
        CHECK(pthread_create(&other, NULL, stop_and_wait, &result) == 0);
        pthread_join(other, NULL);
        CHECK(result == 0);
        CHECK(weft_call_in(0, count_reactors, NULL, NULL, WEFT_FOREVER) == -ESHUTDOWN);
    }
    return count;
}

/* With `ends`, its fiber stops computing at the first line of input. */
static int run_computation(const char *const *settings, bool ends)
{
    CHECK(weft_launch(&(weft_program){.start = compute_until_told}, settings) == 0);
    may_end = ends && getchar() != 0;
    weft_stop();
    return weft_wait();
}

int main(int argc, char **argv)
{
    const char *const *settings = (const char *const *)argv + 2;
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max / 2;
    setrlimit(RLIMIT_NOFILE, &files);
    read_state(&at_first);

    const int result = strcmp(argv[1], "serve") == 0 ? run_server(settings)
                       : strcmp(argv[1], "repeat") == 0
                           ? run_three_times(settings)
                           : run_computation(settings, strcmp(argv[1], "compute") == 0);

    check_untouched();
    printf("%d\n", result);
    return 0;
}
