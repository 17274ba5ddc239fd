/* A runtime that has the process to itself, with its arguments, signals and limits. */
#include "os/clock.h"
#include "runtime/exit.h"
#include "runtime/process.h"
#include "runtime/runtime.h"
#include "runtime/signals.h"

enum { EXIT_USAGE = 2 };

/* timeout(1) and other wrappers signal both the process and its group, which is one request. */
#define DUPLICATE_SIGNAL_WINDOW (50 * WEFT_MILLISECOND)

static _Atomic weft_time first_signal_at; /* that asked for a stop; or 0 */
static _Atomic int first_signal;

static void on_stop_signal(int number)
{
    const weft_time now = clock_read(CLOCK_MONOTONIC);
    weft_time first = 0;

    if (atomic_compare_exchange_strong(&first_signal_at, &first, now)) {
        first_signal = number;
        runtime_request_stop();
    } else if (now - first > DUPLICATE_SIGNAL_WINDOW || (first_signal && number != first_signal)) {
        exit_at_once();
    }
}

static void on_reload_signal(int number)
{
    runtime_request_reload();
}

static int run_with_signals(struct runtime *runtime)
{
    first_signal_at = 0;
    first_signal = 0;
    signals_take(on_stop_signal, on_reload_signal);
    process_begin();
    overflow_handler_install();

    const int result = runtime_run(runtime);

    overflow_handler_remove();
    process_end();
    signals_restore();
    return result;
}

int weft_run_sized(int argc, char **argv, const weft_program *program, size_t program_size,
                   size_t option_size)
{
    static char *no_arguments[] = {NULL};
    struct runtime *runtime;

    process_fill_standard_descriptors();

    const int read = runtime_new(&runtime, program, program_size, option_size,
                                 (struct option_source){argc, argv ?: no_arguments});

    if (read == -EBUSY)
        log_misuse(__func__, "was called while the runtime is running");
    if (read != OPTIONS_READ)
        return read == -ENOMEM ? EXIT_FAILURE : read < 0 ? EXIT_USAGE : EXIT_SUCCESS;

    const int result = run_with_signals(runtime);

    runtime_free(runtime);
    return result < 0 ? EXIT_FAILURE : result;
}

int weft_main(int argc, char **argv, int (*start)(void *), void *arg)
{
    return weft_run(argc, argv, &(weft_program){.start = start, .arg = arg});
}
