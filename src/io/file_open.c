/* Opening and closing files. */
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>

#include "fiber/slice.h"
#include "io/file.h"
#include "reactor/reactor.h"

/* A rename anywhere makes the kernel refuse a `..` that it was checking. */
enum { OPEN_ATTEMPTS = 8 };

static bool only_reads(int flags)
{
    return !(flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC));
}

static int is_on_local_file_system(void *argument)
{
    enum { ZFS_MAGIC = 0x2fc12fc1 };
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     SQUASHFS_MAGIC,   EROFS_SUPER_MAGIC_V1,  ZFS_MAGIC};
    const weft_file *file = argument;
    struct statfs about;

    if (fstatfs(file->fd, &about) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)about.f_type == local[i])
            return true;
    return false;
}

/* openat2 refuses what open ignores: a mode with no use, and flags beside O_PATH. */
static struct open_how how_for(int flags, mode_t mode, uint64_t resolve)
{
    const bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;

    return (struct open_how){
        .flags = (unsigned)(flags | O_CLOEXEC | (flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY)),
        .mode = creates ? mode & ALLPERMS : 0,
        .resolve = resolve,
    };
}

/* Another mount may not be local, so this stays on the root's. */
static int open_cached(const weft_file *root, const char *path, struct open_how how)
{
    if (!root->is_local || !only_reads((int)how.flags))
        return -EAGAIN;
    how.resolve |= RESOLVE_CACHED | RESOLVE_NO_XDEV;

    const int fd = open_with(root->fd, path, &how);

    return fd == -EXDEV ? -EAGAIN : fd;
}

static int open_file(weft_file **out, const weft_file *root, const char *path, struct open_how how,
                     weft_time deadline)
{
    struct file_call call = {FILE_OPEN, root->fd, path, &how};
    weft_file *file = malloc(sizeof *file);

    if (!file)
        return -ENOMEM;

    int fd = open_cached(root, path, how);

    file->is_local = fd >= 0;
    for (unsigned attempt = 0; fd == -EAGAIN && attempt < OPEN_ATTEMPTS; attempt++)
        fd = file_call_make(&call, deadline);
    if (fd < 0) {
        free(file);
        return fd;
    }
    file->fd = fd;
    file->flags = (int)how.flags;
    if (file->flags & O_DIRECTORY && only_reads(file->flags) && !file->is_local)
        file->is_local = file_call_on_thread(is_on_local_file_system, file, deadline) > 0;
    *out = file;
    return 0;
}

int weft_file_open(weft_file **out, const char *path, int flags, mode_t mode, weft_time deadline)
{
    return open_file(out, &(weft_file){.fd = AT_FDCWD}, path, how_for(flags, mode, 0), deadline);
}

int weft_file_open_beneath(weft_file **out, const weft_file *root, const char *path, int flags,
                           mode_t mode, weft_time deadline)
{
    if (current_scheduler)
        slice_checkpoint(current_scheduler);
    return open_file(out, root, path, how_for(flags, mode, RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS),
                     deadline);
}

int weft_file_descriptor(const weft_file *file)
{
    return file->fd;
}

static int close_here(void *argument)
{
    weft_file *file = argument;
    const int result = result_or_errno(syscall(SYS_close, file->fd));

    free(file);
    return result;
}

static int close_in_fiber(void *argument)
{
    weft_file *file = argument;
    struct file_call call = {FILE_CLOSE, file->fd};
    struct weft_fiber *self = weft_self();
    const bool was_shielded = self->shielded;

    self->shielded = true;

    const int result = file_call_make(&call, WEFT_FOREVER);

    self->shielded = was_shielded;
    /* After a refusal, to block is better than to leak it. */
    if (!call.was_made)
        return close_here(file);
    free(file);
    return result;
}

int weft_file_close(weft_file *file)
{
    if (file->is_local || !current_scheduler)
        return close_here(file);
    if (!only_reads(file->flags))
        return close_in_fiber(file);
    /* There is no error to wait for. Late in shutdown a new fiber would never run. */
    if (reactor_for(__func__)->stopping ||
        fiber_spawn_own(NULL, "file closer", close_in_fiber, file) < 0)
        return close_here(file);
    return 0;
}
