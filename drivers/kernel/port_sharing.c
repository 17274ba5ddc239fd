/* The process's UDP sockets that have a port on the wildcard address. */
#include "kernel/port_sharing.h"

#include <pthread.h>

#include "kernel/kernel.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list shared_ports = {&shared_ports, &shared_ports};

void port_sharing_add(struct shared_port *shared)
{
    pthread_mutex_lock(&lock);
    list_append(&shared_ports, &shared->link);
    pthread_mutex_unlock(&lock);
}

void port_sharing_remove(struct shared_port *shared)
{
    pthread_mutex_lock(&lock);
    list_remove(&shared->link);
    pthread_mutex_unlock(&lock);
}

/* Returns whether any socket has the port. */
static bool set_reuse(in_port_t port, bool reuse)
{
    bool found = false;

    list_for_each (node, &shared_ports) {
        const struct shared_port *shared = container_of(node, struct shared_port, link);

        if (shared->port == port) {
            socket_set(shared->fd, SOL_SOCKET, SO_REUSEPORT, reuse || shared->in_reuseport_group);
            found = true;
        }
    }
    return found;
}

int port_sharing_bind(int fd, const weft_address *group)
{
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    pthread_mutex_lock(&lock);

    const bool is_shared = set_reuse(group->v4.sin_port, true);
    const int error = bind(fd, &group->any, address_size(&group->any)) < 0 ? -errno : 0;

    /* Linux lets a bind through at the first socket that agrees, which may be the group's. */
    if (is_shared) {
        set_reuse(group->v4.sin_port, false);
        socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 0);
    }
    pthread_mutex_unlock(&lock);
    return error;
}
