/*
 * Files, with calls that suspend the fiber and never block the reactor. Operations that the
 * kernel's cache can satisfy complete at once. The rest go to io_uring where the reactor has a
 * ring, and otherwise to the task pool, in which case weft_offload's errors are possible too. Other
 * errors are the system call's: a full disk is -ENOSPC.
 *
 * A deadline or a cancel withdraws work that has not begun. Once work has begun the call waits for
 * it, because the kernel is using the caller's buffer. Fibers of any reactors may use one file at
 * the same time.
 */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <weft/conn.h>

WEFT_BEGIN_API

typedef struct weft_file weft_file;

typedef struct weft_file_info {
    uint64_t size;
    int64_t modified_ns; /* the last change of contents, in nanoseconds since 1970 */
    int64_t changed_ns;  /* the last change of any kind, including to the owner or the times */
    uint64_t device;
    uint64_t inode;
    mode_t mode; /* for S_ISREG and the like */
} weft_file_info;

/* As an offset: the file's own position, which the call advances. */
#define WEFT_FILE_POSITION INT64_C(-1)

/*
 * Opens a file, and waits for that. `flags` and `mode` are as for open(2). O_CLOEXEC is added, and
 * so is O_NONBLOCK, so that a FIFO cannot hold the call up. Returns 0, after which the caller must
 * close *out.
 */
int weft_file_open(weft_file **out, const char *path, int flags, mode_t mode, weft_time deadline);

/*
 * As weft_file_open, for a path relative to `root`, which was opened with O_DIRECTORY. Returns
 * -EXDEV for a path or a symbolic link that is absolute or leads out of `root`. Opening a cached
 * path on a local file system for reading does not wait, and neither does closing that file.
 */
int weft_file_open_beneath(weft_file **out, const weft_file *root, const char *path, int flags,
                           mode_t mode, weft_time deadline);

/*
 * Waits for `size` bytes at `offset`. Returns their count, which is less only at the file's end, or
 * if a read at WEFT_FILE_POSITION fails or runs out of time after it has taken some.
 */
ssize_t weft_file_read(const weft_file *file, void *buf, size_t size, int64_t offset,
                       weft_time deadline);

/*
 * Writes `size` bytes at `offset`, and waits until the kernel has them all. Returns `size` or an
 * error. After an error, some of the bytes may have been written.
 */
ssize_t weft_file_write(const weft_file *file, const void *buf, size_t size, int64_t offset,
                        weft_time deadline);

/* Waits until what was written is on the device, as fsync(2) does. */
int weft_file_sync(const weft_file *file, weft_time deadline);

/*
 * Stores the file's metadata in *out, and returns 0. Does not wait, so on a network file system the
 * metadata is what this host has cached.
 */
WEFT_INLINE int weft_file_stat(const weft_file *file, weft_file_info *out);

/* Waits for a path's metadata, stores it in *out, and returns 0. Follows symbolic links. */
WEFT_INLINE int weft_path_stat(const char *path, weft_file_info *out, weft_time deadline);

/*
 * Writes `size` bytes of the file, from `offset`, to a connection: after what was written before,
 * and with no other fiber's write in between. Waits for the disk and as weft_write does, and
 * returns `size`, or -ENODATA if the file ends first. A failure after the first byte resets the
 * connection. A long range goes to a kernel socket uncopied, so the peer may see later changes to
 * those bytes.
 */
ssize_t weft_file_send(const weft_file *file, weft_conn *conn, int64_t offset, size_t size,
                       weft_time deadline);

/*
 * As weft_file_send, for a peer of any speed. It also fails with -ETIMEDOUT once the peer has taken
 * nothing, or the disk has given nothing, for the duration `stall_timeout`.
 */
ssize_t weft_file_stream(const weft_file *file, weft_conn *conn, int64_t offset, size_t size,
                         weft_time stall_timeout, weft_time deadline);

/*
 * Returns the descriptor, which the file still owns. Use it with weft_poll, or for other system
 * calls on the task pool.
 */
int weft_file_descriptor(const weft_file *file);

/*
 * Waits for close(2), even in a cancelled fiber, and frees the file whatever that returns.
 * Precondition: no call on it is under way. A file that was opened only for reading may also be
 * closed outside a fiber, as in a destructor or after weft_run.
 */
int weft_file_close(weft_file *file);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_file_stat_sized(const weft_file *file, weft_file_info *out, size_t out_size);

WEFT_INLINE int weft_file_stat(const weft_file *file, weft_file_info *out)
{
    return weft_file_stat_sized(file, out, sizeof *out);
}

int weft_path_stat_sized(const char *path, weft_file_info *out, weft_time deadline,
                         size_t out_size);

WEFT_INLINE int weft_path_stat(const char *path, weft_file_info *out, weft_time deadline)
{
    return weft_path_stat_sized(path, out, deadline, sizeof *out);
}

WEFT_END_API
