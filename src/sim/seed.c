/* WEFT_SIM_SEED, and the handlers that log it. */
#include "sim/seed.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "fiber/overflow.h"

/* There if the program has a sanitizer, whether or not the library has. */
__attribute__((weak)) void __sanitizer_set_death_callback(void (*callback)(void));

static const int fatal_signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

static struct {
    bool on;
    bool death_logged;
    uint64_t seed;
    struct sigaction previous[COUNT_OF(fatal_signals)];
    struct signal_stack stack;
    stack_t previous_stack;
} watch;

int seed_read_override(uint64_t *seed, struct problem *problem)
{
    const char *text = getenv("WEFT_SIM_SEED");
    char *end;

    if (!text || text[strspn(text, " ")] == '\0')
        return 0;
    errno = 0;
    *seed = strtoull(text, &end, strcasestr(text, "0x") ? 16 : 10);
    if (errno == 0 && !strchr(text, '-') && end[strspn(end, " ")] == '\0')
        return 0;
    return problem_set(problem, -EINVAL, "give the number that a failure printed",
                       "WEFT_SIM_SEED is '%s': expected a number of up to 64 bits", text);
}

void seed_log(const char *message, const char *host, const char *fibers)
{
    weft_log(WEFT_ERROR, message, "host", host, "fibers", fibers, "seed",
             WEFT_TEXT("%" PRIu64, watch.seed), "fix",
             WEFT_TEXT("replay it with WEFT_SIM_SEED=%" PRIu64, watch.seed));
}

__attribute__((destructor)) static void log_death(void)
{
    if (watch.on && !watch.death_logged)
        seed_log("the process ended in a simulation", NULL, NULL);
    watch.death_logged = true;
}

static void restore_handlers(void)
{
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &watch.previous[i], NULL);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    log_death();
    restore_handlers();
    /* A fault happens again on return, with its address, for the handler that was there before. */
    if (info->si_code <= 0)
        raise(number);
}

void seed_watch(uint64_t seed)
{
    const struct sigaction action = {.sa_sigaction = on_fatal_signal,
                                     .sa_flags = SA_SIGINFO | SA_ONSTACK};

    watch.on = true;
    watch.death_logged = false;
    watch.seed = seed;
    sigaltstack(NULL, &watch.previous_stack);
    overflow_use_stack(&watch.stack);
    overflow_handler_install();
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &watch.previous[i]);
    if (__sanitizer_set_death_callback)
        __sanitizer_set_death_callback(log_death);
}

void seed_unwatch(void)
{
    restore_handlers();
    overflow_handler_remove();
    sigaltstack(&watch.previous_stack, NULL);
    watch.on = false;
}

bool seed_is_watched(void)
{
    return watch.on;
}
