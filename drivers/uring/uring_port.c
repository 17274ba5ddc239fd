/*
 * Listeners and watches on io_uring. Each is one multishot operation, freed by its last completion.
 */
#include <poll.h>
#include <unistd.h>

#include "uring/uring.h"

struct uring_accept {
    struct acceptor *acceptor; /* NULL once its listener has closed */
    struct operation accept;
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

static struct uring_driver *driver_for(const struct acceptor *acceptor)
{
    return uring_driver_of(&acceptor->driver->stream);
}

static void prepare_accept(struct operation *operation, struct io_uring_sqe *sqe)
{
    const struct uring_accept *slot = container_of(operation, struct uring_accept, accept);

    io_uring_prep_multishot_accept(sqe, slot->acceptor->watch.fd, NULL, NULL,
                                   SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static void complete_accept(struct operation *operation, int result, uint32_t flags)
{
    struct uring_accept *slot = container_of(operation, struct uring_accept, accept);
    struct acceptor *acceptor = slot->acceptor;

    if (!acceptor) {
        if (result >= 0)
            socket_reset(result);
        if (!operation->in_flight)
            free(slot);
    } else if (result < 0 && result != -ECANCELED) {
        kernel_accept_failed(acceptor, result);
    } else {
        if (result >= 0)
            kernel_accepted(acceptor, result);
        if (acceptor->mode == ACCEPT_BY_RING)
            operation_start(driver_for(acceptor), operation);
    }
}

static int start_accepting(struct acceptor *acceptor)
{
    static const struct operation_kind accepting = {prepare_accept, complete_accept};
    struct uring_accept *slot = acceptor->slot;

    if (!slot) {
        slot = acceptor->slot = malloc(sizeof *slot);
        if (!slot)
            return -ENOMEM;
        slot->acceptor = acceptor;
        operation_init(&slot->accept, &accepting);
    }
    operation_start(driver_for(acceptor), &slot->accept);
    return 0;
}

static void pause_accepting(struct acceptor *acceptor)
{
    struct uring_accept *slot = acceptor->slot;

    if (operation_cancel(driver_for(acceptor), &slot->accept))
        uring_settle(driver_for(acceptor));
}

static void release_acceptor(struct acceptor *acceptor)
{
    struct uring_accept *slot = acceptor->slot;

    slot->acceptor = NULL;
    cancel_now(driver_for(acceptor), &slot->accept, slot);
}

const struct accept_ops uring_accepting = {uring_conn_accepted, start_accepting, pause_accepting,
                                           release_acceptor};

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
