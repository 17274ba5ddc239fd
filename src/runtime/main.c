/* The main thread: it starts everything, waits for a reason to stop, and frees it all. */
#include <unistd.h>
#include <weft/foreign.h>

#include "admin/admin.h"
#include "inspect/stall.h"
#include "os/log_output.h"
#include "os/monitor.h"
#include "os/thread.h"
#include "pool/pools.h"
#include "runtime/exit.h"
#include "runtime/hooks.h"
#include "runtime/notices.h"
#include "runtime/process.h"
#include "runtime/runtime.h"
#include "runtime/signals.h"
#include "tls/reload.h"

enum { EXIT_USAGE = 2 };

/* timeout(1) and other wrappers signal both the process and its group, which is one request. */
#define DUPLICATE_SIGNAL_WINDOW (50 * WEFT_MILLISECOND)

/* Signal handlers, other threads and gdb reach the one runtime through these. */
static struct runtime *the_runtime;
static sem_t events;
static _Atomic bool ready;
static _Atomic bool is_server;
static _Atomic bool stop_requested;
static _Atomic bool reload_requested;
static _Atomic weft_time first_signal_at; /* that asked for a stop; or 0 */
static _Atomic int first_signal;

static void stop_process(void)
{
    stop_requested = true;
    sem_post(&events);
}

void weft_stop(void)
{
    struct worker_group *shared =
        current_scheduler ? container_of(reactor_for(__func__)->group, struct worker_group, group)
                          : NULL;

    if (shared && shared->stop)
        shared->stop(shared);
    else
        stop_process();
}

void runtime_hand_over(void)
{
    the_runtime->handed_over = true;
    stop_process();
}

bool weft_is_ready(void)
{
    return ready && !stop_requested;
}

static void on_stop_signal(int number)
{
    const weft_time now = clock_read(CLOCK_MONOTONIC);
    weft_time first = 0;

    if (atomic_compare_exchange_strong(&first_signal_at, &first, now)) {
        first_signal = number;
        stop_process();
    } else if (now - first > DUPLICATE_SIGNAL_WINDOW || (first_signal && number != first_signal)) {
        exit_at_once();
    }
}

static void on_reload_signal(int number)
{
    reload_requested = true;
    sem_post(&events);
}

static void announce_ready(const weft_address *listening)
{
    if (atomic_exchange(&the_runtime->announced, true))
        return;
    is_server = listening != NULL;
    ready = true; /* first, since the takeover brings the probes of --admin here */
    takeover_ready();
    drivers_log_ready(&the_runtime->drivers, &the_runtime->placement, listening);
    the_runtime->ready_printed = true;
    sem_post(&events);
}

void weft_ready(void)
{
    reactor_for(__func__)->net->announce_ready(NULL);
}

static int start_workers(struct runtime *runtime, struct problem *problem)
{
    const struct placement *placement = &runtime->placement;
    struct worker_group *shared = &runtime->shared;

    shared->phase = PHASE_OPENING;
    shared->progress = &events;
    shared->clock = &monotonic_clock;
    shared->drivers = &runtime->drivers;
    shared->spin =
        placement->pinned ? runtime->settings.spin : 0; /* spinning would use up a quota */
    shared->slice = runtime->settings.slice;
    shared->limits = runtime->settings.limits;
    shared->announce_ready = announce_ready;
    shared->group.count = placement->count;
    shared->group.memory.limit = runtime->settings.memory ?: weft_memory_limit() / 4;
    shared->group.reactors = calloc(placement->count, sizeof(struct reactor *));
    runtime->workers = calloc(placement->count, sizeof *runtime->workers);
    if (!shared->group.reactors || !runtime->workers)
        return problem_no_memory(problem);

    int error = 0;

    while (!error && runtime->made < placement->count) {
        error = worker_init(&runtime->workers[runtime->made], shared, runtime->made,
                            placement->cpus[runtime->made], problem);
        runtime->made += !error;
    }
    while (!error && runtime->started < placement->count) {
        error = worker_start(&runtime->workers[runtime->started], problem);
        runtime->started += !error;
    }
    if (error)
        return error;
    runtime_lead(runtime, PHASE_OPENING, WEFT_FOREVER);
    for (unsigned id = 0; id < placement->count; id++) {
        if (runtime->workers[id].error) {
            *problem = runtime->workers[id].problem;
            return runtime->workers[id].error;
        }
    }
    error = stalls_watch(&shared->group, runtime->settings.stall);
    return error ? problem_set(problem, error, "raise the limit on memory, or on pending signals",
                               "cannot watch for stalls: %s", strerror(-error))
                 : 0;
}

static int start_admin(const struct runtime *runtime, struct problem *problem)
{
    const struct admin_config config = {
        .group = &runtime->shared.group,
        .driver = driver_names[runtime->drivers.chosen],
        .bypass = runtime->drivers.bypass.device ? &runtime->drivers.bypass : NULL,
        .address = runtime->settings.admin,
        .control = runtime->settings.control,
        .is_ready = weft_is_ready,
        .is_server = &is_server,
        .stall = runtime->settings.stall,
        .started_at = clock_read(CLOCK_REALTIME),
    };

    return admin_start(&config, problem);
}

