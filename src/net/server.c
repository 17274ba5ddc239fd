/*
 * A server: one or more addresses, each with a listener or a UDP handler on every reactor. The
 * record belongs to the reactor that started it. Each of the others touches only its own shards,
 * inside a call.
 */
#include "net/server.h"

#include "fiber/wait.h"
#include "net/listener.h"
#include "net/udp.h"
#include "os/abi.h"

/* One reactor's part in one address. */
struct shard {
    weft_server *server;
    weft_listener *listener;
    weft_udp *udp;
    struct list udp_waiter;
    weft_fiber *udp_fiber; /* until the handler has returned */
    int udp_result;
};

struct weft_server {
    struct net *home;
    weft_handler *handler;
    weft_udp_handler *udp_handler;
    void *arg;
    struct bound *bounds;
    size_t bound_count;
    bool stopped;
    bool cancelled;
    bool closed_by_shutdown;
    struct list waiter;
    struct list link;      /* in its home's `servers` */
    struct shard shards[]; /* by reactor, and then by address */
};

static int stop_at_home(void *server)
{
    weft_server_stop(server);
    return 0;
}

static int run_udp_handler(void *argument)
{
    struct shard *shard = argument;
    weft_server *server = shard->server;
    struct reactor *reactor = reactor_for(__func__);
    const int result = server->udp_handler(shard->udp, server->arg);

    /* Otherwise this reactor's share of the flows would vanish in silence. */
    if (!shard->udp->stopped) {
        shard->udp_result = MIN(result, 0);
        weft_call_on(server->home->reactor->id, stop_at_home, server, NULL, WEFT_FOREVER);
    }
    reactor->net->serving--;
    shard->udp_fiber = NULL;
    wake_all(&shard->udp_waiter);
    return 0;
}

static struct shard *own_shards(weft_server *server)
{
    return &server->shards[weft_reactor_id() * server->bound_count];
}

static int open_shard(struct shard *shard, weft_server *server, const struct bound *bound)
{
    struct reactor *reactor = reactor_for(__func__);

    shard->server = server;
    if (server->handler)
        return listener_open(&shard->listener, reactor->net, bound, server->handler, server->arg);

    int error = udp_open(&shard->udp, reactor->net, bound, true);

    if (!error)
        error = weft_spawn(&shard->udp_fiber, run_udp_handler, shard);
    if (error)
        return error;
    weft_detach(shard->udp_fiber);
    shard->udp_fiber->name = "udp handler";
    shard->udp_fiber->spared = false;
    list_init(&shard->udp_waiter);
    reactor->net->serving++;
    return 0;
}

static int open_shards(void *argument)
{
    weft_server *server = argument;
    int error = 0;

    for (size_t i = 0; i < server->bound_count && !error; i++)
        error = open_shard(&own_shards(server)[i], server, &server->bounds[i]);
    return error;
}

static void stop_shard(struct shard *shard)
{
    if (shard->listener)
        listener_stop(shard->listener);
    if (shard->udp_fiber)
        udp_stop(shard->udp);
}

static void close_shard(struct shard *shard, bool cancel)
{
    if (shard->listener) {
        listener_drain(shard->listener, cancel);
        weft_listener_close(shard->listener);
    }
    if (shard->udp_fiber) {
        if (cancel)
            weft_cancel(shard->udp_fiber);
        wait_shielded(current_scheduler, "a UDP handler", &shard->udp_waiter);
    }
    if (shard->udp)
        weft_udp_close(shard->udp);
    shard->listener = NULL;
    shard->udp = NULL;
}

/* No address goes on accepting while another one drains. */
static int close_shards(void *argument)
{
    weft_server *server = argument;

    /* This call can overtake the news of a shutdown, at which connections get to say goodbye. */
    reactor_for(__func__)->stopping |= server->closed_by_shutdown;
    for (size_t i = 0; i < server->bound_count; i++)
        stop_shard(&own_shards(server)[i]);
    for (size_t i = 0; i < server->bound_count; i++)
        close_shard(&own_shards(server)[i], server->cancelled);
    return 0;
}

static void server_free(weft_server *server)
{
    for (size_t i = 0; i < server->bound_count; i++)
        bound_release(&server->bounds[i], server->home);
    list_remove(&server->link);
    free(server->bounds);
    free(server);
}

/* Returns the first failure of a UDP handler. */
static int server_close(weft_server *server)
{
    server->closed_by_shutdown = server->home->reactor->stopping;

    int result = call_on_all_shielded(close_shards, server);

    /* If a reactor could not be reached, it still uses the record, so shutdown frees that. */
    if (result)
        return result;
    for (size_t i = 0; i < weft_reactor_count() * server->bound_count && !result; i++)
        result = server->shards[i].udp_result;
    server_free(server);
    return result;
}

