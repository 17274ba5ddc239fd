/* The order of shutdown. The main thread leads it, so that it ends even if a reactor is stuck. */
#include "inspect/stall.h"
#include "pool/pools.h"
#include "runtime/exit.h"
#include "runtime/hooks.h"
#include "runtime/notices.h"
#include "runtime/runtime.h"

/* All the graces that can follow --drain, with a hook in each phase. */
#define AFTER_DRAIN (15 * GRACE)

struct worker *runtime_lead(struct runtime *runtime, enum phase phase, weft_time deadline)
{
    const struct timespec until = time_to_timespec(deadline);

    runtime->shared.phase = phase;
    for (unsigned i = 0; i < runtime->started; i++)
        mailbox_alert(&runtime->workers[i].reactor->mailbox);
    for (unsigned i = 0; i < runtime->started; i++)
        while (runtime->workers[i].settled < phase)
            if (sem_clockwait(runtime->shared.progress, CLOCK_MONOTONIC, &until) < 0 &&
                errno == ETIMEDOUT)
                return &runtime->workers[i];
    return NULL;
}

static _Noreturn void give_up(const struct runtime *runtime)
{
    if (runtime->launched)
        runtime->launched->stuck();
    exit_at_once();
}

/* The first to be late may only be waiting for a reactor or a pool that is stuck. */
static _Noreturn void name_the_stuck(struct runtime *runtime, const struct worker *late)
{
    static struct stall stall;
    bool named = false;

    for (unsigned id = 0; id < runtime->started; id++) {
        if (!stall_find(id, &stall))
            continue;
        weft_log(WEFT_ERROR, "shutdown ran out of time", "reactor", WEFT_TEXT("%u", id), "fiber",
                 stall.fiber_name, "fix",
                 "never block a reactor, and call weft_checkpoint in long loops");
        named = true;
    }
    if (!named && !pools_name_busy())
        worker_log_late(late, runtime->settings.drain);
    give_up(runtime);
}

static void lead(struct runtime *runtime, enum phase phase, weft_time deadline)
{
    const struct worker *late = runtime_lead(runtime, phase, deadline);

    if (late && phase_must_settle(phase))
        name_the_stuck(runtime, late);
    if (late)
        worker_log_late(late, runtime->settings.drain);
}

static void step(struct runtime *runtime, enum phase phase, weft_time drained_by)
{
    lead(runtime, phase, phase_deadline(phase, weft_now(), drained_by));
}

static weft_time with_grace(weft_time deadline)
{
    const weft_time soonest = weft_after(GRACE);

    return MAX(deadline, soonest);
}

static void hook(struct runtime *runtime, weft_phase phase, weft_time deadline)
{
    const int error = hooks_run(phase, with_grace(deadline));

    runtime->hook_error = runtime->hook_error ? runtime->hook_error : error;
}

/* Returns when the drain is over. */
static weft_time give_notice(struct runtime *runtime)
{
    /* The delay is for balancers to notice, so it is no use if they have nothing to notice. */
    const bool serving =
        runtime->announced && !runtime->handed_over && !runtime->shared.program_ended;
    const weft_time accepting_until = weft_after(serving ? runtime->settings.shutdown_delay : 0);
    const weft_time drained_by = time_add(accepting_until, runtime->settings.drain);
    const struct timespec until = time_to_timespec(accepting_until);

    if (runtime->handed_over)
        notices_stop();
    else
        notices_say_stopping(time_add(drained_by - weft_now(), AFTER_DRAIN));
    hook(runtime, WEFT_PHASE_NOT_READY, drained_by);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
    return drained_by;
}

/* Otherwise one silent client makes Ctrl-C look like a hang. */
static void explain_a_long_drain(struct runtime *runtime, weft_time drained_by)
{
    const weft_time patience_ends = weft_after(WEFT_SECOND);

    if (patience_ends < drained_by && runtime_lead(runtime, PHASE_DRAINING, patience_ends))
        weft_log(WEFT_INFO, "waiting up to --drain for handlers to return", "fix",
                 "signal again to exit at once; a handler with nothing to do can return weft_idle");
}

void shutdown_drain(struct runtime *runtime)
{
    const weft_time drained_by = give_notice(runtime);

    hook(runtime, WEFT_PHASE_DRAINING, drained_by);
    explain_a_long_drain(runtime, drained_by);
    step(runtime, PHASE_DRAINING, drained_by);

    hook(runtime, WEFT_PHASE_CANCELLING, drained_by);
    step(runtime, PHASE_CANCELLING, drained_by);

    hook(runtime, WEFT_PHASE_FINISHING, drained_by);
    /* Offloads go on to the end, but nothing else may reach a state that is being torn down. */
    pools_close();
    step(runtime, PHASE_FINISHING, drained_by);
    if (!pools_settle(with_grace(drained_by)))
        give_up(runtime);
    for (enum phase phase = PHASE_TEARING_DOWN; phase < PHASE_EXITING; phase++)
        step(runtime, phase, drained_by);

    hook(runtime, WEFT_PHASE_STOPPING, drained_by);
}

void shutdown_end_threads(struct runtime *runtime)
{
    pools_stop();
    lead(runtime, PHASE_EXITING, weft_after(5 * GRACE));
    for (unsigned i = 0; i < runtime->started; i++)
        pthread_join(runtime->workers[i].thread, NULL);
}
