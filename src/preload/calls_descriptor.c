/* libc's calls that copy and close descriptors. A record must never outlive its number. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "preload/relay.h"
#include "preload/socket.h"

static void forget(int fd)
{
    if (!file_tracked(fd) || !table_is_mine())
        return;
    stepper_enter();

    const struct file *file = table_find(fd);
    const bool was_on_stack = file && file->place == ON_STACK;

    file_remove_descriptor(fd);
    if (was_on_stack)
        stepper_note_output();
    stepper_leave();
}

/* To the program, Weft's own descriptors are not open. */
static bool is_out_of_bounds(int fd)
{
    return table_is_own(fd) && !this_thread.inside && table_is_mine();
}

INTERPOSE(int, close, int fd)
{
    if (is_out_of_bounds(fd))
        return (int)libc_result(-EBADF);
    if (this_thread.inside)
        table_unmark_own(fd);
    forget(fd);
    return LIBC(close)(fd);
}

INTERPOSE(int, fclose, FILE *stream)
{
    const int own_errno = errno;
    const int fd = fileno(stream);

    errno = own_errno;
    forget(fd);
    return LIBC(fclose)(stream);
}

INTERPOSE(int, close_range, unsigned first, unsigned last, int flags)
{
    if (flags & CLOSE_RANGE_CLOEXEC || first > last || this_thread.inside || !table_is_mine())
        return LIBC(close_range)(first, last, flags);
    for (unsigned fd = first; fd <= last && fd < (unsigned)table_end(); fd++) {
        forget((int)fd);
        if (!table_is_own((int)fd))
            continue;
        if (first < fd && LIBC(close_range)(first, fd - 1, flags) < 0)
            return -1;
        first = fd + 1;
    }
    return first <= last ? LIBC(close_range)(first, last, flags) : 0;
}

INTERPOSE(void, closefrom, int first)
{
    if (interposed_close_range((unsigned)MAX(first, 0), UINT_MAX, 0) < 0)
        for (long fd = MAX(first, 0), end = sysconf(_SC_OPEN_MAX); fd < end; fd++)
            interposed_close((int)fd);
}

/* `copy` has just been made of `fd`, in place of whatever had its number. Returns as dup does. */
static int note_copy(int fd, int copy)
{
    if (copy < 0 || copy == fd)
        return copy;
    forget(copy);
    if (!file_tracked(fd))
        return copy;
    if (!table_is_mine()) {
        if (file_tracked(fd)->conn)
            log_unsupported("passing a connection on after vfork");
        return copy;
    }
    stepper_enter();

    struct file *file = table_find(fd);
    const bool fits = !file || file_add_descriptor(file, copy);

    stepper_leave();
    if (!fits) {
        interposed_close(copy);
        return (int)libc_result(-EMFILE);
    }
    /* stdio uses these, and so does whatever program is run next. */
    if (copy <= STDERR_FILENO)
        socket_expose(copy);
    return copy;
}

INTERPOSE(int, dup, int fd)
{
    return note_copy(fd, LIBC(dup)(fd));
}

INTERPOSE(int, dup2, int fd, int copy)
{
    return is_out_of_bounds(copy) ? (int)libc_result(-EBUSY) : note_copy(fd, LIBC(dup2)(fd, copy));
}

INTERPOSE(int, dup3, int fd, int copy, int flags)
{
    return is_out_of_bounds(copy) ? (int)libc_result(-EBUSY)
                                  : note_copy(fd, LIBC(dup3)(fd, copy, flags));
}

INTERPOSE(int, fcntl, int fd, int command, ...)
{
    va_list arguments;

    va_start(arguments, command);

    const long argument = va_arg(arguments, long);

    va_end(arguments);
    if (command == F_SETFL && argument & O_ASYNC)
        socket_expose(fd);

    const int result = LIBC(fcntl)(fd, command, argument);

    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_copy(fd, result) : result;
}

__attribute__((visibility("default"), alias("fcntl"))) int
interposed_fcntl64(int fd, int command, ...) __asm__("fcntl64");

/* Some libraries, such as libuv, make these calls by number. */
INTERPOSE(long, syscall, long number, ...)
{
    va_list arguments;
    long a[6];

    va_start(arguments, number);
    for (size_t i = 0; i < COUNT_OF(a); i++)
        a[i] = va_arg(arguments, long);
    va_end(arguments);
    /* NOLINTBEGIN(performance-no-int-to-ptr) */
    switch (this_thread.inside ? -1 : number) {
    case SYS_close:
        return interposed_close((int)a[0]);
    case SYS_close_range:
        return interposed_close_range((unsigned)a[0], (unsigned)a[1], (int)a[2]);
    case SYS_dup3:
        return interposed_dup3((int)a[0], (int)a[1], (int)a[2]);
    case SYS_accept4:
        return accept4((int)a[0], (struct sockaddr *)a[1], (socklen_t *)a[2], (int)a[3]);
    case SYS_recvmmsg:
        return recvmmsg((int)a[0], (void *)a[1], (unsigned)a[2], (int)a[3], (void *)a[4]);
    case SYS_sendmmsg:
        return sendmmsg((int)a[0], (void *)a[1], (unsigned)a[2], (int)a[3]);
    case SYS_io_uring_setup: /* a ring would see only the kernel's socket. Programs fall back */
        log_unsupported("io_uring");
        return libc_result(-ENOSYS);
    default:
        return LIBC(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    }
    /* NOLINTEND(performance-no-int-to-ptr) */
}
