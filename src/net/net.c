/* Setting up and shutting down one reactor's networking. */
#include "net/net.h"

#include "fiber/wait.h"
#include "net/listener.h"
#include "net/memory.h"
#include "net/server.h"
#include "net/udp.h"

void net_init(struct net *net, struct reactor *reactor)
{
    *net = (struct net){.reactor = reactor, .scheduler = &reactor->scheduler};
    heap_init(&net->heap);
    memory_start(net);
    list_init(&net->conns);
    list_init(&net->listeners);
    list_init(&net->udp_sockets);
    list_init(&net->servers);
    list_init(&net->stop_waiters);
    list_init(&net->caches);
    reactor->net = net;
}

void net_add_driver(struct net *net, unsigned kind, struct stream_driver *driver)
{
    net->drivers[kind] = driver;
    reactor_add_poller(net->reactor, &driver->poller);
}

void net_drain(struct net *net)
{
    net->reactor->stopping = true;
    list_for_each (node, &net->listeners)
        listener_stop(container_of(node, weft_listener, link));
    list_for_each (node, &net->udp_sockets)
        udp_stop(container_of(node, weft_udp, link));
    servers_wake(net);
    wake_all(&net->stop_waiters);
}

static void reset_accepted_in(struct list *conns)
{
    list_for_each (node, conns) {
        weft_conn *conn = container_of(node, weft_conn, link);

        if (conn->accepted && !conn->closed)
            conn_break(conn, -ECONNABORTED);
    }
}

void net_reset_accepted(struct net *net)
{
    reset_accepted_in(&net->conns);
    list_for_each (node, &net->listeners)
        reset_accepted_in(&container_of(node, weft_listener, link)->conns);
}

void net_close_all(struct net *net)
{
    struct list open;

    while (!list_empty(&net->listeners))
        weft_listener_close(list_first(&net->listeners, weft_listener, link));
    net->attendant = NULL;
    while (!list_empty(&net->udp_sockets))
        weft_udp_close(list_first(&net->udp_sockets, weft_udp, link));

    /* A destructor may close other connections, so no pointer into the list is kept across one. */
    list_init(&open);
    list_splice(&open, &net->conns);
    while (!list_empty(&open)) {
        weft_conn *conn = list_pop(&open, weft_conn, link);

        list_append(&net->conns, &conn->link);
        if (!conn->released)
            conn_release(conn, false);
    }
}

bool net_is_quiet(struct net *net)
{
    struct stream_driver *bypass = net->drivers[BYPASS];

    return list_empty(&net->conns) && !(bypass && bypass->bypass_ops->delivering(bypass));
}

void net_abort_all(struct net *net)
{
    while (!list_empty(&net->conns))
        conn_give_up(list_first(&net->conns, weft_conn, link));
    if (net->drivers[BYPASS])
        net->drivers[BYPASS]->bypass_ops->stop_delivering(net->drivers[BYPASS]);
}

void net_destroy(struct net *net)
{
    if (net->attendant) /* a destructor in net_close_all made it anew */
        weft_listener_close(net->attendant);
    servers_free(net);
    for (unsigned kind = DRIVER_KINDS; kind-- > 0;)
        if (net->drivers[kind])
            net->drivers[kind]->destroy(net->drivers[kind]);
    heap_destroy(&net->heap);
    memory_stop(net);
}
