/*
 * A plain signal would cut a stalled reactor's sleep short, and so change what the program does.
 * One that is blocked is therefore read from outside. One that computes gets its signal from a
 * timer on its own CPU time, which cannot run out while it sleeps.
 */
#include "inspect/stall.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "fiber/slice.h"
#include "inspect/unwinder.h"
#include "os/file.h"
#include "os/monitor.h"
#include "os/thread.h"

#define BUSY_PERIOD (10 * WEFT_MILLISECOND)
#define IDLE_PERIOD (50 * WEFT_MILLISECOND)

/* Debuggers pass it on without stopping, and it is ignored by default. */
enum { SAMPLE_SIGNAL = SIGURG };

enum sampling { IDLE, WANTED, TAKING, TAKEN, REPORTED };

struct sampler {
    struct reactor *reactor;
    timer_t timer;
    _Atomic weft_time turn;      /* the one that is wanted */
    _Atomic enum sampling state; /* whoever moves it to TAKING writes `stall` */
    _Atomic uint64_t count;
    struct stall stall;
};

static struct {
    struct watchdog watchdog;
    pthread_mutex_t lock; /* between the watchdog and stall_find */
    struct sampler *samplers;
    unsigned count;
    weft_time limit;
    bool signals;
    weft_time next_log;
    uint64_t unlogged;
    struct sigaction previous;
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER};

static weft_time turn_of(const struct sampler *sampler)
{
    return atomic_load_explicit(&sampler->reactor->scheduler.slice.turn_began,
                                memory_order_relaxed);
}

static void take(struct sampler *sampler, const struct snapshot *registers, bool blocked)
{
    struct stall *stall = &sampler->stall;
    enum sampling expected = WANTED;
    const void *running = NULL;
    struct weft_fiber fiber = {0};

    if (!atomic_compare_exchange_strong(&sampler->state, &expected, TAKING))
        return;
    memory_peek(&running, &sampler->reactor->scheduler.running, sizeof running);
    memory_peek(&fiber, running, sizeof fiber);
    name_copy(stall->fiber_name, fiber.name);
    stall->fiber_id = fiber.id;
    stall->began = sampler->turn;
    stall->blocked = blocked;
    stall->snapshot = *registers;
    snapshot_copy_stack(&stall->snapshot, stall->stack, sizeof stall->stack);
    sampler->state = turn_of(sampler) == stall->began ? TAKEN : IDLE;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    const int own_errno = errno;
    struct snapshot registers;

    if (info->si_code != SI_TIMER)
        return;
    snapshot_of_ucontext(&registers, context);
    take(info->si_value.sival_ptr, &registers, false);
    errno = own_errno;
}

static void take_if_blocked(struct sampler *sampler)
{
    const pid_t thread = sampler->reactor->thread_id;
    struct snapshot registers = {0};
    char text[512];

    if (!thread_is_blocked(thread))
        return;

    /* Its last two fields are the stack pointer and the program counter. */
    char *pc = file_read(WEFT_TEXT("/proc/self/task/%d/syscall", thread), text, sizeof text)
                   ? strrchr(text, ' ')
                   : NULL;
    const char *sp = pc ? memrchr(text, ' ', (size_t)(pc - text)) : NULL;

    if (sp)
        snapshot_at(&registers, strtoull(sp, NULL, 16), strtoull(pc, NULL, 16));
    take(sampler, &registers, true);
}

static const char *format_backtrace(const struct snapshot *snapshot, char *text, size_t size)
{
    struct unwinder *unwinder = unwinder_new();
    uint64_t places[MOST_FRAMES];
    size_t used = 0;

    if (!unwinder)
        return NULL;

    const size_t count = unwinder_walk(unwinder, snapshot, places);

    for (size_t i = 0; i < count && used < size; i++)
        used += (size_t)snprintf(text + used, size - used, "%s%s", i ? " < " : "",
                                 unwinder_describe(unwinder, places[i]));
    unwinder_free(unwinder);
    return count ? text : NULL;
}

