/* The main thread: it starts the reactors, waits for a reason to stop, and leads the shutdown. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log_output.h"
#include "base/monitor.h"
#include "base/thread.h"
#include "inspect/stall.h"
#include "pool/pools.h"
#include "runtime/worker.h"

enum { EXIT_USAGE = 2 };

struct runtime {
    struct settings settings;
    struct placement placement;
    struct drivers drivers;
    struct crew crew;
    struct worker *workers;
    unsigned made;
    unsigned started;
    atomic_flag announced;
};

/* Signal handlers, other threads and gdb reach the one runtime through these. */
static struct runtime *the_runtime;
static sem_t events;
static _Atomic bool stop_requested;
static _Atomic unsigned signals_seen;

static void stop_process(void)
{
    stop_requested = true;
    sem_post(&events);
}

void weft_stop(void)
{
    struct crew *crew =
        current_scheduler ? container_of(reactor_for(__func__)->group, struct crew, group) : NULL;

    if (crew && crew->stop)
        crew->stop(crew);
    else
        stop_process();
}

bool weft_stopping(void)
{
    return reactor_for(__func__)->stopping;
}

static _Noreturn void exit_at_once(void)
{
    weft_log_flush();
    _exit(EXIT_FAILURE);
}

static void on_stop_signal(int number)
{
    if (signals_seen++ > 0)
        exit_at_once();
    stop_process();
}

static void announce_ready(const weft_address *listening)
{
    if (!atomic_flag_test_and_set(&the_runtime->announced))
        drivers_log_ready(&the_runtime->drivers, &the_runtime->placement, listening);
}

void weft_ready(void)
{
    reactor_for(__func__)->net->announce_ready(NULL);
}

/* Returns the first worker that has not settled by the deadline, or NULL. */
static struct worker *lead(struct runtime *runtime, enum phase phase, weft_time deadline)
{
    const struct timespec until = time_to_timespec(deadline);

    runtime->crew.phase = phase;
    for (unsigned i = 0; i < runtime->started; i++)
        mailbox_alert(&runtime->workers[i].reactor->mailbox);
    for (unsigned i = 0; i < runtime->started; i++)
        while (runtime->workers[i].settled < phase)
            if (sem_clockwait(&events, CLOCK_MONOTONIC, &until) < 0 && errno == ETIMEDOUT)
                return &runtime->workers[i];
    return NULL;
}

static void lead_shutdown(struct runtime *runtime, enum phase phase, weft_time deadline)
{
    const struct worker *late = lead(runtime, phase, deadline);

    if (late)
        worker_log_late(late, runtime->settings.drain);
    /* A thread that is still running rules out freeing anything, and exit handlers too. */
    if (late && phase_must_settle(phase))
        exit_at_once();
}

static void shut_down(struct runtime *runtime)
{
    const weft_time drained_by = weft_after(runtime->settings.drain);

    for (enum phase phase = PHASE_DRAINING; phase < PHASE_EXITING; phase++) {
        /* Offloads go on to the end, but nothing else may reach a state that is being torn down. */
        if (phase == PHASE_FINISHING)
            pools_close();
        if (phase == PHASE_TEARING_DOWN &&
            !pools_settle(phase_deadline(phase, weft_now(), drained_by)))
            exit_at_once();
        lead_shutdown(runtime, phase, phase_deadline(phase, weft_now(), drained_by));
    }
}

static int start_workers(struct runtime *runtime, struct problem *problem)
{
    const struct placement *placement = &runtime->placement;
    struct crew *crew = &runtime->crew;

    crew->phase = PHASE_OPENING;
    crew->progress = &events;
    crew->clock = &monotonic_clock;
    crew->drivers = &runtime->drivers;
    crew->spin = placement->pinned ? runtime->settings.spin : 0; /* spinning would use up a quota */
    crew->slice = runtime->settings.slice;
    crew->limits = runtime->settings.limits;
    crew->announce_ready = announce_ready;
    crew->group.count = placement->count;
    crew->group.reactors = calloc(placement->count, sizeof(struct reactor *));
    runtime->workers = calloc(placement->count, sizeof *runtime->workers);
    if (!crew->group.reactors || !runtime->workers)
        return problem_no_memory(problem);

    int error = 0;

    while (!error && runtime->made < placement->count) {
        error = worker_init(&runtime->workers[runtime->made], crew, runtime->made,
                            placement->cpus[runtime->made], problem);
        runtime->made += !error;
    }
    while (!error && runtime->started < placement->count) {
        error = worker_start(&runtime->workers[runtime->started], problem);
        runtime->started += !error;
    }
    if (error)
        return error;
    lead(runtime, PHASE_OPENING, WEFT_FOREVER);
    for (unsigned id = 0; id < placement->count; id++) {
        if (runtime->workers[id].error) {
            *problem = runtime->workers[id].problem;
            return runtime->workers[id].error;
        }
    }
    error = stalls_watch(&crew->group, runtime->settings.stall);
    return error ? problem_set(problem, error, "raise the limit on memory, or on pending signals",
                               "cannot watch for stalls: %s", strerror(-error))
                 : 0;
}

