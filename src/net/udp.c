/* The UDP calls. */
#include "net/udp.h"

#include "fiber/wait.h"
#include "os/abi.h"

/*
 * A busy socket may never have to wait, so it gives the rest of the reactor a turn by count.
 */
enum { MOVED_BETWEEN_YIELDS = 256 };

int udp_open(weft_udp **out, struct net *net, const struct bound *bound, bool served)
{
    weft_udp *udp = malloc(sizeof *udp);

    if (!udp)
        return -ENOMEM;
    *udp = (weft_udp){.net = net, .references = 1, .served = served};
    list_init(&udp->waiters);
    list_append(&net->udp_sockets, &udp->link);

    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++) {
        struct stream_driver *driver = net->drivers[kind];

        if (!bound->bindings[kind])
            continue;

        const int error =
            driver->datagram_ops->open(driver, bound->bindings[kind], udp, &udp->ports[kind]);

        if (error) {
            weft_udp_close(udp);
            return error;
        }
    }
    udp->bound = *bound;
    if (net->reactor->stopping)
        udp_stop(udp);
    *out = udp;
    return 0;
}

int weft_udp_open_with_sized(weft_udp **out, const char *address,
                             const weft_socket_options *options, size_t options_size)
{
    struct net *net = reactor_for("weft_udp_open")->net;
    struct bound bound;
    int error = bound_reserve(&bound, net, address, SOCK_DGRAM, false,
                              IMPORT(weft_socket_options, options, options_size));

    if (!error)
        error = udp_open(out, net, &bound, false);
    if (error)
        bound_release(&bound, net);
    return error;
}

int weft_udp_open(weft_udp **out, const char *address)
{
    return weft_udp_open_with(out, address, NULL);
}

void udp_ready(weft_udp *udp)
{
    wake_all(&udp->waiters);
}

void udp_stop(weft_udp *udp)
{
    udp->stopped = udp->served;
    udp_ready(udp);
}

void udp_unref(weft_udp *udp)
{
    if (--udp->references == 0)
        free(udp);
}

void weft_udp_close(weft_udp *udp)
{
    net_check_owner(udp->net, __func__);
    udp->closed = true;
    udp_ready(udp);
    udp_leave(udp, NULL);
    ports_close(udp->ports);
    if (!udp->served)
        bound_release(&udp->bound, udp->net);
    list_remove(&udp->link);
    udp_unref(udp);
}

/* Waits for the drivers, or only for a turn. After an error it may be gone. */
static int udp_wait(weft_udp *udp, bool only_yield, weft_time deadline)
{
    udp->references++;
    udp->moved_unyielded = 0;

    const int error = only_yield
                          ? weft_yield()
                          : wait_on(udp->net->scheduler, "a UDP socket", &udp->waiters, deadline);

    if (udp->closed) {
        udp_unref(udp);
        return -EBADF;
    }
    udp->references--;
    return error;
}

static int take_turns(weft_udp *udp)
{
    return udp->moved_unyielded >= MOVED_BETWEEN_YIELDS ? udp_wait(udp, true, 0) : 0;
}

static size_t receive_ready(weft_udp *udp, weft_datagram *batch, size_t count)
{
    size_t found = 0;

    udp->first_asked++;
    for (unsigned i = 0; i < DRIVER_KINDS; i++) {
        struct port *port = udp->ports[(udp->first_asked + i) % DRIVER_KINDS];

        if (port)
            found += port->driver->datagram_ops->receive(port, batch + found, count - found);
    }
    return found;
}

static ssize_t receive_whole(weft_udp *udp, weft_datagram *batch, size_t count, weft_time deadline)
{
    net_check_owner(udp->net, "weft_udp_receive");
    if (count == 0)
        return -EINVAL;

    int error = take_turns(udp);

    if (!error)
        error = fiber_status(udp->net->scheduler->running);
    while (!error) {
        if (udp->stopped)
            return -ESHUTDOWN;

        const size_t found = receive_ready(udp, batch, MIN(count, WEFT_UDP_BATCH));

        if (found > 0) {
            udp->moved_unyielded += found;
            udp->net->scheduler->counters.udp_received += found;
            for (size_t i = 0; i < found; i++)
                udp->net->scheduler->counters.bytes_received += batch[i].size;
            return (ssize_t)found;
        }
        error = udp_wait(udp, false, deadline);
    }
    return error;
}

