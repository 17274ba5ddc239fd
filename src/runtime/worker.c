/* What a reactor does in each phase, and how long it has for that. */
#include "runtime/worker.h"

#include <unistd.h>
#include <weft/http.h>

#include "fiber/slice.h"
#include "net/server.h"
#include "os/thread.h"

static int run_program(void *argument)
{
    struct worker_group *shared = argument;

    weft_set_name(weft_self(), "start");
    shared->program_result = shared->program->start(shared->program->arg);
    shared->program_interrupted = shared->phase > PHASE_RUNNING;
    shared->program_ended = true;
    weft_stop();
    return 0;
}

static int tear_down(void *argument)
{
    struct worker *worker = argument;

    locals_tear_down(worker->reactor);
    worker->tearing_down = false;
    return 0;
}

static void begin_phase(struct worker *worker, enum phase phase)
{
    struct reactor *reactor = worker->reactor;

    switch (phase) {
    case PHASE_RUNNING:
        if (reactor->id == 0 && worker->shared->program &&
            weft_spawn(NULL, run_program, worker->shared) < 0) {
            worker->shared->program_result = -ENOMEM;
            weft_stop();
        }
        break;
    case PHASE_DRAINING:
        net_drain(&worker->net);
        break;
    case PHASE_CANCELLING:
        /* With no fiber left, no reply is under way, and what was written is still delivered. */
        if (!scheduler_finished(&reactor->scheduler)) {
            scheduler_cancel_all(&reactor->scheduler, false);
            net_reset_accepted(&worker->net);
        }
        break;
    case PHASE_FINISHING:
    case PHASE_SWEEPING:
        scheduler_cancel_all(&reactor->scheduler, true);
        break;
    case PHASE_TEARING_DOWN:
        reactor->scheduler.cancelling = false;
        worker->tearing_down = fiber_spawn_own(NULL, "teardown", tear_down, worker) == 0;
        break;
    case PHASE_FLUSHING:
        net_close_all(&worker->net);
        break;
    case PHASE_ABORTING:
        net_abort_all(&worker->net);
        break;
    default:
        break;
    }
}

static bool has_settled(struct worker *worker, enum phase phase)
{
    switch (phase) {
    case PHASE_DRAINING:
        return worker->net.serving == 0 || (scheduler_finished(&worker->reactor->scheduler) &&
                                            listeners_are_empty(&worker->net));
    case PHASE_CANCELLING:
    case PHASE_FINISHING:
    case PHASE_SWEEPING:
        return scheduler_finished(&worker->reactor->scheduler) && worker->reactor->calls_out == 0;
    case PHASE_TEARING_DOWN:
        return !worker->tearing_down;
    case PHASE_FLUSHING:
    case PHASE_ABORTING:
        return net_is_quiet(&worker->net) && scheduler_finished(&worker->reactor->scheduler);
    default:
        return true;
    }
}

static void report(struct worker *worker, enum phase phase)
{
    worker->settled = phase;
    if (worker->shared->progress)
        sem_post(worker->shared->progress);
}

/*
 * Closing a listener resets the connections in its queue, so the drain begins only once those that
 * had arrived are accepted. Both bounds are for a reactor whose clients never pause.
 */
static bool still_accepts(struct worker *worker, uint64_t accepted_before)
{
    enum { MOST_TURNS = 1024 };
    const struct scheduler *scheduler = &worker->reactor->scheduler;

    if (worker->accepting_turns++ == 0)
        worker->accepting_ends = scheduler->now + GRACE / 2;
    return worker->accepting_turns < MOST_TURNS && scheduler->now < worker->accepting_ends &&
           (scheduler->counters.accepted > accepted_before || reactor_backlog(worker->reactor) > 0);
}

bool worker_step(struct worker *worker)
{
    const uint64_t accepted_before = worker->reactor->scheduler.counters.accepted;

    reactor_turn(worker->reactor);

    /* After the turn, which is what clears the alert that came with a new phase. */
    if (unlikely(worker->phase <
                 atomic_load_explicit(&worker->shared->phase, memory_order_acquire))) {
        if (worker->shared->phase == PHASE_EXITING)
            return false;
        if (worker->phase != PHASE_RUNNING || !still_accepts(worker, accepted_before))
            begin_phase(worker, ++worker->phase);
        return true;
    }
    if (unlikely(worker->settled < worker->phase) && has_settled(worker, worker->phase))
        report(worker, worker->phase);
    reactor_rest(worker->reactor);
    return true;
}

