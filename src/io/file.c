/* Reading, writing and asking about files. */
#include "io/file.h"

#include <limits.h>
#include <sys/sysmacros.h>

#include "fiber/slice.h"
#include "os/abi.h"

#define COPY_STEP (256 * KIB) /* the most that a reactor copies between looks at its time slice */
#define CALL_STEP (8 * MIB)   /* the most that a deadline or a cancel has to wait for */

/* Not libc's, which is a cancellation point and pays two atomic operations for that. */
static int read_here(int fd, void *buf, size_t size, int64_t offset, int flags)
{
    return result_or_errno(
        syscall(SYS_preadv2, fd, &(struct iovec){buf, size}, 1L, offset, 0L, flags));
}

ssize_t file_read_cached(const weft_file *file, void *buf, size_t size, int64_t offset)
{
    /* Such a read waits for the device, whatever it is told. */
    if (unlikely(file->flags & O_DIRECT))
        return -EAGAIN;

    const int result = read_here(file->fd, buf, size, offset, RWF_NOWAIT);

    /* tmpfs has no disk to wait for, and only its files have seals. */
    if (result == -EOPNOTSUPP && fcntl(file->fd, F_GET_SEALS) >= 0)
        return read_here(file->fd, buf, size, offset, 0);
    return result;
}

static int64_t offset_after(int64_t offset, size_t done)
{
    return offset == WEFT_FILE_POSITION ? offset : offset + (int64_t)done;
}

static bool is_range(int64_t offset, size_t size)
{
    return offset >= WEFT_FILE_POSITION && size <= (size_t)(SSIZE_MAX - MAX(offset, 0));
}

static ssize_t read_step(const weft_file *file, void *buf, size_t size, int64_t offset,
                         weft_time deadline)
{
    if (current_scheduler)
        slice_checkpoint(current_scheduler);

    const ssize_t cached = file_read_cached(file, buf, MIN(size, COPY_STEP), offset);

    if (likely(cached != -EAGAIN && cached != -EOPNOTSUPP))
        return cached;
    return file_call_make(&(struct file_call){FILE_READ, file->fd, NULL, buf,
                                              (uint32_t)MIN(size, CALL_STEP), offset,
                                              .needs_no_thread = cached == -EAGAIN},
                          deadline);
}

ssize_t weft_file_read(const weft_file *file, void *buf, size_t size, int64_t offset,
                       weft_time deadline)
{
    size_t done = 0;

    if (unlikely(!is_range(offset, size)))
        return -EINVAL;
    while (done < size) {
        const ssize_t count =
            read_step(file, (char *)buf + done, size - done, offset_after(offset, done), deadline);

        /* What has been taken from a pipe or a position cannot be read again. */
        if (count <= 0)
            return count == 0 || (done > 0 && offset == WEFT_FILE_POSITION) ? (ssize_t)done : count;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

ssize_t weft_file_write(const weft_file *file, const void *buf, size_t size, int64_t offset,
                        weft_time deadline)
{
    if (!is_range(offset, size))
        return -EINVAL;
    for (size_t done = 0; done < size;) {
        const int count = file_call_make(
            &(struct file_call){FILE_WRITE, file->fd, NULL, (char *)buf + done,
                                (uint32_t)MIN(size - done, CALL_STEP), offset_after(offset, done)},
            deadline);

        if (count <= 0)
            return count < 0 ? count : -EIO;
        done += (size_t)count;
    }
    return (ssize_t)size;
}

int weft_file_sync(const weft_file *file, weft_time deadline)
{
    return file_call_make(&(struct file_call){FILE_SYNC, file->fd}, deadline);
}

/* A file's time can be set to anything, and nanoseconds reach only 292 years either way. */
static int64_t nanoseconds_of(struct statx_timestamp time)
{
    const int64_t farthest_s = INT64_MAX / WEFT_SECOND - 1;

    return MAX(MIN(time.tv_sec, farthest_s), -farthest_s) * WEFT_SECOND + time.tv_nsec;
}

static int describe(int error, const struct statx *about, weft_file_info *out)
{
    if (error)
        return error;
    *out = (weft_file_info){
        .size = about->stx_size,
        .modified_ns = nanoseconds_of(about->stx_mtime),
        .changed_ns = nanoseconds_of(about->stx_ctime),
        .device = makedev(about->stx_dev_major, about->stx_dev_minor),
        .inode = about->stx_ino,
        .mode = about->stx_mode,
    };
    return 0;
}

int file_stat_here(const weft_file *from, const char *path, weft_file_info *out)
{
    struct statx about;
    const int error = result_or_errno(
        statx(from->fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, FILE_INFO_FIELDS, &about));

    return describe(error, &about, out);
}

int weft_file_stat_sized(const weft_file *file, weft_file_info *out, size_t out_size)
{
    weft_file_info info;
    const int error = file_stat_here(file, "", &info);

    if (!error)
        abi_export(out, out_size, &info, sizeof info);
    return error;
}

int weft_path_stat_sized(const char *path, weft_file_info *out, weft_time deadline, size_t out_size)
{
    struct statx about = {0};
    weft_file_info info;
    const int error =
        describe(file_call_make(&(struct file_call){FILE_STAT, AT_FDCWD, path, &about}, deadline),
                 &about, &info);

    if (!error)
        abi_export(out, out_size, &info, sizeof info);
    return error;
}
