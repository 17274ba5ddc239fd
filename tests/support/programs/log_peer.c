/* log_peer ENDING: logs numbered lines on each reactor, prints how many were dropped, and ends. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/weft.h>

static const char *ending;
static uint64_t lines;

static int log_lines(void *argument)
{
    const int reactor = (int)weft_reactor_id();

    for (uint64_t i = 0; i < lines; i++)
        weft_log(WEFT_INFO, "line", "reactor", WEFT_TEXT("%d", reactor), "number",
                 WEFT_TEXT("%" PRIu64, i), "padding", WEFT_TEXT("%0*d", (int)(i * 7 % 97) + 1, 0));
    return 0;
}

static int recurse(uint64_t depth) /* NOLINT(misc-no-recursion) */
{
    volatile char frame[1024] = {(char)depth};

    return depth == UINT32_MAX ? 0 : recurse(depth + 1) + frame[0];
}

static int block(void *argument)
{
    for (unsigned i = 0; i < 60; i++)
        sleep(1);
    return 0;
}

static int log_in_child(void)
{
    const pid_t child = fork();

    if (child == 0) {
        weft_log(WEFT_INFO, "child");
        _exit(0);
    }
    return waitpid(child, NULL, 0) == child ? 0 : 1;
}

static bool ends_by(const char *name)
{
    return strcmp(ending, name) == 0;
}

static int start(void *argument)
{
    weft_log(WEFT_DEBUG, "detail");
    weft_log(WEFT_WARNING, "concern");
    weft_ready();
    weft_call_on_all(log_lines, NULL, NULL, WEFT_FOREVER);
    weft_log(WEFT_ERROR, "last words");
    if (ends_by("flush first"))
        weft_log_flush();
    dprintf(STDOUT_FILENO, "%" PRIu64 "\n", weft_log_drops());
    if (ends_by("exit"))
        exit(3);
    if (ends_by("flush"))
        weft_log_flush();
    if (ends_by("flush") || ends_by("_exit"))
        _exit(3);
    if (ends_by("abort"))
        abort();
    if (ends_by("signals") && raise(SIGTERM) == 0)
        raise(SIGINT);
    if (ends_by("stuck"))
        return weft_spawn(NULL, block, NULL);
    return ends_by("overflow") ? recurse(0) : ends_by("fork") ? log_in_child() : 0;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"ending", "ENDING", NULL, NULL, weft_parse_text, &ending, true},
        {"lines", "COUNT", "2000", NULL, weft_parse_count, &lines},
        {NULL},
    };

    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
