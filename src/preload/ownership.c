/* The name is a datagram socket's, so that a master can send to it. */
#include "preload/ownership.h"

#include <sys/un.h>

#include "base/hash.h"
#include "net/listener.h"
#include "preload/file.h"

/* nginx tells its old workers to quit 100 ms after it has forked the new ones. */
#define NOTICE_PERIOD WEFT_SECOND

static struct watch owners_socket;

static struct sockaddr_un name_for(const char *device)
{
    struct sockaddr_un name = {AF_UNIX};
    uint64_t digest = 0;

    for (const char *at = device; *at; at++)
        digest = hash_secure(&(struct hash_key){0}, digest, (uint8_t)*at);
    weft_format(name.sun_path + 1, sizeof name.sun_path - 1, "weft-run-%016jx", (uintmax_t)digest);
    return name;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

bool ownership_take(const char *device)
{
    const struct sockaddr_un name = name_for(device);

    owners_socket.fd = open_socket();
    setsockopt(owners_socket.fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    if (bind(owners_socket.fd, (const struct sockaddr *)&name, sizeof name) == 0)
        return true;
    ownership_give_up();
    return false;
}

void ownership_give_up(void)
{
    close(owners_socket.fd);
}

static void defer_to_kernel(void)
{
    list_for_each (node, &all_files) {
        const struct file *file = container_of(node, struct file, link);

        if (file->listener && file->shared)
            file->listener->defers_until = weft_after(NOTICE_PERIOD);
    }
}

/* Any local process may send to the name, so only the parent is heeded. */
static void on_warning(struct watch *watch, uint32_t events)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    struct ucred sender;

    while (recvmsg(watch->fd, &message, 0) >= 0) {
        memcpy(&sender, CMSG_DATA(&control.header), sizeof sender);
        if (sender.pid == getppid())
            defer_to_kernel();
    }
}

void ownership_listen(void)
{
    struct stream_driver *kernel = running_net->drivers[KERNEL];

    owners_socket.ready = on_warning;
    kernel->kernel_ops->watch(kernel, &owners_socket);
}

bool ownership_warn_owner(const char *device)
{
    const struct sockaddr_un name = name_for(device);
    const int fd = open_socket();
    const bool sent = sendto(fd, "", 0, 0, (const struct sockaddr *)&name, sizeof name) == 0;

    close(fd);
    return sent;
}
