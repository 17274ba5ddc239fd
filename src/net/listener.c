/* Listeners, and the calling of handlers. */
#include "net/listener.h"

#include "fiber/slice.h"
#include "fiber/wait.h"
#include "net/memory.h"
#include "net/proxy_protocol.h"
#include "os/abi.h"

enum { ACCEPT_QUEUE_LIMIT = 4096 };

/* For a first request, or the rest of one. Someone may be waiting for a stop, but not a takeover.
 */
#define PATIENCE_AT_STOP (2 * WEFT_SECOND)
#define PATIENCE_AT_TAKEOVER (10 * WEFT_SECOND)

static void set_conn_count(weft_listener *listener, size_t count)
{
    const struct port *port = listener->ports[KERNEL];

    listener->conn_count = count;
    if (port && port->load)
        *port->load = count;
}

void listener_forget(weft_listener *listener)
{
    set_conn_count(listener, listener->conn_count - 1);
    if (listener->conn_count == 0 && listener->handler)
        wake_all(&listener->waiters);
}

/* Until when an idle connection of a stopped listener waits for a request that is on its way. */
static weft_time end_of_patience(const weft_conn *conn)
{
    const weft_time patience =
        conn->net->reactor->handed_over ? PATIENCE_AT_TAKEOVER : PATIENCE_AT_STOP;

    if (conn->at_stop >= AT_STOP_CALL && conn->net->reactor->stopping)
        return WEFT_FOREVER;
    if (conn->at_stop == AT_STOP_AWAIT_INPUT)
        return conn->progress_at + patience;
    return conn->listener->stopped_at + (conn->input.bytes > 0 ? patience : 0);
}

/* The timer closes it, since that lets in first what has already arrived. */
SLOW_PATH static void wind_down(weft_conn *conn)
{
    const weft_time end = end_of_patience(conn);

    if (conn->at_stop == AT_STOP_CALL && end == WEFT_FOREVER) {
        conn->at_stop = AT_STOP_KEEP;
        listener_schedule(conn);
    } else if (end < conn->timer.deadline) {
        timer_set(&conn->net->scheduler->wheel, &conn->timer, MAX(end, conn->listener->stopped_at));
    }
}

/* Returns whether the connection stays open. */
static inline bool keep_for_later(weft_conn *conn)
{
    const bool over = conn->input_ended;

    if (unlikely(conn->at_stop == AT_STOP_AWAIT_INPUT) && conn->input_moved)
        conn->at_stop = AT_STOP_CLOSE;
    if (unlikely(conn->wants_sent)) {
        listener_pause(conn);
        return true;
    }
    if (conn->input_moved && (conn->input.bytes > 0 || over)) {
        listener_schedule(conn);
        return true;
    }
    if (over || conn->error)
        return false;
    /* A client that always has another request ready must not keep it open. */
    if (unlikely(conn->listener->stopped) && end_of_patience(conn) <= conn->net->scheduler->now)
        return false;
    conn->idle = true;
    if (unlikely(conn->throttled))
        conn_resume_input(conn);
    if (unlikely(conn->listener->stopped))
        wind_down(conn);
    return true;
}

static void call_handler(struct job *job)
{
    weft_conn *conn = container_of(job, weft_conn, job);
    struct weft_fiber *self = conn->net->scheduler->running;
    int result = 0;

    self->name = "handler";
    conn->handler = self;
    conn->wants_idle = false;
    conn->read_nothing = false;
    conn->input_moved = false;
    conn->net->memory.used += HANDLER_STACK_COST; /* the next budget_charge publishes it */
    if (likely(!conn->closed))
        result = conn->serve(conn, conn->serve_arg);
    fiber_end_values(self);
    conn->net->memory.used -= HANDLER_STACK_COST;
    conn->handler = NULL;

    const bool failed = result < 0 || self->cancelled;

    if (!conn->wants_idle || failed || conn->closed || !keep_for_later(conn))
        conn_release(conn, failed && !conn->closed);
}

int weft_idle(weft_conn *conn, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    if (unlikely(conn->handler != conn->net->scheduler->running))
        log_misuse(__func__, "was called by a fiber that is not the connection's handler");
    if (likely(!conn->closed)) {
        conn->wants_idle = true;
        timer_set(&conn->net->scheduler->wheel, &conn->timer, deadline);
    }
    return 0;
}

void weft_wake(weft_conn *conn)
{
    net_check_owner(conn->net, __func__);
    if (conn->idle)
        listener_schedule(conn);
}

static void adopt(weft_listener *listener, weft_conn *conn)
{
    conn->listener = listener;
    list_append(&listener->conns, &conn->link);
    set_conn_count(listener, listener->conn_count + 1);
}

/* Until now the driver has not read ahead, since the handler may not want it to. */
static void call_handler_first(struct job *job)
{
    job->run = call_handler;
    conn_limit_read_ahead(container_of(job, weft_conn, job), 0);
    call_handler(job);
}

static void begin_serving(weft_conn *conn, weft_handler *handler, void *arg)
{
    conn->serve = handler;
    conn->serve_arg = arg;
    conn->job.run = call_handler_first;
    listener_schedule(conn);
}

static inline bool is_overloaded(struct net *net)
{
    const uint64_t limit = net->scheduler->limits.max_connections;

    return (limit && net->serving > limit) || scheduler_is_at_fiber_limit(net->scheduler) ||
           memory_refuses(net);
}

