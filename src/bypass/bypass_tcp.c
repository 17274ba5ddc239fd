/* Connections on the bypass driver. The stack's block and the weft_conn are one allocation. */
#include "bypass/driver.h"

struct bypass_conn {
    weft_conn conn;
    struct tcp tcp;
};

struct bypass_listener {
    struct bypass_port base;
    struct tcp_listener tcp;
    weft_listener *listener;
};

const size_t bypass_conn_size = sizeof(struct bypass_conn);

static struct tcp *tcp_of(weft_conn *conn)
{
    return &container_of(conn, struct bypass_conn, conn)->tcp;
}

static weft_conn *conn_of(struct tcp *tcp)
{
    return &container_of(tcp, struct bypass_conn, tcp)->conn;
}

static struct tcp *on_create(struct stack *stack)
{
    weft_conn *conn = conn_new(&container_of(stack, struct bypass_driver, stack)->stream);

    if (!conn)
        return NULL;
    tcp_init(tcp_of(conn), stack, &conn->input, &conn->output, &conn->in_flight);
    return tcp_of(conn);
}

static void on_established(struct tcp *tcp, struct tcp_listener *listener)
{
    if (listener)
        listener_accepted(container_of(listener, struct bypass_listener, tcp)->listener,
                          conn_of(tcp));
    else
        conn_connected(conn_of(tcp));
}

static void on_received(struct tcp *tcp, struct buffer *buffer)
{
    conn_received(conn_of(tcp), buffer);
}

static void on_input_ended(struct tcp *tcp)
{
    conn_input_ended(conn_of(tcp));
}

static void on_sent(struct tcp *tcp)
{
    conn_sent(conn_of(tcp));
}

static void on_closed(struct tcp *tcp, int error)
{
    if (error)
        conn_failed(conn_of(tcp), error);
    conn_unref(conn_of(tcp));
}

const struct stack_hooks bypass_hooks = {
    .tcp_create = on_create,
    .tcp_established = on_established,
    .tcp_received = on_received,
    .tcp_input_ended = on_input_ended,
    .tcp_sent = on_sent,
    .tcp_closed = on_closed,
    .udp_readable = bypass_udp_readable,
};

static void close_listener(struct bypass_port *base)
{
    struct bypass_listener *port = container_of(base, struct bypass_listener, base);

    tcp_unlisten(&bypass_driver_of(base->port.driver)->stack, &port->tcp);
    free(port);
}

int bypass_listen(struct stream_driver *stream, struct binding *binding, weft_listener *listener,
                  struct port **out)
{
    const struct sockaddr_in *bound = &binding->address.v4;
    struct bypass_listener *port = malloc(sizeof *port);

    if (!port)
        return -ENOMEM;
    *port = (struct bypass_listener){
        .base = {.port.driver = stream, .close = close_listener},
        .tcp.entry = {.ip = bound->sin_addr.s_addr, .port = bound->sin_port},
        .listener = listener,
    };
    tcp_listen(&bypass_driver_of(stream)->stack, &port->tcp);
    *out = &port->base.port;
    return 0;
}

int bypass_connect(struct stream_driver *stream, const struct endpoint *to, weft_conn **out)
{
    if (to->ip.any.sa_family != AF_INET)
        return -EAFNOSUPPORT;

    struct tcp *tcp = on_create(&bypass_driver_of(stream)->stack);

    if (!tcp)
        return -ENOMEM;

    const int error = tcp_connect(tcp, to->ip.v4.sin_addr.s_addr, to->ip.v4.sin_port);

    if (error)
        conn_unref(conn_of(tcp));
    else
        *out = conn_of(tcp);
    return error;
}

void bypass_send(weft_conn *conn)
{
    if (unlikely(conn->output_ended))
        tcp_shutdown(tcp_of(conn));
    else
        tcp_schedule(tcp_of(conn));
}

void bypass_resume(weft_conn *conn)
{
    tcp_consumed(tcp_of(conn));
}

void bypass_close(weft_conn *conn, bool reset)
{
    if (reset)
        tcp_abort(tcp_of(conn));
    else
        tcp_close(tcp_of(conn));
}

int bypass_address(weft_conn *conn, bool peer, weft_address *out)
{
    const struct flow *flow = &tcp_of(conn)->flow;

    *out = peer ? address_v4(flow->remote_ip, flow->remote_port)
                : address_v4(flow->local_ip, flow->local_port);
    return 0;
}