SLOW_PATH static ssize_t receive_shorter(weft_udp *udp, char *batch, size_t count,
                                         weft_time deadline, size_t datagram_size)
{
    weft_datagram whole[WEFT_UDP_BATCH];
    const ssize_t found = receive_whole(udp, whole, count, deadline);

    for (ssize_t i = 0; i < found; i++)
        abi_export(batch + (size_t)i * datagram_size, datagram_size, &whole[i], sizeof *whole);
    return found;
}

ssize_t weft_udp_receive_sized(weft_udp *udp, weft_datagram *batch, size_t count,
                               weft_time deadline, size_t datagram_size)
{
    return likely(datagram_size == sizeof *batch)
               ? receive_whole(udp, batch, count, deadline)
               : receive_shorter(udp, (char *)batch, count, deadline, datagram_size);
}

ssize_t weft_udp_read_sized(weft_udp *udp, void *buf, size_t size, weft_datagram *about,
                            weft_time deadline, size_t about_size)
{
    weft_datagram datagram = {0};
    const ssize_t received = receive_whole(udp, &datagram, 1, deadline);

    if (received < 0)
        return received;
    datagram.truncated |= datagram.size > size;
    datagram.size = MIN(datagram.size, size);
    if (datagram.size > 0)
        memcpy(buf, datagram.data, datagram.size);
    datagram.data = buf;
    if (about)
        abi_export(about, about_size, &datagram, sizeof datagram);
    return (ssize_t)datagram.size;
}

static struct port *port_towards(weft_udp *udp, const weft_address *from, const weft_address *to)
{
    struct stream_driver *bypass = udp->net->drivers[BYPASS];

    if (!udp->ports[KERNEL] || !udp->ports[BYPASS])
        return udp->ports[udp->ports[KERNEL] ? KERNEL : BYPASS];
    if (from && !bypass->bypass_ops->owns(bypass, from))
        return udp->ports[KERNEL];
    if (from && !bypass->shares_addresses) /* the kernel could not send from it */
        return udp->ports[BYPASS];
    return udp->ports[route_to(udp->net, to, PATH_BY_ROUTE)];
}

static int send_from(weft_udp *udp, const weft_address *from, const weft_address *to,
                     const void *data, size_t size, weft_time deadline)
{
    const bool to_group = address_is_group(to);
    int error = unlikely(to_group) && !udp->group_port ? weft_udp_set_multicast(udp, NULL, 1) : 0;
    struct port *port = unlikely(to_group) ? udp->group_port : port_towards(udp, from, to);

    if (!error)
        error = take_turns(udp);
    while (!error) {
        udp->moved_unyielded++;
        error = port->driver->datagram_ops->send(port, from, to, data, size);
        if (!error)
            udp->net->scheduler->counters.bytes_sent += size;
        if (error != -EAGAIN)
            break;
        error = udp_wait(udp, false, deadline);
    }
    return error;
}

int weft_udp_send(weft_udp *udp, const weft_address *to, const void *data, size_t size,
                  weft_time deadline)
{
    net_check_owner(udp->net, __func__);
    return send_from(udp, NULL, to, data, size, deadline);
}

int weft_udp_reply(weft_udp *udp, const weft_datagram *request, const void *data, size_t size,
                   weft_time deadline)
{
    net_check_owner(udp->net, __func__);
    return send_from(udp, address_is_group(&request->local) ? NULL : &request->local,
                     &request->peer, data, size, deadline);
}

uint64_t weft_udp_drops(weft_udp *udp)
{
    uint64_t drops = 0;

    net_check_owner(udp->net, __func__);
    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++)
        if (udp->ports[kind])
            drops += udp->ports[kind]->driver->datagram_ops->drops(udp->ports[kind]);
    return drops;
}

const weft_address *weft_udp_address(const weft_udp *udp)
{
    return &udp->bound.address;
}
