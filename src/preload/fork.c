/* The channel from a child to its parent. Its end, at exit or exec, releases all that is left. */
#include "preload/fork.h"

#include <fcntl.h>

#include "preload/epoll.h"
#include "preload/lifecycle.h"
#include "preload/relay.h"
#include "preload/socket.h"

/* A request is a file's index. A claim brings the socket, and a pipe to close when it is done. */
enum { CLAIMED_SOCKET, CLAIM_PIPE, CLAIM_FDS };

union claim_control {
    struct cmsghdr header;
    char room[CMSG_SPACE(CLAIM_FDS * sizeof(int))];
};

struct child {
    struct watch channel;
    int childs_end; /* open only during the fork */
    struct list link;
    uint32_t count;
    struct file *files[]; /* NULL once released */
};

static struct list children = {&children, &children};
static struct child *being_forked;
static bool fork_is_ours;

static int parent_channel = -1;
static bool channel_is_shared; /* with this process's own children, so only its end releases */

static void let_go(struct child *child, uint32_t index)
{
    struct file *file = child->files[index];

    if (!file)
        return;
    child->files[index] = NULL;
    file->children--;
    file_release_if_unused(file);
}

static void child_free(struct child *child)
{
    struct stream_driver *kernel = running_net->drivers[KERNEL];

    for (uint32_t index = 0; index < child->count; index++)
        let_go(child, index);
    kernel->kernel_ops->unwatch(kernel, &child->channel);
    table_close_own(child->channel.fd);
    list_remove(&child->link);
    free(child);
}

static void grant(struct file *file, int fd)
{
    if (!file || file->place != ON_STACK)
        return;
    if (file->conn)
        relay_begin_for(file, fd);
    else
        file_leave_to_kernel(file, "a child process uses it");
}