void worker_open(struct worker *worker)
{
    worker->phase = PHASE_OPENING;
    net_init(&worker->net, worker->reactor);
    worker->net.announce_ready = worker->shared->announce_ready;
    file_state_init(&worker->files, worker->reactor);
    tls_state_init(&worker->tls, &worker->net, weft_http_connection);
    http_state_init(&worker->http, &worker->net);
}

void worker_close(struct worker *worker)
{
    /* One that was stuck, or that crashed in a simulation, has skipped the last phases. */
    if (worker->phase < PHASE_ABORTING)
        net_abort_all(&worker->net);
    net_destroy(&worker->net);
    http_state_destroy(&worker->http);
    tls_state_destroy(&worker->tls);
}

static void *run_thread(void *argument)
{
    struct worker *worker = argument;

    pthread_setname_np(pthread_self(), WEFT_TEXT("weft-%u", worker->reactor->id));
    worker->reactor->thread_id = gettid();
    pthread_getcpuclockid(pthread_self(), &worker->reactor->cpu_clock);
    overflow_use_stack(&worker->signal_stack);
    reactor_enter(worker->reactor);
    worker_open(worker);
    worker->error = drivers_open(worker->shared->drivers, &worker->net, &worker->problem);
    while (!worker->error && (worker->shared->step ?: worker_step)(worker))
        continue;
    slice_note_sleep(&worker->reactor->scheduler); /* closing a driver is no stall */
    worker_close(worker);
    overflow_use_stack(NULL);
    report(worker, PHASE_EXITING);
    return NULL;
}

int worker_init(struct worker *worker, struct worker_group *shared, unsigned id, int cpu,
                struct problem *problem)
{
    worker->shared = shared;
    worker->reactor = reactor_new(&shared->group, id, shared->clock);
    if (!worker->reactor)
        return problem_set(problem, -errno, "raise the open-file or memory limit",
                           "cannot make reactor %u: %s", id, strerror(errno));
    worker->reactor->cpu = cpu;
    worker->reactor->spin = shared->spin;
    worker->reactor->scheduler.slice.length = shared->slice;
    worker->reactor->scheduler.limits = shared->limits;
    return 0;
}

int worker_start(struct worker *worker, struct problem *problem)
{
    const struct reactor *reactor = worker->reactor;
    pthread_attr_t attributes;
    cpu_set_t only;

    pthread_attr_init(&attributes);
    if (reactor->cpu >= 0) {
        CPU_ZERO(&only);
        CPU_SET((size_t)reactor->cpu, &only);
        pthread_attr_setaffinity_np(&attributes, sizeof only, &only);
    }

    const int error = pthread_create(&worker->thread, &attributes, run_thread, worker);

    pthread_attr_destroy(&attributes);
    if (!error)
        return 0;
    return problem_set(problem, -error, THREAD_FIX ", or run fewer with --cpus",
                       "cannot start reactor %u: %s", reactor->id, strerror(error));
}

weft_time phase_deadline(enum phase phase, weft_time now, weft_time drained_by)
{
    switch (phase) {
    case PHASE_DRAINING:
        return drained_by;
    case PHASE_CANCELLING:
    case PHASE_TEARING_DOWN:
    case PHASE_FLUSHING:
        return MAX(drained_by, now + GRACE);
    default:
        return now + GRACE;
    }
}

bool phase_must_settle(enum phase phase)
{
    return (phase >= PHASE_FINISHING && phase <= PHASE_SWEEPING) || phase == PHASE_EXITING;
}

void worker_log_late(const struct worker *worker, weft_time drain)
{
    const enum phase phase = worker->shared->phase;

    if (phase_must_settle(phase))
        weft_log(WEFT_ERROR, "shutdown ran out of time", "reactor",
                 WEFT_TEXT("%u", worker->reactor->id), "fix",
                 "make each fiber return when a wait gives -ECANCELED, and never block a reactor");
    else if (phase == PHASE_DRAINING && drain > 0)
        weft_log(WEFT_WARNING, "--drain ran out, so the connections still open are reset");
    else if (phase == PHASE_FLUSHING)
        weft_log(WEFT_WARNING,
                 "--drain ran out before every peer had taken what was written to it");
}

int worker_group_result(const struct worker_group *shared)
{
    const int result = shared->program_result;

    return shared->program_interrupted && (result == -ECANCELED || result == -ESHUTDOWN) ? 0
                                                                                         : result;
}
