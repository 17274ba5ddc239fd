/* Listeners on both drivers: which sockets a reactor accepts from, when, and in what way. */
#include "kernel/kernel.h"

/* The connection stays in the kernel's queue meanwhile, so trying at once would spin. */
#define ACCEPT_RETRY (20 * WEFT_MILLISECOND)

enum { ACCEPT_BATCH = 64 };

struct kernel_listener {
    struct kernel_port base;
    weft_listener *listener;
    volatile struct steering_load *load;
    unsigned count;
    struct acceptor acceptors[];
};

static bool arrived_on_another_cpu(const struct reactor *reactor, int fd)
{
    int cpu = -1;

    if (reactor->group->count > 1 && reactor->cpu >= 0)
        getsockopt(fd, SOL_SOCKET, SO_INCOMING_CPU, &cpu, &(socklen_t){sizeof cpu});
    return cpu >= 0 && cpu != reactor->cpu;
}

void kernel_accepted(struct acceptor *acceptor, int fd)
{
    struct kernel_listener *port = acceptor->port;
    struct kernel_driver *driver = acceptor->driver;
    struct reactor *reactor = driver->stream.net->reactor;

    if (port->load)
        port->load->accepted++;
    reactor->scheduler.counters.accepted_off_cpu += arrived_on_another_cpu(reactor, fd);

    struct kernel_conn *conn = kernel_conn_new(&driver->stream, fd);

    if (conn)
        driver->accepting->admit(conn, port->listener);
}

void kernel_accept_failed(struct acceptor *acceptor, int error)
{
    struct kernel_driver *driver = acceptor->driver;
    struct scheduler *scheduler = driver->stream.net->scheduler;

    scheduler->counters.accept_errors++;
    if (log_is_due(&driver->next_accept_log, scheduler->now))
        weft_log(WEFT_WARNING, WEFT_TEXT("cannot accept: %s", strerror(-error)), "fix",
                 error == -EMFILE ? "raise the open-file limit (ulimit -n)" : NULL);
    timer_set(&scheduler->wheel, &acceptor->retry, scheduler->now + ACCEPT_RETRY);
}

static void accept_batch(struct acceptor *acceptor)
{
    struct scheduler *scheduler = acceptor->driver->stream.net->scheduler;

    for (unsigned i = 0; i < ACCEPT_BATCH; i++) {
        const int fd = accept4(acceptor->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            if (errno != EAGAIN)
                kernel_accept_failed(acceptor, -errno);
            return;
        }
        kernel_accepted(acceptor, fd);
    }
    timer_set(&scheduler->wheel, &acceptor->retry, scheduler->now);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    accept_batch(container_of(watch, struct acceptor, watch));
}

/*
 * A ring's accept is the only waiter that a connection wakes. So while a predecessor's may be ahead
 * in that line, and stuck or about to be cancelled, this process watches, which always wakes it.
 */
static enum accept_mode mode_for(const struct acceptor *acceptor)
{
    if (!offer_is_served_here(&acceptor->port->base.binding->offer))
        return ACCEPT_NOTHING;
    return acceptor->driver->accepting->start && !predecessor_lives() ? ACCEPT_BY_RING
                                                                      : ACCEPT_WHEN_READABLE;
}

static void set_mode(struct acceptor *acceptor, enum accept_mode mode)
{
    struct stream_driver *stream = &acceptor->driver->stream;
    const struct accept_ops *accepting = acceptor->driver->accepting;
    int error = 0;

    if (acceptor->mode == mode)
        return;
    timer_cancel(&acceptor->retry);
    if (acceptor->mode == ACCEPT_WHEN_READABLE)
        stream->kernel_ops->unwatch(stream, &acceptor->watch);
    else if (acceptor->mode == ACCEPT_BY_RING)
        accepting->pause(acceptor);

    if (mode == ACCEPT_WHEN_READABLE)
        error = stream->kernel_ops->watch(stream, &acceptor->watch);
    else if (mode == ACCEPT_BY_RING)
        error = accepting->start(acceptor);
    acceptor->mode = error ? ACCEPT_NOTHING : mode;
    if (error)
        kernel_accept_failed(acceptor, error);
}

static void retry(struct timer *timer)
{
    struct acceptor *acceptor = container_of(timer, struct acceptor, retry);

    if (acceptor->mode == ACCEPT_WHEN_READABLE)
        accept_batch(acceptor);
    else if (acceptor->mode == ACCEPT_BY_RING)
        acceptor->driver->accepting->start(acceptor);
    else
        set_mode(acceptor, mode_for(acceptor));
}

static bool follow_offer(struct kernel_port *base)
{
    struct kernel_listener *port = container_of(base, struct kernel_listener, base);

    for (unsigned i = 0; i < port->count; i++)
        set_mode(&port->acceptors[i], mode_for(&port->acceptors[i]));
    return true;
}

static void close_listener(struct kernel_port *base)
{
    struct kernel_listener *port = container_of(base, struct kernel_listener, base);

    for (unsigned i = 0; i < port->count; i++) {
        struct acceptor *acceptor = &port->acceptors[i];

        set_mode(acceptor, ACCEPT_NOTHING);
        timer_cancel(&acceptor->retry);
        if (acceptor->slot)
            acceptor->driver->accepting->release(acceptor);
    }
    free(port);
}

int kernel_listen(struct stream_driver *stream, struct binding *base, weft_listener *listener,
                  struct port **out)
{
    const struct kernel_binding *binding = kernel_binding_of(base);
    const unsigned count = kernel_share_size(binding, stream);
    struct kernel_listener *port = calloc(1, sizeof *port + count * sizeof *port->acceptors);

    if (!port)
        return -ENOMEM;
    kernel_port_init(&port->base, stream, base, follow_offer, close_listener);
    port->listener = listener;
    port->count = count;
    if (binding->steering.loads) {
        port->load = &binding->steering.loads[stream->net->reactor->id];
        port->base.port.load = (volatile uint64_t *)&port->load->open;
    }
    for (unsigned i = 0; i < count; i++) {
        port->acceptors[i] = (struct acceptor){
            .driver = kernel_driver_of(stream),
            .port = port,
            .watch = {.fd = kernel_port_socket(&port->base, i), .ready = on_readable},
        };
        timer_init(&port->acceptors[i].retry, retry);
    }
    follow_offer(&port->base);
    *out = &port->base.port;
    return 0;
}
