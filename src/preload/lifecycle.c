/* The stack runs at most once in a process, and never in the child of a process where it has. */
#include "preload/lifecycle.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/single_threaded.h>

#include "bypass/host.h"
#include "preload/environment.h"
#include "preload/fork.h"
#include "preload/ownership.h"
#include "preload/relay.h"
#include "preload/signals.h"
#include "preload/socket.h"
#include "runtime/process.h"
#include "runtime/runtime.h"

#define RETRY_INTERVAL (250 * WEFT_MILLISECOND)

/* Forks that are closer than this make one generation of workers. */
#define GENERATION_GAP (100 * WEFT_MILLISECOND)

/* How long a new worker keeps its privileges, for an old one to exit and free the device. */
#define SUCCESSION_PATIENCE (3 * WEFT_SECOND)

#define POLL_INTERVAL (10 * WEFT_MILLISECOND)

enum state { NOT_STARTED, STARTED, OVER, PARENT_HAS_IT, UNAVAILABLE };

static _Atomic enum state state = UNAVAILABLE;
static const char *pairs[2 * MAX_PRELOAD_SETTINGS + 1];
static struct settings settings;
static weft_time retry_at;
static bool is_forked;
static bool is_successor; /* the first of a new generation, while an old worker has the device */
static bool forks_successor;

/* The copy is for programs that write their title over the environment. */
__attribute__((constructor)) static void read_environment(void)
{
    const char *given = getenv(PRELOAD_VARIABLE);
    static char *text; /* what is left to read of a copy that `pairs` points into for good */
    struct problem problem;

    text = given ? strdup(given) : NULL;
    table_make_mine();
    fork_watch();
    for (size_t i = 0; text && *text && i < COUNT_OF(pairs) - 1; i++)
        pairs[i] = strsep(&text, "\n");
    if (!pairs[0])
        return;
    if (settings_read(&settings, (struct option_source){.pairs = pairs}, &(weft_program){0},
                      &problem) < 0)
        log_problem(WEFT_ERROR, &problem);
    else if (settings.device)
        state = NOT_STARTED;
    log_set_level(settings.log_level);
}

bool lifecycle_uses_dpdk(void)
{
    return settings.driver == DRIVER_DPDK;
}

bool lifecycle_is_given_address(const weft_address *address)
{
    const union ip_address ip = ip_of(address);

    return ip_is_local(&settings.ip, &ip);
}

static void note_descriptor(int fd, void *before)
{
    if (fd < FD_SETSIZE)
        FD_SET(fd, (fd_set *)before);
}

/* Another thread may have opened it meanwhile, but hardly one of these. */
static bool is_for_device(int fd)
{
    const int family = file_option(fd, SOL_SOCKET, SO_DOMAIN);
    char target[32] = "";

    return family == AF_XDP || family == AF_PACKET ||
           (readlink(WEFT_TEXT("/proc/self/fd/%d", fd), target, sizeof target - 1) > 0 &&
            strstr(target, "anon_inode:bpf") == target);
}

struct census {
    fd_set before;
    bool is_exact; /* no other thread could open any */
};

static void mark_if_new(int fd, void *argument)
{
    const struct census *census = argument;

    if (fd < FD_SETSIZE && !FD_ISSET(fd, &census->before) && !table_find(fd) &&
        (census->is_exact || is_for_device(fd))) {
        table_mark_own(fd);
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
}

/* The runtime's threads inherit the mask, so the program's signals never go to them. */
static int launch(void)
{
    struct census census = {.is_exact = __libc_single_threaded};
    sigset_t all;
    sigset_t usual;

    process_for_each_descriptor(note_descriptor, &census.before);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);

    const int error = runtime_launch_shared(pairs, stepper_step);

    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (!error)
        process_for_each_descriptor(mark_if_new, &census);
    return error;
}

static void after_turn(void)
{
    fork_serve_children();
    files_announce_changed();
}

static void close_all(bool reset)
{
    fork_drop_children();
    list_for_each (node, &all_files) {
        struct file *file = container_of(node, struct file, link);

        if (file->place == ON_STACK)
            file_move_to_kernel(file, reset);
    }
    state = OVER;
    stepper_unshare();
}