static void join_workers(struct runtime *runtime, struct counters *totals)
{
    admin_stop();
    shutdown_end_threads(runtime);
    takeover_stop();
    notices_stop();
    stalls_unwatch();
    pools_free();
    for (unsigned i = 0; i < runtime->made; i++) {
        counters_add(totals, &runtime->workers[i].reactor->scheduler.counters);
        reactor_free(runtime->workers[i].reactor);
    }
    free(runtime->workers);
    free(runtime->shared.group.reactors);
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
    return problem_set(problem, error, THREAD_FIX, "cannot start the monitor: %s",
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

static int add_to_own_counters(void *counters)
{
    counters_add(&current_scheduler->counters, counters);
    return 0;
}

static void reload(void)
{
    struct counters counters = {0};

    weft_log(WEFT_INFO, "reloading on SIGHUP");
    tls_reload_all(&counters);
    weft_call_in(0, add_to_own_counters, &counters, NULL, weft_after(GRACE));
}

static void await_event(void)
{
    if (atomic_exchange(&reload_requested, false))
        reload();
    else
        sem_wait(&events);
}

static void await_stop(struct runtime *runtime)
{
    while (!runtime->ready_printed && !stop_requested)
        await_event();
    if (runtime->ready_printed)
        runtime->hook_error = hooks_run(WEFT_PHASE_READY, WEFT_FOREVER);
    if (runtime->hook_error)
        return;
    if (!stop_requested) {
        notices_say_ready();
        takeover_complete();
    }
    while (!stop_requested)
        await_event();
}

static void serve(struct runtime *runtime)
{
    notices_start();
    runtime->hook_error = hooks_run(WEFT_PHASE_STARTED, WEFT_FOREVER);
    if (runtime->hook_error) {
        runtime->shared.program = NULL;
    } else {
        runtime_lead(runtime, PHASE_RUNNING, 0);
        await_stop(runtime);
    }
    stop_requested = true;
    shutdown_drain(runtime);
}

/* With the monitor and the log's writer running. */
static int start_and_serve(struct runtime *runtime, struct problem *problem)
{
    runtime->hook_error = hooks_run(WEFT_PHASE_STARTING, WEFT_FOREVER);
    if (runtime->hook_error)
        return 0;

    struct inheritable programs_own = process_list_inheritable();
    int error =
        drivers_prepare(&runtime->drivers, &runtime->settings, &runtime->placement, problem);

    if (!error)
        error = start_workers(runtime, problem);
    process_close_new_on_exec(&programs_own);
    if (!error)
        error = pools_start(&runtime->shared.group, runtime->settings.pool, runtime->shared.spin,
                            problem);
    if (!error)
        error = takeover_start(&runtime->shared.group, problem);
    if (!error)
        error = start_admin(runtime, problem);
    if (!error)
        serve(runtime);
    return error;
}

static int run(struct runtime *runtime)
{
    const uint64_t errors_before = log_error_count();
    struct counters totals = {0};
    struct problem problem;
    int error = cpus_place(&runtime->placement, &runtime->settings.cpus, runtime->settings.device,
                           &problem);

    if (!error)
        error = start_monitor(&runtime->placement, &problem);

    const bool monitored = !error;

    log_set_level(runtime->settings.log_level);
    slab_freelists = runtime->settings.freelists;
    if (!error)
        error = log_output_start(&problem);
    if (!error)
        error = start_and_serve(runtime, &problem);
    if (error)
        log_problem(WEFT_ERROR, &problem);
    join_workers(runtime, &totals);
    if (monitored)
        monitor_stop();
    drivers_release(&runtime->drivers);
    if (hooks_run(WEFT_PHASE_STOPPED, WEFT_FOREVER) < 0 || runtime->hook_error)
        error = -ECANCELED;
    if (runtime->announced)
        counters_log(&totals, "stopped");

    const int status =
        exit_status(error ? error : worker_group_result(&runtime->shared), errors_before);

    return log_output_finish() || status ? status : EXIT_FAILURE;
}

static int run_with_signals(struct runtime *runtime)
{
    the_runtime = runtime;
    ready = false;
    stop_requested = false;
    reload_requested = false;
    first_signal_at = 0;
    first_signal = 0;
    sem_init(&events, 0, 0);
    signals_take(on_stop_signal, on_reload_signal);
    process_begin();
    overflow_handler_install();

    const int status = run(runtime);

    overflow_handler_remove();
    process_end();
    signals_restore();
    the_runtime = NULL;
    return status;
}

int weft_run(int argc, char **argv, const weft_program *program)
{
    if (the_runtime)
        log_misuse(__func__, "was called while the runtime is running");
    process_fill_standard_descriptors();

    struct runtime *runtime = calloc(1, sizeof *runtime);
    struct problem problem;

    if (!runtime) {
        weft_log(WEFT_ERROR, "out of memory");
        return EXIT_FAILURE;
    }

    const int read = settings_read(&runtime->settings, argc, argv, program, &problem);
    int status = read == -ENOMEM ? EXIT_FAILURE : read < 0 ? EXIT_USAGE : EXIT_SUCCESS;

    runtime->shared.program = program;
    if (read < 0)
        log_problem(WEFT_ERROR, &problem);
    else if (read == OPTIONS_READ)
        status = run_with_signals(runtime);
    hooks_clear();
    option_texts_free(&runtime->settings.texts);
    free(runtime);
    return status;
}

int weft_main(int argc, char **argv, int (*start)(void *), void *arg)
{
    return weft_run(argc, argv, &(weft_program){.start = start, .arg = arg});
}
