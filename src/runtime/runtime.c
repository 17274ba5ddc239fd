/* The main thread: it starts everything, waits for a reason to stop, and frees it all. */
#include <sys/resource.h>
#include <unistd.h>
#include <weft/foreign.h>

#include "admin/admin.h"
#include "inspect/stall.h"
#include "os/abi.h"
#include "os/log_output.h"
#include "os/monitor.h"
#include "os/thread.h"
#include "pool/pools.h"
#include "runtime/hooks.h"
#include "runtime/notices.h"
#include "runtime/process.h"
#include "runtime/runtime.h"
#include "tls/reload.h"

/* Signal handlers, other threads and gdb reach the one runtime through these. */
static struct runtime *_Atomic the_runtime;
static sem_t events;
static _Atomic bool ready;
static _Atomic bool is_server;
static _Atomic bool stop_requested;
static _Atomic bool reload_requested;

void runtime_request_stop(void)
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
        runtime_request_stop();
}

void runtime_hand_over(void)
{
    the_runtime->handed_over = true;
    runtime_request_stop();
}

bool weft_is_ready(void)
{
    return ready && !stop_requested;
}

void runtime_request_reload(void)
{
    reload_requested = true;
    sem_post(&events);
}

static void announce_ready(const weft_address *listening)
{
    if (atomic_exchange(&the_runtime->announced, true))
        return;
    is_server = listening != NULL;
    ready = true;                  /* first, since the takeover brings the probes of --admin here */
    if (!the_runtime->shared.step) /* a preloaded program would not stop for a successor */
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
    error = stalls_watch(&shared->group, runtime->settings.stall, !runtime->launched);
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
        if (!runtime->launched)
            notices_say_ready();
        takeover_complete();
        if (runtime->launched)
            runtime->launched->ready();
    }
    while (!stop_requested)
        await_event();
}

static void serve(struct runtime *runtime)
{
    if (!runtime->launched)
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

static int open_reactors(struct runtime *runtime, struct problem *problem)
{
    return drivers_prepare(&runtime->drivers, &runtime->settings, &runtime->placement, problem)
               ?: start_workers(runtime, problem);
}

/* Only in the runtime's own process, where no other thread is opening descriptors. */
static int open_reactors_closed_on_exec(struct runtime *runtime, struct problem *problem)
{
    struct inheritable programs_own = process_list_inheritable();
    const int error = open_reactors(runtime, problem);

    process_close_new_on_exec(&programs_own);
    return error;
}

/* DPDK raises the limit on open files as it starts. */
static int open_reactors_within_limits(struct runtime *runtime, struct problem *problem)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);

    const int error = open_reactors(runtime, problem);

    if (runtime->drivers.chosen == DRIVER_DPDK)
        setrlimit(RLIMIT_NOFILE, &files);
    return error;
}

/* With the monitor and the log's writer running. */
static int start_and_serve(struct runtime *runtime, struct problem *problem)
{
    runtime->hook_error = hooks_run(WEFT_PHASE_STARTING, WEFT_FOREVER);
    if (runtime->hook_error)
        return 0;

    int error = runtime->launched ? open_reactors_within_limits(runtime, problem)
                                  : open_reactors_closed_on_exec(runtime, problem);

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

int runtime_run(struct runtime *runtime)
{
    const uint64_t errors_before = log_error_count();
    struct counters totals = {0};
    struct problem problem;
    int error = cpus_place(&runtime->placement, &runtime->settings.cpus, runtime->settings.device,
                           &problem);

    if (runtime->shared.step) {
        runtime->placement.count = 1;
        runtime->drivers.any_thread = true;
    }
    if (!error)
        error = start_monitor(&runtime->placement, &problem);

    const bool monitored = !error;

    log_set_level(runtime->settings.log_level);
    slab_freelists = runtime->settings.freelists;
    if (!error)
        error = log_output_start(!runtime->launched, &problem);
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

    const int result = error ?: worker_group_result(&runtime->shared);

    if (result < 0 && log_error_count() == errors_before)
        weft_log(WEFT_ERROR, WEFT_TEXT("the program failed: %s", strerror(-result)));
    return log_output_finish() || result ? result : -EIO;
}

static int read_settings(struct runtime *runtime, size_t option_size, struct option_source source,
                         struct problem *problem)
{
    weft_program program = runtime->program;
    weft_option *options = abi_import_array(sizeof *options, program.options, option_size,
                                            abi_array_length(program.options, option_size));

    program.options = options;

    const int read = options ? settings_read(&runtime->settings, source, &program, problem)
                             : problem_no_memory(problem);

    free(options);
    return read;
}

int runtime_new(struct runtime **out, const weft_program *program, size_t program_size,
                size_t option_size, struct option_source source)
{
    struct runtime *runtime = calloc(1, sizeof *runtime);
    struct problem problem;

    if (!runtime) {
        weft_log(WEFT_ERROR, "out of memory");
        return -ENOMEM;
    }
    if (!atomic_compare_exchange_strong(&the_runtime, &(struct runtime *){NULL}, runtime)) {
        weft_log(WEFT_ERROR, "a runtime is running already");
        free(runtime);
        return -EBUSY;
    }
    ready = false;
    stop_requested = false;
    reload_requested = false;
    sem_init(&events, 0, 0);
    if (program)
        abi_import(&runtime->program, sizeof runtime->program, program, program_size);
    runtime->shared.program = &runtime->program;

    const int read = read_settings(runtime, option_size, source, &problem);

    if (read < 0)
        log_problem(WEFT_ERROR, &problem);
    if (read == OPTIONS_READ)
        *out = runtime;
    else
        runtime_free(runtime);
    return read;
}

void runtime_free(struct runtime *runtime)
{
    hooks_clear();
    option_texts_free(&runtime->settings.texts);
    free(runtime);
    the_runtime = NULL;
}
