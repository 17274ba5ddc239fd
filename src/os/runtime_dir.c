/*
 * A name is made or removed only under the directory's lock, so a new socket is never taken for a
 * stale one.
 */
#include "os/runtime_dir.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define FIX "set WEFT_RUNTIME_DIR to a short path that this user alone can enter and write"

enum { BACKLOG = 64, LOCK_TRIES = 1000, LOCK_PAUSE_US = 1000 };

const char *runtime_dir_path(char path[PATH_MAX])
{
    const char *chosen = secure_getenv("WEFT_RUNTIME_DIR");

    if (chosen && *chosen)
        snprintf(path, PATH_MAX, "%s", chosen);
    else if (geteuid() == 0)
        snprintf(path, PATH_MAX, "/run/weft");
    else
        snprintf(path, PATH_MAX, "/tmp/weft-%u", geteuid());
    return path;
}

static const char *path_of(const char *name, char path[PATH_MAX])
{
    const size_t used = strlen(runtime_dir_path(path));

    snprintf(path + used, PATH_MAX - used, "/%s", name);
    return path;
}

#define PATH_OF(name) path_of((name), (char[PATH_MAX]){0})

static int fail(struct problem *problem, int error, const char *action, const char *name)
{
    return problem_set(problem, error, FIX, "cannot %s %s: %s", action, PATH_OF(name),
                       strerror(-error));
}

/* Anyone can make a name in /tmp first, so it must be ours, and no link. */
static int open_directory(struct problem *problem)
{
    char path[PATH_MAX];
    struct stat status;
    const int fd = open(runtime_dir_path(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return fail(problem, -errno, "open", "");
    if (fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 077))
        return fd;
    close(fd);
    return problem_set(problem, -EPERM, FIX, "%s is another user's, or is open to others", path);
}

/* The wait is bounded, since the holder may have been stopped. Closing the result unlocks. */
static int lock_directory(struct problem *problem)
{
    const int fd = open_directory(problem);

    for (int tries = 0; fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (errno != EWOULDBLOCK || tries == LOCK_TRIES) {
            const int error = fail(problem, -errno, "lock", "");

            close(fd);
            return error;
        }
        usleep(LOCK_PAUSE_US);
    }
    return fd;
}

static int open_socket(const char *path, int type, bool listening)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!memccpy(address.sun_path, path, '\0', sizeof address.sun_path))
        return -ENAMETOOLONG;

    const struct sockaddr *generic = (const struct sockaddr *)&address;
    const int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (listening ? fchmod(fd, 0600) == 0 && bind(fd, generic, sizeof address) == 0 &&
                        listen(fd, BACKLOG) == 0
                  : connect(fd, generic, sizeof address) == 0)
        return fd;

    const int error = -errno;

    close(fd);
    return error;
}

/* The probe is of the wrong type, which a live socket refuses in its own way (EPROTOTYPE). */
bool socket_file_sweep(const char *path)
{
    struct stat status;

    if (lstat(path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;

    const int probe = open_socket(path, SOCK_DGRAM, false);

    if (probe >= 0)
        close(probe);
    if (probe == -ECONNREFUSED)
        unlink(path);
    return probe != -ECONNREFUSED;
}

int runtime_dir_listen(const char *suffix, char name[RUNTIME_DIR_NAME_SIZE],
                       struct problem *problem)
{
    char path[PATH_MAX];

    /* Containers that share the directory may have the same process id. */
    snprintf(name, RUNTIME_DIR_NAME_SIZE, "%d-%08x%s", getpid(), arc4random(), suffix);
    if (mkdir(runtime_dir_path(path), 0700) < 0 && errno != EEXIST)
        return fail(problem, -errno, "make", "");

    const int directory = lock_directory(problem);

    if (directory < 0)
        return directory;

    const int listener = open_socket(PATH_OF(name), SOCK_STREAM, true);

    close(directory);
    return listener < 0 ? fail(problem, listener, "listen on", name) : listener;
}

void runtime_dir_close(const char *name, int listener)
{
    struct problem ignored;
    const int directory = lock_directory(&ignored);

    close(listener);
    if (directory < 0)
        return;
    socket_file_sweep(PATH_OF(name));
    close(directory);
}

/* Returns `fd`, or closes it. */
static int keep_if_trusted(int fd, bool trusts_root, pid_t *peer)
{
    struct ucred other;
    socklen_t size = sizeof other;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &size) < 0 ||
        (other.uid != geteuid() && !(trusts_root && other.uid == 0))) {
        close(fd);
        return -EPERM;
    }
    if (peer)
        *peer = other.pid;
    return fd;
}

int runtime_dir_accept(int listener, pid_t *peer)
{
    const int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    /* The process may have begun as root, and given that up. */
    return fd < 0 ? -errno : keep_if_trusted(fd, true, peer);
}

int runtime_dir_connect(const char *name, pid_t *peer, struct problem *problem)
{
    int fd = open_socket(PATH_OF(name), SOCK_STREAM, false);

    if (fd >= 0)
        fd = keep_if_trusted(fd, false, peer);
    return fd < 0 ? fail(problem, fd == -ECONNREFUSED ? -ENOENT : fd, "connect to", name) : fd;
}

static bool ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && strcmp(strchr(text, 0) - strlen(suffix), suffix) == 0;
}

int runtime_dir_list(const char *suffix, void (*visit)(const char *name, void *argument),
                     void *argument, struct problem *problem)
{
    const int directory = lock_directory(problem);
    struct dirent **entries;

    if (directory < 0)
        return directory == -ENOENT ? 0 : directory;

    const int count = scandirat(directory, ".", &entries, NULL, versionsort);
    const int error = count < 0 ? fail(problem, -errno, "read", "") : 0;

    for (int i = 0; i < count; i++)
        if (!ends_with(entries[i]->d_name, suffix) ||
            !socket_file_sweep(PATH_OF(entries[i]->d_name)))
            entries[i]->d_name[0] = '\0';
    close(directory);
    for (int i = 0; i < count; i++) {
        if (visit && entries[i]->d_name[0])
            visit(entries[i]->d_name, argument);
        free(entries[i]);
    }
    if (!error)
        free(entries);
    return error;
}
