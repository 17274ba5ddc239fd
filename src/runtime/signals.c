/*
 * A mask and ignored signals pass through exec, so a careless parent could make the process deaf to
 * SIGTERM, or unable to wait for a child. What the program itself chose is left alone, and to tell
 * the two apart, the inherited state is noted before main.
 */
#include "runtime/signals.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

enum { INTERRUPT, TERMINATE, HANG_UP, CHILD, BROKEN_PIPE, SIGNAL_COUNT };

static struct {
    const int number;
    bool came_ignored;
    bool taken;
    struct sigaction found;
} signals[SIGNAL_COUNT] = {{SIGINT}, {SIGTERM}, {SIGHUP}, {SIGCHLD}, {SIGPIPE}};

static sigset_t came_blocked;

static bool has_handler(unsigned which, void (*handler)(int))
{
    struct sigaction present;

    return sigaction(signals[which].number, NULL, &present) == 0 && present.sa_handler == handler;
}

__attribute__((constructor)) static void note_what_was_inherited(void)
{
    pthread_sigmask(SIG_BLOCK, NULL, &came_blocked);
    for (unsigned which = 0; which < SIGNAL_COUNT; which++)
        signals[which].came_ignored = has_handler(which, SIG_IGN);
}

static bool is_ignored_by_inheritance(unsigned which)
{
    return signals[which].came_ignored && has_handler(which, SIG_IGN);
}

static void take(unsigned which, void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};

    signals[which].taken = sigaction(signals[which].number, &action, &signals[which].found) == 0;
}

/* As good as SIG_IGN for this process, but exec does not pass it on. */
static void do_nothing(int number)
{
}

void signals_take(void (*stop)(int), void (*reload)(int))
{
    take(INTERRUPT, stop);
    take(TERMINATE, stop);
    if (has_handler(HANG_UP, SIG_DFL) || is_ignored_by_inheritance(HANG_UP))
        take(HANG_UP, reload);
    if (is_ignored_by_inheritance(CHILD))
        take(CHILD, SIG_DFL);
    if (is_ignored_by_inheritance(BROKEN_PIPE))
        take(BROKEN_PIPE, do_nothing);
    pthread_sigmask(SIG_UNBLOCK, &came_blocked, NULL);
}

void signals_restore(void)
{
    for (unsigned which = 0; which < SIGNAL_COUNT; which++) {
        if (signals[which].taken)
            sigaction(signals[which].number, &signals[which].found, NULL);
        signals[which].taken = false;
    }
}
