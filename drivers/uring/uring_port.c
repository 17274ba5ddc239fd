/*
 * Listeners and watches on io_uring. Each is one multishot operation, freed by its last completion.
 */
#include <poll.h>
#include <unistd.h>

#include "uring/uring.h"

struct uring_listener {
    struct kernel_listener kernel;
    struct operation accept;
    bool closed;
};

struct uring_watch {
    struct uring_driver *driver;
    struct watch *watch; /* NULL once it is no longer wanted */
    struct operation poll;
};

/* An operation in flight holds its socket open, and with it the port, so this one cannot wait. */
static void cancel_now(struct uring_driver *driver, struct operation *operation, void *record)
{
    if (operation_cancel(driver, operation))
        uring_settle(driver);
    else
        free(record);
}

static void prepare_accept(struct operation *operation, struct io_uring_sqe *sqe)
{
    const struct uring_listener *port = container_of(operation, struct uring_listener, accept);

    io_uring_prep_multishot_accept(sqe, port->kernel.base.fd, NULL, NULL,
                                   SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static void start_accepting(struct timer *retry)
{
    struct uring_listener *port = container_of(retry, struct uring_listener, kernel.retry);

    operation_start(uring_driver_of(port->kernel.base.port.driver), &port->accept);
}

static void complete_accept(struct operation *operation, int result, uint32_t flags)
{
    struct uring_listener *port = container_of(operation, struct uring_listener, accept);

    if (port->closed) {
        if (result >= 0)
            socket_reset(result);
        if (!operation->in_flight)
            free(port);
    } else if (result < 0) {
        kernel_accept_failed(&port->kernel, result);
    } else {
        struct kernel_conn *conn = kernel_accepted(&port->kernel, result);

        if (conn)
            uring_conn_accepted(conn, port->kernel.listener);
        start_accepting(&port->kernel.retry);
    }
}

static void close_listener(struct kernel_port *base)
{
    struct uring_listener *port = container_of(base, struct uring_listener, kernel.base);
    const int fd = base->fd;

    port->closed = true;
    timer_cancel(&port->kernel.retry);
    cancel_now(uring_driver_of(base->port.driver), &port->accept, port);
    close(fd);
}

int uring_listen(struct stream_driver *stream, struct binding *binding, weft_listener *listener,
                 struct port **out)
{
    static const struct operation_kind accepting = {prepare_accept, complete_accept};
    struct uring_listener *port = calloc(1, sizeof *port);

    if (!port)
        return -ENOMEM;
    kernel_listener_init(&port->kernel, stream, binding, listener, close_listener, start_accepting);
    operation_init(&port->accept, &accepting);
    start_accepting(&port->kernel.retry);
    *out = &port->kernel.base.port;
    return 0;
}

static void prepare_poll(struct operation *operation, struct io_uring_sqe *sqe)
{
    const struct watch *watch = container_of(operation, struct uring_watch, poll)->watch;

    io_uring_prep_poll_multishot(sqe, watch->fd, watch->poll_events ? watch->poll_events : POLLIN);
}

static void complete_poll(struct operation *operation, int result, uint32_t flags)
{
    struct uring_watch *slot = container_of(operation, struct uring_watch, poll);

    if (slot->watch) {
        /* The kernel ends a multishot when the completion queue overflows. */
        operation_start(slot->driver, operation);
        slot->watch->ready(slot->watch, (uint32_t)MAX(result, 0));
    } else if (!operation->in_flight) {
        free(slot);
    }
}

int uring_watch(struct stream_driver *stream, struct watch *watch)
{
    static const struct operation_kind polling = {prepare_poll, complete_poll};
    struct uring_watch *slot = malloc(sizeof *slot);

    if (!slot)
        return -ENOMEM;
    *slot = (struct uring_watch){.driver = uring_driver_of(stream), .watch = watch};
    operation_init(&slot->poll, &polling);
    operation_start(slot->driver, &slot->poll);
    watch->slot = slot;
    return 0;
}

void uring_unwatch(struct stream_driver *stream, struct watch *watch)
{
    struct uring_watch *slot = watch->slot;

    if (!slot)
        return;
    watch->slot = NULL;
    slot->watch = NULL;
    if (!watch->poll_events)
        cancel_now(slot->driver, &slot->poll, slot);
    else if (!operation_cancel(slot->driver, &slot->poll))
        free(slot);
}
