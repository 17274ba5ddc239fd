/* An open file. It is read-only once made, so any thread may use it. */
#pragma once

#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/file.h>

#include "net/file_call.h"

struct weft_file {
    int fd;
    int flags;
    bool is_local; /* known to be on a file system that asks no server in order to open or close */
};

static inline int result_or_errno(long result)
{
    return result < 0 ? -errno : (int)result;
}

/* Valgrind and older seccomp profiles lack openat2, so it is used only where it is needed. */
static inline int open_with(int directory, const char *path, const struct open_how *how)
{
    if (how->resolve == 0)
        return result_or_errno(openat(directory, path, (int)how->flags, (mode_t)how->mode));
    return result_or_errno(syscall(SYS_openat2, directory, path, how, sizeof *how));
}

/* Reads what needs no waiting. Returns -EAGAIN if nothing is cached, or -EOPNOTSUPP if unsure. */
ssize_t file_read_cached(const weft_file *file, void *buf, size_t size, int64_t offset);

/* Blocks unless the path is empty, or was opened a moment ago from a local directory `from`. */
int file_stat_here(const weft_file *from, const char *path, weft_file_info *out);

/* Makes the call where it holds up no reactor, and returns its result. */
int file_call_make(struct file_call *call, weft_time deadline);

/* On a reactor, for a call with a path: returns make(call, deadline) once its directory has room.
 */
int file_call_in_turn(struct file_call *call, weft_time deadline,
                      int (*make)(struct file_call *call, weft_time deadline));

/* As file_call_make, for a function that only a thread can run. */
int file_call_on_thread(int (*function)(void *), void *argument, weft_time deadline);

/* Whether weft_file_send would pass so many cached bytes to sendfile, and not copy them. */
bool file_is_sent_by_kernel(const weft_conn *conn, uint64_t size);
