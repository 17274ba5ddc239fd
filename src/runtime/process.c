/* Descriptors, limits and CPUs: those that the process is given, and those that it passes on. */
#include "runtime/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "reactor/reactor.h"
#include "runtime/signals.h"

/* A thread's stack is otherwise as small as `ulimit -s` says. */
#define LEAST_THREAD_STACK MIB

static bool begun;
static struct rlimit given_files;
static cpu_set_t given_cpus;
static pthread_attr_t given_attributes;
static bool attributes_changed;

/*
 * Otherwise the next socket or file would get that number, and the log would be written into it.
 * That can happen before weft_run, so this runs before main as well.
 */
__attribute__((constructor)) void process_fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF)
            open("/dev/null", O_RDWR); /* NOLINT(android-cloexec-open): children need it too */
}

/*
 * A program that uses select() needs the usual soft limit. But until its exec the child still has
 * every connection, and must be able to open files, so a busy process keeps the raised one.
 */
static void lower_file_limit(void)
{
    const int first_free = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    struct rlimit limit;

    if (first_free < 0)
        return;
    close(first_free);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == given_files.rlim_max &&
        (rlim_t)first_free < given_files.rlim_cur / 2)
        setrlimit(RLIMIT_NOFILE, &given_files);
}

static void prepare_forked_child(void)
{
    if (!begun)
        return;
    begun = false;
    signals_restore();
    lower_file_limit();
    if (current_scheduler)
        sched_setaffinity(0, sizeof given_cpus, &given_cpus);
}

static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, prepare_forked_child);
}

/* A new thread would otherwise inherit the one CPU of the reactor that starts it. */
static void set_thread_defaults(void)
{
    pthread_attr_t attributes;
    cpu_set_t chosen;
    size_t stack_size;

    if (pthread_getattr_default_np(&given_attributes))
        return;
    attributes_changed = true;
    if (pthread_getattr_default_np(&attributes))
        return;
    /* Every bit is set unless the program has chosen CPUs itself. */
    if (pthread_attr_getaffinity_np(&attributes, sizeof chosen, &chosen) == 0 &&
        CPU_COUNT(&chosen) == CPU_SETSIZE && CPU_COUNT(&given_cpus) > 0)
        pthread_attr_setaffinity_np(&attributes, sizeof given_cpus, &given_cpus);
    if (pthread_attr_getstacksize(&attributes, &stack_size) == 0 && stack_size < LEAST_THREAD_STACK)
        pthread_attr_setstacksize(&attributes, LEAST_THREAD_STACK);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void process_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    /* Each connection is a descriptor, and the usual soft limit is only for select()'s sake. */
    getrlimit(RLIMIT_NOFILE, &given_files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){given_files.rlim_max, given_files.rlim_max});
    CPU_ZERO(&given_cpus);
    sched_getaffinity(0, sizeof given_cpus, &given_cpus);
    set_thread_defaults();
    pthread_once(&once, watch_for_forks);
    begun = true;
}

void process_end(void)
{
    begun = false;
    if (attributes_changed) {
        pthread_setattr_default_np(&given_attributes);
        pthread_attr_destroy(&given_attributes);
    }
    attributes_changed = false;
}

void process_for_each_descriptor(void (*visit)(int fd, void *arg), void *arg)
{
    /* opendir allocates. */
    const int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    alignas(struct dirent64) char entries[4096];
    const struct dirent64 *entry;

    if (directory < 0)
        return;
    for (ssize_t size; (size = getdents64(directory, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size; at += entry->d_reclen) {
            entry = (const void *)(entries + at);
            if (entry->d_name[0] != '.')
                visit((int)strtol(entry->d_name, NULL, 10), arg);
        }
    }
    close(directory);
}

static void add_if_inheritable(int fd, void *argument)
{
    struct inheritable *list = argument;

    if (fcntl(fd, F_GETFD) != 0)
        return;

    int *longer = reallocarray(list->fds, list->count + 1, sizeof *longer);

    if (!longer) {
        list->complete = false;
        return;
    }
    list->fds = longer;
    list->fds[list->count++] = fd;
}

struct inheritable process_list_inheritable(void)
{
    struct inheritable list = {.complete = true};

    process_for_each_descriptor(add_if_inheritable, &list);
    return list;
}

static void close_on_exec_if_new(int fd, void *argument)
{
    const struct inheritable *before = argument;

    for (size_t i = 0; i < before->count; i++)
        if (before->fds[i] == fd)
            return;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void process_close_new_on_exec(struct inheritable *before)
{
    if (before->complete && before->count > 0)
        process_for_each_descriptor(close_on_exec_if_new, before);
    free(before->fds);
}
