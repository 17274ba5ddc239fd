/* A system call on a file that may block, for a driver or a pool to make. The caller owns it. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "base/list.h"

#define FILE_INFO_FIELDS                                                                           \
    (STATX_TYPE | STATX_MODE | STATX_SIZE | STATX_MTIME | STATX_CTIME | STATX_INO)

struct file_call {
    enum { FILE_OPEN, FILE_READ, FILE_WRITE, FILE_SYNC, FILE_STAT, FILE_CLOSE } kind;
    int fd; /* with a path, the directory that it starts from */
    const char *path;
    void *data; /* the bytes, an open_how or a statx */
    uint32_t size;
    int64_t offset;
    bool needs_no_thread; /* the file system has shown that it can refuse to wait */

    bool was_made; /* and not refused or withdrawn */
    int result;    /* -EINPROGRESS until the driver has set it and woken `waiter` */
    struct list waiter;
    void *slot; /* the driver's */
};