/* An empty list counts as one address, whose failure to parse is then logged. */
static size_t count_addresses(const char *list)
{
    char text[ENDPOINT_TEXT_SIZE];
    size_t count = 0;

    while (endpoint_take(&list, text))
        count++;
    return MAX(count, 1);
}

static int reserve_addresses(weft_server *server, const char *list,
                             const weft_socket_options *options)
{
    char text[ENDPOINT_TEXT_SIZE];
    int error = 0;

    for (size_t i = 0; i < server->bound_count && !error; i++) {
        endpoint_take(&list, text);
        error = bound_reserve(&server->bounds[i], server->home, text,
                              server->handler ? SOCK_STREAM : SOCK_DGRAM, true, options);
    }
    return error;
}

/* The ready line has room for only one address. */
static void log_further_addresses(const weft_server *server)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];

    for (size_t i = 1; i < server->bound_count; i++)
        weft_log(WEFT_INFO, "also listening", "listen",
                 weft_address_format(&server->bounds[i].address, text));
}

static int server_start(weft_server **out, const char *address, const weft_socket_options *options,
                        weft_handler *handler, weft_udp_handler *udp_handler, void *arg)
{
    struct net *net = reactor_for("weft_server_start")->net;
    const size_t count = count_addresses(address);
    weft_server *server =
        calloc(1, sizeof *server + weft_reactor_count() * count * sizeof *server->shards);
    struct bound *bounds = calloc(count, sizeof *bounds);

    if (!server || !bounds) {
        free(server);
        free(bounds);
        return -ENOMEM;
    }
    *server = (weft_server){.home = net,
                            .handler = handler,
                            .udp_handler = udp_handler,
                            .arg = arg,
                            .bounds = bounds,
                            .bound_count = count};
    list_init(&server->waiter);
    list_append(&net->servers, &server->link);
    net->servers_starting++;

    int error = reserve_addresses(server, address, options);

    if (!error)
        error = call_on_all_shielded(open_shards, server);
    net->servers_starting--;
    if (error) {
        server->cancelled = true;
        server_close(server);
        return error;
    }
    log_further_addresses(server);
    *out = server;
    return 0;
}

int weft_server_start(weft_server **out, const char *address, weft_handler *handler, void *arg)
{
    return server_start(out, address, NULL, handler, NULL, arg);
}

int weft_server_start_udp(weft_server **out, const char *address, weft_udp_handler *handler,
                          void *arg)
{
    return server_start(out, address, NULL, NULL, handler, arg);
}

int weft_server_start_with_sized(weft_server **out, const char *address,
                                 const weft_socket_options *options, weft_handler *handler,
                                 void *arg, size_t options_size)
{
    return server_start(out, address, IMPORT(weft_socket_options, options, options_size), handler,
                        NULL, arg);
}

int weft_server_start_udp_with_sized(weft_server **out, const char *address,
                                     const weft_socket_options *options, weft_udp_handler *handler,
                                     void *arg, size_t options_size)
{
    return server_start(out, address, IMPORT(weft_socket_options, options, options_size), NULL,
                        handler, arg);
}

const weft_address *weft_server_address(const weft_server *server)
{
    return &server->bounds[0].address;
}

void weft_server_stop(weft_server *server)
{
    net_check_owner(server->home, __func__);
    server->stopped = true;
    wake_all(&server->waiter);
}

int weft_server_wait(weft_server *server)
{
    struct net *net = server->home;

    net_check_owner(net, __func__);

    struct weft_fiber *self = weft_self();
    const bool was_spared = self->spared;

    self->spared = true;
    if (!server->stopped && !net->reactor->stopping) {
        if (net->servers_starting == 0)
            net->announce_ready(weft_server_address(server));
        server->cancelled =
            wait_on(net->scheduler, "its server to stop", &server->waiter, WEFT_FOREVER) < 0;
    }

    const bool cancelled = server->cancelled;
    const int result = server_close(server);

    self->spared = was_spared || net->reactor->stopping;
    return cancelled ? -ECANCELED : result;
}

int weft_serve(const char *address, weft_handler *handler, void *arg)
{
    weft_server *server;
    const int error = weft_server_start(&server, address, handler, arg);

    return error ? error : weft_server_wait(server);
}

int weft_serve_udp(const char *address, weft_udp_handler *handler, void *arg)
{
    weft_server *server;
    const int error = weft_server_start_udp(&server, address, handler, arg);

    return error ? error : weft_server_wait(server);
}

void servers_wake(struct net *net)
{
    list_for_each (node, &net->servers)
        weft_server_stop(container_of(node, weft_server, link));
}

bool listeners_are_empty(const struct net *net)
{
    list_for_each (node, &net->listeners)
        if (container_of(node, weft_listener, link)->conn_count > 0)
            return false;
    return true;
}

void servers_free(struct net *net)
{
    list_for_each (node, &net->servers)
        server_free(container_of(node, weft_server, link));
}
