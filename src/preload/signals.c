/* sigaction and signal, and the handler that stands in for the program's. */
#include "preload/signals.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "preload/lifecycle.h"
#include "preload/stepper.h"
#include "preload/table.h"

/* Stopping may wait for a lock that the interrupted code holds. */
enum { ENDING_PATIENCE_S = 5 };

static const int endings[] = {SIGTERM, SIGINT, SIGHUP};
static _Atomic bool catches_endings;

/* What the program has asked for. A handler reads one half while the other is written. */
static struct {
    struct sigaction halves[2];
    _Atomic unsigned current;
} actions[NSIG];

INTERPOSE(int, sigaction, int number, const struct sigaction *action, struct sigaction *old);
static void on_signal(int number, siginfo_t *info, void *context);

static struct sigaction action_for(int number)
{
    return actions[number].halves[actions[number].current];
}

static bool is_ending(int number)
{
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (endings[i] == number)
            return catches_endings;
    return false;
}

/* The handler of a fault cannot be put off. */
static bool needs_stand_in(int number, const struct sigaction *action)
{
    if (number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
        number == SIGTRAP || number == SIGSYS || number == SIGABRT || action->sa_handler == SIG_IGN)
        return false;
    return action->sa_handler != SIG_DFL || is_ending(number);
}

static int install_stand_in(int number, struct sigaction action)
{
    action.sa_sigaction = on_signal;
    action.sa_flags |= SA_SIGINFO;
    return LIBC(sigaction)(number, &action, NULL);
}

/* It is sent again, and stays blocked until the thread leaves. */
static void defer(int number, siginfo_t *info, ucontext_t *context, const struct sigaction *action)
{
    struct thread *self = &this_thread;
    const int own_errno = errno;
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_BLOCK, &only, NULL);
    sigaddset(&context->uc_sigmask, number);
    if (action->sa_flags & (int)SA_RESETHAND)
        install_stand_in(number, *action);
    syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
    __atomic_fetch_or(&self->deferred_signals, UINT64_C(1) << (number - 1), __ATOMIC_RELAXED);
    if (!(action->sa_flags & SA_RESTART))
        self->interrupts = true;
    if (self->asleep)
        stepper_ring(self);
    errno = own_errno;
}

static void end_by(int number)
{
    struct sigevent again = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
    timer_t timer;
    sigset_t only;

    LIBC(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    if (timer_create(CLOCK_MONOTONIC, &again, &timer) == 0 &&
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = ENDING_PATIENCE_S}, NULL) ==
            0)
        lifecycle_finish();
    raise(number);
    _exit(128 + number); /* a container's first process does not die of its own signal */
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    const struct sigaction action = action_for(number);

    if (this_thread.inside)
        defer(number, info, context, &action);
    else if (action.sa_handler == SIG_DFL)
        end_by(number);
    else if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

int interposed_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction before;

    if (LIBC(sigaction)(number, NULL, &before) < 0)
        return -1;
    if (before.sa_sigaction == on_signal)
        before = action_for(number);

    int result = 0;

    if (action && needs_stand_in(number, action) && action->sa_sigaction != on_signal &&
        table_is_mine()) {
        const unsigned spare = !actions[number].current;

        actions[number].halves[spare] = *action;
        actions[number].current = spare;
        result = install_stand_in(number, *action);
    } else if (action) {
        result = LIBC(sigaction)(number, action, NULL);
    }
    if (old && result == 0)
        *old = before;
    return result;
}

static sighandler_t set_handler(int number, sighandler_t handler, unsigned flags)
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = (int)flags};
    struct sigaction old;

    if (handler == SIG_ERR) {
        errno = EINVAL;
        return SIG_ERR;
    }
    return interposed_sigaction(number, &action, &old) < 0 ? SIG_ERR : old.sa_handler;
}

INTERPOSE(sighandler_t, signal, int number, sighandler_t handler)
{
    return set_handler(number, handler, SA_RESTART);
}

/* What `signal` is in a program that is compiled as strict C. */
INTERPOSE(sighandler_t, __sysv_signal, int number, sighandler_t handler)
{
    return set_handler(number, handler, SA_RESETHAND | SA_NODEFER);
}

void signals_catch_endings(void)
{
    catches_endings = true;
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct sigaction present;

        if (interposed_sigaction(endings[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            interposed_sigaction(endings[i], &present, NULL);
    }
}
