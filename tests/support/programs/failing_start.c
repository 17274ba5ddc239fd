/*
 * failing_start allocation|call N OPTIONS...: runs an echo server whose Nth allocation or system
 * call fails, if that comes before it is ready, and then runs it again undisturbed. Prints what
 * failed, both exit statuses, and what the process holds afterwards.
 */
#include <arpa/inet.h>
#include <glob.h>
#include <pthread.h>
#include <seccomp.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/weft.h>

static _Atomic long allocations_left, calls_left; /* before the one that fails */
static _Atomic long live_blocks;
static _Atomic bool allocation_failed;
static _Atomic int failed_call = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_memalign(size_t alignment, size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool may_allocate(void)
{
    if (--allocations_left != 0)
        return true;
    allocation_failed = true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *block)
{
    live_blocks += block != NULL;
    return block;
}

/* These stand in for libc's own, in every library. */
void *aligned_alloc(size_t alignment, size_t size)
{
    return may_allocate() ? counted(__libc_memalign(alignment, size)) : NULL;
}

void *malloc(size_t size)
{
    return aligned_alloc(_Alignof(max_align_t), size);
}

void *calloc(size_t count, size_t size)
{
    return may_allocate() ? counted(__libc_calloc(count, size)) : NULL;
}

void *realloc(void *block, size_t size)
{
    if (!block)
        return malloc(size);
    return may_allocate() ? __libc_realloc(block, MAX(size, 1)) : NULL;
}

void free(void *block)
{
    live_blocks -= block != NULL;
    __libc_free(block);
}

static sem_t filter_loaded;
static int notices;

static void *judge_calls(void *argument)
{
    sem_wait(&filter_loaded);
    for (;;) {
        struct seccomp_notif call = {0};

        if (seccomp_notify_receive(notices, &call))
            continue;

        struct seccomp_notif_resp verdict = {call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};

        if (--calls_left == 0) {
            failed_call = call.data.nr;
            verdict = (struct seccomp_notif_resp){call.id, .error = -ENOMEM};
        }
        seccomp_notify_respond(notices, &verdict);
    }
    return NULL;
}

static void intercept_calls(void)
{
    /* Calls that cannot fail, that only wait or give back, or that carry the error message. */
    static const char *const spared[] = {"brk",
                                         "clock_gettime",
                                         "clock_nanosleep",
                                         "close",
                                         "epoll_pwait",
                                         "epoll_pwait2",
                                         "epoll_wait",
                                         "exit",
                                         "exit_group",
                                         "futex",
                                         "geteuid",
                                         "getpid",
                                         "getrandom",
                                         "gettid",
                                         "getuid",
                                         "io_uring_enter",
                                         "munmap",
                                         "poll",
                                         "ppoll",
                                         "prlimit64",
                                         "restart_syscall",
                                         "rseq",
                                         "rt_sigaction",
                                         "rt_sigprocmask",
                                         "rt_sigreturn",
                                         "sched_yield",
                                         "set_robust_list",
                                         "tgkill",
                                         "write",
                                         "writev"};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_NOTIFY);
    pthread_t judge;

    for (size_t i = 0; i < sizeof spared / sizeof *spared; i++)
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(spared[i]), 0);
    sem_init(&filter_loaded, 0, 0);
    if (pthread_create(&judge, NULL, judge_calls, NULL) || seccomp_load(filter))
        abort();
    notices = seccomp_notify_fd(filter);
    sem_post(&filter_loaded);
}

static int echo(weft_conn *conn, void *argument)
{
    char byte;

    return weft_read(conn, &byte, 1, WEFT_FOREVER) == 1 ? (int)weft_write(conn, &byte, 1, 0) : 0;
}

static int start(void *argument)
{
    return weft_serve(":7000", echo, NULL);
}

/* A server that got by without something must still serve, on each reactor. */
static int try_and_stop(void *argument)
{
    const struct sockaddr_in server = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    bool served = true;

    allocations_left = calls_left = 0;
    for (int i = 0; i < 8 && served; i++) {
        const int client = socket(AF_INET, SOCK_STREAM, 0);
        char byte;

        served = connect(client, (const struct sockaddr *)&server, sizeof server) == 0 &&
                 write(client, "x", 1) == 1 && read(client, &byte, 1) == 1;
        close(client);
    }
    if (!served)
        abort();
    weft_stop();
    return 0;
}

static int run(int argc, char **argv, _Atomic long *countdown, long nth)
{
    weft_on_phase(WEFT_PHASE_READY, try_and_stop, NULL);
    *countdown = nth;

    const int status = weft_main(argc, argv, start, NULL);

    *countdown = 0;
    return status;
}

static size_t count_files(const char *pattern)
{
    glob_t found;
    const size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;

    globfree(&found);
    return count;
}

int main(int argc, char **argv)
{
    const bool by_call = strcmp(argv[1], "call") == 0;
    _Atomic long *countdown = by_call ? &calls_left : &allocations_left;

    if (by_call)
        intercept_calls();

    const int first = run(argc - 2, argv + 2, countdown, strtol(argv[2], NULL, 10));

    fputs("again\n", stderr);

    const int second = run(argc - 2, argv + 2, countdown, 0);
    const long blocks = live_blocks;

    printf("failed=%s first=%d second=%d blocks=%ld descriptors=%zu file_mappings=%zu\n",
           failed_call >= 0    ? seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, failed_call)
           : allocation_failed ? "allocation"
                               : "nothing",
           first, second, blocks, count_files("/proc/self/fd/*"),
           count_files("/proc/self/map_files/*"));
    return 0;
}