/* Returns as recvmsg does. */
static ssize_t serve_request(struct child *child)
{
    union claim_control control;
    uint32_t index;
    struct msghdr message = {.msg_iov = &(struct iovec){&index, sizeof index},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    const ssize_t size = recvmsg(child->channel.fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (size != sizeof index || index >= child->count)
        return size;

    int fds[CLAIM_FDS];
    const size_t count =
        message.msg_controllen ? (control.header.cmsg_len - CMSG_LEN(0)) / sizeof *fds : 0;

    memcpy(fds, CMSG_DATA(&control.header), count * sizeof *fds);
    if (count == CLAIM_FDS)
        grant(child->files[index], fds[CLAIMED_SOCKET]);
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
    let_go(child, index);
    return size;
}

static struct list with_requests = {&with_requests, &with_requests};

static void on_request(struct watch *watch, uint32_t events)
{
    struct child *child = container_of(watch, struct child, channel);

    list_remove(&child->link);
    list_append(&with_requests, &child->link);
}

void fork_serve_children(void)
{
    while (unlikely(!list_empty(&with_requests))) {
        struct child *child = list_pop(&with_requests, struct child, link);
        ssize_t size;

        list_append(&children, &child->link);
        while ((size = serve_request(child)) > 0) {
        }
        if (size == 0 || errno != EAGAIN)
            child_free(child);
    }
}

void fork_drop_children(void)
{
    list_splice(&children, &with_requests);
    while (!list_empty(&children))
        child_free(list_pop(&children, struct child, link));
}

static struct child *child_new(uint32_t count)
{
    struct stream_driver *kernel = running_net->drivers[KERNEL];
    struct child *child = calloc(1, sizeof *child + count * sizeof(struct file *));
    int ends[2];

    if (!child || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        free(child);
        return NULL;
    }
    child->channel = (struct watch){.fd = ends[0], .ready = on_request};
    child->childs_end = ends[1];
    if (kernel->kernel_ops->watch(kernel, &child->channel) < 0) {
        close(ends[0]);
        close(ends[1]);
        free(child);
        return NULL;
    }
    table_mark_own(ends[0]);
    list_append(&children, &child->link);
    return child;
}

static void lend_files(void)
{
    uint32_t count = 0;

    list_for_each (node, &all_files)
        count += container_of(node, struct file, link)->place == ON_STACK;
    being_forked = count > 0 ? child_new(count) : NULL;
    if (count > 0 && !being_forked)
        weft_log(WEFT_WARNING, "a child process cannot use the sockets that it inherits", "fix",
                 "raise the open-file or memory limit");
    list_for_each (node, &all_files) {
        struct file *file = container_of(node, struct file, link);

        if (being_forked && file->place == ON_STACK && file->descriptors > 0) {
            file->children++;
            file->fork_index = being_forked->count;
            being_forked->files[being_forked->count++] = file;
        }
    }
}

static void before_fork(void)
{
    if (this_thread.inside)
        return;
    stepper_enter();
    fork_is_ours = true;
    channel_is_shared = true;
    being_forked = NULL;
    list_for_each (node, &all_files)
        container_of(node, struct file, link)->shared = true;
    lifecycle_before_fork();
    if (running_net) {
        stepper_turn();
        lend_files();
    }
}

static void in_parent(void)
{
    if (!fork_is_ours)
        return;
    fork_is_ours = false;
    if (being_forked)
        close(being_forked->childs_end);
    this_thread.saved_errno = errno;
    stepper_leave();
}

static void inherit(struct file *file)
{
    file->children = 0;
    if (file->place != ON_STACK)
        return;
    file->conn = NULL;
    file->listener = NULL;
    file->udp = NULL;
    file->place = IN_PARENT;
    list_init(&file->changed);
    epoll_follow_move(file);
}

/* A child often puts its descriptors at fixed, low numbers before an exec. */
static int move_out_of_the_way(int fd)
{
    enum { FIRST_UNUSUAL = 256 };
    const int moved = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_UNUSUAL);

    if (moved < 0)
        return fd;
    close(fd);
    return moved;
}

static void in_child(void)
{
    if (!fork_is_ours)
        return;
    fork_is_ours = false;
    table_make_mine();
    if (running_net) {
        list_init(&children);
        list_init(&with_requests);
        parent_channel = being_forked ? move_out_of_the_way(being_forked->childs_end) : -1;
        channel_is_shared = false;
    }
    stepper_forget();
    table_unmark_own(parent_channel);
    lifecycle_forget();
    table_mark_own(parent_channel);
    list_for_each (node, &all_files)
        inherit(container_of(node, struct file, link));
    stepper_leave();
}

void fork_watch(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

static bool ask_parent(struct file *file, const int *fds)
{
    union claim_control control = {{CMSG_LEN(CLAIM_FDS * sizeof *fds), SOL_SOCKET, SCM_RIGHTS}};
    const struct msghdr message = {
        .msg_iov = &(struct iovec){&file->fork_index, sizeof file->fork_index},
        .msg_iovlen = 1,
        .msg_control = fds ? &control : NULL,
        .msg_controllen = fds ? sizeof control : 0,
    };
    ssize_t sent;

    if (fds)
        memcpy(CMSG_DATA(&control.header), fds, CLAIM_FDS * sizeof *fds);
    while ((sent = sendmsg(parent_channel, &message, MSG_NOSIGNAL)) < 0 && errno == EINTR) {
    }
    return sent > 0;
}

void fork_claim(struct file *file)
{
    int done[2];
    char nothing;

    if (pipe2(done, O_CLOEXEC) == 0) {
        ask_parent(file, (const int[CLAIM_FDS]){file->fd, done[1]});
        close(done[1]);
        while (read(done[0], &nothing, 1) < 0 && errno == EINTR) {
        }
        close(done[0]);
    }
    file_move_to_kernel(file, false);
    if (file->kind == FILE_STREAM && !relay_address(file->fd, true, &(weft_address){0}))
        weft_log(WEFT_WARNING, "a connection has ended with the parent process that had the stack");
}

void fork_release(struct file *file)
{
    if (!channel_is_shared)
        ask_parent(file, NULL);
}
