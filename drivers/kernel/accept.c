/* What both drivers do with the result of an accept. */
#include "kernel/kernel.h"

/* The connection stays in the kernel's queue meanwhile, so trying at once would spin. */
#define ACCEPT_RETRY (20 * WEFT_MILLISECOND)

void kernel_listener_init(struct kernel_listener *port, struct stream_driver *driver,
                          struct binding *binding, weft_listener *listener,
                          void (*close)(struct kernel_port *port),
                          void (*retry)(struct timer *timer))
{
    *port = (struct kernel_listener){.listener = listener};
    kernel_port_init(&port->base, driver, binding, close);
    timer_init(&port->retry, retry);
    if (kernel_binding_of(binding)->steering.loads) {
        port->load = &kernel_binding_of(binding)->steering.loads[driver->net->reactor->id];
        port->base.port.load = (volatile uint64_t *)&port->load->open;
    }
}

static bool arrived_on_another_cpu(const struct reactor *reactor, int fd)
{
    int cpu = -1;

    if (reactor->group->count > 1 && reactor->cpu >= 0)
        getsockopt(fd, SOL_SOCKET, SO_INCOMING_CPU, &cpu, &(socklen_t){sizeof cpu});
    return cpu >= 0 && cpu != reactor->cpu;
}

struct kernel_conn *kernel_accepted(struct kernel_listener *port, int fd)
{
    struct stream_driver *driver = port->base.port.driver;
    struct reactor *reactor = driver->net->reactor;

    if (port->load)
        port->load->accepted++;
    reactor->scheduler.counters.accepted_off_cpu += arrived_on_another_cpu(reactor, fd);
    return kernel_conn_new(driver, fd);
}

void kernel_accept_failed(struct kernel_listener *port, int error)
{
    struct kernel_driver *driver = kernel_driver_of(port->base.port.driver);
    struct scheduler *scheduler = driver->stream.net->scheduler;

    scheduler->counters.accept_errors++;
    if (log_is_due(&driver->next_accept_log, scheduler->now))
        weft_log(WEFT_WARNING, WEFT_TEXT("cannot accept: %s", strerror(-error)), "fix",
                 error == -EMFILE ? "raise the open-file limit (ulimit -n)" : NULL);
    timer_set(&scheduler->wheel, &port->retry, scheduler->now + ACCEPT_RETRY);
}
