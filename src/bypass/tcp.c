/* Connections on the bypass driver. The stack's block and the weft_conn are one allocation. */
#include "bypass/kernel_policy.h"
#include "fiber/wait.h"
#include "net/listener.h"
#include "stack/tcp/controller.h"
#include "stack/tcp/path.h"
#include "stack/tcp/window.h"

struct bypass_conn {
    weft_conn conn;
    struct tcp tcp;
    /* What keeps the port claimed: the listener that it came from, or its own socket. */
    struct bypass_listener *origin;
    int holder;
    bool pins_port; /* which the program chose, so that its replies come to this reactor */
    bool listed;    /* with the host, as admitted by its firewall */
    bool tracked;   /* the host's conntrack may have its handshake */
};

_Static_assert(sizeof(struct bypass_conn) <= 960, "with its share of the table, under 1 KiB");

struct bypass_listener {
    struct bypass_port base;
    struct tcp_listener tcp;
    weft_listener *listener; /* NULL once it has closed, and only passes SYNs to the kernel */
    struct socket_options options;
    size_t references;   /* its connections outlive it, and need its claim */
    bool kernel_listens; /* on the same address */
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

static void listener_unref(struct bypass_listener *port)
{
    if (--port->references > 0)
        return;
    if (!port->listener)
        tcp_unlisten(&bypass_driver_of(port->base.port.driver)->stack, &port->tcp);
    release_port(bypass_driver_of(port->base.port.driver), SOCK_STREAM, port->tcp.entry.port);
    free(port);
}

/* Not kept through TIME-WAIT, which would use up the descriptors. The kernel answers a late FIN. */
static void give_port_back(struct tcp *tcp)
{
    struct bypass_conn *conn = container_of(tcp, struct bypass_conn, tcp);
    struct shared_host *host = bypass_driver_around(tcp->stack)->config->host;

    if (conn->origin)
        listener_unref(conn->origin);
    if (unlikely(conn->pins_port))
        *port_use(bypass_driver_around(tcp->stack), SOCK_STREAM, tcp->entry.flow.local_port) = 0;
    if (conn->holder >= 0)
        host->release_flow(host, &tcp->entry.flow, conn->holder);
}

static struct host_link *host_link_of(const struct tcp *tcp)
{
    return bypass_driver_around(tcp->stack)->host_link;
}

static void list_with_host(struct flow_entry *entry)
{
    struct bypass_conn *conn = container_of(entry, struct bypass_conn, tcp.entry);
    struct host_link *link = host_link_of(&conn->tcp);

    if (!conn->listed)
        conn->listed = link->ops->list(link, &entry->flow);
}

void bypass_list_connections(struct bypass_driver *driver)
{
    flow_table_for_each(&driver->stack.connections, list_with_host);
}

static void on_begun(struct tcp *tcp)
{
    list_with_host(&tcp->entry);
    container_of(tcp, struct bypass_conn, tcp)->tracked = true;
}

/* An entry that stayed would have the firewall take a later SYN on these ports for established. */
static void untrack(struct bypass_conn *conn)
{
    struct host_link *link = host_link_of(&conn->tcp);

    link->ops->untrack(link, &conn->tcp.entry.flow);
    conn->tracked = false;
}

static bool host_has_room(const struct bypass_driver *driver, const struct flow *flow)
{
    return !driver->stack.policy.filters ||
           driver->host_link->ops->can_list(driver->host_link, flow);
}

static bool defers_to_kernel(const struct bypass_listener *port)
{
    const struct bypass_driver *driver = bypass_driver_of(port->base.port.driver);

    return !port->listener || driver->stack.now < port->listener->defers_until;
}

static bool keeps_flow(const struct bypass_listener *port, const struct flow *flow, bool foreign)
{
    const struct bypass_driver *driver = bypass_driver_of(port->base.port.driver);

    return !port->kernel_listens ||
           (!foreign && host_has_room(driver, flow) && !defers_to_kernel(port));
}

/* A SYN may have waited in the ring while its listener closed, and another process may listen. */
static bool leaves_to_host(struct stack *stack, struct tcp_listener *listener,
                           const struct flow *flow, bool foreign)
{
    struct bypass_driver *driver = bypass_driver_around(stack);

    if (listener && keeps_flow(container_of(listener, struct bypass_listener, tcp), flow, foreign))
        return false;
    driver->host_link->ops->disown(driver->host_link, flow);
    COUNT(&driver->stack, left_to_kernel);
    return true;
}

/* Precondition: bypass_check_options has passed them. */
static void configure(struct tcp *tcp, const struct socket_options *options)
{
    if (options->mss)
        tcp->max_mss = options->mss;
    if (options->receive_queue)
        tcp->max_receive_buffer = options->receive_queue;
    if (options->sets_traffic_class)
        tcp->traffic_class = options->traffic_class;
    if (options->ttl)
        tcp_set_hop_limit(tcp, options->ttl);
    if (options->congestion[0])
        tcp_set_controller(tcp, tcp_find_controller(options->congestion));
    if (options->pacing_rate)
        tcp_set_max_pacing_rate(
            tcp, options->pacing_rate == WEFT_NO_PACING_LIMIT ? 0 : options->pacing_rate);
}

int bypass_configure(weft_conn *conn, const struct socket_options *options, struct problem *problem)
{
    const int error = bypass_check_options(options, problem);

    if (!error)
        configure(tcp_of(conn), options);
    return error;
}

static struct tcp *on_create(struct stack *stack, struct tcp_listener *listener)
{
    weft_conn *base = conn_new(&bypass_driver_around(stack)->stream);

