/* libc's calls that start threads and programs, give up privileges and end the process. */
#include <fcntl.h>
#include <spawn.h>

#include "preload/lifecycle.h"
#include "preload/relay.h"

struct start {
    void *(*run)(void *);
    void *argument;
};

static void *run_inside(void *argument)
{
    const struct start start = *(struct start *)argument;

    this_thread.inside = true;
    free(argument);
    return start.run(start.argument);
}

/* The sockets of the runtime's threads, and of DPDK's, are not the program's. */
INTERPOSE(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
          void *(*run)(void *), void *argument)
{
    if (!this_thread.inside)
        return LIBC(pthread_create)(thread, attributes, run, argument);

    struct start *start = malloc(sizeof *start);

    if (!start)
        return EAGAIN;
    *start = (struct start){run, argument};

    const int error = LIBC(pthread_create)(thread, attributes, run_inside, start);

    if (error)
        free(start);
    return error;
}

INTERPOSE(int, setuid, uid_t user)
{
    if (user != 0)
        lifecycle_before_losing_privileges();
    return LIBC(setuid)(user);
}

INTERPOSE(int, setreuid, uid_t real, uid_t effective)
{
    lifecycle_before_losing_privileges();
    return LIBC(setreuid)(real, effective);
}

INTERPOSE(int, setresuid, uid_t real, uid_t effective, uid_t saved)
{
    lifecycle_before_losing_privileges();
    return LIBC(setresuid)(real, effective, saved);
}

INTERPOSE(int, chroot, const char *path)
{
    lifecycle_before_losing_privileges();
    return LIBC(chroot)(path);
}

/* The next program knows nothing of a parent's stack, so it gets those sockets from the kernel. */
static void before_exec(void)
{
    for (int fd = 0; fd < table_end(); fd++) {
        const struct file *file = file_tracked(fd);

        if (file && file->place == IN_PARENT && file->kind == FILE_STREAM &&
            fcntl(fd, F_GETFD) == 0)
            socket_expose(fd);
    }
}

INTERPOSE(int, execve, const char *path, char *const *arguments, char *const *environment)
{
    before_exec();
    return LIBC(execve)(path, arguments, environment);
}

INTERPOSE(int, execv, const char *path, char *const *arguments)
{
    before_exec();
    return LIBC(execv)(path, arguments);
}

INTERPOSE(int, execvp, const char *name, char *const *arguments)
{
    before_exec();
    return LIBC(execvp)(name, arguments);
}

INTERPOSE(int, posix_spawn_file_actions_adddup2, posix_spawn_file_actions_t *actions, int fd,
          int copy)
{
    socket_expose(fd);
    return LIBC(posix_spawn_file_actions_adddup2)(actions, fd, copy);
}

INTERPOSE(void, _exit, int status)
{
    lifecycle_finish();
    LIBC(_exit)(status);
}

INTERPOSE(void, _Exit, int status)
{
    interposed__exit(status);
}