static void give_up_device(void)
{
    weft_log(WEFT_WARNING, "the stack has stopped", "effect",
             "connections on it are reset, and the kernel serves the program from now on");
    close_all(true);
}

static void log_kernel_serves(const char *cause)
{
    weft_log(WEFT_WARNING, cause, "pid", WEFT_TEXT("%d", getpid()), "effect",
             "this process is not accelerated, and uses the kernel's sockets");
}

static void give_up_starting(const char *cause)
{
    log_kernel_serves(cause);
    state = UNAVAILABLE;
}

/* Returns false if another process has the device. */
static bool try_to_start(void)
{
    if (!ownership_take(settings.device))
        return false;
    if (launch() < 0) {
        give_up_starting("the stack could not start");
        ownership_give_up();
        return true;
    }
    stepper_share(after_turn, give_up_device);
    state = STARTED;
    ownership_listen();
    signals_catch_endings();
    return true;
}

weft_time lifecycle_start(void)
{
    if (state == PARENT_HAS_IT)
        give_up_starting("the stack was started before this process was forked");
    if (state != NOT_STARTED)
        return WEFT_FOREVER;
    if (weft_now() < retry_at)
        return retry_at;
    if (try_to_start())
        return WEFT_FOREVER;
    if (retry_at == 0)
        log_kernel_serves("another process has the device for now");
    return retry_at = weft_after(RETRY_INTERVAL);
}

void lifecycle_announce(const weft_address *listening)
{
    running_net->announce_ready(listening);
}

void lifecycle_before_fork(void)
{
    static weft_time generation_ends_at;
    const weft_time now = weft_now();

    forks_successor = state == NOT_STARTED && now >= generation_ends_at && files_are_pending() &&
                      ownership_warn_owner(settings.device);
    generation_ends_at = now + GENERATION_GAP;
}

void lifecycle_forget(void)
{
    retry_at = 0;
    is_forked = true;
    is_successor = forks_successor;
    if (state != STARTED && state != OVER)
        return;
    state = PARENT_HAS_IT;
    for (int fd = 0; fd < table_end(); fd++)
        if (table_is_own(fd))
            table_close_own(fd);
}

static void start_now_or_never(void)
{
    const weft_time deadline = weft_after(is_successor ? SUCCESSION_PATIENCE : 0);
    const struct timespec interval = time_to_timespec(POLL_INTERVAL);

    while (!try_to_start()) {
        if (weft_now() >= deadline) {
            give_up_starting("another process has the device");
            return;
        }
        nanosleep(&interval, NULL);
    }
}

void lifecycle_before_losing_privileges(void)
{
    if (this_thread.inside || state != NOT_STARTED || !table_is_mine() || geteuid() != 0)
        return;
    stepper_enter();
    /* A forked process with no socket is a helper, which must not take the device. */
    if (state == NOT_STARTED && (!is_forked || files_are_pending()))
        start_now_or_never();
    stepper_leave();
}

static ssize_t check_relays(struct wait *wait, bool ask_kernel)
{
    wait->recheck_at = weft_after(POLL_INTERVAL);
    return running_net && relays_have_output() ? -EAGAIN : 0;
}

/* A relay's output ends once this process, and each child that has it, has closed its socket. */
static void finish_relays(void)
{
    struct pollfd fds[WAIT_OWN_FDS];
    struct wait wait = {check_relays, weft_after(settings.drain), .needs_stack = true, .fds = fds,
                        .fd_count = COUNT_OF(fds)};

    for (int fd = 0; fd < table_end() && relays_have_output(); fd++) {
        if (table_find(fd) && relay_address(fd, true, &(weft_address){0})) {
            file_remove_descriptor(fd);
            close(fd);
        }
    }
    stepper_wait(&wait);
}

void lifecycle_finish(void)
{
    if (this_thread.inside || state != STARTED || !table_is_mine())
        return;
    stepper_enter();
    finish_relays();

    const bool is_first = state == STARTED;

    if (is_first)
        close_all(false);
    stepper_leave();
    if (!is_first)
        return;
    this_thread.inside = true;
    weft_stop();
    weft_wait();
    this_thread.inside = false;
}

/* exit flushes stdio only later, and a stream may be a socket's. */
__attribute__((destructor)) static void at_exit(void)
{
    if (state == STARTED && table_is_mine())
        fflush(NULL);
    lifecycle_finish();
}