void listener_accepted(weft_listener *listener, weft_conn *conn)
{
    struct net *net = listener->net;

    conn->references++;
    conn->accepted = true;
    conn->output_limit_bits = listener->output_limit_bits;
    listener_expect_input(conn);
    adopt(listener, conn);
    net->serving++;
    net->scheduler->counters.accepted++;

    if (unlikely(is_overloaded(net))) {
        net->scheduler->counters.connections_refused++;
        conn_release(conn, true);
    } else if (listener->handler) {
        conn_limit_read_ahead(conn, CONN_SHORT_INPUT);
        begin_serving(conn, listener->first_handler, listener->arg);
    } else if (listener->conn_count <= listener->accept_queue_limit) {
        wake_all(&listener->waiters);
    } else {
        net->scheduler->counters.accept_overflows++;
        conn_release(conn, true);
    }
}

int listener_open(weft_listener **out, struct net *net, const struct bound *bound,
                  weft_handler *handler, void *arg)
{
    weft_listener *listener = malloc(sizeof *listener);

    if (!listener)
        return -ENOMEM;
    *listener = (weft_listener){
        .net = net,
        .handler = handler,
        .first_handler = bound->proxy_protocol ? proxy_protocol_serve : handler,
        .arg = arg,
        .references = 1,
        .accept_queue_limit = bound->backlog ? bound->backlog : ACCEPT_QUEUE_LIMIT,
        .output_limit_bits = bound->send_queue_bits,
    };
    list_init(&listener->conns);
    list_init(&listener->waiters);
    list_append(&net->listeners, &listener->link);

    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++) {
        struct stream_driver *driver = net->drivers[kind];

        if (!bound->bindings[kind])
            continue;

        const int error = driver->port_ops->listen(driver, bound->bindings[kind], listener,
                                                   &listener->ports[kind]);

        if (error) {
            weft_listener_close(listener);
            return error;
        }
    }
    if (net->reactor->stopping)
        listener_stop(listener);
    *out = listener;
    return 0;
}

/* They belong to a listener with no ports, so that shutdown treats them as it does the others. */
int weft_attend(weft_conn *conn, weft_handler *handler, void *arg)
{
    struct net *net = conn->net;

    net_check_owner(net, __func__);
    if (unlikely(conn->listener || conn->closed))
        log_misuse(__func__, "was given a connection that is closed, or has a handler already");
    if (!net->attendant &&
        listener_open(&net->attendant, net, &(struct bound){0}, handler, NULL) < 0)
        return -ENOMEM;
    list_remove(&conn->link);
    adopt(net->attendant, conn);
    begin_serving(conn, handler, arg);
    return 0;
}

void listener_stop(weft_listener *listener)
{
    struct list unvisited;

    if (!listener->stopped)
        listener->stopped_at = listener->net->scheduler->now;
    listener->stopped = true;
    ports_close(listener->ports);
    wake_all(&listener->waiters);

    /* A destructor may close other connections, so no pointer into the list is kept across one. */
    list_init(&unvisited);
    list_splice(&unvisited, &listener->conns);
    while (!list_empty(&unvisited)) {
        weft_conn *conn = list_pop(&unvisited, weft_conn, link);

        list_append(&listener->conns, &conn->link);
        if (conn->paused)
            listener_unpause(conn);
        if (!listener->handler || (conn->idle && listener->closed))
            conn_release(conn, !listener->handler);
        else if (conn->idle)
            wind_down(conn);
    }
}

void listener_drain(weft_listener *listener, bool cancel)
{
    listener_stop(listener);
    list_for_each (node, &listener->conns) {
        weft_conn *conn = container_of(node, weft_conn, link);

        if (cancel && conn->handler)
            weft_cancel(conn->handler);
        else if (cancel)
            weft_abort(conn);
    }
    while (listener->conn_count > 0)
        wait_shielded(listener->net->scheduler, "the last handler", &listener->waiters);
}

static void listener_unref(weft_listener *listener)
{
    if (--listener->references == 0)
        free(listener);
}

void weft_listener_close(weft_listener *listener)
{
    net_check_owner(listener->net, __func__);
    listener->closed = true;
    listener_stop(listener);
    bound_release(&listener->bound, listener->net);
    list_remove(&listener->link);
    listener_unref(listener);
}

int weft_listen_with_sized(weft_listener **out, const char *address,
                           const weft_socket_options *options, size_t options_size)
{
    struct net *net = reactor_for("weft_listen")->net;
    struct bound bound;
    int error = bound_reserve(&bound, net, address, SOCK_STREAM, false,
                              IMPORT(weft_socket_options, options, options_size));

    if (!error)
        error = listener_open(out, net, &bound, NULL, NULL);
    if (error)
        bound_release(&bound, net);
    else
        (*out)->bound = bound;
    return error;
}

int weft_listen(weft_listener **out, const char *address)
{
    return weft_listen_with(out, address, NULL);
}

int weft_accept(weft_listener *listener, weft_conn **out, weft_time deadline)
{
    net_check_owner(listener->net, __func__);
    listener->references++;
    slice_checkpoint(listener->net->scheduler);

    int error = fiber_status(listener->net->scheduler->running);

    while (list_empty(&listener->conns) && !listener->stopped && !error)
        error = wait_on(listener->net->scheduler, "a connection to accept", &listener->waiters,
                        deadline);
    if (listener->stopped)
        error = listener->closed ? -EBADF : -ESHUTDOWN;
    if (!error) {
        weft_conn *conn = list_pop(&listener->conns, weft_conn, link);

        conn->listener = NULL;
        list_append(&listener->net->conns, &conn->link);
        listener_forget(listener);
        *out = conn;
    }
    listener_unref(listener);
    return error;
}

const weft_address *weft_listener_address(const weft_listener *listener)
{
    return &listener->bound.address;
}
