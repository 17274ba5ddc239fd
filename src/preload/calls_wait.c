/* libc's epoll, poll and select. */
#include "os/raw_call.h"
#include "preload/epoll.h"
#include "preload/poll.h"

static weft_time after_ms(int timeout_ms)
{
    return timeout_ms < 0    ? WEFT_FOREVER
           : timeout_ms == 0 ? 0
                             : weft_after(timeout_ms * WEFT_MILLISECOND);
}

static bool is_valid(const struct timespec *span)
{
    return !span || (span->tv_sec >= 0 && span->tv_nsec >= 0 && span->tv_nsec < WEFT_SECOND);
}

static weft_time after_span(const struct timespec *span)
{
    return !span || span->tv_sec > INT32_MAX ? WEFT_FOREVER : weft_after(time_from_timespec(*span));
}

/* From here on a signal is deferred, so none can come between the new mask and the wait. */
static void begin_masked(const sigset_t *mask, sigset_t *usual)
{
    if (!mask)
        return;
    this_thread.inside = true;
    pthread_sigmask(SIG_SETMASK, mask, usual);
}

static int end_masked(const sigset_t *mask, const sigset_t *usual, int result)
{
    if (!mask)
        return result;
    if (this_thread.inside) { /* the call failed before it entered */
        stepper_enter();
        stepper_leave();
    }
    pthread_sigmask(SIG_SETMASK, usual, NULL);
    return result;
}

static int note_set(int fd)
{
    if (this_thread.inside)
        table_mark_own(fd);
    if (fd < 0 || this_thread.inside)
        return fd;
    stepper_enter();

    struct file *set = file_new(fd, FILE_EPOLL, AF_UNSPEC);

    stepper_leave();
    if (set)
        return fd;
    close(fd);
    return (int)libc_result(-ENOMEM);
}

INTERPOSE(int, epoll_create, int size)
{
    return note_set(LIBC(epoll_create)(size));
}

INTERPOSE(int, epoll_create1, int flags)
{
    return note_set(LIBC(epoll_create1)(flags));
}

INTERPOSE(int, epoll_ctl, int set, int operation, int fd, struct epoll_event *event)
{
    return OR_KERNEL(file_tracked(fd) ? epoll_control(set, operation, fd, event) : FOR_KERNEL,
                     LIBC(epoll_ctl)(set, operation, fd, event));
}

static int collect(int fd, struct epoll_event *events, int most, weft_time deadline,
                   const sigset_t *mask)
{
    const struct file *set = file_tracked(fd);
    sigset_t usual;

    if (!set)
        return FOR_KERNEL;
    /* A busy program whose traffic is all the kernel's takes no lock. */
    if (set->members_on_stack == 0 && !set->has_pending && !running_net) {
        const int count = raw_epoll_poll(fd, events, most);

        if (count != 0 || deadline == 0)
            return (int)or_errno(count);
    }
    begin_masked(mask, &usual);
    return end_masked(mask, &usual, epoll_collect(fd, events, most, deadline));
}

INTERPOSE(int, epoll_wait, int set, struct epoll_event *events, int most, int timeout_ms)
{
    return OR_KERNEL(collect(set, events, most, after_ms(timeout_ms), NULL),
                     LIBC(epoll_wait)(set, events, most, timeout_ms));
}

INTERPOSE(int, epoll_pwait, int set, struct epoll_event *events, int most, int timeout_ms,
          const sigset_t *mask)
{
    return OR_KERNEL(collect(set, events, most, after_ms(timeout_ms), mask),
                     LIBC(epoll_pwait)(set, events, most, timeout_ms, mask));
}

INTERPOSE(int, epoll_pwait2, int set, struct epoll_event *events, int most,
          const struct timespec *span, const sigset_t *mask)
{
    return OR_KERNEL(is_valid(span) ? collect(set, events, most, after_span(span), mask)
                                    : FOR_KERNEL,
                     LIBC(epoll_pwait2)(set, events, most, span, mask));
}

INTERPOSE(int, poll, struct pollfd *fds, nfds_t count, int timeout_ms)
{
    if (!poll_involves_stack(fds, count))
        return LIBC(poll)(fds, count, timeout_ms);
    return (int)libc_result(poll_mixed(fds, count, after_ms(timeout_ms)));
}

INTERPOSE(int, ppoll, struct pollfd *fds, nfds_t count, const struct timespec *span,
          const sigset_t *mask)
{
    sigset_t usual;

    if (!is_valid(span) || !poll_involves_stack(fds, count))
        return LIBC(ppoll)(fds, count, span, mask);
    begin_masked(mask, &usual);
    return (int)libc_result(end_masked(mask, &usual, poll_mixed(fds, count, after_span(span))));
}

INTERPOSE(int, __poll_chk, struct pollfd *fds, nfds_t count, int timeout_ms, size_t room)
{
    check_room(count, room / sizeof *fds);
    return interposed_poll(fds, count, timeout_ms);
}

INTERPOSE(int, __ppoll_chk, struct pollfd *fds, nfds_t count, const struct timespec *span,
          const sigset_t *mask, size_t room)
{
    check_room(count, room / sizeof *fds);
    return interposed_ppoll(fds, count, span, mask);
}

INTERPOSE(int, pselect, int count, fd_set *in, fd_set *out, fd_set *urgent,
          const struct timespec *span, const sigset_t *mask)
{
    fd_set *const sets[] = {in, out, urgent};
    sigset_t usual;

    if (!is_valid(span) || !select_involves_stack(count, sets))
        return LIBC(pselect)(count, in, out, urgent, span, mask);
    begin_masked(mask, &usual);
    return (int)libc_result(end_masked(mask, &usual, select_mixed(count, sets, after_span(span))));
}

INTERPOSE(int, select, int count, fd_set *in, fd_set *out, fd_set *urgent, struct timeval *span)
{
    fd_set *const sets[] = {in, out, urgent};

    if ((span && (span->tv_sec < 0 || span->tv_usec < 0)) || !select_involves_stack(count, sets))
        return LIBC(select)(count, in, out, urgent, span);

    const weft_time deadline =
        span ? after_span(&(struct timespec){span->tv_sec,
                                             MIN(span->tv_usec, INT32_MAX) * WEFT_MICROSECOND})
             : WEFT_FOREVER;
    const int result = select_mixed(count, sets, deadline);

    if (deadline != WEFT_FOREVER) {
        const weft_time now = weft_now();
        const weft_time left = MAX(deadline - now, 0);

        *span = (struct timeval){left / WEFT_SECOND, left % WEFT_SECOND / WEFT_MICROSECOND};
    }
    return (int)libc_result(result);
}
