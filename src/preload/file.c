/* A record's life, its moves between the kernel and the stack, and news of its readiness. */
#include "preload/file.h"

#include <fcntl.h>

#include "net/listener.h"
#include "net/udp.h"
#include "preload/epoll.h"
#include "preload/fork.h"
#include "preload/lifecycle.h"
#include "preload/socket.h"

struct list all_files = {&all_files, &all_files};
static struct list changed_files = {&changed_files, &changed_files};

static void note_change(struct file *file, uint32_t events)
{
    file->woken |= events;
    if (!list_linked(&file->changed))
        list_append(&changed_files, &file->changed);
}

static void on_input(struct observer *observer)
{
    note_change(container_of(observer, struct file, reader), EPOLLIN | EPOLLRDNORM);
}

static void on_room(struct observer *observer)
{
    note_change(container_of(observer, struct file, writer), 0);
}

static void on_kernel_input(struct watch *watch, uint32_t events)
{
    struct file *file = container_of(watch, struct file, kernel_watch);

    file->kernel_may_have_input = true;
    on_input(&file->reader);
}

struct file *file_new(int fd, enum file_kind kind, sa_family_t family)
{
    static uint64_t last_id;
    struct file *file = fd < TABLE_SIZE ? malloc(sizeof *file) : NULL;

    if (!file)
        return NULL;
    *file = (struct file){.kind = kind, .id = ++last_id, .family = family};
    observer_init(&file->reader, on_input);
    observer_init(&file->writer, on_room);
    list_init(&file->interests);
    list_init(&file->changed);
    list_init(&file->members);
    list_init(&file->ready);
    list_append(&all_files, &file->link);
    file_add_descriptor(file, fd);
    return file;
}

bool file_add_descriptor(struct file *file, int fd)
{
    if (fd >= TABLE_SIZE)
        return false;
    file_remove_descriptor(fd);
    table_set(fd, file);
    if (file->descriptors++ == 0)
        file->fd = fd;
    return true;
}

static int find_descriptor(const struct file *file)
{
    for (int fd = 0; file->descriptors > 0 && fd < table_end(); fd++)
        if (table_find(fd) == file)
            return fd;
    return -1;
}

void file_remove_descriptor(int fd)
{
    struct file *file = table_find(fd);

    if (!file)
        return;
    table_set(fd, NULL);
    file->descriptors--;
    if (file->fd == fd)
        file->fd = find_descriptor(file);
    if (file->descriptors > 0)
        return;
    epoll_forget(file);
    stepper_wake(file);
    if (file->place == IN_PARENT)
        fork_release(file);
    if (file->kind != FILE_STREAM && file->place == ON_STACK)
        file_move_to_kernel(file, false);
    file_release_if_unused(file);
}

static void close_on_stack(struct file *file, bool reset)
{
    struct stream_driver *kernel = running_net->drivers[KERNEL];

    observer_remove(&file->reader);
    observer_remove(&file->writer);
    list_remove(&file->changed);
    if (file->kernel_watch.ready)
        kernel->kernel_ops->unwatch(kernel, &file->kernel_watch);
    if (file->listener) {
        file->listener->defers_until = WEFT_FOREVER;
        weft_listener_close(file->listener);
    }
    if (file->udp)
        weft_udp_close(file->udp);
    if (file->conn)
        stream_close(file, reset);
    file->kernel_watch.ready = NULL;
    file->listener = NULL;
    file->udp = NULL;
    file->conn = NULL;
    file->has_datagram = false;
}

void file_release_if_unused(struct file *file)
{
    if (file->descriptors > 0 || file->children > 0)
        return;
    if (file->place == ON_STACK)
        close_on_stack(file, false);
    list_remove(&file->link);
    free(file);
}

bool files_are_pending(void)
{
    list_for_each (node, &all_files)
        if (container_of(node, struct file, link)->place == PENDING)
            return true;
    return false;
}

void file_move_to_stack(struct file *file)
{
    file->place = ON_STACK;
    file->events = 0;
    epoll_follow_move(file);
    file_announce(file);
}

void file_move_to_kernel(struct file *file, bool reset)
{
    if (file->place == ON_STACK)
        close_on_stack(file, reset);
    file->place = IN_KERNEL;
    epoll_follow_move(file);
    stepper_wake(file);
}

void file_leave_to_kernel(struct file *file, const char *reason)
{
    static weft_time next_log;

    if (log_is_due(&next_log, weft_now()))
        weft_log(WEFT_WARNING, "a socket is left to the kernel", "reason", reason);
    file_move_to_kernel(file, false);
}