    if (!base)
        return NULL;

    struct bypass_conn *conn = container_of(base, struct bypass_conn, conn);

    tcp_init(&conn->tcp, stack, &base->input, &base->output, &base->in_flight);
    conn->holder = -1;
    conn->pins_port = conn->listed = conn->tracked = false;
    conn->origin = listener ? container_of(listener, struct bypass_listener, tcp) : NULL;
    if (conn->origin) {
        conn->origin->references++;
        configure(&conn->tcp, &conn->origin->options);
    }
    return &conn->tcp;
}

/* Replies must come home to this reactor, and on a shared host to Weft. */
static int on_take_flow(struct tcp *tcp, const struct flow *flow)
{
    const struct bypass_driver *driver = bypass_driver_around(tcp->stack);
    const struct reactor *reactor = driver->stream.net->reactor;
    struct shared_host *host = driver->config->host;
    const bool comes_here =
        container_of(tcp, struct bypass_conn, tcp)->pins_port ||
        ((reactor->group->count == 1 || owner_of(&driver->config->owners, flow) == reactor->id) &&
         !(*port_use(driver, SOCK_STREAM, flow->local_port) & PORT_BOUND));

    if (!comes_here || !host_has_room(driver, flow))
        return -EAGAIN;
    if (!host)
        return 0;

    const int holder = host->take_flow(host, flow);

    container_of(tcp, struct bypass_conn, tcp)->holder = MAX(holder, -1);
    return MIN(holder, 0);
}

static void on_established(struct tcp *tcp, struct tcp_listener *listener)
{
    struct bypass_conn *conn = container_of(tcp, struct bypass_conn, tcp);

    /* An outgoing one keeps its entry, without which a repeated SYN-ACK would not be let in. */
    if (unlikely(conn->tracked) && listener)
        untrack(conn);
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
    struct bypass_conn *conn = container_of(tcp, struct bypass_conn, tcp);

    if (unlikely(conn->tracked))
        untrack(conn);
    if (unlikely(conn->listed))
        host_link_of(tcp)->ops->unlist(host_link_of(tcp), &tcp->entry.flow);
    give_port_back(tcp);
    if (error)
        conn_failed(conn_of(tcp), error);
    conn_unref(conn_of(tcp));
}

static void on_expect(struct tcp *const *tcps, size_t count)
{
    for (size_t i = 0; i < count; i++)
        prefetch_range(conn_of(tcps[i]), offsetof(weft_conn, destroy_state));
    for (size_t i = 0; i < count; i++) {
        const weft_conn *conn = conn_of(tcps[i]);

        /* The ACK frees this chunk, and the reply takes it again. */
        prefetch_range(conn->output.head, (size_t)3 * CACHE_LINE);
        __builtin_prefetch(conn->serve_arg);
        __builtin_prefetch(conn->state);
        wait_prefetch_frames(&conn->readers);
    }
    for (size_t i = 0; i < count; i++)
        wait_prefetch_fiber(&conn_of(tcps[i])->readers);
}

const struct stack_hooks bypass_tcp_hooks = {
    .tcp_expect = on_expect,
    .tcp_create = on_create,
    .tcp_established = on_established,
    .tcp_received = on_received,
    .tcp_input_ended = on_input_ended,
    .tcp_sent = on_sent,
    .tcp_closed = on_closed,
    .tcp_take_flow = on_take_flow,
    .tcp_leaves_to_host = leaves_to_host,
    .tcp_begun = on_begun,
};

static void close_listener(struct bypass_port *base)
{
    struct bypass_listener *port = container_of(base, struct bypass_listener, base);
    struct bypass_driver *driver = bypass_driver_of(base->port.driver);

    tcp_unlisten(&driver->stack, &port->tcp);
    /* Its connections keep the claim, so the stack would refuse another process's clients. */
    if (driver->host_link && port->kernel_listens && defers_to_kernel(port)) {
        port->listener = NULL;
        tcp_listen(&driver->stack, &port->tcp);
    }
    listener_unref(port);
}

int bypass_listen(struct stream_driver *stream, struct binding *binding, weft_listener *listener,
                  struct port **out)
{

