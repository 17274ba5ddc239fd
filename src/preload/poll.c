/* The kernel polls a copy of the array, without the descriptors that are on the stack. */
#include "preload/poll.h"

#include <limits.h>
#include <stdio.h>

#include "preload/file.h"

enum { SHORT_ARRAY = 64, SETS = 3 };

struct polling {
    struct wait wait;
    struct pollfd *fds;
    nfds_t count;
};

static bool may_be_on_stack(int fd)
{
    const struct file *file = file_tracked(fd);

    return file && file->place != IN_KERNEL;
}

bool poll_involves_stack(const struct pollfd *fds, nfds_t count)
{
    for (nfds_t i = 0; fds && i < count; i++)
        if (may_be_on_stack(fds[i].fd))
            return true;
    return false;
}

/* Fills in the stack's answer, and the question for the kernel. */
static void check_entry(struct wait *wait, struct pollfd *entry, struct pollfd *for_kernel)
{
    struct file *file = table_find(entry->fd);

    entry->revents = 0;
    *for_kernel = *entry;
    if (!file)
        return;

    const weft_time retry_at = file_prepare(file);

    wait->recheck_at = MIN(wait->recheck_at, retry_at);
    if (file->place != ON_STACK && file->members_on_stack == 0)
        return;
    wait->needs_stack = true;
    entry->revents = (short)(file_events(file) & ((uint16_t)entry->events | POLLERR | POLLHUP));
    if (file->kind != FILE_EPOLL)
        for_kernel->fd = -1;
}

static ssize_t check_entries(struct wait *wait, bool ask_kernel)
{
    const struct polling *call = container_of(wait, struct polling, wait);
    struct pollfd *for_kernel = wait->fds + WAIT_OWN_FDS;
    bool kernel_has_any = false;
    ssize_t ready = 0;

    wait->needs_stack = false;
    for (nfds_t i = 0; i < call->count; i++) {
        check_entry(wait, &call->fds[i], &for_kernel[i]);
        kernel_has_any |= for_kernel[i].fd >= 0;
        ask_kernel |= call->fds[i].revents != 0;
    }
    if (ask_kernel && kernel_has_any && poll(for_kernel, call->count, 0) < 0)
        return -errno;
    for (nfds_t i = 0; i < call->count; i++) {
        call->fds[i].revents = (short)(call->fds[i].revents | for_kernel[i].revents);
        ready += call->fds[i].revents != 0;
    }
    return ready ?: -EAGAIN;
}

int poll_mixed(struct pollfd *fds, nfds_t count, weft_time deadline)
{
    struct pollfd few[WAIT_OWN_FDS + SHORT_ARRAY];
    struct pollfd *copy = count <= SHORT_ARRAY ? few : calloc(WAIT_OWN_FDS + count, sizeof *copy);
    struct polling call = {{check_entries, deadline, .needs_stack = true, .fds = copy,
                            .fd_count = WAIT_OWN_FDS + count},
                           fds,
                           count};

    if (!copy)
        return -ENOMEM;
    stepper_enter();
    this_thread.has_loop = true;

    const ssize_t result = stepper_wait(&call.wait);

    if (copy != few)
        free(copy);
    stepper_leave();
    return result == -EAGAIN ? 0 : (int)result;
}

/* FD_ISSET stops at FD_SETSIZE, and the system call does not. */
static unsigned long *word_of(fd_set *set, int fd)
{
    return (unsigned long *)set + fd / LONG_BIT;
}

static unsigned long bit_of(int fd)
{
    return 1UL << fd % LONG_BIT;
}

static short events_asked(fd_set *const sets[SETS], int fd)
{
    static const int asks[SETS] = {POLLIN, POLLOUT, POLLPRI};
    int events = 0;

    for (int i = 0; i < SETS; i++)
        if (sets[i] && *word_of(sets[i], fd) & bit_of(fd))
            events |= asks[i];
    return (short)events;
}

bool select_involves_stack(int count, fd_set *const sets[SETS])
{
    for (int fd = 0; fd < MIN(count, table_end()); fd++)
        if (may_be_on_stack(fd) && events_asked(sets, fd))
            return true;
    return false;
}

static bool answers(const struct pollfd *entry, int set)
{
    static const int asks[SETS] = {POLLIN, POLLOUT, POLLPRI};
    static const int also[SETS] = {POLLHUP | POLLERR, POLLERR, 0};

    return entry->events & asks[set] && entry->revents & (asks[set] | also[set]);
}

/* poll also reports what select does not. Such an entry is dropped, or it would end every wait. */
static int count_answers(struct pollfd *fds, nfds_t count)
{
    int total = 0;

    for (nfds_t i = 0; i < count; i++) {
        const int own = answers(&fds[i], 0) + answers(&fds[i], 1) + answers(&fds[i], 2);

        if (fds[i].revents & POLLNVAL)
            return -EBADF;
        if (fds[i].revents && own == 0)
            fds[i].fd = ~fds[i].fd;
        total += own;
    }
    return total;
}

static void clear_unanswered(fd_set *const sets[SETS], const struct pollfd *entry)
{
    const int fd = entry->fd < 0 ? ~entry->fd : entry->fd;

    for (int i = 0; i < SETS; i++)
        if (sets[i] && !answers(entry, i))
            *word_of(sets[i], fd) &= ~bit_of(fd);
}

/* Some programs pass their limit on open files with sets of the usual size. Linux stops here. */
static int within_descriptor_table(int count)
{
    FILE *status = fopen("/proc/self/status", "re");
    char line[256];

    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "FDSize:", strlen("FDSize:")) == 0)
            count = (int)MIN(count, strtol(line + strlen("FDSize:"), NULL, 10));
    if (status)
        fclose(status);
    return count;
}

int select_mixed(int count, fd_set *const sets[SETS], weft_time deadline)
{
    const int end = count <= FD_SETSIZE ? count : within_descriptor_table(count);
    struct pollfd *fds = malloc((size_t)end * sizeof *fds);
    nfds_t used = 0;
    int result;

    if (!fds)
        return -ENOMEM;
    for (int fd = 0; fd < end; fd++)
        if (events_asked(sets, fd))
            fds[used++] = (struct pollfd){fd, events_asked(sets, fd)};
    while ((result = poll_mixed(fds, used, deadline)) > 0 && !(result = count_answers(fds, used))) {
    }
    for (nfds_t i = 0; i < used && result >= 0; i++)
        clear_unanswered(sets, &fds[i]);
    free(fds);
    return result;
}