void log_unsupported(const char *what)
{
    static weft_time next_log;

    if (log_is_due(&next_log, weft_now()))
        weft_log(WEFT_WARNING, WEFT_TEXT("%s is not supported on Weft's stack", what), "effect",
                 "the call fails");
}

static int open_on_stack(struct file *file)
{
    const int error =
        file->kind == FILE_LISTENER ? listener_open_on_stack(file) : datagram_open_on_stack(file);
    struct stream_driver *kernel = running_net->drivers[KERNEL];
    struct watch *watch = &file->kernel_watch;

    if (error)
        return error;
    *watch = (struct watch){.fd = file->fd, .ready = on_kernel_input, .poll_events = EPOLLIN};
    file->kernel_may_have_input = true;

    const int refusal = kernel->kernel_ops->watch(kernel, watch);

    if (refusal) {
        watch->ready = NULL;
        close_on_stack(file, true);
    } else {
        table_mark_own(watch->fd);
    }
    return refusal;
}

static weft_time settle_pending(struct file *file)
{
    /* One worker would get every client, and the others would wait behind its present one. */
    if (file->shared && file_is_blocking(file->fd)) {
        file_leave_to_kernel(file, "it blocks, and is shared with another process");
        return WEFT_FOREVER;
    }

    const weft_time retry_at = lifecycle_start();

    if (!running_net && retry_at != WEFT_FOREVER)
        return retry_at;

    const int error = running_net ? open_on_stack(file) : -EADDRNOTAVAIL;

    if (error == -EADDRNOTAVAIL)
        file_move_to_kernel(file, false);
    else if (error)
        file_leave_to_kernel(file, WEFT_TEXT("the stack cannot take it: %s", strerror(-error)));
    else
        file_move_to_stack(file);
    if (running_net)
        lifecycle_announce(file->kind == FILE_LISTENER && !error ? &file->local : NULL);
    return WEFT_FOREVER;
}

weft_time file_prepare(struct file *file)
{
    if (file->kind == FILE_EPOLL)
        return epoll_prepare_members(file);
    if (file->place == IN_PARENT)
        fork_claim(file);
    return file->place == PENDING ? settle_pending(file) : WEFT_FOREVER;
}

int file_bind_on_stack(struct file *file, int type, struct bound *bound)
{
    struct stream_driver *driver = running_net->drivers[BYPASS];
    struct bind_request request = {.type = type, .every_reactor = true, .text = "a socket"};
    struct problem problem;

    getsockname(file->fd, &file->local.any, &(socklen_t){sizeof file->local});
    address_unmap(&file->local);
    request.endpoint.ip = file->local;
    if (file->local.any.sa_family == AF_INET6 && address_is_wildcard(&file->local) &&
        !file_option(file->fd, IPPROTO_IPV6, IPV6_V6ONLY)) {
        request.endpoint.ip = address_v4(INADDR_ANY, file->local.v4.sin_port);
        request.endpoint.wildcard = true;
    }
    options_for_stack(file, file->fd, &request.options);
    *bound =
        (struct bound){.address = request.endpoint.ip, .both_families = request.endpoint.wildcard};
    return driver->port_ops->bind(driver, &request, &bound->bindings[BYPASS], &problem);
}

bool file_kernel_has_input(struct file *file)
{
    if (file->kernel_may_have_input)
        file->kernel_may_have_input = poll(&(struct pollfd){file->fd, POLLIN}, 1, 0) != 0;
    return file->kernel_may_have_input;
}

uint32_t file_events(struct file *file)
{
    switch (file->kind) {
    case FILE_STREAM:
        return stream_events(file);
    case FILE_LISTENER:
        return file->listener->conn_count > 0 || file_kernel_has_input(file) ? READABLE : 0;
    case FILE_DATAGRAM:
        return datagram_events(file);
    default:
        return epoll_has_events(file) ? READABLE : 0;
    }
}

void file_announce(struct file *file)
{
    if (file->udp && file->woken)
        file->output_full = false;

    const uint32_t events = file_events(file);
    const uint32_t news = events & (~file->events | file->woken);

    file->events = events;
    file->woken = 0;
    if (file->conn) {
        observer_add(&file->reader, &file->conn->readers);
        if (!(events & EPOLLOUT))
            observer_add(&file->writer, &file->conn->writers);
    } else {
        observer_add(&file->reader, file->udp ? &file->udp->waiters : &file->listener->waiters);
    }
    if (news)
        epoll_notify(file, news);
}

void files_announce_changed(void)
{
    while (!list_empty(&changed_files))
        file_announce(list_pop(&changed_files, struct file, changed));
}

bool file_is_blocking(int fd)
{
    return !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

int file_option(int fd, int level, int name)
{
    int value = 0;

    getsockopt(fd, level, name, &value, &(socklen_t){sizeof value});
    return value;
}
