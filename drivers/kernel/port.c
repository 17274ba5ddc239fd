/* A reactor's share of a binding's sockets. */
#include <unistd.h>

#include "kernel/kernel.h"

static unsigned first_of_share(const struct kernel_binding *binding,
                               const struct stream_driver *driver)
{
    return binding->readers > 1 ? driver->net->reactor->id : 0;
}

unsigned kernel_share_size(const struct kernel_binding *binding, const struct stream_driver *driver)
{
    return howmany(binding->count - first_of_share(binding, driver), binding->readers);
}

int kernel_port_socket(const struct kernel_port *port, unsigned index)
{
    const struct kernel_binding *binding = port->binding;

    return binding->sockets[first_of_share(binding, port->port.driver) + index * binding->readers];
}

void kernel_port_init(struct kernel_port *port, struct stream_driver *driver,
                      struct binding *binding, bool (*follow_offer)(struct kernel_port *port),
                      void (*close)(struct kernel_port *port))
{
    *port = (struct kernel_port){
        .port.driver = driver,
        .binding = kernel_binding_of(binding),
        .follow_offer = follow_offer,
        .close = close,
    };
    list_append(&kernel_driver_of(driver)->ports, &port->link);
}

void kernel_close_port(struct port *base)
{
    struct kernel_port *port = container_of(base, struct kernel_port, port);
    struct kernel_binding *binding = port->binding;
    const unsigned first = first_of_share(binding, base->driver);

    offer_withdraw(&binding->offer);
    list_remove(&port->link);
    port->close(port);
    for (unsigned i = first; i < binding->count; i += binding->readers) {
        close(binding->sockets[i]);
        binding->sockets[i] = -1;
    }
}

bool kernel_follow_offers(struct stream_driver *driver)
{
    bool done = true;

    list_for_each (node, &kernel_driver_of(driver)->ports) {
        struct kernel_port *port = container_of(node, struct kernel_port, link);

        done &= port->follow_offer(port);
    }
    return done;
}