static void report(const struct sampler *sampler, weft_time now)
{
    const struct stall *stall = &sampler->stall;
    char backtrace[3 * KIB];

    if (!log_is_due(&watch.next_log, now)) {
        watch.unlogged++;
        return;
    }
    weft_log(WEFT_WARNING, "a reactor has stalled", "reactor",
             WEFT_TEXT("%u", sampler->reactor->id), "ms",
             WEFT_TEXT("%" PRId64, (now - stall->began) / WEFT_MILLISECOND), "state",
             stall->blocked ? "blocked" : "computing", "fiber", stall->fiber_name, "id",
             WEFT_TEXT("%" PRIu64, stall->fiber_id), "unlogged",
             watch.unlogged ? WEFT_TEXT("%" PRIu64, watch.unlogged) : NULL, "fix",
             stall->blocked ? "make that call through weft_offload"
                            : "call weft_checkpoint in that loop, or use weft_offload",
             "backtrace", format_backtrace(&stall->snapshot, backtrace, sizeof backtrace));
    watch.unlogged = 0;
}

static void ask_for_sample(struct sampler *sampler, weft_time turn)
{
    enum sampling state = sampler->state;

    if (state == TAKING || state == TAKEN || (state == REPORTED && sampler->stall.began == turn))
        return;
    sampler->turn = turn;
    if (state != WANTED)
        sampler->state = WANTED;
    if (watch.signals)
        timer_settime(sampler->timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    take_if_blocked(sampler);
    if (!watch.signals)
        take(sampler, &(struct snapshot){0}, false);
}

static weft_time check(struct watchdog *watchdog, weft_time now)
{
    weft_time period = IDLE_PERIOD;

    pthread_mutex_lock(&watch.lock);
    for (struct sampler *sampler = watch.samplers; sampler < watch.samplers + watch.count;
         sampler++) {
        struct slice *slice = &sampler->reactor->scheduler.slice;
        const weft_time turn = turn_of(sampler);

        if (turn != WEFT_FOREVER)
            period = BUSY_PERIOD;
        if (now - turn >= slice->length)
            slice_check_soon(slice);
        if (watch.limit && now - turn >= watch.limit)
            ask_for_sample(sampler, turn);
        if (sampler->state == TAKEN) {
            sampler->count++;
            report(sampler, now);
            sampler->state = REPORTED;
        }
    }
    pthread_mutex_unlock(&watch.lock);
    return now + period;
}

int stalls_watch(const struct reactor_group *group, weft_time limit, bool may_signal)
{
    const struct sigaction action = {.sa_sigaction = on_signal,
                                     .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};

    watch.samplers = calloc(group->count, sizeof *watch.samplers);
    if (!watch.samplers)
        return -ENOMEM;
    watch.watchdog.check = check;
    watch.limit = limit;
    list_init(&watch.watchdog.link);
    watch.signals = limit && may_signal;
    if (watch.signals)
        sigaction(SAMPLE_SIGNAL, &action, &watch.previous);
    for (watch.count = 0; watch.count < group->count; watch.count++) {
        struct sampler *sampler = &watch.samplers[watch.count];
        struct reactor *reactor = sampler->reactor = group->reactors[watch.count];
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                                 .sigev_signo = SAMPLE_SIGNAL,
                                 .sigev_value.sival_ptr = sampler,
                                 ._sigev_un._tid = reactor->thread_id};

        if (timer_create(reactor->cpu_clock, &event, &sampler->timer) < 0)
            return -errno;
    }
    monitor_add(&watch.watchdog);
    return 0;
}

void stalls_unwatch(void)
{
    if (!watch.samplers)
        return;
    monitor_remove(&watch.watchdog);
    while (watch.count > 0)
        timer_delete(watch.samplers[--watch.count].timer);
    if (watch.signals)
        sigaction(SAMPLE_SIGNAL, &watch.previous, NULL);
    free(watch.samplers);
    watch.samplers = NULL;
}

bool stall_find(unsigned reactor, struct stall *out)
{
    pthread_mutex_lock(&watch.lock);

    const struct sampler *sampler = reactor < watch.count ? &watch.samplers[reactor] : NULL;
    const bool found =
        sampler && sampler->state == REPORTED && sampler->stall.began == turn_of(sampler);

    if (found) {
        *out = sampler->stall;
        out->snapshot.stack = out->stack;
    }
    pthread_mutex_unlock(&watch.lock);
    return found;
}

weft_time stalls_longest(weft_time now)
{
    weft_time earliest = now;

    for (unsigned id = 0; id < watch.count; id++) {
        const weft_time turn = turn_of(&watch.samplers[id]);

        earliest = MIN(earliest, turn);
    }
    return now - earliest;
}

bool stalls_any(void)
{
    return watch.limit && stalls_longest(clock_read(CLOCK_MONOTONIC)) >= watch.limit;
}

uint64_t stalls_count(unsigned reactor)
{
    return watch.samplers[reactor].count;
}
