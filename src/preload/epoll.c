/* As in Linux, news puts a member on the ready list, and its events are read as it is reported. */
#include "preload/epoll.h"

#include <limits.h>

#include "os/raw_call.h"
#include "preload/relay.h"

#define ALWAYS_REPORTED (EPOLLERR | EPOLLHUP)
#define WITH_EXCLUSIVE                                                                             \
    (EPOLLIN | EPOLLOUT | ALWAYS_REPORTED | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

struct interest {
    struct file *set;
    struct file *file;
    int fd;
    bool on_stack; /* one set inside another is both there and in the kernel */
    struct epoll_event event;
    struct list in_file;
    struct list in_set;
    struct list ready;
};

struct collection {
    struct wait wait;
    int set_fd;
    uint64_t set_id;
    struct epoll_event *events;
    int most;
};

static uint32_t events_of(const struct interest *interest)
{
    return file_events(interest->file) & interest->event.events;
}

static void make_ready(struct interest *interest)
{
    if (!list_linked(&interest->ready))
        list_append(&interest->set->ready, &interest->ready);
    epoll_notify(interest->set, EPOLLIN);
}

void epoll_notify(struct file *file, uint32_t events)
{
    stepper_wake(file);
    list_for_each (node, &file->interests) {
        struct interest *interest = container_of(node, struct interest, in_file);

        if (interest->event.events & events)
            make_ready(interest);
    }
}

static void set_on_stack(struct interest *interest, bool on_stack)
{
    if (on_stack && !interest->on_stack && interest->set->members_on_stack++ == 0)
        stepper_wake(interest->set);
    if (!on_stack && interest->on_stack)
        interest->set->members_on_stack--;
    interest->on_stack = on_stack;
    if (!on_stack)
        list_remove(&interest->ready);
}

static void interest_free(struct interest *interest)
{
    set_on_stack(interest, false);
    list_remove(&interest->in_file);
    list_remove(&interest->in_set);
    free(interest);
}

static void note_pending(struct file *set)
{
    set->has_pending = true;
    stepper_wake(set);
}

void epoll_follow_move(struct file *file)
{
    list_for_each (node, &file->interests) {
        struct interest *interest = container_of(node, struct interest, in_file);
        const int set_fd = interest->set->fd;

        if (file->place == PENDING || file->place == IN_PARENT) {
            set_on_stack(interest, false);
            note_pending(interest->set);
        } else if (file->place == ON_STACK) {
            epoll_ctl(set_fd, EPOLL_CTL_DEL, interest->fd, NULL);
            set_on_stack(interest, true);
        } else {
            if (interest->on_stack && table_find(interest->fd) == file)
                epoll_ctl(set_fd, EPOLL_CTL_ADD, interest->fd, &interest->event);
            interest_free(interest);
        }
    }
}

void epoll_forget(struct file *file)
{
    list_for_each (node, &file->interests)
        interest_free(container_of(node, struct interest, in_file));
    list_for_each (node, &file->members)
        interest_free(container_of(node, struct interest, in_set));
}

weft_time epoll_prepare_members(struct file *set)
{
    weft_time retry_at = WEFT_FOREVER;
    struct list unvisited;

    if (likely(!set->has_pending))
        return retry_at;
    set->has_pending = false;
    /* A move may free any of its file's interests, so no pointer is kept across one. */
    list_init(&unvisited);
    list_splice(&unvisited, &set->members);
    while (!list_empty(&unvisited)) {
        struct interest *interest = list_pop(&unvisited, struct interest, in_set);
        struct file *file = interest->file;

        list_append(&set->members, &interest->in_set);

        const weft_time own = file_prepare(file);

        retry_at = MIN(retry_at, own);
        if (own != WEFT_FOREVER || file->kind == FILE_EPOLL)
            set->has_pending = true;
    }
    return retry_at;
}

bool epoll_has_events(struct file *set)
{
    list_for_each (node, &set->ready)
        if (events_of(container_of(node, struct interest, ready)))
            return true;
    return false;
}

static struct interest *find_interest(const struct file *set, struct file *file, int fd)
{
    list_for_each (node, &file->interests) {
        struct interest *interest = container_of(node, struct interest, in_file);

        if (interest->set == set && interest->fd == fd)
            return interest;
    }
    return NULL;
}

static struct interest *interest_new(struct file *set, struct file *file, int fd)
{
    struct interest *interest = malloc(sizeof *interest);

    if (!interest)
        return NULL;
    *interest = (struct interest){set, file, fd};
    list_init(&interest->ready);
    list_append(&file->interests, &interest->in_file);
    list_append(&set->members, &interest->in_set);
    set_on_stack(interest, file->place == ON_STACK || file->kind == FILE_EPOLL);
    if (file->place == PENDING || file->kind == FILE_EPOLL)
        note_pending(set);
    return interest;
}

/* What the kernel would have said. */
static int check_operation(int operation, const struct interest *interest,
                           const struct epoll_event *event)
{
    if (operation == EPOLL_CTL_DEL)
        return interest ? 0 : -ENOENT;
    if (!event)
        return -EFAULT;
    if (event->events & EPOLLEXCLUSIVE &&
        (operation != EPOLL_CTL_ADD || event->events & ~WITH_EXCLUSIVE))
        return -EINVAL;
    if (operation == EPOLL_CTL_ADD)
        return interest ? -EEXIST : 0;
    if (operation != EPOLL_CTL_MOD)
        return -EINVAL;
    return !interest ? -ENOENT : interest->event.events & EPOLLEXCLUSIVE ? -EINVAL : 0;
}

static int control(struct file *set, int operation, struct file *file, int fd,
                   struct epoll_event *event)
{
    struct interest *interest = find_interest(set, file, fd);
    const int error = file->place == ON_STACK
                          ? check_operation(operation, interest, event)
                          : (int)or_errno(epoll_ctl(set->fd, operation, fd, event));

    if (error)
        return error;
    if (operation == EPOLL_CTL_DEL) {
        if (interest)
            interest_free(interest);
        return 0;
    }
    if (!interest && !(interest = interest_new(set, file, fd))) {
        epoll_ctl(set->fd, EPOLL_CTL_DEL, fd, NULL);
        return -ENOMEM;
    }
    interest->event = *event;
    interest->event.events |= ALWAYS_REPORTED;
    if (interest->on_stack && events_of(interest))
        make_ready(interest);
    return 0;
}

int epoll_control(int set_fd, int operation, int fd, struct epoll_event *event)
{
    int result = FOR_KERNEL;

    /* A set that came through an exec, or from another process, is wholly the kernel's. */
    if (!table_find(set_fd) && operation == EPOLL_CTL_ADD && set_fd >= 0)
        socket_expose(fd);
    stepper_enter();

    struct file *set = table_find(set_fd);
    struct file *file = table_find(fd);

    if (file && file->place == IN_PARENT && operation != EPOLL_CTL_DEL)
        file_prepare(file);
    if (set && set->kind == FILE_EPOLL && file && file->place < IN_PARENT)
        result = control(set, operation, file, fd, event);
    stepper_leave();
    return result;
}

static int collect_from_stack(struct file *set, struct epoll_event *events, int most)
{
    struct list reported;
    int count = 0;

    list_init(&reported);
    while (count < most && !list_empty(&set->ready)) {
        struct interest *interest = list_pop(&set->ready, struct interest, ready);
        const uint32_t found = events_of(interest);

        if (!found)
            continue;
        events[count++] = (struct epoll_event){found, interest->event.data};
        if (interest->event.events & EPOLLONESHOT)
            interest->event.events &= EPOLLONESHOT | EPOLLET;
        else if (!(interest->event.events & EPOLLET))
            list_append(&reported, &interest->ready);
    }
    list_splice(&set->ready, &reported);
    return count;
}

static ssize_t check_set(struct wait *wait, bool ask_kernel)
{
    const struct collection *call = container_of(wait, struct collection, wait);
    struct file *set = table_find(call->set_fd);

    if (!set || set->id != call->set_id)
        return -EBADF;
    wait->recheck_at = epoll_prepare_members(set);
    wait->needs_stack = set->members_on_stack > 0;

    /* They take turns to go first, so that neither starves the other of a short array. */
    set->kernel_goes_first = !set->kernel_goes_first;

    int count = set->kernel_goes_first ? 0 : collect_from_stack(set, call->events, call->most);

    if (ask_kernel && count < call->most) {
        const int found = raw_epoll_poll(call->set_fd, call->events + count, call->most - count);

        if (found < 0 && count == 0)
            return -errno;
        count += MAX(found, 0);
    }
    if (set->kernel_goes_first)
        count += collect_from_stack(set, call->events + count, call->most - count);
    return count ?: -EAGAIN;
}

int epoll_collect(int set_fd, struct epoll_event *events, int most, weft_time deadline)
{
    struct pollfd fds[] = {[WAIT_OWN_FDS] = {set_fd, POLLIN}};
    struct collection call = {{check_set, deadline, .fds = fds, .fd_count = COUNT_OF(fds)},
                              set_fd,
                              .events = events,
                              .most = most};
    ssize_t result = FOR_KERNEL;

    stepper_enter();

    const struct file *set = table_find(set_fd);

    if (set && set->kind == FILE_EPOLL && events && most > 0 &&
        (size_t)most <= INT_MAX / sizeof *events) {
        call.set_id = set->id;
        call.wait.subject = set;
        call.wait.needs_stack = set->members_on_stack > 0;
        this_thread.has_loop = true;
        result = stepper_wait(&call.wait);
    }
    stepper_leave();
    return result == -EAGAIN ? 0 : (int)result;
}