    struct bypass_listener *port = malloc(sizeof *port);

    if (!port)
        return -ENOMEM;
    *port = (struct bypass_listener){
        .base = {.port = {stream, .handshakes = &port->tcp.half_open_count},
                 .close = close_listener},
        .tcp = {entry_for(binding), binding->options.backlog, binding->options.mss},
        .listener = listener,
        .options = binding->options,
        .references = 1,
        .kernel_listens = container_of(binding, struct bypass_binding, binding)->holder < 0,
    };
    tcp_listen(&bypass_driver_of(stream)->stack, &port->tcp);
    claim_address(bypass_driver_of(stream), SOCK_STREAM, &port->tcp.entry);
    *out = &port->base.port;
    return 0;
}

/* Gives the flow the source address and port that the options ask for, if they do. */
static int take_options(struct bypass_driver *driver, const struct socket_options *options,
                        struct flow *flow)
{
    const weft_address *source = &options->source;
    struct problem problem;

    if (bypass_check_options(options, &problem) < 0) {
        log_problem(WEFT_WARNING, &problem);
        return -ENOTSUP;
    }
    flow->local_port = source->v4.sin_port;
    if (source->any.sa_family == AF_UNSPEC || address_is_wildcard(source))
        return 0;
    flow->local_ip = ip_of(source);
    if (ip_is_v4(&flow->local_ip) != ip_is_v4(&flow->remote_ip))
        return -EAFNOSUPPORT;
    return bypass_owns(&driver->stream, source) ? 0 : -EADDRNOTAVAIL;
}

static int begin_connect(struct bypass_conn *conn, const struct flow *flow)
{
    struct bypass_driver *driver = bypass_driver_around(conn->tcp.stack);

    conn->pins_port = flow->local_port != 0;
    if (conn->pins_port && !bypass_pin_port(driver, flow->local_port))
        return -EADDRINUSE;

    const int error = tcp_connect(&conn->tcp, *flow);

    if (error && conn->pins_port)
        *port_use(driver, SOCK_STREAM, flow->local_port) = 0;
    return error;
}

/* Returns -EREMOTE if the host's policy does not let the stack carry the connection. */
static int connect_by_stack(struct bypass_driver *driver, const struct endpoint *to,
                            weft_conn **out)
{
    struct stack *stack = &driver->stack;
    struct flow target = {.remote_ip = ip_of(&to->ip), .remote_port = to->ip.v4.sin_port};
    const bool obeys_host = driver->host_link && (to->path == PATH_BY_ROUTE ||
                                                  !ip_is_local(&stack->ip, &target.remote_ip));
    int error = to->options ? take_options(driver, to->options, &target) : 0;

    if (error)
        return error;
    if (obeys_host && !path_is_preferred(stack, path_for(stack, &target, IPPROTO_TCP)))
        return -EREMOTE;

    struct tcp *tcp = on_create(stack, NULL);

    if (!tcp)
        return -ENOMEM;
    if (to->options)
        configure(tcp, to->options);
    error = begin_connect(container_of(tcp, struct bypass_conn, tcp), &target);
    if (error) {
        conn_unref(conn_of(tcp));
        return error;
    }
    if (obeys_host && !tcp_passes_policy(tcp)) {
        tcp_abort(tcp);
        return -EREMOTE;
    }
    *out = conn_of(tcp);
    return 0;
}

int bypass_connect(struct stream_driver *stream, const struct endpoint *to, weft_conn **out)
{
    struct bypass_driver *driver = bypass_driver_of(stream);
    struct stream_driver *kernel = stream->net->drivers[KERNEL];

    if (to->ip.any.sa_family == AF_UNIX)
        return -EAFNOSUPPORT;

    const int error = connect_by_stack(driver, to, out);

    if (error != -EREMOTE)
        return error;
    if (to->path == PATH_BYPASS)
        return -ENETUNREACH;
    COUNT(&driver->stack, left_to_kernel);
    return kernel->conn_ops->connect(kernel, to, out);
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
    tcp_resume(tcp_of(conn), conn->read_ahead != 0);
}

void bypass_close(weft_conn *conn, bool reset)
{
    if (reset)
        tcp_abort(tcp_of(conn));
    else
        tcp_close(tcp_of(conn));
}

size_t bypass_undelivered(weft_conn *conn)
{
    return conn->in_flight;
}

int bypass_keep_alive(weft_conn *conn, struct keep_alive setting)
{
    tcp_set_keep_alive(tcp_of(conn),
                       (struct tcp_keep_alive){setting.idle_s, setting.interval_s, setting.probes});
    return 0;
}

int bypass_user_timeout(weft_conn *conn, uint32_t timeout_ms)
{
    tcp_set_user_timeout(tcp_of(conn), timeout_ms);
    return 0;
}

int bypass_describe(weft_conn *conn, weft_conn_info *info)
{
    const struct tcp *tcp = tcp_of(conn);

    *info = (weft_conn_info){
        .rtt = tcp->srtt_us * WEFT_MICROSECOND,
        .min_rtt = tcp_least_rtt_us(tcp) * WEFT_MICROSECOND,
        .rtt_variance = tcp->rttvar_us * WEFT_MICROSECOND,
        .congestion_window = tcp->congestion.window,
        .peer_window = tcp->snd_wnd,
        .in_flight = conn->in_flight,
        .acknowledged = tcp->bytes_acked,
        .retransmits = tcp->retransmits,
        .delivery_rate = (uint64_t)((double)tcp->meter.bytes_per_ns * WEFT_SECOND),
        .pacing_rate = tcp_pacing_rate(tcp),
        .mss = tcp->mss,
    };
    weft_format(info->congestion, sizeof info->congestion, "%s", tcp->congestion.ops->name);
    return 0;
}

int bypass_address(weft_conn *conn, bool peer, weft_address *out)
{
    const struct tcp *tcp = tcp_of(conn);
    const struct flow *flow = &tcp->entry.flow;

    *out = peer ? address_of(&flow->remote_ip, flow->remote_port, tcp->stack->ip.scope)
                : address_of(&flow->local_ip, flow->local_port, tcp->stack->ip.scope);
    return 0;
}
