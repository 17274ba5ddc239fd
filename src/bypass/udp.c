/* UDP sockets on the bypass driver. A receive lends the frames themselves. */
#include "net/udp.h"
#include "bypass/driver.h"
#include "stack/udp/output.h"

struct udp_port {
    struct bypass_port base;
    struct udp_socket socket;
    weft_udp *udp;
    struct list link; /* in the driver's `udp_blocked` */
    uint8_t group_hop_limit;
    uint64_t feed_drops_at_open;
    uint8_t hop_limit;
    uint8_t traffic_class;
    size_t lent_count;
    struct frame *lent[WEFT_UDP_BATCH];
};

static struct udp_port *udp_port_of(struct port *port)
{
    return container_of(port, struct udp_port, base.port);
}

struct udp_socket *bypass_udp_socket(struct port *port)
{
    return &udp_port_of(port)->socket;
}

void bypass_udp_readable(struct udp_socket *socket)
{
    udp_ready(container_of(socket, struct udp_port, socket)->udp);
}

size_t bypass_udp_receive(struct port *base, weft_datagram *batch, size_t count)
{
    struct udp_port *port = udp_port_of(base);
    struct stack *stack = &bypass_driver_of(base->driver)->stack;
    struct frame *frame;
    struct flow flow;

    while (port->lent_count > 0)
        udp_done(stack, port->lent[--port->lent_count]);
    while (port->lent_count < count && (frame = udp_take(&port->socket, &flow))) {
        weft_datagram *datagram = &batch[port->lent_count];

        datagram->data = frame->buffer.data;
        datagram->size = frame->buffer.size;
        datagram->arrived = frame->arrived;
        datagram->arrived_kind = frame->arrived_kind;
        datagram->truncated = false;
        address_set(&datagram->peer, &flow.remote_ip, flow.remote_port, stack->ip.scope);
        address_set(&datagram->local, &flow.local_ip, flow.local_port, stack->ip.scope);
        port->lent[port->lent_count++] = frame;
    }
    return port->lent_count;
}

int bypass_udp_send(struct port *base, const weft_address *from, const weft_address *to,
                    const void *data, size_t size)
{
    struct udp_port *port = udp_port_of(base);
    struct bypass_driver *driver = bypass_driver_of(base->driver);
    const struct port_entry *bound = &port->socket.entry;
    struct flow flow = {from ? ip_of(from) : bound->ip, ip_of(to), bound->port, to->v4.sin_port};
    const bool takes_family = ip_is_none(&flow.local_ip)
                                  ? !(bound->only_v6 && flow_is_v4(&flow))
                                  : ip_is_v4(&flow.local_ip) == flow_is_v4(&flow);

    if (!takes_family || (to->any.sa_family != AF_INET && to->any.sa_family != AF_INET6))
        return -EAFNOSUPPORT;

    if (ip_is_wildcard(&flow.local_ip))
        flow.local_ip = ip_from_halves(0, 0);

    struct destination_path *path = path_for(&driver->stack, &flow, IPPROTO_UDP);
    const bool to_group = ip_is_multicast(&flow.remote_ip);
    struct port *kernel = port->udp->ports[KERNEL];

    if (unlikely(!path_is_preferred(&driver->stack, path)) && kernel && driver->host_link &&
        !to_group) {
        COUNT(&driver->stack, left_to_kernel);
        return kernel->driver->datagram_ops->send(kernel, from, to, data, size);
    }

    const int error = udp_send_on(&driver->stack, path, &flow,
                                  unlikely(to_group) ? port->group_hop_limit : port->hop_limit,
                                  port->traffic_class, data, size);

    if (error == -EAGAIN && !list_linked(&port->link))
        list_append(&driver->udp_blocked, &port->link);
    return error;
}

void bypass_udp_unblock(struct bypass_driver *driver)
{
    while (!list_empty(&driver->udp_blocked) && driver->stack.output.count < STACK_OUTPUT_FRAMES)
        udp_ready(list_pop(&driver->udp_blocked, struct udp_port, link)->udp);
}

/* A server's sockets share their traffic, so only the first has the device's drops. */
uint64_t bypass_udp_drops(struct port *base)
{
    const struct udp_port *port = udp_port_of(base);

    if (port->udp->served && !port->udp->has_joined && base->driver->net->reactor->id > 0)
        return port->socket.drops;
    return port->socket.drops + bypass_feed_drops(bypass_driver_of(base->driver)) -
           port->feed_drops_at_open;
}

static int aim(struct port *port, unsigned interface, uint8_t hop_limit)
{
    udp_port_of(port)->group_hop_limit = hop_limit;
    return 0;
}

static void close_port(struct bypass_port *base)
{
    struct udp_port *port = container_of(base, struct udp_port, base);
    struct bypass_driver *driver = bypass_driver_of(base->port.driver);

    bypass_udp_receive(&base->port, NULL, 0);
    udp_unbind(&driver->stack, &port->socket);
    release_port(driver, SOCK_DGRAM, port->socket.entry.port);
    bypass_count_device_drops(driver);
    driver->config->udp_socket_count--;
    driver->config->device->feed_count--;
    list_remove(&port->link);
    free(port);
}

int bypass_udp_open(struct stream_driver *stream, struct binding *binding, weft_udp *udp,
                    struct port **out)
{
    static const struct group_ops groups = {
        .catch_up = bypass_groups_catch_up, .leave = bypass_groups_leave, .aim = aim};
    struct bypass_driver *driver = bypass_driver_of(stream);
    struct udp_port *port = malloc(sizeof *port);

    if (!port)
        return -ENOMEM;
    *port = (struct udp_port){
        .base = {.port = {.driver = stream, .groups = &groups, .interface = driver->stack.ip.scope},
                 .close = close_port},
        .socket.entry = entry_for(binding),
        .udp = udp,
        .feed_drops_at_open = bypass_feed_drops(driver),
        .hop_limit = binding->options.ttl,
        .traffic_class = binding->options.traffic_class,
    };
    list_init(&port->link);
    driver->config->udp_socket_count++;
    driver->config->device->feed_count++;
    udp_bind(&driver->stack, &port->socket);
    port->socket.max_queued = (unsigned)howmany(binding->options.receive_queue, 2 * KIB);
    claim_address(driver, SOCK_DGRAM, &port->socket.entry);
    *out = &port->base.port;
    return 0;
}
