/* What a reactor's thread does in each phase. */
#include "runtime/worker.h"

static int run_program(void *argument)
{
    struct crew *crew = argument;

    weft_set_name(weft_self(), "start");
    crew->program_result = crew->program->start(crew->program->arg);
    crew->program_interrupted = crew->phase > PHASE_RUNNING;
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
        if (reactor->id == 0 && weft_spawn(NULL, run_program, worker->crew) < 0) {
            worker->crew->program_result = -ENOMEM;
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
        worker->tearing_down = weft_spawn(NULL, tear_down, worker) == 0;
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
        return worker->net.serving == 0 || scheduler_finished(&worker->reactor->scheduler);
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
    sem_post(worker->crew->progress);
}

static void run_loop(struct worker *worker)
{
    struct reactor *reactor = worker->reactor;
    enum phase phase = PHASE_OPENING;
    bool settled = false;

    for (;;) {
        reactor_turn(reactor);

        /* After the turn, which is what clears the alert that came with a new phase. */
        if (unlikely(phase < atomic_load_explicit(&worker->crew->phase, memory_order_acquire))) {
            if (worker->crew->phase == PHASE_EXITING)
                return;
            begin_phase(worker, ++phase);
            settled = false;
            continue;
        }
        if (unlikely(!settled) && (settled = has_settled(worker, phase)))
            report(worker, phase);
        reactor_rest(reactor);
    }
}

static void *run_thread(void *argument)
{
    struct worker *worker = argument;

    pthread_setname_np(pthread_self(), WEFT_TEXT("weft-%u", worker->reactor->id));
    overflow_use_stack(&worker->signal_stack);
    reactor_enter(worker->reactor);
    net_init(&worker->net, worker->reactor);
    worker->net.announce_ready = worker->crew->announce_ready;
    worker->error = drivers_open(worker->crew->drivers, &worker->net, &worker->problem);
    if (!worker->error)
        run_loop(worker);
    net_abort_all(&worker->net);
    net_destroy(&worker->net);
    overflow_use_stack(NULL);
    report(worker, PHASE_EXITING);
    return NULL;
}

int worker_init(struct worker *worker, struct crew *crew, unsigned id, int cpu,
                struct problem *problem)
{
    worker->crew = crew;
    worker->reactor = reactor_new(&crew->group, id, &monotonic_clock);
    if (!worker->reactor)
        return problem_set(problem, -errno, "raise the open-file or memory limit",
                           "cannot make reactor %u: %s", id, strerror(errno));
    worker->reactor->cpu = cpu;
    worker->reactor->spin = crew->spin;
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
    return problem_set(problem, -error, "raise the limit on threads, or run fewer with --cpus",
                       "cannot start reactor %u: %s", reactor->id, strerror(error));
}