static void join_workers(struct runtime *runtime, struct counters *totals)
{
    lead_shutdown(runtime, PHASE_EXITING, weft_after(5 * GRACE));
    for (unsigned i = 0; i < runtime->started; i++)
        pthread_join(runtime->workers[i].thread, NULL);
    stalls_unwatch();
    pools_free();
    for (unsigned i = 0; i < runtime->made; i++) {
        counters_add(totals, &runtime->workers[i].reactor->scheduler.counters);
        reactor_free(runtime->workers[i].reactor);
    }
    free(runtime->workers);
    free(runtime->crew.group.reactors);
}

/*
 * Each connection is a descriptor, and the usual soft limit of 1,024 is only for select()'s sake.
 */
static void raise_file_limit(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static int start_monitor(const struct placement *placement, struct problem *problem)
{
    cpu_set_t taken;

    CPU_ZERO(&taken);
    for (unsigned i = 0; i < placement->count && placement->pinned; i++)
        CPU_SET((size_t)placement->cpus[i], &taken);
    thread_set_aside_cpus(&taken);

    const int error = monitor_start();

    if (!error)
        return 0;
    return problem_set(problem, error, "raise the limit on threads", "cannot start the monitor: %s",
                       strerror(-error));
}

static int exit_status(int result, uint64_t errors_before)
{
    if (result >= 0)
        return result;
    if (log_error_count() == errors_before)
        weft_log(WEFT_ERROR, WEFT_TEXT("the program failed: %s", strerror(-result)));
    return EXIT_FAILURE;
}

static int run(struct runtime *runtime)
{
    const uint64_t errors_before = log_error_count();
    struct counters totals = {0};
    struct problem problem;
    int error = cpus_place(&runtime->placement, &runtime->settings.cpus, runtime->settings.device,
                           &problem);

    raise_file_limit();
    if (!error)
        error = start_monitor(&runtime->placement, &problem);

    const bool monitored = !error;

    slab_freelists = runtime->settings.freelists;
    if (!error)
        error = log_output_start(&problem);
    if (!error)
        error =
            drivers_prepare(&runtime->drivers, &runtime->settings, &runtime->placement, &problem);
    if (!error)
        error = start_workers(runtime, &problem);
    if (!error)
        error =
            pools_start(&runtime->crew.group, runtime->settings.pool, runtime->crew.spin, &problem);
    if (error) {
        log_problem(WEFT_ERROR, &problem);
    } else {
        lead(runtime, PHASE_RUNNING, 0);
        while (!stop_requested)
            sem_wait(&events);
        shut_down(runtime);
    }
    join_workers(runtime, &totals);
    if (monitored)
        monitor_stop();
    drivers_release(&runtime->drivers);
    if (atomic_flag_test_and_set(&runtime->announced))
        counters_log(&totals, "stopped");

    const int status = exit_status(error ? error : crew_result(&runtime->crew), errors_before);

    return log_output_finish() || status ? status : EXIT_FAILURE;
}

static int run_with_signals(struct runtime *runtime)
{
    const struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    struct sigaction on_interrupt;
    struct sigaction on_terminate;

    the_runtime = runtime;
    stop_requested = false;
    signals_seen = 0;
    sem_init(&events, 0, 0);
    sigaction(SIGINT, &action, &on_interrupt);
    sigaction(SIGTERM, &action, &on_terminate);
    overflow_handler_install();

    const int status = run(runtime);

    overflow_handler_remove();
    sigaction(SIGINT, &on_interrupt, NULL);
    sigaction(SIGTERM, &on_terminate, NULL);
    the_runtime = NULL;
    return status;
}

int weft_run(int argc, char **argv, const weft_program *program)
{
    if (the_runtime)
        log_misuse(__func__, "was called while the runtime is running");

    struct runtime *runtime = calloc(1, sizeof *runtime);
    struct problem problem;

    if (!runtime) {
        weft_log(WEFT_ERROR, "out of memory");
        return EXIT_FAILURE;
    }

    const int read = settings_read(&runtime->settings, argc, argv, program, &problem);
    int status = read < 0 ? EXIT_USAGE : EXIT_SUCCESS;

    runtime->crew.program = program;
    if (read < 0)
        log_problem(WEFT_ERROR, &problem);
    else if (read == OPTIONS_READ)
        status = run_with_signals(runtime);
    option_texts_free(&runtime->settings.texts);
    free(runtime);
    return status;
}

int weft_main(int argc, char **argv, int (*start)(void *), void *arg)
{
    return weft_run(argc, argv, &(weft_program){.start = start, .arg = arg});
}
